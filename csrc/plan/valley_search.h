/* Exact search for a plan within a given height, built from the bottom up.
 *
 * It takes gaps for used, so for a part that has any, its plans are valid but its failures
 * prove nothing. */
#ifndef MP_PLAN_VALLEY_SEARCH_H
#define MP_PLAN_VALLEY_SEARCH_H

#include "plan/budget.h"
#include "plan/problem.h"

typedef enum { MP_FOUND, MP_IMPOSSIBLE, MP_UNDECIDED } mp_verdict;

typedef struct mp_valley_search mp_valley_search;

/* Lives in `scratch`; NULL if memory ran out. */
mp_valley_search *mp_valley_search_create(const mp_part *part, mp_scratch *scratch);

/* One randomised attempt. Attempts learn from each other, and their lengths grow without
 * limit, so repeating them decides any height. `guide`, if not NULL, is a plan to stay near. */
mp_verdict mp_valley_search_try(mp_valley_search *search, int64_t height, const int64_t *guide,
                                int64_t *offsets, mp_budget *budget);

/* A height from `goal` up to just below `best`, most often a small step down. */
static inline int64_t mp_height_to_try(int64_t goal, int64_t best, uint64_t *random) {
    double stride = mp_random_unit(random);
    return best - 1 - (int64_t)((double)(best - 1 - goal) * stride * stride / 2);
}

#endif
