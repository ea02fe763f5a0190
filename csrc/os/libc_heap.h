/* Keeps glibc's heap as it would have been, had it served the blocks that the pool did.
 *
 * glibc maps a block of its threshold or more, and unmaps it when it is freed. That raises the
 * threshold to the block's size, up to 32 MiB, and lets the heap keep twice as much free. A heap
 * that never sees a large block freed gives its pages up all the time. Other C libraries have a
 * fixed threshold. */
#ifndef MP_LIBC_HEAP_H
#define MP_LIBC_HEAP_H

#include <stdatomic.h>
#include <stdbool.h>

#include "os/compiler.h"
#include "os/sizes.h"

void mp_libc_initialize(void);

extern MP_HIDDEN atomic_size_t mp_libc_threshold; /* relaxed: a stale value is a cautious one */

/* Whether malloc might have given such a block a mapping of its own. */
static inline bool mp_libc_might_map(size_t size) {
    return size >= atomic_load_explicit(&mp_libc_threshold, memory_order_relaxed);
}

/* For a block that glibc has freed itself. Returns whether that raised the threshold. */
bool mp_libc_follow_free(size_t size);
/* For a block that the pool has freed. Neither takes a lock. */
void mp_libc_note_free(size_t size);
/* Shows glibc the largest such block, if it has not seen one. It may call malloc. */
void mp_libc_catch_up(void);
/* For when the program tunes malloc, after which the threshold no longer rises. */
void mp_libc_fix_threshold(void);

/* Gives back the free pages of every heap. */
void mp_libc_trim(void);

#endif
