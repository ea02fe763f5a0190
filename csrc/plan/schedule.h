/* A graph with one order of its nodes, and the memory that this order takes at each step. */
#ifndef MP_PLAN_SCHEDULE_H
#define MP_PLAN_SCHEDULE_H

#include "plan/budget.h"
#include "plan/order.h"
#include "plan/support.h"

/* List `i` is items[starts[i]] up to items[starts[i + 1]]. */
typedef struct {
    int *starts, *items;
} mp_lists;

#define MP_EACH(item, lists, i)                                           \
    for (const int *item = (lists).items + (lists).starts[i],             \
                   *item##_end = (lists).items + (lists).starts[(i) + 1]; \
         item < item##_end; item++)

typedef struct {
    int count, buffer_count;
    const int64_t *sizes;
    mp_lists predecessors, reads, writes, overwrites; /* by node */
    mp_lists successors;
    mp_lists readers, writers; /* by buffer */
    int64_t input_bytes, unread_input_bytes;

    int *order, *position; /* inverses; position[count] is count */
    int64_t *live;         /* before each step */
    int64_t peak;
    int peak_step; /* the first */
} mp_schedule;

/* The nodes that have run: all before step `first`, and those of the next `count` steps whose
 * bit is set. */
typedef struct {
    int first, count;
    const uint64_t *bits;
} mp_progress;

typedef struct {
    int64_t during, after;
} mp_step_bytes;

static inline bool mp_has_run(const mp_schedule *schedule, mp_progress progress, int node) {
    int bit = schedule->position[node] - progress.first;
    return bit < 0 || (bit < progress.count && progress.bits[bit / 64] >> bit % 64 & 1);
}

/* Starts in the order 0, 1, 2... Returns false if memory ran out. */
bool mp_schedule_build(mp_schedule *schedule, const mp_order_request *request, mp_scratch *scratch);

/* Recomputes all that follows from `order`. */
void mp_schedule_measure(mp_schedule *schedule, mp_budget *budget);

/* What running `node` next adds to the live bytes. */
mp_step_bytes mp_schedule_step(const mp_schedule *schedule, mp_progress progress, int node,
                               mp_budget *budget);

typedef enum {
    MP_BEAM_LEAST_LIVE, /* explores */
    MP_BEAM_NEAREST,    /* keeps to the present order where it can */
} mp_beam_ranking;

typedef struct {
    int first, count; /* the steps to reorder */
    int width;
    mp_beam_ranking ranking;
    int64_t floor, ceiling; /* a peak must be below the ceiling; below the floor, all are equal */
} mp_beam_request;

typedef struct {
    bool found;      /* the schedule has been changed */
    bool exhaustive; /* no order of these steps is better than the schedule's */
    bool no_memory;
} mp_beam_result;

mp_beam_result mp_beam_search(mp_schedule *schedule, mp_beam_request request, mp_budget *budget);

#endif
