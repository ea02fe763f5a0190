/* An extent is a run of reserved addresses in one state. Extents tile each segment, which is one
 * reservation, and their records live outside the memory that they describe. */
#ifndef MP_EXTENT_H
#define MP_EXTENT_H

#include <stdbool.h>

#include "os/list.h"
#include "os/sizes.h"

typedef enum {
    MP_VACANT, /* free, without memory, zero once committed; whole pages */
    MP_CACHED, /* free, with memory and old contents */
    MP_LIVE,   /* a block or a slab */
} mp_extent_state;

typedef struct mp_heap mp_heap;
typedef struct mp_extent mp_extent;
struct mp_extent {
    mp_range range;
    mp_extent *before, *after; /* neighbours in the segment; free ones differ in state or owner */
    mp_link in_segments;       /* if it is the first of its segment, or among the loose blocks */
    uint64_t owner; /* who may take it while it is cached; 0 if the policy has no owners */
    void *origin;   /* the policy's record of the segment, if it keeps one */
    union {
        struct { /* while free */
            mp_link in_bin;
            mp_link by_age;              /* if cached and holding a whole page */
            mp_extent *lesser, *greater; /* these three are for a policy with owners */
            uint64_t freed_at;
        };
        struct { /* while live */
            mp_heap *heap;
            void *address; /* as handed out, at or a little after the start */
            size_t requested;
            void *next_postponed; /* while its free has to wait */
            uint64_t notes[3];    /* the policy's, and zero at first */
        };
    };
    uint8_t state;
    /* While live. Whoever holds the block reads these without the lock. */
    bool is_native; /* malloc's caller has it, so it is neither counted nor limited */
    bool is_loose;  /* it lies in no segment: the system's own allocator made it */
    bool is_plain;  /* the policy need not see it freed, so a thread may cache it */
    bool is_sparse; /* most of it is known to hold no memory */
    bool is_idle;   /* it has been freed into a thread's cache */
};

/* Where a block may start. */
typedef struct {
    size_t size, alignment;
} mp_shape;

static inline mp_range mp_place(mp_shape shape, uintptr_t lowest) {
    return mp_range_at(mp_round_up(lowest, shape.alignment), shape.size);
}

static inline bool mp_extent_is(const mp_extent *extent, mp_extent_state state) {
    return extent && extent->state == state;
}

static inline bool mp_is_whole_segment(const mp_extent *extent) {
    return !extent->before && !extent->after;
}

static inline mp_range mp_bytes_of(const mp_extent *block) {
    return mp_range_at((uintptr_t)block->address, block->requested);
}

/* The part of `range` that lies in the extent's segment. It walks there, so keep `range` close. */
static inline mp_range mp_within_segment(const mp_extent *extent, mp_range range) {
    const mp_extent *low = extent;
    const mp_extent *high = extent;
    while (low->before && range.start < low->range.start)
        low = low->before;
    while (high->after && high->range.end < range.end)
        high = high->after;
    return mp_overlap(range, (mp_range){low->range.start, high->range.end});
}

#endif
