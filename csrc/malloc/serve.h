/* Switches on the preloaded library, so that malloc's large blocks come from a pool. */
#ifndef MP_SERVE_H
#define MP_SERVE_H

#include "core/pool.h"

/* `pool` is a host pool, the same on every call, and is kept for good. Callers take turns. Returns
 * NULL, or why malloc is left alone. */
const char *mp_malloc_serve(mp_pool *pool);

#endif
