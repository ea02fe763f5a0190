/* Puts items, in a given order, at the lowest offset that is free for their whole life.
 * Slower than the skyline, but it fills holes, and honours gaps and fixed items exactly. */
#ifndef MP_PLAN_FIRST_FIT_H
#define MP_PLAN_FIRST_FIT_H

#include "plan/budget.h"
#include "plan/problem.h"

typedef struct mp_first_fit mp_first_fit;

/* NULL if memory ran out. With `as_slots`, every item is one unit high, so that its offset
 * is the number of a blob. */
mp_first_fit *mp_first_fit_create(const mp_part *part, bool as_slots);
void mp_first_fit_destroy(mp_first_fit *fit);

/* Returns false if stopped, or if memory ran out. */
bool mp_first_fit_pack(mp_first_fit *fit, const mp_keyed *order, int64_t *offsets,
                       mp_budget *budget);

#endif
