/* Nanoseconds for each allocation and its free, over all threads, under malloc or the pool.
 *
 *     micro (malloc | pool | served) PATTERN THREADS SIZE
 *
 * `served` is malloc with the preloaded library switched on. The patterns are listed above main.
 */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "host/host.h"
#include "malloc/serve.h"

#define BATCH_SECONDS 0.004
enum { BATCHES = 12, PAGE = 4096, MOST_THREADS = 64 };

static mp_pool *pool; /* NULL for malloc */
static size_t size;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline char *allocate(size_t bytes) {
    char *volatile block = pool ? mp_alloc(pool, bytes) : malloc(bytes);
    if (!block) abort();
    return block;
}

static inline char *allocate_touched(size_t bytes) {
    char *block = allocate(bytes);
    for (size_t at = 0; at < bytes; at += PAGE)
        ((volatile char *)block)[at] = 1;
    return block;
}

static inline void release(void *block) {
    if (pool) {
        mp_free(pool, block);
    } else {
        free(block);
    }
}

/* ---- Patterns. Each makes `turns` allocations for each thread. ---- */

static void pair(unsigned thread, size_t turns) {
    for (size_t turn = 0; turn < turns; turn++)
        release(allocate(size));
}

static void touched(unsigned thread, size_t turns) {
    for (size_t turn = 0; turn < turns; turn++)
        release(allocate_touched(size));
}

enum { LIVE_BLOCKS = 512, SIZES = 4096 };
static size_t random_sizes[SIZES]; /* from 8 bytes to `size`, as many in each octave */

static void mixed(unsigned thread, size_t turns) {
    static _Thread_local char *live[LIVE_BLOCKS];
    static _Thread_local uint64_t random;
    for (size_t turn = 0; turn < turns; turn++) {
        random = random * 6364136223846793005u + 2 * thread + 1;
        char **place = &live[(random >> 32) % LIVE_BLOCKS];
        if (*place) release(*place);
        *place = allocate_touched(random_sizes[(random >> 48) % SIZES]);
    }
}

enum { PARCEL = 16, PARCELS = 4 };

typedef struct {
    _Alignas(128) atomic_bool is_full;
    char *blocks[PARCEL];
} parcel;

/* Even threads allocate, and their odd neighbours free. */
static void handed_over(unsigned thread, size_t turns) {
    static parcel queues[MOST_THREADS / 2][PARCELS];
    bool is_consumer = thread % 2;
    for (size_t number = 0; number < 2 * turns / PARCEL; number++) {
        parcel *next = &queues[thread / 2][number % PARCELS];
        while (atomic_load_explicit(&next->is_full, memory_order_acquire) != is_consumer)
            sched_yield();
        for (unsigned i = 0; i < PARCEL; i++) {
            if (is_consumer) {
                release(next->blocks[i]);
            } else {
                next->blocks[i] = allocate_touched(size);
            }
        }
        atomic_store_explicit(&next->is_full, !is_consumer, memory_order_release);
    }
}

enum { TURNS_PER_THREAD = 256, HELD_BLOCKS = 8 };

static void *live_briefly(void *unused) {
    char *blocks[HELD_BLOCKS];
    for (unsigned round = 0; round < TURNS_PER_THREAD / HELD_BLOCKS; round++) {
        for (unsigned i = 0; i < HELD_BLOCKS; i++)
            blocks[i] = allocate_touched(size);
        for (unsigned i = 0; i < HELD_BLOCKS; i++)
            release(blocks[i]);
    }
    return NULL;
}

static void short_threads(unsigned thread, size_t turns) {
    for (size_t turn = 0; turn < turns; turn += TURNS_PER_THREAD) {
        pthread_t worker;
        if (pthread_create(&worker, NULL, live_briefly, NULL) != 0) abort();
        pthread_join(worker, NULL);
    }
}

/* ---- Timing ---- */

static void (*pattern)(unsigned thread, size_t turns);
static pthread_barrier_t barrier;
static size_t turns_per_batch = TURNS_PER_THREAD;
static unsigned batches_left = BATCHES;
static double best_seconds_per_turn = INFINITY;

/* A batch lasts until its slowest thread is done. Batches double until they are long enough. */
static void *run_batches(void *number) {
    unsigned thread = (unsigned)(uintptr_t)number;
    for (pthread_barrier_wait(&barrier); batches_left; pthread_barrier_wait(&barrier)) {
        double start = now();
        pattern(thread, turns_per_batch);
        pthread_barrier_wait(&barrier);
        if (thread) continue;
        double seconds = now() - start;
        if (seconds < BATCH_SECONDS) {
            turns_per_batch *= 2;
            continue;
        }
        best_seconds_per_turn = fmin(best_seconds_per_turn, seconds / (double)turns_per_batch);
        batches_left--;
    }
    return NULL;
}

static const struct {
    const char *name;
    void (*run)(unsigned thread, size_t turns);
} patterns[] = {
    {"pair", pair},                   /* each block is freed at once, unwritten */
    {"touched", touched},             /* each of its pages is written first, as in all below */
    {"mixed", mixed},                 /* random sizes and random lifetimes */
    {"handed-over", handed_over},     /* a producer and a consumer */
    {"short-threads", short_threads}, /* each thread ends after 256 blocks */
};

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        if (strcmp(argv[2], patterns[i].name) == 0) pattern = patterns[i].run;
    unsigned count = (unsigned)atoi(argv[3]);
    if (!pattern || count < 1 || count > MOST_THREADS) return 2;
    if (pattern == handed_over && count % 2) return 2;
    if (strcmp(argv[1], "pool") == 0) pool = mp_pool_create(mp_host_backend());
    if (strcmp(argv[1], "served") == 0 && mp_malloc_serve(mp_pool_create(mp_host_backend())))
        return 3;
    size = strtoull(argv[4], NULL, 10);
    for (unsigned i = 0; i < SIZES; i++)
        random_sizes[i] = (size_t)(8 * pow((double)size / 8, (double)i / SIZES));

    pthread_t threads[MOST_THREADS];
    pthread_barrier_init(&barrier, NULL, count);
    for (uintptr_t i = 1; i < count; i++)
        pthread_create(&threads[i], NULL, run_batches, (void *)i);
    run_batches(0);
    for (unsigned i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("%f\n", best_seconds_per_turn * 1e9 / count);
}
