/* Arrays that double when they are full. */
#ifndef MP_TRACE_GROWTH_H
#define MP_TRACE_GROWTH_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define MP_NO_INDEX UINT32_MAX
/* 2^64 over the golden ratio. A product's high bits depend on every bit of the other factor. */
#define MP_HASH_FACTOR UINT64_C(0x9E3779B97F4A7C15)

/* Returns the array with room for one more item, or NULL, leaving it as it was. */
static inline void *mp_with_room(void *items, uint32_t count, uint32_t *capacity, size_t size) {
    if (count < *capacity) return items;
    if (count > UINT32_MAX / 4) return NULL;
    uint32_t larger = count ? 2 * count : 64;
    void *grown = realloc(items, larger * size);
    if (grown) *capacity = larger;
    return grown;
}

#endif
