#include "device/owners.h"

enum { TRIES_PER_BIN = 8 }; /* of extents that are a little too small */

/* An unmapped segment goes back only whole, so a block must not hold on to one far larger. */
static bool is_wasteful(const mp_space *space, const mp_extent *extent, size_t size) {
    return space->unmapped && mp_is_whole_segment(extent) &&
           mp_length(extent->range) > mp_max(4 * size, MP_GRANULE);
}

mp_extent *mp_owners_fit(const mp_space *space, mp_shape shape) {
    const mp_size_index *index = &space->cached;
    unsigned bin = mp_bin_of(shape.size);
    for (; (bin = mp_size_index_next_filled(index, bin)) < MP_BINS; bin++) {
        int tries = 0;
        MP_FOR_EACH(mp_extent, extent, &index->bins[bin], in_bin) {
            if (!mp_is_open_to(extent, shape.owner)) continue;
            if (mp_place(shape, extent->range.start).end <= extent->range.end &&
                !is_wasteful(space, extent,
                             shape.size + mp_excess(shape.alignment, MP_GRANULE / 4)))
                return extent;
            if (++tries == TRIES_PER_BIN) break;
        }
    }
    return NULL;
}

static unsigned kind_of(uint64_t owner) {
    uint64_t graph = mp_graph_of(owner);
    if (graph) return mp_cuda_graph_is_alive(graph) ? MP_OF_LIVE_GRAPHS : MP_OF_NOBODY;
    if (owner == MP_ANYONE) return 0;
    return owner == MP_NOBODY               ? MP_OF_NOBODY
           : owner == MP_NOBODY_UNTIL_FENCE ? MP_OF_FENCE
                                            : MP_OF_STREAMS;
}

mp_holdings mp_owners_count(const mp_space *space, uint64_t tag) {
    size_t bytes[MP_OF_LIVE_GRAPHS + 1] = {0};
    MP_FOR_EACH_IN(extent, &space->cached)
        if (mp_owner_of(extent) != (tag & ~MP_SMALL_BIT))
            bytes[kind_of(mp_owner_of(extent))] += mp_length(extent->range);
    return (mp_holdings){bytes[MP_OF_STREAMS], bytes[MP_OF_NOBODY], bytes[MP_OF_FENCE],
                         bytes[MP_OF_LIVE_GRAPHS]};
}

void mp_owners_transfer(mp_space *space, unsigned kinds, uint64_t owner) {
    mp_extent *moving = NULL; /* live for the moment, and linked by `address` */
    MP_FOR_EACH_IN(extent, &space->cached) {
        if (!(kind_of(mp_owner_of(extent)) & kinds)) continue;
        mp_space_carve(space, extent, extent->range)->address = moving;
        moving = extent;
    }
    for (mp_extent *next; moving; moving = next) {
        next = moving->address;
        mp_owners_cache(space, moving, owner | (moving->owner & MP_SMALL_BIT));
    }
}

static bool is_anyones_large(const mp_extent *extent) {
    return mp_extent_is(extent, MP_CACHED) && extent->owner == MP_ANYONE;
}

mp_extent *mp_owners_cache(mp_space *space, mp_extent *live, uint64_t tag) {
    if (!(tag & MP_SMALL_BIT) && mp_is_ordinary_stream(tag)) {
        if (is_anyones_large(live->after)) {
            mp_space_carve(space, live->after, live->after->range);
            mp_space_join(space, live);
        }
        if (is_anyones_large(live->before)) {
            live = mp_space_carve(space, live->before, live->before->range);
            mp_space_join(space, live);
        }
    }
    live->owner = tag;
    return mp_space_settle(space, live, MP_CACHED);
}
