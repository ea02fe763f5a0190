/* A request in the form that the algorithms work on.
 *
 * Time is cut into sections, one for each maximal set of uses that are live together, so two
 * uses overlap in time exactly if they share a section. An item is a buffer with at least one
 * use, and a piece is a use measured in sections. A part is a run of sections that no item
 * joins to the rest: parts are planned separately. */
#ifndef MP_PLAN_PROBLEM_H
#define MP_PLAN_PROBLEM_H

#include "plan/plan.h"
#include "plan/support.h"

typedef struct {
    int lo, hi; /* sections [lo, hi) of the part */
    int64_t begin, end;
} mp_piece;

typedef struct {
    int lo, hi; /* from the first piece to the last */
    int64_t size, alignment, fixed;
    const mp_piece *pieces;
    int piece_count;
    int buffer;
} mp_item;

typedef struct {
    const mp_item *items; /* sorted by lo */
    const int64_t *load;  /* live bytes in each section */
    int item_count, section_count;
    int64_t peak;
    int64_t grain;            /* divides the height of every plan in which nothing can move down */
    int64_t common_alignment; /* divides every item's */
    bool has_gaps, has_fixed;
    bool has_alignment; /* beyond what stacking these sizes gives by itself */
} mp_part;

typedef struct {
    mp_part *parts;
    int part_count;
    mp_item *items; /* those of all parts, in order */
    int item_count;
    int64_t peak;
} mp_problem;

/* Returns false if memory ran out. The problem lives in `scratch`. Without `split`, all
 * items go in one part. */
bool mp_problem_build(mp_problem *problem, const mp_plan_request *request, bool split,
                      mp_scratch *scratch);

/* A bound on the height that counts the padding between aligned items. */
int64_t mp_padded_peak(const mp_part *part);

int64_t mp_part_height(const mp_part *part, const int64_t *offsets);

#endif
