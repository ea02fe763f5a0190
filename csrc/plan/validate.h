/* Checks of requests and plans. They read the request alone, not what the search made of it. */
#ifndef MP_PLAN_VALIDATE_H
#define MP_PLAN_VALIDATE_H

#include "plan/plan.h"

/* `padding` is the multiple that sizes will be rounded up to. */
mp_plan_status mp_validate_request(const mp_plan_request *request, int64_t padding,
                                   int64_t culprits[2]);

/* Returns MP_PLAN_CLASH if two buffers need the same byte at the same time. Those whose
 * offset is MP_PLAN_NONE are left out. */
mp_plan_status mp_find_clash(const mp_plan_request *request, const int64_t *offsets,
                             bool whole_buffers, int64_t culprits[2]);

mp_plan_status mp_validate_plan(const mp_plan_request *request, mp_plan_result *result,
                                bool is_blob_plan);

#endif
