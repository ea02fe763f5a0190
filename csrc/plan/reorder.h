/* Looks for a better order to give the heuristics. It tries the classic ones, then repeatedly
 * moves forward the items that stick out above the goal. */
#ifndef MP_PLAN_REORDER_H
#define MP_PLAN_REORDER_H

#include "plan/valley_search.h"

typedef struct mp_reorder mp_reorder;

/* NULL if memory ran out. Threads start from different orders. */
mp_reorder *mp_reorder_create(const mp_part *part, const mp_plan_buffer *buffers, int thread);
void mp_reorder_destroy(mp_reorder *reorder);

/* The first plan: only an interrupt stops it. These return false if they made no plan. */
bool mp_reorder_first(mp_reorder *reorder, int64_t *offsets, mp_budget *budget);
/* One more plan, which need not be better. */
bool mp_reorder_next(mp_reorder *reorder, int64_t goal, int64_t *offsets, mp_budget *budget);
/* Searches for a way to fit the items of the busiest times within `height`, and fits the rest
 * around them, perhaps above it. Impossible means that the part cannot fit, gaps taken for used. */
mp_verdict mp_reorder_around_core(mp_reorder *reorder, int64_t height, int64_t *offsets,
                                  mp_budget *budget);

#endif
