/* A set of small integers that finds a member's neighbours in a few steps. */
#ifndef MP_PLAN_RANKSET_H
#define MP_PLAN_RANKSET_H

#include "plan/support.h"

#define MP_RANKSET_LEVELS 4 /* holds ranks below 64 to this power */

/* A bit of one level is set if the matching word of the level beneath is not zero. */
typedef struct {
    uint64_t *words[MP_RANKSET_LEVELS];
} mp_rankset;

void mp_rankset_init(mp_rankset *set, int limit, mp_scratch *scratch);
void mp_rankset_add(mp_rankset *set, int rank);
void mp_rankset_remove(mp_rankset *set, int rank);
/* The nearest member strictly above or below `rank`, or -1. `rank` may equal the limit. */
int mp_rankset_above(const mp_rankset *set, int rank);
int mp_rankset_below(const mp_rankset *set, int rank);

#endif
