/* Trimming, for the core's own use. pool.h has the rest of the life of pools. */
#ifndef MP_REGISTRY_H
#define MP_REGISTRY_H

#include "core/state.h"

/* With the pool's lock held. Returns the bytes given back. */
size_t mp_pool_trim_locked(mp_pool *pool, bool addresses_too);

/* For a request that the system refused: gives back the cache and spare addresses of every pool
 * that competes for the same memory. */
void mp_trim_pools(const mp_backend *backend);

#endif
