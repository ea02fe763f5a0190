/* An arena in host memory must not hold more pages than its blocks would have touched. */
#ifndef MP_REPLAY_PAGES_H
#define MP_REPLAY_PAGES_H

#include <stdbool.h>

#include "os/sizes.h"

#define MP_SMALLEST_SPARSE (16 * MP_KIB)

/* A guess from samples, about a block that is being freed. */
bool mp_has_unwritten_pages(const void *block, size_t size, bool began_as_zeros);
void mp_shed_pages(mp_range unused);

#endif
