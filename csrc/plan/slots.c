#include "plan/slots.h"

mp_keyed *mp_list_events(const mp_problem *problem, const mp_plan_request *request,
                         mp_scratch *scratch) {
    int count = problem->item_count;
    int *item_of;
    mp_keyed *events;
    MP_TAKE(scratch, item_of, request->buffer_count);
    MP_TAKE(scratch, events, 4 * count);
    if (scratch->failed) return NULL;
    for (int i = 0; i < count; i++)
        item_of[problem->items[i].buffer] = i;
    for (int seen = 0, u = 0; seen < count; seen++) {
        int i = item_of[request->uses[u].buffer];
        events[count + seen] = (mp_keyed){request->uses[u].lower, i};
        u += problem->items[i].piece_count;
        events[seen] = (mp_keyed){request->uses[u - 1].upper, ~i};
    }
    mp_sort(events, 2 * count);
    return events;
}

int64_t *mp_reuse_last_freed(const mp_keyed *events, int item_count, mp_scratch *scratch) {
    int64_t *slot_of, *idle;
    MP_TAKE(scratch, slot_of, item_count);
    MP_TAKE(scratch, idle, item_count);
    if (scratch->failed) return NULL;
    for (int e = 0, idle_count = 0, opened = 0; e < 2 * item_count; e++) {
        int i = events[e].index;
        if (i < 0)
            idle[idle_count++] = slot_of[~i];
        else
            slot_of[i] = idle_count ? idle[--idle_count] : opened++;
    }
    return slot_of;
}

int64_t *mp_stack_slots(const mp_problem *problem, const mp_plan_request *request,
                        mp_scratch *scratch) {
    int count = problem->item_count;
    mp_keyed *entries = mp_list_events(problem, request, scratch);
    int64_t *places = entries ? mp_reuse_last_freed(entries, count, scratch) : NULL;
    if (!places) return NULL;
    for (int i = 0; i < count; i++)
        entries[i] = (mp_keyed){places[i], i};
    mp_sort(entries, count);
    int64_t slot_start = 0;
    int64_t top = 0;
    for (int k = 0; k < count; k++) {
        int i = entries[k].index;
        if (k && entries[k].key != entries[k - 1].key) slot_start = top;
        places[i] = mp_round_up(slot_start, problem->items[i].alignment);
        top = mp_max(top, places[i] + problem->items[i].size);
    }
    return places;
}
