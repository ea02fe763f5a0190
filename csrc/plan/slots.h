/* The rule of the classic lifetime managers: a buffer takes the slot that was freed last.
 * Both planners try it, so that they are never worse. It takes gaps for used. */
#ifndef MP_PLAN_SLOTS_H
#define MP_PLAN_SLOTS_H

#include "plan/problem.h"

/* Lists each item's start as its index, and its end as the complement, in order of time and
 * then of input, as a program would meet them. NULL if memory ran out. */
mp_keyed *mp_list_events(const mp_problem *problem, const mp_plan_request *request,
                         mp_scratch *scratch);

/* Returns each item's slot, or NULL if memory ran out. */
int64_t *mp_reuse_last_freed(const mp_keyed *events, int item_count, mp_scratch *scratch);

/* Returns each item's offset with the slots laid end to end, or NULL if memory ran out. */
int64_t *mp_stack_slots(const mp_problem *problem, const mp_plan_request *request,
                        mp_scratch *scratch);

#endif
