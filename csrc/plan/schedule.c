#include "plan/schedule.h"

/* Groups the edges of one relation by their node or, if `reversed`, by their target. */
static mp_lists group(const mp_order_request *request, mp_order_relation relation, bool reversed,
                      mp_scratch *scratch) {
    bool by_buffer = reversed && relation != MP_ORDER_FOLLOWS;
    int count = by_buffer ? request->buffer_count : request->node_count + 1;
    const mp_order_edge *edges = request->edges;
    mp_lists lists = {0};
    if (!MP_TAKE(scratch, lists.starts, count + 2)) return lists;
    for (int i = 0; i < request->edge_count; i++)
        if (edges[i].relation == relation)
            lists.starts[(reversed ? edges[i].target : edges[i].node) + 2]++;
    for (int i = 0; i < count; i++)
        lists.starts[i + 2] += lists.starts[i + 1];
    if (!MP_TAKE(scratch, lists.items, lists.starts[count + 1] + 1)) return lists;
    for (int i = 0; i < request->edge_count; i++) {
        if (edges[i].relation != relation) continue;
        int node = (int)edges[i].node;
        int target = (int)edges[i].target;
        lists.items[lists.starts[(reversed ? target : node) + 1]++] = reversed ? node : target;
    }
    return lists;
}

static bool is_empty(mp_lists lists, int i) {
    return lists.starts[i] == lists.starts[i + 1];
}

bool mp_schedule_build(mp_schedule *schedule, const mp_order_request *request,
                       mp_scratch *scratch) {
    *schedule = (mp_schedule){
        .count = request->node_count,
        .buffer_count = request->buffer_count,
        .sizes = request->sizes,
        .predecessors = group(request, MP_ORDER_FOLLOWS, false, scratch),
        .successors = group(request, MP_ORDER_FOLLOWS, true, scratch),
        .reads = group(request, MP_ORDER_READS, false, scratch),
        .readers = group(request, MP_ORDER_READS, true, scratch),
        .writes = group(request, MP_ORDER_WRITES, false, scratch),
        .writers = group(request, MP_ORDER_WRITES, true, scratch),
        .overwrites = group(request, MP_ORDER_OVERWRITES, false, scratch),
    };
    MP_TAKE(scratch, schedule->order, schedule->count + 1);
    MP_TAKE(scratch, schedule->position, schedule->count + 1);
    MP_TAKE(scratch, schedule->live, schedule->count + 1);
    if (scratch->failed) return false;
    for (int node = 0; node <= schedule->count; node++)
        schedule->order[node] = node;
    for (int buffer = 0; buffer < schedule->buffer_count; buffer++) {
        if (!is_empty(schedule->writers, buffer)) continue;
        if (is_empty(schedule->readers, buffer))
            schedule->unread_input_bytes += schedule->sizes[buffer];
        else
            schedule->input_bytes += schedule->sizes[buffer];
    }
    return true;
}

void mp_schedule_measure(mp_schedule *schedule, mp_budget *budget) {
    for (int step = 0; step <= schedule->count; step++)
        schedule->position[schedule->order[step]] = step;
    schedule->live[0] = schedule->input_bytes;
    schedule->peak = 0;
    schedule->peak_step = 0;
    for (int step = 0; step < schedule->count; step++) {
        mp_progress progress = {.first = step};
        mp_step_bytes bytes = mp_schedule_step(schedule, progress, schedule->order[step], budget);
        int64_t during = schedule->live[step] + bytes.during;
        if (step == 0) during += schedule->unread_input_bytes;
        if (during > schedule->peak) schedule->peak = during, schedule->peak_step = step;
        schedule->live[step + 1] = schedule->live[step] + bytes.after;
    }
}

static bool is_last_reader(const mp_schedule *schedule, mp_progress progress, int node, int buffer,
                           mp_budget *budget) {
    /* From the end, where a reader that is yet to run is likeliest. */
    const mp_lists *readers = &schedule->readers;
    for (int i = readers->starts[buffer + 1]; i-- > readers->starts[buffer]; budget->work++)
        if (readers->items[i] != node && !mp_has_run(schedule, progress, readers->items[i]))
            return false;
    return true;
}

mp_step_bytes mp_schedule_step(const mp_schedule *schedule, mp_progress progress, int node,
                               mp_budget *budget) {
    mp_step_bytes bytes = {0};
    MP_EACH(buffer, schedule->writes, node) {
        bytes.during += schedule->sizes[*buffer];
        if (!is_empty(schedule->readers, *buffer)) bytes.after += schedule->sizes[*buffer];
    }
    MP_EACH(buffer, schedule->reads, node) {
        if (is_last_reader(schedule, progress, node, *buffer, budget))
            bytes.after -= schedule->sizes[*buffer];
    }
    MP_EACH(buffer, schedule->overwrites, node) {
        if (!is_last_reader(schedule, progress, node, *buffer, budget)) continue;
        bytes.during -= schedule->sizes[*buffer];
        break;
    }
    budget->work += 8;
    return bytes;
}
