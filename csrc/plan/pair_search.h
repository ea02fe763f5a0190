/* Exact search for any part, gaps included, where items can interlock so that no order builds
 * them from the bottom up. It lets all items sink, finds two pieces that overlap, and tries
 * each above the other. Its bounds are weak, so it suits small parts. */
#ifndef MP_PLAN_PAIR_SEARCH_H
#define MP_PLAN_PAIR_SEARCH_H

#include "plan/valley_search.h"

#define MP_PAIR_SEARCH_MAX_PIECES 200

/* Undecided after `work_limit`, and at once for a part with too many pieces. */
mp_verdict mp_pair_search(const mp_part *part, int64_t height, int64_t *offsets, int64_t work_limit,
                          mp_budget *budget);

#endif
