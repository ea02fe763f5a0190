/* The peak and the limit stay exact while threads work from their own shards. */
#include <pthread.h>
#include <stdatomic.h>

#include <sys/wait.h>
#include <unistd.h>

#include "core/state.h"
#include "device/device_heap.h"
#include "testing.h"

enum { THREADS = 3, SIZE = 100, TURNS = 20000 };

static mp_pool *pool;
static pthread_barrier_t barrier;
static atomic_int live;

static void churn(int turns) {
    while (turns--)
        mp_free(pool, mp_alloc(pool, SIZE));
}

/* First each thread alone, then all at once: only then may the peak rise. */
static void *take_turns(void *number) {
    for (long turn = 0; turn < THREADS; turn++) {
        if (turn == (long)number) churn(1000);
        pthread_barrier_wait(&barrier);
    }
    if (!number) EXPECT(mp_pool_stats(pool).peak_usage == SIZE);
    pthread_barrier_wait(&barrier);
    churn(TURNS);
    void *block = mp_alloc(pool, SIZE);
    pthread_barrier_wait(&barrier);
    mp_free(pool, block);
    return NULL;
}

/* Each thread in turn sets a new peak, or frees what another holds, while a plain count is kept. */
static void *climb(void *number) {
    static void *held[4000];
    static size_t count, peak;
    static uint64_t seed;
    for (long turn = 0; turn < 20 * THREADS; turn++) {
        if (turn % THREADS == (long)number) {
            for (uint64_t steps = next_random(&seed) % 600; steps--;) {
                if (count && next_random(&seed) % 5 < 2)
                    mp_free(pool, held[--count]);
                else if (count < 4000)
                    held[count++] = mp_alloc(pool, SIZE);
                peak = mp_max(peak, count);
            }
        } else if (turn == 10 * THREADS + 1 && !number) {
            mp_count_transfers(NULL, pool, 1, 0); /* while another overdraws */
        }
        pthread_barrier_wait(&barrier);
        mp_stats stats = mp_pool_stats(pool);
        EXPECT(stats.peak_usage == peak * SIZE && stats.current_usage == count * SIZE);
        pthread_barrier_wait(&barrier);
    }
    while (!number && count)
        mp_free(pool, held[--count]);
    return NULL;
}

static void *compete_for_the_limit(void *number) {
    for (int turn = 0; turn < TURNS; turn++) {
        void *block = mp_alloc(pool, SIZE);
        if (!block) continue;
        EXPECT(++live <= THREADS - 1);
        live--;
        mp_free(pool, block);
    }
    return NULL;
}

/* The pool dies while these threads still have caches for it. */
static void *outlive_the_pool(void *number) {
    churn(1000);
    pthread_barrier_wait(&barrier);
    if (!number) {
        mp_pool_release(pool);
        pool = new_pool();
    }
    pthread_barrier_wait(&barrier);
    churn(1000);
    return NULL;
}

static mp_stats run(void *(*body)(void *), size_t limit) {
    pthread_t threads[THREADS];
    pool = new_pool();
    mp_pool_set_limit(pool, limit);
    for (long i = 0; i < THREADS; i++)
        EXPECT(!pthread_create(&threads[i], NULL, body, (void *)i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    mp_stats stats = mp_pool_stats(pool);
    finish(pool);
    return stats;
}

static void *hold_the_lock(void *held) {
    mp_lock(held);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    mp_unlock(held);
    return NULL;
}

/* Its holder may be waiting for the device, and the device for the thread that forks. */
static void fork_does_not_wait_for_a_drivers_pool(void) {
    static const mp_backend driver = {.policy = &mp_device_policy, .page_size = MP_GRANULE};
    mp_pool *held = mp_pool_create(&driver);
    pthread_t holder;
    int status;
    pthread_barrier_destroy(&barrier);
    pthread_barrier_init(&barrier, NULL, 2);
    EXPECT(held && !pthread_create(&holder, NULL, hold_the_lock, held));
    pthread_barrier_wait(&barrier);
    alarm(30);
    if (fork() == 0) _exit(mp_alloc(held, 100) || mp_pool_stats(held).failure_count != 1);
    EXPECT(wait(&status) > 0 && status == 0);
    pthread_barrier_wait(&barrier);
    pthread_join(holder, NULL);
}

int main(void) {
    pthread_barrier_init(&barrier, NULL, THREADS);
    mp_stats stats = run(take_turns, MP_NO_LIMIT);
    EXPECT(stats.peak_usage == THREADS * SIZE &&
           stats.allocation_count == THREADS * (TURNS + 1001));
    stats = run(compete_for_the_limit, (THREADS - 1) * SIZE);
    EXPECT(stats.allocation_count + stats.failure_count == THREADS * TURNS);
    EXPECT(run(compete_for_the_limit, 0).allocation_count == 0);
    EXPECT(run(outlive_the_pool, MP_NO_LIMIT).allocation_count == THREADS * 1000);
    EXPECT(mp_device_stats(NULL).peak_usage == THREADS * SIZE);
    stats = run(climb, MP_NO_LIMIT);
    EXPECT(stats.peak_usage > 1000 * SIZE && mp_device_stats(NULL).peak_usage == stats.peak_usage);
    fork_does_not_wait_for_a_drivers_pool();
}
