/* The life of pools: creation, trimming, fork and destruction. */
#include <stdlib.h>

#include "host/prefault.h"
#include "core/debug.h"
#include "device/driver_heap.h"
#include "host/janitor.h"
#include "core/thread_cache.h"

pthread_mutex_t mp_registry_lock = PTHREAD_MUTEX_INITIALIZER;
struct mp_pool_list mp_pools;

void mp_pool_collect_freed(mp_pool *pool) {
    mp_thread_caches_flush(pool);
    mp_heap_unpark(&pool->heap);
}

size_t mp_pool_trim_locked(mp_pool *pool) {
    size_t before = mp_pool_reserved_bytes(pool);
    if (pool->debug) mp_debug_empty_quarantine(pool);
    mp_pool_collect_freed(pool);
    mp_slabs_sweep(&pool->slabs, &pool->heap, true);
    mp_driver_heap_await_all(&pool->heap);
    mp_heap_release(&pool->heap, SIZE_MAX);
    mp_heap_forget_peak(&pool->heap);
    return mp_excess(before, mp_pool_reserved_bytes(pool));
}

size_t mp_pool_trim(mp_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    size_t released = mp_pool_trim_locked(pool);
    pthread_mutex_unlock(&pool->lock);
    return released;
}

/* Fails for a pool whose last reference is gone, though it is still listed. */
static bool try_retain(mp_pool *pool) {
    size_t references = pool->references;
    while (references && !atomic_compare_exchange_weak(&pool->references, &references, references + 1)) {
    }
    return references;
}

static bool should_make_way(const mp_pool *pool, const mp_backend *refused) {
    const mp_backend *own = pool->heap.space.backend;
    return own == refused || (own->demand_paged && !refused->await);
}

/* Trimming a driver's pool waits for the device, so the registry is not held meanwhile. */
void mp_trim_pools(const mp_backend *backend) {
    for (mp_pool *previous = NULL, *pool;; previous = pool) {
        pthread_mutex_lock(&mp_registry_lock);
        pool = previous ? LIST_NEXT(previous, among_pools) : LIST_FIRST(&mp_pools);
        while (pool && !(should_make_way(pool, backend) && try_retain(pool)))
            pool = LIST_NEXT(pool, among_pools);
        pthread_mutex_unlock(&mp_registry_lock);
        if (previous) mp_pool_release(previous);
        if (!pool) return;
        pthread_mutex_lock(&pool->lock);
        mp_pool_trim_locked(pool);
        mp_space_unreserve(&pool->heap.space, true);
        pthread_mutex_unlock(&pool->lock);
    }
}

/* With the caches empty, neither process will copy idle pages, and neither needs the janitor
 * until it next calls a pool. So Python finds no thread of ours to warn about. */
static void before_fork(void) {
    mp_pool *pool;
    pthread_mutex_lock(&mp_registry_lock);
    mp_service_stop(&mp_janitor);
    LIST_FOREACH(pool, &mp_pools, among_pools) {
        pthread_mutex_lock(&pool->lock);
        if (pool->heap.space.backend->demand_paged) mp_pool_trim_locked(pool);
        else mp_pool_collect_freed(pool);
        pool->watched = false;
    }
    mp_prefault_before_fork();
    mp_ledgers_lock();
}

static void after_fork(bool in_child) {
    mp_pool *pool;
    mp_ledgers_unlock();
    mp_prefault_after_fork(in_child);
    LIST_FOREACH(pool, &mp_pools, among_pools) {
        if (in_child) mp_thread_caches_detach(pool, true);
        /* A driver's memory stays with the parent, so not even the cache may be handed out. */
        if (in_child && !pool->heap.space.backend->demand_paged) {
            pool->lost_to_fork = true;
            pool->ledger.limit = 0;
        }
        pthread_mutex_unlock(&pool->lock);
    }
    if (in_child) mp_service_reset(&mp_janitor);
    pthread_mutex_unlock(&mp_registry_lock);
}

static void after_fork_in_parent(void) { after_fork(false); }
static void after_fork_in_child(void) { after_fork(true); }

static void initialize(void) {
    mp_ledgers_initialize();
    mp_thread_caches_initialize();
    mp_service_reset(&mp_janitor);
    mp_prefault_initialize();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void mp_initialize(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize);
}

static mp_pool *create(const mp_backend *backend, bool solid) {
    mp_initialize();
    mp_ledger *device = mp_ledger_of(backend);
    mp_pool *pool = device ? calloc(1, sizeof *pool) : NULL;
    if (!pool || !mp_heap_init(&pool->heap, backend, solid)) {
        free(pool);
        return NULL;
    }
    pool->ledger = (mp_ledger){.limit = MP_NO_LIMIT, .parent = device};
    pool->references = 1;
    if (backend->demand_paged) pool->debug = mp_debug_create();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_mutex_lock(&mp_registry_lock);
    LIST_INSERT_HEAD(&mp_pools, pool, among_pools);
    pthread_mutex_unlock(&mp_registry_lock);
    return pool;
}

mp_pool *mp_pool_create(const mp_backend *backend) { return create(backend, false); }

mp_pool *mp_pool_create_solid(const mp_backend *backend) {
    return create(backend, !backend->demand_paged);
}

void mp_pool_retain(mp_pool *pool) { pool->references++; }

void mp_pool_release(mp_pool *pool) {
    if (--pool->references) return;
    pthread_mutex_lock(&mp_registry_lock);
    LIST_REMOVE(pool, among_pools);
    pthread_mutex_lock(&pool->lock);
    mp_thread_caches_detach(pool, false);
    pthread_mutex_unlock(&pool->lock);
    pthread_mutex_unlock(&mp_registry_lock);

    size_t abandoned = pool->ledger.counts.current_usage;
    if (abandoned)
        mp_ledger_record(&pool->ledger, mp_own_tab(), &(mp_stats){.total_deallocated = abandoned});
    if (pool->debug) mp_debug_destroy(pool);
    mp_slabs_destroy(&pool->slabs);
    mp_heap_destroy(&pool->heap);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
