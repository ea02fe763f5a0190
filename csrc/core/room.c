#include "core/room.h"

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

/* Room that starts in the cached extent below `vacant`, if the block fits there. */
static mp_room room_below(mp_extent *vacant, mp_shape shape, mp_room_terms terms) {
    if (!terms.reuse || !mp_extent_is(vacant, MP_VACANT) || !mp_cached_length(vacant->before) ||
        (terms.whole_granules && vacant->range.start % MP_GRANULE))
        return (mp_room){0};
    mp_range run = mp_free_run(vacant);
    mp_range block = mp_place(shape, run.start);
    bool straddles = block.start < vacant->range.start && vacant->range.start < block.end;
    return straddles && block.end <= run.end ? (mp_room){vacant, block} : (mp_room){0};
}

mp_room mp_find_room(mp_space *space, mp_shape shape, mp_room_terms terms) {
    mp_extent *largest = mp_size_index_largest(&space->cached);
    mp_room found = room_below(largest ? largest->after : NULL, shape, terms);
    if (found.vacant) return found;

    mp_shape span = shape;
    if (terms.whole_granules)
        span = (mp_shape){mp_round_up(shape.size, MP_GRANULE), mp_max(shape.alignment, MP_GRANULE)};
    mp_extent *vacant = mp_size_index_fit(&space->vacant, span);
    size_t needed = mp_excess(span.alignment, MP_GRANULE) + span.size;
    if (!vacant) vacant = reserve_segment(space, needed, terms.least_segment);
    found = room_below(vacant, shape, terms);
    if (found.vacant || !vacant) return found;
    return (mp_room){vacant, mp_range_at(mp_place(span, vacant->range.start).start, shape.size)};
}

mp_extent *mp_occupy(mp_space *space, mp_room room, mp_range fresh) {
    mp_extent *backed = mp_space_carve(space, room.vacant, fresh);
    mp_poison(fresh.start, mp_length(fresh));
    return mp_space_carve(space, mp_space_settle(space, backed, MP_CACHED), room.block);
}
