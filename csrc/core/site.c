#include "core/site.h"

#include "os/sanitizer.h"

#define MOST_SEGMENT_SLACK (64 * MP_GIB)

/* Spare addresses let blocks merge and grow in place, and keep the segments few. */
static mp_extent *reserve_segment(mp_space *space, size_t needed, size_t least) {
    needed = mp_round_up(needed, MP_GRANULE);
    size_t size = needed + mp_min(mp_max(3 * needed, space->reserved), MOST_SEGMENT_SLACK);
    size = mp_min(mp_max(size, least), space->backend->address_limit(space->backend) / 64);
    size = mp_max(needed, mp_round_up(size, MP_GRANULE));
    mp_extent *vacant = mp_space_reserve(space, size);
    return vacant || size == needed ? vacant : mp_space_reserve(space, needed);
}

/* A site that starts in the cached extent below `vacant`, if the block fits there. */
static mp_site site_below(mp_extent *vacant, mp_shape shape, mp_siting siting) {
    if (!siting.reuse || !mp_extent_is(vacant, MP_VACANT) || !mp_cached_length(vacant->before) ||
        (siting.whole_granules && vacant->range.start % MP_GRANULE))
        return (mp_site){0};
    mp_range run = mp_free_run(vacant), block = mp_place(shape, run.start);
    bool straddles = block.start < vacant->range.start && vacant->range.start < block.end;
    return straddles && block.end <= run.end ? (mp_site){vacant, block} : (mp_site){0};
}

mp_site mp_find_site(mp_space *space, mp_shape shape, mp_siting siting) {
    mp_extent *largest = mp_size_index_largest(&space->cached);
    mp_site found = site_below(largest ? largest->after : NULL, shape, siting);
    if (found.vacant) return found;

    mp_shape room = {shape.size, shape.alignment, 0};
    if (siting.whole_granules)
        room =
            (mp_shape){mp_round_up(shape.size, MP_GRANULE), mp_max(shape.alignment, MP_GRANULE), 0};
    mp_extent *vacant = mp_size_index_fit(&space->vacant, room);
    size_t needed = mp_excess(room.alignment, MP_GRANULE) + room.size;
    if (!vacant && !(vacant = reserve_segment(space, needed, siting.least_segment))) return found;
    if ((found = site_below(vacant, shape, siting)).vacant) return found;
    return (mp_site){vacant, mp_range_at(mp_place(room, vacant->range.start).start, shape.size)};
}

mp_extent *mp_occupy(mp_space *space, mp_site site, mp_range fresh, uint64_t stream) {
    mp_extent *backed = mp_space_carve(space, site.vacant, fresh);
    backed->stream = stream;
    mp_poison(fresh.start, mp_length(fresh));
    return mp_space_carve(space, mp_space_settle(space, backed, MP_CACHED), site.block);
}
