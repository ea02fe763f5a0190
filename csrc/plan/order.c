/* Depth-first orders make the moves over long distances. Ever wider beams then search the whole
 * graph, in turn with narrow ones over the steps around the peak. */
#include <string.h>

#include "plan/schedule.h"

/* These keep a beam within about 100 MiB. */
#define MAX_WIDTH (1 << 18)
#define MAX_TRAIL (1 << 23)
/* A larger graph is left once its peak is within a thousandth of the bound: the proof would have
 * to try every order of its tiniest values. */
#define SMALL_GRAPH 64

typedef struct {
    mp_schedule schedule;
    mp_budget budget;
    int64_t bound; /* no order has a lower peak */
    bool no_memory;
    /* Work space, with an entry for each node. */
    int *saved, *stack, *cursor;
    int64_t *need;
    signed char *side;
    mp_keyed *keyed;
} order_search;

/* Marks with `side` all that `lists` lead to from the node. */
static void mark(order_search *s, mp_lists lists, int node, signed char side) {
    int depth = 0;
    for (s->stack[depth++] = node; depth;) {
        int from = s->stack[--depth];
        MP_EACH(next, lists, from) {
            if (!s->side[*next]) s->side[*next] = side, s->stack[depth++] = *next;
        }
    }
}

static bool any_on_side(const order_search *s, mp_lists lists, int buffer, signed char side) {
    MP_EACH(node, lists, buffer) {
        if (s->side[*node] == side) return true;
    }
    return false;
}

/* In any order, a node runs beside what its ancestors wrote for it or for its descendants. */
static void raise_bound(order_search *s) {
    enum { BEFORE = 1, ITSELF, AFTER };
    const mp_schedule *graph = &s->schedule;
    int node = graph->order[graph->peak_step];
    memset(s->side, 0, (size_t)graph->count);
    s->side[node] = ITSELF, s->side[graph->count] = AFTER;
    mark(s, graph->predecessors, node, BEFORE);
    mark(s, graph->successors, node, AFTER);
    int64_t bytes = 0;
    for (int buffer = 0; buffer < graph->buffer_count; buffer++) {
        bool exists = graph->writers.starts[buffer] == graph->writers.starts[buffer + 1] ||
                      any_on_side(s, graph->writers, buffer, BEFORE);
        bool awaited = any_on_side(s, graph->readers, buffer, ITSELF) ||
                       any_on_side(s, graph->readers, buffer, AFTER);
        if ((exists && awaited) || any_on_side(s, graph->writers, buffer, ITSELF))
            bytes += graph->sizes[buffer];
    }
    MP_EACH(buffer, graph->overwrites, node) {
        if (any_on_side(s, graph->readers, *buffer, AFTER)) continue;
        bytes -= graph->sizes[*buffer];
        break;
    }
    s->bound = mp_max(s->bound, bytes);
    s->budget.timer->size = graph->peak;
    s->budget.timer->lower_bound = s->bound;
}

static bool is_over(order_search *s) {
    int64_t slack = s->schedule.count > SMALL_GRAPH ? s->bound / 1000 : 0;
    return s->no_memory || mp_spend(&s->budget, 1) || s->schedule.peak - slack <= s->bound;
}

static bool run_beam(order_search *s, mp_beam_request request) {
    request.floor = s->bound;
    mp_beam_result result = mp_beam_search(&s->schedule, request, &s->budget);
    s->no_memory |= result.no_memory;
    if (result.exhaustive && request.count == s->schedule.count) s->bound = s->schedule.peak;
    return result.found;
}

static int64_t written(const mp_schedule *graph, int node) {
    int64_t bytes = 0;
    MP_EACH(buffer, graph->writes, node) bytes += graph->sizes[*buffer];
    return bytes;
}

/* Puts first the operands that need most beyond their result, which is the best rule for trees. */
static void sort_predecessors(order_search *s) {
    mp_schedule *graph = &s->schedule;
    for (int node = 0; node < graph->count; node++) {
        int *operands = graph->predecessors.items + graph->predecessors.starts[node];
        int count = 0;
        MP_EACH(operand, graph->predecessors, node) {
            int64_t surplus = s->need[*operand] - written(graph, *operand);
            s->keyed[count++] = (mp_keyed){INT64_MAX - surplus, *operand};
        }
        mp_sort(s->keyed, count);
        int64_t held = 0;
        int64_t need = 0;
        for (int i = 0; i < count; i++) {
            operands[i] = s->keyed[i].index;
            /* Shared operands are counted again and again, so the sum may saturate. */
            need = mp_max(need, held + mp_min(s->need[operands[i]], INT64_MAX - held));
            held += written(graph, operands[i]);
        }
        s->need[node] = mp_max(need, held + written(graph, node));
    }
}

