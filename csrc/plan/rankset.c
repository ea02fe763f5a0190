#include "plan/rankset.h"

#include "plan/plan.h"

_Static_assert(MP_PLAN_MAX_USES < 1 << 6 * MP_RANKSET_LEVELS, "every use needs a rank");

static uint64_t bit(int rank) {
    return (uint64_t)1 << (rank & 63);
}

void mp_rankset_init(mp_rankset *set, int limit, mp_scratch *scratch) {
    for (int level = 0; level < MP_RANKSET_LEVELS; level++)
        MP_TAKE(scratch, set->words[level], (limit >> 6 * (level + 1)) + 1);
}

void mp_rankset_add(mp_rankset *set, int rank) {
    for (int level = 0; level < MP_RANKSET_LEVELS; level++, rank >>= 6)
        set->words[level][rank >> 6] |= bit(rank);
}

void mp_rankset_remove(mp_rankset *set, int rank) {
    for (int level = 0; level < MP_RANKSET_LEVELS; level++, rank >>= 6)
        if (set->words[level][rank >> 6] &= ~bit(rank)) return;
}

int mp_rankset_above(const mp_rankset *set, int rank) {
    for (int level = 0; level < MP_RANKSET_LEVELS; level++, rank >>= 6) {
        uint64_t word = set->words[level][rank >> 6] & ~(2 * bit(rank) - 1);
        if (!word) continue;
        rank = (rank & ~63) + __builtin_ctzll(word);
        while (level--)
            rank = 64 * rank + __builtin_ctzll(set->words[level][rank]);
        return rank;
    }
    return -1;
}

int mp_rankset_below(const mp_rankset *set, int rank) {
    for (int level = 0; level < MP_RANKSET_LEVELS; level++, rank >>= 6) {
        uint64_t word = set->words[level][rank >> 6] & (bit(rank) - 1);
        if (!word) continue;
        rank = (rank | 63) - __builtin_clzll(word);
        while (level--)
            rank = 64 * rank + 63 - __builtin_clzll(set->words[level][rank]);
        return rank;
    }
    return -1;
}
