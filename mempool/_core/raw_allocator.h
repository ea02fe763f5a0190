/* A hook on CPython's raw allocator, through which large `bytes`, pickles and Numba's arrays come.
 * It is for processes that could not be preloaded. */
#ifndef MP_RAW_ALLOCATOR_H
#define MP_RAW_ALLOCATOR_H

#include "core/pool.h"

/* Sends large requests to `pool`, which is the same on every call, or given NULL no more of them.
 * The hook itself stays, for the blocks that are live. Call it with the GIL. */
void mp_serve_raw_allocator(mp_pool *pool);

#endif
