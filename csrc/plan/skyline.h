/* The fast heuristic: fills each valley of the skyline with the first item, in a given order,
 * that lies within it, and gives up the valley when none does. Close to n log n.
 *
 * It takes gaps for used, and builds on top of the highest fixed item. */
#ifndef MP_PLAN_SKYLINE_H
#define MP_PLAN_SKYLINE_H

#include "plan/budget.h"
#include "plan/problem.h"

typedef struct mp_skyline mp_skyline;

/* Lives in `scratch`; NULL if memory ran out. */
mp_skyline *mp_skyline_create(const mp_part *part, mp_scratch *scratch);

/* Returns false if stopped. With `must_finish`, only an interrupt stops it. */
bool mp_skyline_pack(mp_skyline *skyline, const mp_keyed *order, int64_t *offsets,
                     mp_budget *budget, bool must_finish);

#endif
