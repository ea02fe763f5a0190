/* Arithmetic, scratch memory, sorting and random numbers for the planner. */
#ifndef MP_PLAN_SUPPORT_H
#define MP_PLAN_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline int64_t mp_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}
static inline int64_t mp_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t mp_round_up(int64_t value, int64_t step) {
    return step == 1 ? value : value + (step - value % step) % step;
}

int64_t mp_gcd(int64_t a, int64_t b);
/* Saturates at INT64_MAX. */
int64_t mp_lcm(int64_t a, int64_t b);

/* Arrays that are freed together. Take several, then test `failed` once. */
typedef struct {
    struct mp_scratch_block *blocks;
    bool failed;
} mp_scratch;

/* Returns zeroed memory, or NULL. */
void *mp_scratch_take(mp_scratch *scratch, size_t count, size_t size);
void mp_scratch_free(mp_scratch *scratch);
#define MP_TAKE(scratch, array, count) \
    ((array) = mp_scratch_take(scratch, (size_t)(count), sizeof *(array)))

typedef struct {
    int64_t key;
    int index;
} mp_keyed;

/* Stable, by rising key, in linear time. `entries` has room for twice `count`. */
void mp_sort(mp_keyed *entries, int count);

/* SplitMix64: any state is a good seed. */
static inline uint64_t mp_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

static inline int mp_random_below(uint64_t *state, int bound) {
    return (int)((mp_random(state) >> 32) * (uint64_t)bound >> 32);
}

static inline double mp_random_unit(uint64_t *state) {
    return (double)(mp_random(state) >> 11) * 0x1p-53;
}

/* 1 1 2 1 1 2 4 ...: within a logarithmic factor of the best lengths for restarts. */
static inline int64_t mp_luby(int64_t n) {
    for (;;) {
        int64_t power = (int64_t)1 << (63 - __builtin_clzll((uint64_t)n));
        if (n == 2 * power - 1) return power;
        n -= power - 1;
    }
}

/* Within 0.09 of log2(value): enough for ranking, and needs no maths library. */
static inline double mp_rough_log2(int64_t value) {
    int whole = 63 - __builtin_clzll((uint64_t)value);
    return whole - 1 + (double)value / (double)((uint64_t)1 << whole);
}

#endif
