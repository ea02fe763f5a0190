#include "plan/budget.h"

#include <time.h>

#define POLL_SECONDS 0.05
/* About 0.1 ms: reading the clock then costs under a thousandth of the time. */
#define WORK_BETWEEN_CHECKS 30000

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void mp_timer_start(mp_timer *timer, const mp_plan_request *request) {
    double start = now();
    *timer = (mp_timer){
        .request = request,
        .started = start,
        .deadline = start + request->time_limit,
        .size = MP_PLAN_NONE,
        .next_poll = start + POLL_SECONDS,
    };
}

void mp_timer_reserve(mp_timer *timer, double share) {
    timer->deadline -= (now() - timer->started) * share;
}

mp_budget mp_budget_for(mp_timer *timer, int thread) {
    return (mp_budget){
        .timer = timer,
        .is_caller = thread == 0,
        .next_check = WORK_BETWEEN_CHECKS,
        .random = timer->request->seed * MP_PLAN_MAX_THREADS + (uint64_t)thread,
    };
}

void mp_budget_check(mp_budget *budget) {
    mp_timer *timer = budget->timer;
    const mp_plan_request *request = timer->request;
    double time = now();
    if (budget->is_caller && request->poll && !timer->interrupted && time >= timer->next_poll) {
        timer->interrupted = request->poll(request->context, timer->size, timer->lower_bound);
        timer->next_poll = now() + POLL_SECONDS;
        if (timer->interrupted) timer->stopped = true;
    }
    if (time >= timer->deadline) timer->stopped = true;
    budget->stopped = timer->stopped;
    budget->next_check = budget->work + WORK_BETWEEN_CHECKS;
}
