/* What a pool is made of. Locks are taken in the order registry, pool, prefaulting, ledgers. */
#ifndef MP_STATE_H
#define MP_STATE_H

#include <pthread.h>

#include "core/ledger.h"
#include "core/slab.h"

struct mp_pool {
    mp_ledger ledger;
    struct mp_debug *debug; /* if set, the pool never opens a tab, so every call reaches it */
    atomic_size_t references;
    LIST_ENTRY(mp_pool) among_pools; /* under the registry's lock */
    size_t resident_need;            /* the janitor's: see relieve_pressure */

    pthread_mutex_t lock; /* guards the rest */
    bool watched;         /* the janitor runs, or is about to be started, for this pool */
    bool lost_to_fork;    /* its limit stays 0 */
    bool called;          /* since the janitor last swept */
    LIST_HEAD(, mp_thread_cache) thread_caches;
    mp_slabs slabs;
    mp_heap heap;
};

/* The registry: every pool in the process. Holding its lock keeps them alive. */
extern pthread_mutex_t mp_registry_lock;
extern LIST_HEAD(mp_pool_list, mp_pool) mp_pools;

/* With the pool's lock held. */
void mp_pool_collect_freed(mp_pool *pool); /* every freed block reaches the slabs or the heap */
size_t mp_pool_trim_locked(mp_pool *pool);
static inline size_t mp_pool_reserved_bytes(const mp_pool *pool) {
    return mp_heap_committed(&pool->heap) - pool->slabs.released_bytes;
}

/* For a request that the system refused: gives back the cache and spare addresses of every pool
 * that competes for the same memory. */
void mp_trim_pools(const mp_backend *backend);

#endif
