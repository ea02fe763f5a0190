/* What a pool is made of. Locks are taken in the order registry, pool, prefaulting, ledgers. */
#ifndef MP_STATE_H
#define MP_STATE_H

#include <pthread.h>

#include "core/ledger.h"
#include "core/slab.h"

struct mp_pool {
    mp_ledger ledger;
    struct mp_debug *debug;  /* if set, the pool never opens a shard, so every call reaches it */
    bool finds_without_lock; /* a block that is not in the page map is not this pool's */
    atomic_size_t
        references;      /* sequentially consistent, so the last holder sees all others' writes */
    mp_link among_pools; /* under the registry's lock */

    pthread_mutex_t lock; /* guards the rest */
    bool locked_for_fork;
    bool lost_to_fork;   /* its limit stays 0 */
    bool called;         /* since whoever watches the pool last cleared this */
    size_t native_bytes; /* of the heap's used bytes */
    size_t
        uncounted_bytes; /* of live arrays' blocks: those being replaced, and debugging's guards */
    mp_list thread_caches;
    size_t thread_cache_bytes; /* the sum of their allowances */
    unsigned allowances_denied;
    mp_slabs slabs;
    mp_heap heap;
};

typedef struct {
    struct mp_thread_cache *cache; /* NULL until the thread is busy */
    void *deferred_frees;          /* native blocks, each pointing to the next */
    unsigned calls_without_shard;
    uint16_t locks_held; /* of pools */
    bool is_exiting;
} mp_thread;

extern MP_HIDDEN MP_THREAD_LOCAL mp_thread mp_this_thread;

static inline bool mp_try_lock(mp_pool *pool) {
    bool locked = pthread_mutex_trylock(&pool->lock) == 0;
    mp_this_thread.locks_held += locked;
    return locked;
}

MP_HIDDEN void mp_wait_for_lock(mp_pool *pool);
static inline void mp_lock(mp_pool *pool) {
    if (!mp_try_lock(pool)) mp_wait_for_lock(pool);
}

static inline void mp_unlock(mp_pool *pool) {
    pthread_mutex_unlock(&pool->lock);
    mp_this_thread.locks_held--;
}

/* The registry: every pool in the process. Holding its lock keeps them alive. */
extern MP_HIDDEN pthread_mutex_t mp_registry_lock;
extern MP_HIDDEN mp_list mp_pools;
#define MP_FOR_EACH_POOL(pool) MP_FOR_EACH(mp_pool, pool, &mp_pools, among_pools)

/* With the pool's lock held. */
size_t mp_pool_trim_locked(mp_pool *pool, bool addresses_too);
/* The free pages among small blocks make way for this much new memory. */
MP_HIDDEN void mp_shed_slabs(mp_pool *pool, size_t bytes);
static inline size_t mp_pool_held_bytes(const mp_pool *pool) {
    return mp_heap_committed(&pool->heap) - pool->slabs.released_bytes;
}

/* For a request that the system refused: gives back the cache and spare addresses of every pool
 * that competes for the same memory. */
void mp_trim_pools(const mp_backend *backend);

#endif
