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
} mp_span;

typedef struct {
    mp_span *items;
    mp_tally *tallies;
    uint32_t count, capacity, tally_count, tally_capacity;
} mp_spans;

/* The first span opened is the root. MP_NO_INDEX if there is no memory. */
uint32_t mp_spans_open(mp_spans *spans, uint32_t parent);
void mp_spans_close(mp_spans *spans, uint32_t span);
/* The span itself or its nearest open ancestor: a task can outlive the span that started it. */
uint32_t mp_spans_nearest_open(const mp_spans *spans, uint32_t span);

/* `span` is open. Nothing is charged, and the result is false, if there is no memory. */
bool mp_spans_charge(mp_spans *spans, uint32_t span, uint32_t device, size_t size);
/* Undoes a charge to `span`, wherever the free happens. */
void mp_spans_credit(mp_spans *spans, uint32_t span, uint32_t device, size_t size);

#endif
