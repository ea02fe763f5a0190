/* Gives back idle addresses. They cost nothing as a rule. But each segment is a kernel mapping, and
 * under `ulimit -v` other allocators cannot ask us for room. The pool's lock guards it all. */
#ifndef MP_ADDRESSES_H
#define MP_ADDRESSES_H

#include "core/heap.h"

/* All zeros is the start. */
typedef struct {
    size_t limit;         /* as it was when last asked; 0 until then */
    size_t idle_kept;     /* in pieces too small to give back */
    size_t segments_kept; /* when vacant ones were last given back */
} mp_addresses;

bool mp_addresses_are_short(const mp_heap *heap);
/* A block that grows may get a segment of its own. */
bool mp_addresses_allow_segment(const mp_heap *heap);
/* A program can set a limit at any time. */
void mp_addresses_read_limit(mp_heap *heap);
/* After blocks were freed. */
void mp_addresses_tidy(mp_heap *heap);
/* Gives back vacant segments, and if addresses are short or `are_needed`, holes too. */
void mp_addresses_release(mp_heap *heap, bool are_needed);

#endif
