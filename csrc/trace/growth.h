/* Arrays that double when they are full. */
#ifndef MP_TRACE_GROWTH_H
#define MP_TRACE_GROWTH_H

#include <stdbool.h>
#include <stdint.h>

#include "trace/memory.h"

#define MP_NO_INDEX UINT32_MAX

/* Returns the array with room for one more item, or NULL, leaving it as it was. */
static inline void *mp_with_room(void *items, uint32_t count, uint32_t *capacity, size_t size) {
    if (count < *capacity) return items;
    if (count > UINT32_MAX / 4) return NULL;
    uint32_t larger = count ? 2 * count : 64;
    void *grown = mp_trace_grow(items, larger * size);
    if (grown) *capacity = larger;
    return grown;
}

#endif
