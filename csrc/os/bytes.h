/* Looking at the contents of host memory. */
#ifndef MP_BYTES_H
#define MP_BYTES_H

#include <stdbool.h>
#include <string.h>

static inline bool mp_is_filled_with(const void *start, size_t size, unsigned char byte) {
    enum { LINE = 64 }; /* Loads that are a whole cache line apart can both be aligned. */
    const unsigned char *bytes = start;
    size_t head = size < LINE ? size : LINE;
    return !size || (bytes[0] == byte && memcmp(bytes, bytes + 1, head - 1) == 0 &&
                     memcmp(bytes, bytes + head, size - head) == 0);
}

#endif
