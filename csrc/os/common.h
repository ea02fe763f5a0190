/* Between common.c and the file for each system. */
#ifndef MP_OS_COMMON_H
#define MP_OS_COMMON_H

#include <pthread.h>

#include "os/os.h"

/* Anonymous and private. `flags` are added to mmap's. 0 on failure. */
uintptr_t mp_os_mmap(uintptr_t start, size_t size, int protection, int flags);
/* Counts the written pages in each of `count` windows, which start `step` bytes apart. False if the
 * kernel will not say. */
enum { MP_MOST_WINDOW_PAGES = 512 };
bool mp_os_count_written(mp_range first, size_t step, unsigned count, size_t *written);
/* For discarding pages that the system will not take, because they are locked. */
void mp_os_clear(mp_range pages);

/* malloc and fork are no cancellation points, so nor is the rest of a block that says this. */
#define MP_UNCANCELLABLE                                                \
    __attribute__((cleanup(mp_restore_cancel_state))) int cancel_state; \
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state)

static inline void mp_restore_cancel_state(int *state) {
    pthread_setcancelstate(*state, state);
}

#endif