/* Runs each node only when a result needs it, and keeps that order if it is better. */
static void try_depth_first(order_search *s) {
    mp_schedule *graph = &s->schedule;
    int64_t best = graph->peak;
    size_t bytes = (size_t)graph->count * sizeof(int);
    memcpy(s->saved, graph->order, bytes);
    memcpy(s->cursor, graph->predecessors.starts, bytes);
    memset(s->side, 0, (size_t)graph->count);
    for (int root = 0, step = 0; root < graph->count; root++) {
        if (graph->successors.starts[root] < graph->successors.starts[root + 1]) continue;
        int depth = 0;
        for (s->stack[depth++] = root; depth;) {
            int node = s->stack[depth - 1];
            if (s->cursor[node] == graph->predecessors.starts[node + 1]) {
                graph->order[step++] = s->stack[--depth];
                continue;
            }
            int operand = graph->predecessors.items[s->cursor[node]++];
            if (!s->side[operand]) s->side[operand] = 1, s->stack[depth++] = operand;
        }
    }
    mp_schedule_measure(graph, &s->budget);
    /* This brings forward the nodes that free memory. */
    run_beam(s, (mp_beam_request){0, graph->count, 1, MP_BEAM_NEAREST, 0, INT64_MAX});
    if (graph->peak < best) return;
    memcpy(graph->order, s->saved, bytes);
    mp_schedule_measure(graph, &s->budget);
}

/* Goes on until `patience` units of work pass with no gain. */
static void lower_peaks(order_search *s, int64_t patience) {
    const mp_schedule *graph = &s->schedule;
    uint64_t *random = &s->budget.random;
    for (int64_t end = s->budget.work + patience; s->budget.work < end && !is_over(s);) {
        int reach = 4 << mp_random_below(random, 8);
        int first = (int)mp_max(0, graph->peak_step - mp_random_below(random, reach));
        int last = (int)mp_min(graph->count, graph->peak_step + 1 + mp_random_below(random, reach));
        mp_beam_request request = {first, last - first, .ceiling = graph->peak};
        request.width = 1 << mp_random_below(random, 7);
        request.ranking = mp_random_below(random, 2) ? MP_BEAM_NEAREST : MP_BEAM_LEAST_LIVE;
        if (run_beam(s, request)) end = s->budget.work + patience;
    }
}

static void search(order_search *s) {
    mp_schedule *graph = &s->schedule;
    mp_schedule_measure(graph, &s->budget);
    raise_bound(s);
    if (graph->peak > s->bound) try_depth_first(s);
    sort_predecessors(s);
    if (graph->peak > s->bound) try_depth_first(s);
    for (int width = 1; width <= mp_min(MAX_WIDTH, MAX_TRAIL / graph->count); width *= 4) {
        int64_t before = s->budget.work;
        for (int ranking = MP_BEAM_LEAST_LIVE; ranking <= MP_BEAM_NEAREST; ranking++) {
            raise_bound(s);
            if (is_over(s)) return;
            run_beam(s, (mp_beam_request){0, graph->count, width, ranking, 0, graph->peak});
        }
        if (graph->count > SMALL_GRAPH) lower_peaks(s, s->budget.work - before);
    }
}

mp_plan_status mp_plan_order(const mp_order_request *request, const mp_plan_request *limits,
                             int *order, bool *proved) {
    mp_timer timer;
    mp_timer_start(&timer, limits);
    order_search s = {.budget = mp_budget_for(&timer, 0)};
    mp_scratch scratch = {0};
    int count = request->node_count;
    MP_TAKE(&scratch, s.saved, count + 1);
    MP_TAKE(&scratch, s.stack, count + 1);
    MP_TAKE(&scratch, s.cursor, count + 1);
    MP_TAKE(&scratch, s.need, count + 1);
    MP_TAKE(&scratch, s.side, count + 1);
    MP_TAKE(&scratch, s.keyed, 2 * (size_t)count + 1);
    s.no_memory = !mp_schedule_build(&s.schedule, request, &scratch);
    if (!s.no_memory && count) {
        search(&s);
        memcpy(order, s.schedule.order, (size_t)count * sizeof *order);
    }
    *proved = s.schedule.peak <= s.bound;
    mp_scratch_free(&scratch);
    return timer.interrupted ? MP_PLAN_INTERRUPTED : s.no_memory ? MP_PLAN_NO_MEMORY : MP_PLAN_OK;
}
