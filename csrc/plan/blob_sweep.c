/* First blob plans. They take gaps for used. */
#include "plan/blob_plan.h"
#include "plan/rankset.h"
#include "plan/slots.h"

/* Starts from blobs of the least sizes, and gives each item the smallest idle one that holds
 * it, or else the largest. */
static void reuse_best_fitting(const mp_blob_plan *plan, const mp_keyed *events, mp_rankset *idle,
                               int64_t *blob_of) {
    int count = plan->part->item_count;
    for (int blob = 0; blob < count; blob++) mp_rankset_add(idle, blob);
    for (int e = 0; e < 2 * count; e++) {
        int i = events[e].index;
        if (i < 0) {
            mp_rankset_add(idle, (int)blob_of[~i]);
            continue;
        }
        int too_small = 0;
        for (int after = plan->least_count; too_small < after;) {
            int middle = (too_small + after) / 2;
            if (plan->least_sizes[middle] >= plan->sizes[i])
                too_small = middle + 1;
            else
                after = middle;
        }
        int blob = mp_rankset_below(idle, too_small);
        if (blob < 0) blob = mp_rankset_above(idle, too_small - 1);
        mp_rankset_remove(idle, blob);
        blob_of[i] = blob;
    }
}

bool mp_blob_sweep(mp_blob_plan *plan, const mp_problem *problem, const mp_plan_request *request) {
    mp_scratch scratch = {0};
    mp_rankset idle;
    mp_rankset_init(&idle, problem->item_count, &scratch);
    mp_keyed *events = mp_list_events(problem, request, &scratch);
    int64_t *blob_of = events ? mp_reuse_last_freed(events, problem->item_count, &scratch) : NULL;
    bool ready = blob_of;
    if (ready) {
        mp_blob_plan_offer(plan, blob_of);
        reuse_best_fitting(plan, events, &idle, blob_of);
        mp_blob_plan_offer(plan, blob_of);
    }
    mp_scratch_free(&scratch);
    return ready;
}
