/* An arena in host memory must not hold more pages than its blocks would have touched. */
#ifndef MP_REPLAY_PAGES_H
#define MP_REPLAY_PAGES_H

#include <stdbool.h>

#include "os/sizes.h"

#define MP_SMALLEST_SPARSE (16 * MP_KIB)

/* For a block of the pool that has yet to be handed out, and for the same as it is freed. */
void mp_prepare_to_count_pages(void *block, size_t size);
bool mp_has_unwritten_pages(const void *block, size_t size);
void mp_shed_pages(mp_range unused);

#endif
