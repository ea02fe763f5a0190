/* The tree of spans, and the bytes that each answers for on each device. */
#ifndef MP_TRACE_SPANS_H
#define MP_TRACE_SPANS_H

#include "trace/growth.h"

/* Closing a span freezes its tallies, so that `live` is then what outlived it. */
typedef struct {
    uint32_t device, next;
    size_t allocated;  /* directly in the span */
    size_t live, peak; /* of what the span and its descendants allocated */
} mp_tally;

typedef struct {
    uint32_t parent; /* an earlier span; MP_NO_INDEX for the root, span 0, which never closes */
    uint32_t first_tally;
    bool open;
    /* The caller's, for a snapshot that must stand alone. There may be no label. */
    uint32_t label;
    uint64_t start_ns, end_ns;
} mp_span;

typedef struct {
    mp_span *items;
    mp_tally *tallies;
    uint32_t count, capacity, tally_count, tally_capacity;
} mp_spans;

/* The first span opened is the root. MP_NO_INDEX if there is no memory. */
uint32_t mp_spans_open(mp_spans *spans, uint32_t parent);
void mp_spans_close(mp_spans *spans, uint32_t span);
/* Gives an open span and its open ancestors a tally for the device. False if there is no memory. */
bool mp_spans_add_tallies(mp_spans *spans, uint32_t span, uint32_t device);

/* The rest run for every event, so they are inline. */

/* The span itself or its nearest open ancestor: a task can outlive the span that started it. */
static inline uint32_t mp_spans_nearest_open(const mp_spans *spans, uint32_t span) {
    if (span >= spans->count) return 0;
    while (!spans->items[span].open)
        span = spans->items[span].parent;
    return span;
}

static inline mp_tally *mp_spans_tally(mp_spans *spans, uint32_t span, uint32_t device) {
    for (uint32_t at = spans->items[span].first_tally; at != MP_NO_INDEX;) {
        if (spans->tallies[at].device == device) return &spans->tallies[at];
        at = spans->tallies[at].next;
    }
    return NULL;
}

/* `span` is open. Nothing is charged, and the result is false, if there is no memory. */
static inline bool mp_spans_charge(mp_spans *spans, uint32_t span, uint32_t device, size_t size,
                                   size_t growth) {
    if (!mp_spans_tally(spans, span, device) && !mp_spans_add_tallies(spans, span, device))
        return false;
    mp_spans_tally(spans, span, device)->allocated += growth;
    for (; span != MP_NO_INDEX; span = spans->items[span].parent) {
        if (!spans->items[span].open) continue;
        mp_tally *tally = mp_spans_tally(spans, span, device);
        tally->live += size;
        if (tally->live > tally->peak) tally->peak = tally->live;
    }
    return true;
}

/* Undoes a charge to `span`. An ancestor that is open now was open then: spans never reopen. */
static inline void mp_spans_credit(mp_spans *spans, uint32_t span, uint32_t device, size_t size) {
    for (; span != MP_NO_INDEX; span = spans->items[span].parent)
        if (spans->items[span].open) mp_spans_tally(spans, span, device)->live -= size;
}

#endif
