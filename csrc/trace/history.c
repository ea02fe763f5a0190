#include "trace/history.h"

#define FIRST_PERIOD_NS UINT64_C(10000000)
#define LEAST_CHANGE (16 * MP_KIB)

bool mp_history_is_due(const mp_history *history, uint64_t time_ns) {
    if (!history->moment_count) return true;
    uint64_t period = FIRST_PERIOD_NS << history->halvings;
    return time_ns / period > history->moments[history->moment_count - 1].time_ns / period;
}

/* The first moment stays, as the start. Each later pair becomes its second. */
static void halve(mp_history *history, mp_sites *sites) {
    uint32_t from = history->moments[0].end;
    uint32_t to = from;
    unsigned kept = 1;
    for (unsigned at = 2; at <= MP_MOST_MOMENTS; at += 2) {
        mp_moment moment = history->moments[mp_min(at, MP_MOST_MOMENTS - 1)];
        for (uint32_t first = to; from < moment.end; from++) {
            mp_change change = history->changes[from];
            uint32_t *place = &sites->items[change.site].last_change;
            if (*place < first || *place >= to || history->changes[*place].site != change.site)
                *place = to++;
            history->changes[*place] = change;
        }
        moment.end = to;
        history->moments[kept++] = moment;
    }
    history->count = to;
    history->moment_count = kept;
    history->halvings++;
}

void mp_history_add(mp_history *history, mp_sites *sites, uint64_t time_ns, uint64_t cpu_ns) {
    if (history->moment_count == MP_MOST_MOMENTS) halve(history, sites);
    for (uint32_t id = 0; id < sites->count; id++) {
        mp_call_site *site = &sites->items[id];
        size_t bytes = site->live.bytes + site->held.estimated;
        if (mp_max(bytes, site->noted_bytes) - mp_min(bytes, site->noted_bytes) < LEAST_CHANGE)
            continue;
        mp_change *changes =
            mp_with_room(history->changes, history->count, &history->capacity, sizeof *changes);
        if (!changes) break;
        history->changes = changes;
        changes[history->count++] = (mp_change){id, bytes};
        site->noted_bytes = bytes;
    }
    history->moments[history->moment_count++] = (mp_moment){time_ns, cpu_ns, history->count};
}
