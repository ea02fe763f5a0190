/* Decides when searching must stop. */
#ifndef MP_PLAN_BUDGET_H
#define MP_PLAN_BUDGET_H

#include <stdatomic.h>

#include "plan/plan.h"

/* What all threads of one request share. */
typedef struct {
    const mp_plan_request *request;
    double started, deadline;
    int64_t lower_bound;
    /* These two publish nothing, so any order would do: plans are read once their threads are
     * joined. */
    _Atomic int64_t size; /* of the best plan, for progress reports */
    atomic_bool stopped;
    /* Only the calling thread touches these two. */
    double next_poll;
    bool interrupted;
} mp_timer;

/* One thread's view of the timer. Work is counted in steps of a few nanoseconds, and methods
 * share it out by that count, so one thread's search does not depend on the machine's speed. */
typedef struct {
    mp_timer *timer;
    bool is_caller;
    bool stopped;
    int64_t work, next_check;
    uint64_t random;
} mp_budget;

void mp_timer_start(mp_timer *timer, const mp_plan_request *request);
/* Brings the deadline forward by the time taken so far, times `share`, to leave room for
 * validation, whose cost grows with the problem as that of the first plan does. */
void mp_timer_reserve(mp_timer *timer, double share);

/* Thread 0 is the caller. */
mp_budget mp_budget_for(mp_timer *timer, int thread);
void mp_budget_check(mp_budget *budget);

/* Counts work, and returns true once the search must stop. */
static inline bool mp_spend(mp_budget *budget, int64_t work) {
    budget->work += work;
    if (budget->work >= budget->next_check) mp_budget_check(budget);
    return budget->stopped;
}

#endif
