/* Switches on the preloaded library, so that malloc's large blocks come from a pool. */
#ifndef MP_SERVE_H
#define MP_SERVE_H

#include "core/pool.h"
#include "malloc/preload.h"

/* For both, `pool` is a host pool, the same on every call, and is kept for good. Callers take
 * turns. */

/* What any hook on an allocator needs. NULL if the pool is checking for errors. */
const mp_malloc_server *mp_malloc_server_of(mp_pool *pool);
/* Returns NULL, or why malloc is left alone. */
const char *mp_malloc_serve(mp_pool *pool);

/* Has the preloaded library, if it is being served, show the watcher its small blocks. */
void mp_malloc_watch(const mp_malloc_watcher *watcher);
/* Whether this thread is in a call to a pool, and so may hold its lock. */
bool mp_malloc_is_inside_pool(void);

#endif
