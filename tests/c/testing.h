/* What the pool's C tests share. */
#ifndef MP_TESTING_H
#define MP_TESTING_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/host.h"
#include "malloc/native.h"
#include "os/os.h"
#include "core/pool.h"

#define EXPECT(condition)                                                       \
    do {                                                                        \
        if (!(condition)) {                                                     \
            fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                            \
        }                                                                       \
    } while (0)

static inline mp_pool *new_pool(void) {
    mp_pool *pool = mp_pool_create(mp_host_backend());
    EXPECT(pool);
    return pool;
}

static inline void expect_sound(mp_pool *pool) {
    const char *broken = mp_pool_check(pool);
    if (broken) fprintf(stderr, "broken rule: %s\n", broken);
    EXPECT(!broken);
}

/* Checks that nothing is live and that all memory can be given back, and drops the pool. */
static inline void finish(mp_pool *pool) {
    expect_sound(pool);
    mp_pool_trim(pool);
    expect_sound(pool);
    mp_stats stats = mp_pool_stats(pool);
    EXPECT(stats.current_usage == 0 && stats.reserved_bytes == 0 && stats.cached_bytes == 0);
    mp_pool_release(pool);
}

/* For a test that changes what the whole process has learned. */
static inline void run_in_child(void (*test)(void)) {
    int status;
    if (fork() == 0) {
        test();
        _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
}

static inline bool all_bytes_are(const void *block, size_t size, int byte) {
    const unsigned char *bytes = block;
    return !size || (bytes[0] == (unsigned char)byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static inline uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 24;
}

#endif
