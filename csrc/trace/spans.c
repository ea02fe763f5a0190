#include "trace/spans.h"

uint32_t mp_spans_open(mp_spans *spans, uint32_t parent) {
    mp_span *items = mp_with_room(spans->items, spans->count, &spans->capacity, sizeof *items);
    if (!items) return MP_NO_INDEX;
    spans->items = items;
    parent = spans->count ? mp_spans_nearest_open(spans, parent) : MP_NO_INDEX;
    items[spans->count] = (mp_span){parent, MP_NO_INDEX, true};
    return spans->count++;
}

void mp_spans_close(mp_spans *spans, uint32_t span) {
    if (span && span < spans->count) spans->items[span].open = false;
}

uint32_t mp_spans_nearest_open(const mp_spans *spans, uint32_t span) {
    if (span >= spans->count) return 0;
    while (!spans->items[span].open) span = spans->items[span].parent;
    return span;
}

static mp_tally *find_tally(mp_spans *spans, uint32_t span, uint32_t device) {
    for (uint32_t at = spans->items[span].first_tally; at != MP_NO_INDEX;) {
        if (spans->tallies[at].device == device) return &spans->tallies[at];
        at = spans->tallies[at].next;
    }
    return NULL;
}

/* Every open ancestor of a span with a tally has one too. So they are added outermost first,
 * which keeps that true if memory runs out on the way. */
static bool add_tallies(mp_spans *spans, uint32_t span, uint32_t device) {
    while (!find_tally(spans, span, device)) {
        uint32_t outermost = span;
        for (uint32_t up = span; up != MP_NO_INDEX; up = spans->items[up].parent) {
            if (!spans->items[up].open) continue;
            if (find_tally(spans, up, device)) break;
            outermost = up;
        }
        mp_tally *tallies = mp_with_room(spans->tallies, spans->tally_count,
                                         &spans->tally_capacity, sizeof *tallies);
        if (!tallies) return false;
        spans->tallies = tallies;
        tallies[spans->tally_count] =
            (mp_tally){.device = device, .next = spans->items[outermost].first_tally};
        spans->items[outermost].first_tally = spans->tally_count++;
    }
    return true;
}

bool mp_spans_charge(mp_spans *spans, uint32_t span, uint32_t device, size_t size) {
    if (!add_tallies(spans, span, device)) return false;
    find_tally(spans, span, device)->allocated += size;
    for (; span != MP_NO_INDEX; span = spans->items[span].parent) {
        if (!spans->items[span].open) continue;
        mp_tally *tally = find_tally(spans, span, device);
        tally->live += size;
        if (tally->live > tally->peak) tally->peak = tally->live;
    }
    return true;
}

/* An ancestor that is open now was open at the charge, since spans never reopen. */
void mp_spans_credit(mp_spans *spans, uint32_t span, uint32_t device, size_t size) {
    for (; span != MP_NO_INDEX; span = spans->items[span].parent)
        if (spans->items[span].open) find_tally(spans, span, device)->live -= size;
}
