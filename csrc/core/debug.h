/* Finds the mistakes that a pool hides from other tools. Each block gets guard bytes on both
 * sides, is filled with a pattern when made and when freed, and then waits in a quarantine.
 * Records are kept apart from the blocks, and statistics count only the bytes requested. */
#ifndef MP_DEBUG_H
#define MP_DEBUG_H

#include "core/state.h"

/* NULL unless mp_enable_debug has been called, or without memory. */
struct mp_debug *mp_debug_create(void);

/* With no lock held. */
void *mp_debug_alloc(mp_pool *pool, size_t size, size_t alignment, bool zeroed);
mp_status mp_debug_free(mp_pool *pool, void *address);
mp_status mp_debug_resize(mp_pool *pool, void **address, size_t size);

/* With the pool's lock held. */
void mp_debug_verify(mp_pool *pool);
void mp_debug_empty_quarantine(mp_pool *pool);
void mp_debug_destroy(mp_pool *pool);

#endif
