/* What the blob algorithms share: the items, the bound, and the best plan so far. */
#ifndef MP_PLAN_BLOB_PLAN_H
#define MP_PLAN_BLOB_PLAN_H

#include "plan/budget.h"
#include "plan/problem.h"

typedef struct {
    const mp_part *part;
    int64_t *sizes;    /* of the items, padded */
    mp_keyed *by_size; /* falling, then by time */
    /* Blob k, counting from the largest, is at least the k-th largest item live at any time. */
    int64_t *least_sizes;
    int least_count;
    int64_t least_total;

    int64_t *blob_of; /* numbers are below the count of items, in no particular order */
    int64_t total;
    int64_t proved_bound;
    int64_t *blob_sizes; /* working space */
} mp_blob_plan;

/* Returns false if memory ran out. The plan lives in `scratch`, and starts without blobs. */
bool mp_blob_plan_init(mp_blob_plan *plan, const mp_part *part, int64_t padding,
                       mp_scratch *scratch);

/* Keeps an assignment unless it is worse than the best. */
void mp_blob_plan_offer(mp_blob_plan *plan, const int64_t *blob_of);

/* Offers two sweeps through time, in n log n. Returns false if memory ran out. */
bool mp_blob_sweep(mp_blob_plan *plan, const mp_problem *problem, const mp_plan_request *request);

/* Improves `blob_of` for about `work` by trading items between pairs of blobs. */
void mp_blob_trade(const mp_blob_plan *plan, int64_t *blob_of, int64_t work, mp_budget *budget);

/* Branch and bound for at most `work`. Raises the proved bound if it finishes. `limit` is the
 * highest total of interest. Does nothing for more than a few hundred items. */
void mp_blob_search(mp_blob_plan *plan, int64_t limit, int64_t work, mp_budget *budget);

#endif
