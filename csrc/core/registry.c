/* The life of pools: creation, trimming, fork and destruction. */
#include "core/registry.h"

#include <stdlib.h>
#include <string.h>

#include "core/debug.h"
#include "core/late_frees.h"
#include "core/thread_cache.h"

size_t mp_pool_trim_locked(mp_pool *pool, bool addresses_too) {
    size_t before = mp_pool_held_bytes(pool);
    mp_take_in_late_frees(&pool->heap);
    if (pool->debug) mp_debug_empty_quarantine(pool);
    mp_thread_caches_flush(pool);
    while (mp_slabs_shed_oldest(&pool->slabs, &pool->heap, UINT32_MAX)) {
    }
    pool->heap.policy->trim(&pool->heap, addresses_too);
    return mp_excess(before, mp_pool_held_bytes(pool));
}

size_t mp_pool_trim(mp_pool *pool) {
    mp_lock(pool);
    size_t released = mp_pool_trim_locked(pool, false);
    mp_unlock(pool);
    return released;
}

/* Fails for a pool whose last reference is gone, though it is still listed. */
static bool try_retain(mp_pool *pool) {
    size_t references = pool->references;
    while (references &&
           !atomic_compare_exchange_weak(&pool->references, &references, references + 1)) {
    }
    return references;
}

static bool should_make_way(const mp_pool *pool, const mp_backend *refused) {
    return pool->heap.space.backend == refused ||
           (pool->heap.policy->is_local && !refused->is_on_device);
}

/* Trimming a driver's pool waits for the device, so the registry is not held meanwhile. */
void mp_trim_pools(const mp_backend *backend) {
    for (mp_pool *previous = NULL, *pool;; previous = pool) {
        pthread_mutex_lock(&mp_registry_lock);
        pool =
            MP_ITEM(previous ? previous->among_pools.next : mp_pools.first, mp_pool, among_pools);
        while (pool && !(should_make_way(pool, backend) && try_retain(pool)))
            pool = MP_ITEM(pool->among_pools.next, mp_pool, among_pools);
        pthread_mutex_unlock(&mp_registry_lock);
        if (previous) mp_pool_release(previous);
        if (!pool) return;
        mp_lock(pool);
        mp_pool_trim_locked(pool, true);
        mp_unlock(pool);
    }
}

/* The policy's state follows the pool's record. */
static void start_empty(mp_pool *pool, const mp_backend *backend, bool may_map) {
    const mp_policy *policy = backend->policy;
    memset(&pool->heap, 0, sizeof pool->heap);
    pool->heap.policy = policy;
    pool->heap.state = memset(pool + 1, 0, policy->state_size);
    pool->heap.limit = MP_NO_LIMIT;
    pool->heap.may_map = may_map;
    pool->heap.space.backend = backend;
    pthread_mutex_init(&pool->lock, NULL);
}

/* With the caches empty, neither process will copy idle pages. A driver's pool is not waited for:
 * its holder may be waiting for the device, and the device for a callback that needs this thread.
 */
static void before_fork(void) {
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (!pool->heap.policy->is_local) {
            pool->locked_for_fork = mp_try_lock(pool);
            continue;
        }
        mp_lock(pool);
        mp_pool_trim_locked(pool, false);
        pool->locked_for_fork = true;
    }
    mp_ledgers_lock();
}

/* A driver's memory stays with the parent, so not even the cache may be handed out. If the records
 * were in another thread's hands, they are forgotten. */
static void lose_to_fork(mp_pool *pool) {
    pool->ledger.limit = 0;
    if (pool->locked_for_fork) return;
    start_empty(pool, pool->heap.space.backend, pool->heap.may_map);
    pool->uncounted_bytes = 0;
    mp_ledger_record(&pool->ledger, NULL,
                     &(mp_stats){.total_deallocated = pool->ledger.counts.current_usage});
}

static void after_fork(bool in_child) {
    mp_ledgers_unlock();
    MP_FOR_EACH_POOL(pool) {
        if (in_child) {
            mp_thread_caches_detach(pool, true);
            pool->admitted_bytes = 0;
        }
        if (in_child && !pool->heap.policy->is_local) lose_to_fork(pool);
        if (pool->locked_for_fork) mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
}

static void after_fork_in_parent(void) {
    after_fork(false);
}
static void after_fork_in_child(void) {
    after_fork(true);
}

static void initialize(void) {
    mp_ledgers_initialize();
    mp_thread_caches_initialize();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void mp_initialize(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
}

static mp_pool *create(const mp_backend *backend, bool may_map) {
    mp_initialize();
    mp_ledger *device = mp_ledger_of(backend);
    mp_pool *pool = device ? calloc(1, sizeof *pool + backend->policy->state_size) : NULL;
    if (!pool) return NULL;
    start_empty(pool, backend, may_map);
    pool->ledger = (mp_ledger){.limit = MP_NO_LIMIT, .parent = device};
    pool->references = 1;
    mp_slabs_age(&pool->slabs);
    if (backend->policy->is_local) pool->debug = mp_debug_create();
    pool->finds_without_lock = backend->policy->is_local && !pool->debug;
    pthread_mutex_lock(&mp_registry_lock);
    mp_list_prepend(&mp_pools, &pool->among_pools);
    pthread_mutex_unlock(&mp_registry_lock);
    return pool;
}

mp_pool *mp_pool_create(const mp_backend *backend) {
    return create(backend, true);
}

mp_pool *mp_pool_create_unmapped(const mp_backend *backend) {
    return create(backend, false);
}

const mp_backend *mp_pool_backend(const mp_pool *pool) {
    return pool->heap.space.backend;
}

void mp_pool_retain(mp_pool *pool) {
    pool->references++;
}

void mp_pool_release(mp_pool *pool) {
    if (--pool->references) return;
    pthread_mutex_lock(&mp_registry_lock);
    mp_list_remove(&mp_pools, &pool->among_pools);
    mp_lock(pool);
    mp_take_in_late_frees(&pool->heap);
    mp_thread_caches_detach(pool, false);
    mp_unlock(pool);
    pthread_mutex_unlock(&mp_registry_lock);

    size_t abandoned = pool->ledger.counts.current_usage;
    if (abandoned)
        mp_ledger_record(&pool->ledger, mp_own_shard(),
                         &(mp_stats){.total_deallocated = abandoned});
    if (pool->debug) mp_debug_destroy(pool);
    mp_records_destroy(&pool->slabs.records);
    pool->heap.policy->destroy(&pool->heap);
    mp_space_destroy(&pool->heap.space);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
