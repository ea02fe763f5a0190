#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "pool/janitor.h"

#include <signal.h>
#include <time.h>

#include "backend/os.h"
#include "pool/thread_cache.h"

/* Memory goes back at the second sweep after its last use, and a small block at the third. */
#define SWEEP_NS 1500000000L
#define TICK_NS 25000000L
#define SLICE (32 * MP_MIB) /* released per hold of a pool's lock */
#define PRESSURE_MARGIN (8 * MP_MIB)
#define STACK_SIZE (256 * MP_KIB)

static pthread_cond_t changed;
static bool running;
static unsigned stop_requests;
static int thread_id;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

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
    mp_thread_caches_flush(pool);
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
        if (pool->watched) mp_heap_follow_address_limit(&pool->heap);
        if (pool->watched && sweeping) sweep(pool);
        if (mp_heap_cached(&pool->heap) > PRESSURE_MARGIN) relieve_pressure(pool);
        any |= pool->watched;
        pthread_mutex_unlock(&pool->lock);
    }
    return any;
}

static void *run(void *unused) {
    pthread_setname_np(pthread_self(), "mempool");
    pthread_mutex_lock(&mp_registry_lock);
    thread_id = mp_os_thread_id();
    for (int64_t next_sweep = now_ns() + SWEEP_NS; !stop_requests;) {
        int64_t wake = now_ns() + TICK_NS;
        struct timespec deadline = {wake / 1000000000L, wake % 1000000000L};
        pthread_cond_timedwait(&changed, &mp_registry_lock, &deadline);
        bool sweeping = wake >= next_sweep;
        if (sweeping) next_sweep = wake + SWEEP_NS;
        if (stop_requests || visit_pools(sweeping)) continue;
        mp_os_trim_malloc();
        break;
    }
    running = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mp_registry_lock);
    return NULL;
}

/* If no thread can be had, the cache is still bounded, and the next start tries again. */
void mp_janitor_start_locked(void) {
    if (running || stop_requests) return;
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, previous;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    /* Signals belong to the program's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    /* A small stack spares addresses under a limit, but large thread-locals may not fit in it. */
    for (size_t stack = STACK_SIZE; !running && stack <= 64 * STACK_SIZE; stack *= 4) {
        pthread_attr_setstacksize(&attributes, stack);
        running = pthread_create(&thread, &attributes, run, NULL) == 0;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
}

void mp_janitor_stop_locked(void) {
    stop_requests++;
    pthread_cond_broadcast(&changed);
    while (running) pthread_cond_wait(&changed, &mp_registry_lock);
    stop_requests--;
    if (thread_id) mp_os_await_thread_exit(thread_id);
    thread_id = 0;
}

void mp_janitor_reset(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&changed, &attributes);
    pthread_condattr_destroy(&attributes);
    stop_requests = 0;
}
