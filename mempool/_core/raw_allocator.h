/* A hook on CPython's raw allocator, through which large `bytes`, pickles and Numba's arrays come.
 * It is for processes whose malloc is not pooled. */
#ifndef MP_RAW_ALLOCATOR_H
#define MP_RAW_ALLOCATOR_H

#include "core/pool.h"

/* Call both with the GIL. */

/* Puts a hook on the allocator for good, unless somebody else has one there. It passes every call
 * on, and tells the janitor. `pool` is a host pool, the same on every call. */
void mp_watch_raw_allocator(mp_pool *pool);
/* Whether that hook takes large blocks from the pool. */
void mp_serve_raw_allocator(bool wanted);

#endif
