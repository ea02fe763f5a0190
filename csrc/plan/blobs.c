/* Blob plans: two sweeps, then rounds of first fit, trading and exact search. */
#include <string.h>

#include "plan/blob_plan.h"
#include "plan/first_fit.h"
#include "plan/validate.h"

/* Rounds double in length up to this, about a tenth of a second, to keep progress current. */
#define LONGEST_ROUND 50000000

/* Buffers that are never live share the largest blob, which may have to grow by `extra`. */
static void improve(mp_blob_plan *plan, int64_t extra, mp_timer *timer, mp_scratch *scratch) {
    int count = plan->part->item_count;
    int64_t capacity = timer->request->capacity;
    int64_t *trial;
    mp_budget budget = mp_budget_for(timer, 0);
    if (!MP_TAKE(scratch, trial, count)) return;
    for (int64_t round = 0, work = 100 * (int64_t)count;; round++) {
        timer->size = plan->total + extra;
        int64_t limit = capacity == MP_PLAN_NONE ? plan->total - 1 : capacity - extra;
        if (plan->total <= limit || plan->proved_bound > limit || mp_spend(&budget, 10 * count))
            return;
        if (round == 0) {
            mp_first_fit *fit = mp_first_fit_create(plan->part, true);
            if (fit && mp_first_fit_pack(fit, plan->by_size, trial, &budget))
                mp_blob_plan_offer(plan, trial);
            mp_first_fit_destroy(fit);
        } else if (round % 2) {
            memcpy(trial, plan->blob_of, (size_t)count * sizeof *trial);
            mp_blob_trade(plan, trial, mp_min(work, LONGEST_ROUND), &budget);
            mp_blob_plan_offer(plan, trial);
        } else {
            mp_blob_search(plan, limit, work / 2, &budget);
            work = mp_min(2 * work, INT64_MAX / 4);
        }
    }
}

/* Numbers the blobs by falling size. Items that reach a blob first are its largest. */
static void number_blobs(const mp_blob_plan *plan, mp_plan_result *result) {
    int64_t *number_after = plan->blob_sizes;
    memset(number_after, 0, (size_t)plan->part->item_count * sizeof *number_after);
    for (int rank = 0; rank < plan->part->item_count; rank++) {
        int i = plan->by_size[rank].index;
        int64_t *number = &number_after[plan->blob_of[i]];
        if (!*number) {
            result->blob_sizes[result->blob_count] = plan->sizes[i];
            *number = ++result->blob_count;
        }
        result->blobs[plan->part->items[i].buffer] = *number - 1;
    }
}

static mp_plan_status solve(mp_timer *timer, int64_t padding, mp_plan_result *result,
                            mp_scratch *scratch) {
    const mp_plan_request *request = timer->request;
    int64_t largest = 0;
    int64_t *starts;
    for (int64_t i = 0; i < request->buffer_count; i++) {
        if (request->buffers[i].offset != MP_PLAN_NONE) return MP_PLAN_MALFORMED;
        largest = mp_max(largest, mp_round_up(request->buffers[i].size, padding));
        result->blobs[i] = 0;
    }
    mp_problem problem;
    if (!mp_problem_build(&problem, request, false, scratch)) return MP_PLAN_NO_MEMORY;
    result->lower_bound = problem.peak;
    timer->lower_bound = problem.peak;
    result->proved_bound = largest;
    if (problem.part_count) {
        mp_blob_plan plan;
        if (!mp_blob_plan_init(&plan, problem.parts, padding, scratch) ||
            !mp_blob_sweep(&plan, &problem, request))
            return MP_PLAN_NO_MEMORY;
        int64_t extra = largest - plan.least_sizes[0];
        mp_timer_reserve(timer, 0.6);
        improve(&plan, extra, timer, scratch);
        if (timer->interrupted) return MP_PLAN_INTERRUPTED;
        number_blobs(&plan, result);
        result->proved_bound = plan.proved_bound + extra;
    }
    if (request->buffer_count) {
        result->blob_count = mp_max(result->blob_count, 1);
        result->blob_sizes[0] = largest;
    }
    if (!MP_TAKE(scratch, starts, result->blob_count)) return MP_PLAN_NO_MEMORY;
    for (int64_t blob = 0; blob < result->blob_count; blob++) {
        starts[blob] = result->size;
        result->size += result->blob_sizes[blob];
    }
    for (int64_t i = 0; i < request->buffer_count; i++)
        result->offsets[i] = starts[result->blobs[i]];
    return MP_PLAN_OK;
}

mp_plan_status mp_plan_blobs(const mp_plan_request *request, mp_plan_result *result) {
    mp_timer timer;
    mp_timer_start(&timer, request);
    result->size = 0;
    result->blob_count = 0;
    result->culprits[0] = MP_PLAN_NONE;
    result->culprits[1] = MP_PLAN_NONE;
    int64_t padding = 1;
    for (int64_t i = 0; i < mp_min(request->buffer_count, MP_PLAN_MAX_BUFFERS); i++)
        padding = mp_lcm(padding, mp_max(request->buffers[i].alignment, 1));
    mp_scratch scratch = {0};
    mp_plan_status status = mp_validate_request(request, padding, result->culprits);
    if (status == MP_PLAN_OK) status = solve(&timer, padding, result, &scratch);
    mp_scratch_free(&scratch);
    return status == MP_PLAN_OK ? mp_validate_plan(request, result, true) : status;
}
