/* Finding a device's cached extents by owner, and passing them from one to another. */
#ifndef MP_OWNERS_H
#define MP_OWNERS_H

#include "core/space.h"
#include "device/cuda_streams.h"

/* An extent's `stream` is its owner, with this bit if it serves small blocks. Those never share
 * memory with large ones, so that a tiny survivor holds on to two granules at most. */
#define MP_SMALL_BIT ((uint64_t)1 << 63)

static inline uint64_t mp_owner_of(const mp_extent *extent) {
    return extent->owner & ~MP_SMALL_BIT;
}

static inline bool mp_is_ordinary_stream(uint64_t owner) {
    return owner >= MP_FIRST_STREAM_ID && !mp_graph_of(owner);
}

/* Whether the extent is cached, of the class that `tag` names, and anyone's or the tag's owner's.
 */
static inline bool mp_is_open_to(const mp_extent *extent, uint64_t tag) {
    return mp_extent_is(extent, MP_CACHED) &&
           (extent->owner == tag || extent->owner == (MP_ANYONE | (tag & MP_SMALL_BIT)));
}

#define MP_FOR_EACH_IN(extent, index)               \
    for (unsigned bin_ = 0; bin_ < MP_BINS; bin_++) \
        MP_FOR_EACH(mp_extent, extent, &(index)->bins[bin_], in_bin)

/* A good fit among the extents that are open to `shape.owner`, or NULL. */
mp_extent *mp_owners_fit(const mp_space *space, mp_shape shape);

/* Kinds of owner, as bits of a set. */
enum {
    MP_OF_STREAMS = 1,
    MP_OF_NOBODY = 2, /* which takes in graphs that are gone */
    MP_OF_FENCE = 4,
    MP_OF_LIVE_GRAPHS = 8,
};

typedef struct {
    size_t streams, nobody, fence, live_graphs;
} mp_holdings;

/* The cached bytes of each kind of owner, those that are open to `tag` aside. */
mp_holdings mp_owners_count(const mp_space *space, uint64_t tag);
/* Gives `owner` the cache of these kinds, and merges it. Needs no records. */
void mp_owners_transfer(mp_space *space, unsigned kinds, uint64_t owner);
/* Frees a live extent to `tag`. A stream's large block takes in neighbours that are anyone's. */
mp_extent *mp_owners_cache(mp_space *space, mp_extent *live, uint64_t tag);

#endif
