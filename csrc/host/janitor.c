#include "host/janitor.h"

#include "core/thread_cache.h"
#include "host/host_heap.h"
#include "host/prefault.h"
#include "os/os.h"

/* Memory goes back at the second sweep after its last use, and a small block at the third. */
#define SWEEP_NS 1500000000L
#define TICK_NS 25000000L
#define HASTY_NS 1000000L
/* The janitor holds no lock for much longer than a stint, and then rests so that others get it. */
#define STINT_NS 1000000L
#define REST_NS 100000L
#define PRESSURE_MARGIN (4 * MP_MIB)
#define MOST_GROWTH (24 * MP_MIB) /* that small blocks can fault in during a tick */
/* A thread makes malloc take locks, so a program with no arrays and few blocks goes without. */
#define MOST_UNWATCHED (4 * MP_MIB)

enum { LOAN_TICKS = 10 };

void mp_host_tend(mp_pool *pool, mp_occasion occasion) {
    mp_heap *heap = &pool->heap;
    mp_host_heap *host = mp_host_of(heap);
    mp_lock(pool);
    bool may_start_threads = occasion != MP_NATIVE_FREE;
    bool wants_janitor = occasion == MP_ARRAY_CALL || mp_heap_committed(heap) > MOST_UNWATCHED;
    bool calls_janitor = may_start_threads && wants_janitor && (!host->watched || host->looks_owed);
    bool calls_prefault = may_start_threads && host->has_prefault_job;
    size_t size_to_show = host->size_to_show_malloc;
    host->size_to_show_malloc = 0;
    host->has_prefault_job &= !calls_prefault;
    host->watched |= calls_janitor;
    heap->needs_tending = !host->watched || host->has_prefault_job;
    if (!host->watched) mp_host_release(heap, mp_excess(mp_heap_cached(heap), MOST_UNWATCHED));
    mp_unlock(pool);

    if (size_to_show) mp_os_show_malloc(size_to_show);
    if (calls_prefault) mp_service_call(&mp_prefault_service);
    if (!calls_janitor || mp_service_call(&mp_janitor)) return;
    mp_lock(pool);
    host->watched = false;
    heap->needs_tending = true;
    mp_unlock(pool);
}

/* Returns by how much the memory that is not this pool's has passed its highest. */
static size_t note_other_memory(mp_pool *pool, size_t resident) {
    mp_host_heap *host = mp_host_of(&pool->heap);
    size_t others = mp_excess(resident + host->spare, mp_pool_held_bytes(pool));
    size_t before = host->resident_need ? host->most_others : others;
    host->most_others = mp_max(others, before);
    return mp_min(host->most_others - before, MOST_GROWTH);
}

/* The rule of the peak, for the whole process: when other memory grows, free pages make way, and
 * the cache for as much again by the next tick. */
static void relieve_pressure(mp_pool *pool, size_t resident) {
    mp_heap *heap = &pool->heap;
    mp_host_heap *host = mp_host_of(heap);
    size_t growth = note_other_memory(pool, resident);
    size_t need = mp_excess(resident + mp_excess(host->recent_peak, mp_host_needed(heap)),
                            mp_heap_cached(heap));
    host->resident_need = mp_max(host->resident_need, need);
    host->recent_peak = mp_host_needed(heap);
    size_t surplus =
        mp_excess(resident + growth, host->resident_need + mp_host_margin(heap) + PRESSURE_MARGIN);
    host->to_release = mp_max(host->to_release, surplus);
    /* Other memory has taken that share of the peak, and is to make way if the pool needs it again.
     */
    if (surplus)
        host->peak =
            mp_min(host->peak, mp_host_needed(heap) + mp_excess(mp_heap_cached(heap), surplus));
    mp_shed_slabs(pool, growth);
}

