/* An extent is a run of reserved addresses in one state. Extents tile each segment, and their
 * records live outside the memory that they describe. */
#ifndef MP_EXTENT_H
#define MP_EXTENT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "os/sizes.h"

typedef enum {
    MP_VACANT, /* free, without memory, reads as zero; whole pages */
    MP_CACHED, /* free, with memory and old contents */
    MP_LIVE,   /* a block or a slab */
} mp_extent_state;

#define MP_PARKED SIZE_MAX

typedef struct mp_extent mp_extent;
struct mp_extent {
    mp_range range;
    mp_extent *before, *after; /* neighbours in the segment; free ones differ in state or stream */
    union {
        struct { /* while free */
            LIST_ENTRY(mp_extent) in_bin;
            TAILQ_ENTRY(mp_extent) by_age; /* if cached and holding a whole page */
        };
        struct { /* while live */
            mp_extent *same_hash;
            size_t requested; /* MP_PARKED while it is freed, but kept for a like request */
            _Atomic(void *) *recent; /* its entry among a thread's recent blocks, or NULL */
            bool unproven; /* some of it was vacant, and may not have been touched since */
            bool zeroed;
        };
    };
    mp_extent_state state;
    uint64_t stream; /* the id of the one stream that may take it while cached; 0 on the host */
};

/* Where a block may start: `offset` bytes past a multiple of `alignment`. */
typedef struct {
    size_t size, alignment, offset;
    uint64_t stream;
} mp_shape;

static inline mp_range mp_place(mp_shape shape, uintptr_t lowest) {
    uintptr_t start = lowest + ((shape.offset - lowest) & (shape.alignment - 1));
    return (mp_range){start, start + shape.size};
}

static inline bool mp_extent_is(const mp_extent *extent, mp_extent_state state) {
    return extent && extent->state == state;
}

#endif
