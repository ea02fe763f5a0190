#include "host/janitor.h"

#include "os/os.h"
#include "core/thread_cache.h"

/* Memory goes back at the second sweep after its last use, and a small block at the third. */
#define SWEEP_NS 1500000000L
#define TICK_NS 25000000L
#define SLICE (32 * MP_MIB) /* released per hold of a pool's lock */
#define PRESSURE_MARGIN (8 * MP_MIB)

static void release_in_slices(mp_pool *pool, size_t bytes) {
    while (bytes) {
        size_t released = mp_heap_release(&pool->heap, mp_min(bytes, SLICE));
        bytes = released ? mp_excess(bytes, released) : 0;
        if (!bytes) break;
        pthread_mutex_unlock(&pool->lock);
        mp_os_yield();
        pthread_mutex_lock(&pool->lock);
    }
}

/* The memory rule, for the whole process. `resident_need` is the most that it would have held
 * had this pool cached nothing. When other memory grows past that, the cache makes way. */
static void relieve_pressure(mp_pool *pool) {
    mp_heap *heap = &pool->heap;
    size_t resident = mp_os_resident_bytes();
    size_t need = mp_excess(resident + heap->recent_peak, mp_heap_committed(heap));
    pool->resident_need = mp_max(pool->resident_need, need);
    heap->recent_peak = heap->used;
    size_t surplus = mp_excess(resident, pool->resident_need + heap->margin + PRESSURE_MARGIN);
    heap->paging.made_way |= surplus > 0;
    release_in_slices(pool, surplus);
}

static void sweep(mp_pool *pool) {
    mp_heap *heap = &pool->heap;
    mp_pool_collect_freed(pool);
    bool slabs_have_more = mp_slabs_sweep(&pool->slabs, heap, false);
    size_t cached = mp_heap_cached(heap), idle = mp_min(heap->least_cached, cached);
    /* A busy pool keeps its margin, which it would only fault in again. */
    if (idle < cached) idle = mp_excess(idle, heap->margin);
    if (idle) {
        release_in_slices(pool, idle);
        mp_heap_forget_peak(heap);
        pool->resident_need = 0;
    }
    heap->least_cached = mp_heap_cached(heap);
    /* Tabs cannot have opened meanwhile: that needs the registry's lock. */
    pool->watched = slabs_have_more || pool->called || !TAILQ_EMPTY(&heap->space.by_age);
    pool->called = false;
}

/* Returns whether any pool is still watched. */
static bool visit_pools(bool sweeping) {
    bool any = false;
    mp_pool *pool;
    LIST_FOREACH(pool, &mp_pools, among_pools) {
        if (!pool->heap.space.backend->demand_paged) continue;
        /* Between sweeps, never make a busy pool wait. */
        if (sweeping) {
            pthread_mutex_lock(&pool->lock);
        } else if (pthread_mutex_trylock(&pool->lock) != 0) {
            any = true;
            continue;
        }
        mp_heap_release_hollow(&pool->heap);
        if (pool->watched) mp_heap_follow_address_limit(&pool->heap);
        if (pool->watched && sweeping) sweep(pool);
        if (mp_heap_cached(&pool->heap) > PRESSURE_MARGIN) relieve_pressure(pool);
        any |= pool->watched;
        pthread_mutex_unlock(&pool->lock);
    }
    return any;
}

static void work(void) {
    for (int64_t next_sweep = mp_os_now_ns() + SWEEP_NS; mp_service_sleep(&mp_janitor, TICK_NS);) {
        int64_t now = mp_os_now_ns();
        bool sweeping = now >= next_sweep;
        if (sweeping) next_sweep = now + SWEEP_NS;
        if (visit_pools(sweeping)) continue;
        mp_os_trim_malloc();
        return;
    }
}

mp_service mp_janitor = {.name = "mempool", .lock = &mp_registry_lock, .work = work};
