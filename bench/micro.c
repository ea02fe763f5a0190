/* Nanoseconds for each allocation and its free, under malloc or the pool.
 *
 *     micro (malloc | pool | served) THREADS LIVE_BLOCKS SIZE TOUCH
 *
 * `served` is malloc with the preloaded library switched on.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "host/host.h"
#include "malloc/serve.h"

#define BATCH_SECONDS 0.01
enum { BATCHES = 5, PAGE = 4096, MOST_THREADS = 64 };

static mp_pool *pool; /* NULL for malloc */
static size_t size, turns;
static bool touch;
static pthread_barrier_t barrier;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static char *allocate(size_t bytes) {
    char *volatile block = pool ? mp_alloc(pool, bytes) : malloc(bytes);
    if (!block) abort();
    return block;
}

static double batch(void) {
    double start = now();
    for (size_t turn = 0; turn < turns; turn++) {
        volatile char *block = allocate(size);
        for (size_t at = 0; touch && at < size; at += PAGE)
            block[at] = 1;
        if (pool)
            mp_free(pool, (void *)block);
        else
            free((void *)block);
    }
    return now() - start;
}

/* A batch lasts until its slowest thread is done. */
static void *best_batch(void *best) {
    for (int i = 0; i < BATCHES; i++) {
        pthread_barrier_wait(&barrier);
        double start = now();
        batch();
        pthread_barrier_wait(&barrier);
        double seconds = now() - start;
        if (best && seconds < *(double *)best) *(double *)best = seconds;
    }
    return NULL;
}

int main(int argc, char **argv) {
    unsigned count = argc == 6 ? (unsigned)atoi(argv[2]) : 0;
    if (count < 1 || count > MOST_THREADS) return 2;
    if (strcmp(argv[1], "pool") == 0) pool = mp_pool_create(mp_host_backend());
    if (strcmp(argv[1], "served") == 0 && mp_malloc_serve(mp_pool_create(mp_host_backend())))
        return 3;
    size = strtoull(argv[4], NULL, 10);
    touch = atoi(argv[5]);
    /* The other live blocks are of the same kind, up to 16 KiB. */
    for (long live = atol(argv[3]); live > 1; live--)
        allocate(mp_min(size, 16 * MP_KIB));
    turns = 1;
    batch();
    while (batch() < BATCH_SECONDS)
        turns *= 2;

    pthread_t threads[MOST_THREADS];
    double best = 1e9;
    pthread_barrier_init(&barrier, NULL, count);
    for (unsigned i = 1; i < count; i++)
        pthread_create(&threads[i], NULL, best_batch, NULL);
    best_batch(&best);
    for (unsigned i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("%f\n", best * 1e9 / (double)(turns * count));
}
