/* What a pool is made of. Locks are taken in the order registry, pool, the policy's own, ledgers.
 */
#ifndef MP_STATE_H
#define MP_STATE_H

#include <pthread.h>

#include "core/ledger.h"
#include "core/slab.h"

struct mp_pool {
    mp_ledger ledger;
    struct mp_debug *debug;  /* if set, the pool never opens a shard, so every call reaches it */
    bool finds_without_lock; /* a block that is not in the page map is not this pool's */
    /* Sequentially consistent, so the last holder sees all others' writes. */
    atomic_size_t references;
    mp_link among_pools; /* under the registry's lock */

    pthread_mutex_t lock; /* guards the rest */
    bool locked_for_fork;

    size_t native_bytes;    /* of the heap's used and loose bytes */
    size_t uncounted_bytes; /* of arrays being replaced, and of debugging's guards */
    size_t admitted_bytes;  /* under the limit, for calls that have dropped the lock */
    mp_list thread_caches;
    size_t thread_cache_bytes; /* the sum of their allowances */
    unsigned allowances_denied;
    mp_slabs slabs;
    mp_heap heap;
};

typedef struct {
    struct mp_thread_cache *cache; /* NULL until the thread is busy */
    unsigned calls_without_shard;
    uint16_t depth; /* of calls into pools: each lock counts, and each mp_step_inside */
    bool is_exiting;
} mp_thread;

extern MP_HIDDEN MP_THREAD_LOCAL mp_thread mp_this_thread;

/* Between these, the thread's calls to malloc are never served by a pool. */
static inline void mp_step_inside(void) {
    mp_this_thread.depth++;
}

static inline void mp_step_outside(void) {
    mp_this_thread.depth--;
}

static inline bool mp_try_lock(mp_pool *pool) {
    bool locked = pthread_mutex_trylock(&pool->lock) == 0;
    if (locked) mp_step_inside();
    return locked;
}

MP_HIDDEN void mp_wait_for_lock(mp_pool *pool);

static inline void mp_lock(mp_pool *pool) {
    if (!mp_try_lock(pool)) mp_wait_for_lock(pool);
}

static inline void mp_unlock(mp_pool *pool) {
    pthread_mutex_unlock(&pool->lock);
    mp_step_outside();
}

static inline mp_pool *mp_pool_of(const mp_heap *heap) {
    return (mp_pool *)((char *)heap - offsetof(mp_pool, heap));
}

static inline size_t mp_pool_held_bytes(const mp_pool *pool) {
    return mp_heap_committed(&pool->heap) + pool->heap.loose_bytes - pool->slabs.released_bytes;
}

/* The registry: every pool in the process. Holding its lock keeps them alive. */
extern MP_HIDDEN pthread_mutex_t mp_registry_lock;
extern MP_HIDDEN mp_list mp_pools;
#define MP_FOR_EACH_POOL(pool) MP_FOR_EACH(mp_pool, pool, &mp_pools, among_pools)

/* Sequentially consistent, which also publishes the table that it points to. */
extern MP_HIDDEN _Atomic(const mp_observer *) mp_current_observer;

#endif
