/* Finds the mistakes that a pool hides from other tools. Each block gets guard bytes on both
 * sides, is filled with a pattern when made and when freed, and then waits in a quarantine.
 * Records are kept apart from the blocks, and statistics count only the bytes requested. */
#ifndef MP_DEBUG_H
#define MP_DEBUG_H

#include "core/steps.h"

/* NULL unless mp_enable_debug has been called, or without memory. */
struct mp_debug *mp_debug_create(void);

enum { MP_GUARD_BYTES = 64, MP_FRESH_BYTE = 0xCD };

/* The size of the block that holds a request and its guards. */
static inline size_t mp_debug_padded(size_t size, size_t alignment) {
    return mp_min(size, MP_MAX_SIZE) + alignment + MP_GUARD_BYTES;
}

/* ---- With the pool's lock held ---- */

/* Sets the guards in a padded block, and returns the address between them. Or frees it, and returns
 * NULL. */
void *mp_debug_adopt(mp_pool *pool, const block *whole, size_t size, size_t alignment);
/* Reports an address that is the pool's, but no live block's. */
mp_status mp_debug_size_of(mp_pool *pool, void *address, size_t *size);
void mp_debug_quarantine(mp_pool *pool, void *address); /* of a live block */
void mp_debug_verify(mp_pool *pool);
void mp_debug_empty_quarantine(mp_pool *pool);
void mp_debug_destroy(mp_pool *pool);

#endif
