/* Checking and clearing the contents of host memory. */
#ifndef MP_BYTES_H
#define MP_BYTES_H

#include <stdbool.h>
#include <string.h>

#include "os/sizes.h"

static inline bool mp_is_filled_with(const void *start, size_t size, unsigned char byte) {
    enum { LINE = 64 }; /* Loads that are a whole cache line apart can both be aligned. */
    const unsigned char *bytes = start;
    size_t head = mp_min(size, LINE);
    return !size || (bytes[0] == byte && memcmp(bytes, bytes + 1, head - 1) == 0 &&
                     memcmp(bytes, bytes + head, size - head) == 0);
}

/* Pages that already read as zero are left alone, so that clearing makes none resident. */
static inline void mp_clear_written(mp_range range) {
    enum { STEP = 4096 };
    uintptr_t dirty = range.start; /* from here to `at` is yet to be cleared */
    for (uintptr_t at = range.start, next; at < range.end; at = next) {
        next = mp_min(mp_round_down(at + STEP, STEP), range.end);
        if (!mp_is_filled_with((void *)at, next - at, 0)) continue;
        if (dirty < at) memset((void *)dirty, 0, at - dirty);
        dirty = next;
    }
    if (dirty < range.end) memset((void *)dirty, 0, range.end - dirty);
}

#endif
