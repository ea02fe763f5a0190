#include "core/site.h"

#include "core/sanitizer.h"

#define SMALLEST_SEGMENT (64 * MP_MIB)
#define MOST_SEGMENT_SLACK (64 * MP_GIB)

static mp_extent *reserve_segment(mp_heap *heap, size_t needed) {
    mp_space *space = &heap->space;
    needed = mp_round_up(needed, MP_GRANULE);
    heap->address_limit = space->backend->address_limit(space->backend);
    /* Spare addresses let blocks merge and grow in place, and keep the segments few. */
    size_t size = needed + mp_min(mp_max(3 * needed, space->reserved), MOST_SEGMENT_SLACK);
    size = mp_max(size, SMALLEST_SEGMENT);
    /* A device loses part of a granule wherever blocks cannot adjoin, so one segment is best. */
    if (!space->backend->demand_paged)
        size = mp_max(size, mp_round_up(4 * space->backend->memory_size, MP_GRANULE));
    if (mp_heap_is_short_of_addresses(heap))
        size = mp_max(needed, mp_min(size, mp_round_up(heap->address_limit / 64, MP_GRANULE)));
    mp_extent *vacant = mp_space_reserve(space, size);
    return vacant || size == needed ? vacant : mp_space_reserve(space, needed);
}

/* A site that starts in the cached extent below `vacant`, if the block fits there. */
static mp_site site_below(mp_extent *vacant, mp_shape shape, bool speculate) {
    if (!mp_extent_is(vacant, MP_VACANT) || !mp_cached_length(vacant->before)) return (mp_site){0};
    if (speculate && vacant->range.start % MP_GRANULE) return (mp_site){0};
    mp_range run = mp_free_run(vacant), block = mp_place(shape, run.start);
    bool straddles = block.start < vacant->range.start && vacant->range.start < block.end;
    return straddles && block.end <= run.end ? (mp_site){vacant, block} : (mp_site){0};
}

mp_site mp_find_site(mp_heap *heap, mp_shape shape, bool reuse, bool speculate) {
    mp_space *space = &heap->space;
    mp_extent *largest = reuse ? mp_size_index_largest(&space->cached) : NULL;
    mp_site found = largest ? site_below(largest->after, shape, speculate) : (mp_site){0};
    if (found.vacant) return found;

    mp_shape room = shape;
    room.stream = 0;
    if (speculate) {
        room.alignment = mp_max(shape.alignment, MP_GRANULE);
        room.size = mp_round_up(shape.offset + shape.size, MP_GRANULE) - shape.offset;
    }
    mp_extent *vacant = mp_size_index_fit(&space->vacant, room);
    if (!vacant) {
        size_t lead = room.offset + mp_excess(room.alignment, MP_GRANULE);
        vacant = reserve_segment(heap, lead + room.size);
        if (!vacant) return found;
    }
    if (reuse && (found = site_below(vacant, shape, speculate)).vacant) return found;
    uintptr_t start = mp_place(room, vacant->range.start).start;
    return (mp_site){vacant, {start, start + shape.size}};
}

mp_extent *mp_occupy(mp_heap *heap, mp_site site, mp_range fresh, uint64_t stream) {
    mp_space *space = &heap->space;
    mp_extent *backed = mp_space_carve(space, site.vacant, fresh);
    backed->stream = stream;
    mp_poison(fresh.start, mp_length(fresh));
    return mp_space_carve(space, mp_space_settle(space, backed, MP_CACHED), site.block);
}
