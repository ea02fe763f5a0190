#include "trace/spans.h"

uint32_t mp_spans_open(mp_spans *spans, uint32_t parent) {
    mp_span *items = mp_with_room(spans->items, spans->count, &spans->capacity, sizeof *items);
    if (!items) return MP_NO_INDEX;
    spans->items = items;
    parent = spans->count ? mp_spans_nearest_open(spans, parent) : MP_NO_INDEX;
    items[spans->count] = (mp_span){parent, MP_NO_INDEX, true, MP_NO_INDEX, 0, 0};
    return spans->count++;
}

void mp_spans_close(mp_spans *spans, uint32_t span) {
    if (span && span < spans->count) spans->items[span].open = false;
}

/* Every open ancestor of a span with a tally has one too. So they are added outermost first,
 * which keeps that true if memory runs out on the way. */
bool mp_spans_add_tallies(mp_spans *spans, uint32_t span, uint32_t device) {
    while (!mp_spans_tally(spans, span, device)) {
        uint32_t outermost = span;
        for (uint32_t up = span; up != MP_NO_INDEX; up = spans->items[up].parent) {
            if (!spans->items[up].open) continue;
            if (mp_spans_tally(spans, up, device)) break;
            outermost = up;
        }
        mp_tally *tallies = mp_with_room(spans->tallies, spans->tally_count, &spans->tally_capacity,
                                         sizeof *tallies);
        if (!tallies) return false;
        spans->tallies = tallies;
        tallies[spans->tally_count] =
            (mp_tally){.device = device, .next = spans->items[outermost].first_tally};
        spans->items[outermost].first_tally = spans->tally_count++;
    }
    return true;
}
