/* Exact search on a few items of a part, for parts too large to search as a whole. */
#ifndef MP_PLAN_EXCERPT_H
#define MP_PLAN_EXCERPT_H

#include "plan/valley_search.h"

/* Packs the first `count` items of `order` within `height`, as if there were no others, and
 * sets their offsets. If they cannot fit, nor can the part. */
mp_verdict mp_pack_core(const mp_part *part, const mp_keyed *order, int count, int64_t height,
                        int64_t *offsets, mp_budget *budget);

/* Repacks a stretch of time around one of the plan's highest items, among the items that
 * reach out of it. Returns whether the plan changed; it never grows. */
bool mp_repack_window(const mp_part *part, int64_t goal, int64_t *offsets, mp_budget *budget);

#endif
