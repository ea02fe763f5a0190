/* Looking at the contents of host memory. */
#ifndef MP_BYTES_H
#define MP_BYTES_H

#include <stdbool.h>
#include <string.h>

static inline bool mp_is_filled_with(const void *start, size_t size, unsigned char byte) {
    const unsigned char *bytes = start;
    return !size || (bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

#endif