static void sweep(mp_pool *pool) {
    mp_heap *heap = &pool->heap;
    mp_host_heap *host = mp_host_of(heap);
    mp_thread_caches_flush(pool);
    mp_thin_release(heap, false);
    pool->slabs.epoch++;
    size_t cached = mp_heap_cached(heap), idle = mp_min(host->least_cached, cached);
    /* A busy pool keeps its margin, which it would only fault in again. */
    if (idle < cached) idle = mp_excess(idle, mp_host_allowance(heap));
    if (idle) {
        mp_host_forget_peak(heap);
        host->peak -= idle;
        host->resident_need = 0;
        host->to_release = idle;
    } else if (!cached) {
        mp_host_forget_peak(heap);
    }
    host->least_cached = cached;
    /* They may keep malloc's heap from shrinking. */
    if (!host->placeholders.is_recent) mp_placeholders_drop(&host->placeholders);
    host->placeholders.is_recent = false;
    /* With the shards closed, any call from now on comes by the lock, and is noticed. */
    host->watched = pool->called || pool->slabs.by_age.first || heap->space.by_age.first ||
                    host->loans.secured_count || host->placeholders.first || heap->set_aside;
    heap->needs_tending |= !host->watched;
    pool->called = false;
}

/* One step of what is owed. Returns whether there was any. */
static bool release_some(mp_pool *pool) {
    mp_host_heap *host = mp_host_of(&pool->heap);
    if (!host->to_release)
        return mp_slabs_shed_oldest(&pool->slabs, &pool->heap, pool->slabs.epoch - 1);
    size_t released = mp_host_release(&pool->heap, mp_min(host->to_release, MP_GRANULE));
    host->to_release = released ? mp_excess(host->to_release, released) : 0;
    return true;
}

typedef struct {
    bool is_tick, is_sweep;
    bool any_watched, any_owing, is_hasty;
    mp_recall recall;
} round_of_pools;

static void visit(mp_pool *pool, round_of_pools *round) {
    mp_heap *heap = &pool->heap;
    mp_host_heap *host = mp_host_of(heap);
    if (round->is_tick) {
        host->loans.now++;
        mp_host_follow_address_limit(heap);
        if (round->is_sweep) sweep(pool);
        if (mp_heap_cached(heap) + mp_slabs_cached(&pool->slabs) > PRESSURE_MARGIN)
            relieve_pressure(pool, mp_os_anonymous_bytes());
    }
    if (round->is_tick || host->looks_owed) mp_thin_note_pages(heap);
    round->is_hasty |= host->looks_owed && --host->looks_owed;
    bool is_owing = true;
    for (int64_t end = mp_os_now_ns() + STINT_NS; is_owing && mp_os_now_ns() < end;)
        is_owing =
            release_some(pool) ||
            (!round->recall.count && mp_loans_recall(host, LOAN_TICKS, SIZE_MAX, &round->recall));
    round->any_owing |= is_owing || round->recall.count;
}

static void visit_pools(round_of_pools *round) {
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (!pool->heap.policy->is_local) continue;
        mp_lock(pool);
        if (mp_host_of(&pool->heap)->watched) visit(pool, round);
        round->any_watched |= mp_host_of(&pool->heap)->watched;
        mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
    mp_loans_reclaim(&round->recall);
}

static void work(void) {
    int64_t now = mp_os_now_ns(), next_tick = now + TICK_NS, next_sweep = now + SWEEP_NS;
    for (int64_t nap = TICK_NS; mp_service_sleep(&mp_janitor, nap);) {
        now = mp_os_now_ns();
        round_of_pools round = {.is_tick = now >= next_tick,
                                .is_sweep = now >= next_tick && now >= next_sweep};
        if (round.is_tick) next_tick = now + TICK_NS;
        if (round.is_sweep) next_sweep = now + SWEEP_NS;
        visit_pools(&round);
        if (!round.any_watched) return;
        nap = round.any_owing ? REST_NS : round.is_hasty ? HASTY_NS : next_tick - now;
    }
}

mp_service mp_janitor = {.name = "mempool", .work = work};
