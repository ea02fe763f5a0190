#include "host/janitor.h"

#include "core/thread_cache.h"
#include "host/host_heap.h"
#include "host/pace.h"
#include "host/prefault.h"
#include "host/wakeup.h"
#include "os/libc_arenas.h"
#include "os/libc_heap.h"
#include "os/os.h"

#define TICK_NS 25000000L /* between looks at the process's other memory */
/* The janitor holds no lock for much longer than a stint, and then rests so that others get it. */
#define STINT_NS 1000000L
#define REST_NS 100000L

/* One visit to every host pool. */
typedef struct {
    bool is_tick, is_sweep, is_quiet;
    size_t most_committed; /* by any pool */
    bool has_more_to_release;
} round_of_pools;

static void tick(mp_pool *pool) {
    mp_heap *heap = &pool->heap;
    mp_addresses_read_limit(heap);
    mp_addresses_tidy(heap);
    mp_thread_caches_recall_large(pool);
    if (mp_heap_cached(heap) + mp_slabs_cached(&pool->slabs) <= MP_LEAST_MARGIN) return;
    size_t held = mp_heap_committed(heap) - pool->slabs.released_bytes;
    size_t growth = mp_cache_make_way(heap, mp_os_anonymous_bytes(), held);
    mp_slabs_make_way(&pool->slabs, heap, growth);
}

static void sweep(mp_pool *pool, bool is_quiet) {
    mp_heap *heap = &pool->heap;
    mp_thread_caches_flush(pool);
    mp_slabs_age(&pool->slabs);
    mp_cache_sweep(heap, is_quiet);
    mp_addresses_release(heap, false);
    if (is_quiet) mp_credit_lapse(&mp_host_of(heap)->credit);
}

/* Returns whether there was anything to release. An emptied slab adds to the cache. */
static bool release_some(mp_pool *pool, bool is_quiet) {
    mp_heap *heap = &pool->heap;
    if (mp_slabs_shed_oldest(&pool->slabs, heap, is_quiet ? UINT32_MAX : pool->slabs.epoch - 1)) {
        if (is_quiet) mp_cache_sweep(heap, true);
        return true;
    }
    return mp_cache_release_some(heap);
}

static void visit(mp_pool *pool, round_of_pools *round) {
    if (round->is_sweep) sweep(pool, round->is_quiet);
    if (round->is_tick) tick(pool);
    bool has_more = true;
    for (int64_t end = mp_os_now_ns() + STINT_NS; has_more && mp_os_now_ns() < end;)
        has_more = release_some(pool, round->is_quiet);
    round->has_more_to_release |= has_more;
    round->most_committed = mp_max(round->most_committed, mp_heap_committed(&pool->heap));
}

static void visit_pools(round_of_pools *round) {
    round->most_committed = 0;
    round->has_more_to_release = false;
    pthread_mutex_lock(&mp_registry_lock);
    MP_FOR_EACH_POOL(pool) {
        if (!pool->heap.policy->is_local) continue;
        mp_lock(pool);
        visit(pool, round);
        mp_unlock(pool);
    }
    pthread_mutex_unlock(&mp_registry_lock);
}

static void trim_malloc(void) {
    int64_t start = mp_os_now_ns();
    mp_libc_trim();
    mp_libc_trim_tops();
    mp_pace_note_trim(start, mp_os_now_ns());
}

static int64_t earlier(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Returns true once the process is quiet and the pools are empty, or false if it must stop. */
static bool work_until_quiet(void) {
    int64_t now = mp_os_now_ns();
    int64_t period = mp_pace_begin(now);
    int64_t next_tick = now;
    int64_t next_sweep = now + period;
    size_t mark = 0;
    round_of_pools round = {0};
    for (int64_t nap = 0; mp_wakeup_sleep(nap);) {
        nap = mp_prefault_step();
        now = mp_os_now_ns();
        /* Under stock, a growing program would have reused what malloc has free. */
        bool has_grown = mp_wakeup_has_passed_mark() && mp_pace_allows_growth_trim(now);
        round.is_sweep = now >= next_sweep;
        round.is_tick = now >= next_tick;
        if (round.is_sweep) {
            round.is_quiet = !mp_wakeup_take_activity();
            next_sweep = now + period;
        }
        if (round.is_tick) next_tick = now + TICK_NS;
        if (round.is_tick || round.is_sweep || round.has_more_to_release || has_grown)
            visit_pools(&round);
        if (has_grown || (round.most_committed < mark && !mp_wakeup_has_passed_mark())) {
            mark = round.most_committed;
            mp_wakeup_set_mark(mark);
        }
        if (round.is_quiet && !round.has_more_to_release) return true;
        if (has_grown || (round.is_sweep && mp_pace_allows_busy_trim(now))) trim_malloc();

        nap = earlier(nap, next_sweep - now);
        if (round.has_more_to_release) nap = earlier(nap, REST_NS);
        /* Smaller pools have nothing to give way with, and wake us when they grow. */
        if (round.most_committed > MP_LEAST_MARGIN || mp_wakeup_has_passed_mark())
            nap = earlier(nap, next_tick - now);
    }
    return false;
}

void mp_janitor_work(void) {
    mp_step_inside(); /* so that our own calls to malloc leave the pools alone */
    bool is_quiet = work_until_quiet();
    /* A process that forks may do nothing more, as a server's master does. */
    if (is_quiet || mp_pace_allows_growth_trim(mp_os_now_ns())) trim_malloc();
    if (is_quiet) mp_pace_rest(mp_os_now_ns());
    mp_step_outside();
}
