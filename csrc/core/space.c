#include "core/space.h"

#include "os/sanitizer.h"

enum { MOST_SPARES = 64 };

static void recycle(mp_space *space, mp_extent *record) {
    if (space->spare_count == MOST_SPARES) {
        mp_record_free(&space->records, record);
        return;
    }
    record->after = space->spares;
    space->spares = record;
    space->spare_count++;
}

static mp_extent *take_spare(mp_space *space) {
    mp_extent *record = space->spares;
    space->spares = record->after;
    space->spare_count--;
    return record;
}

bool mp_space_restock(mp_space *space) {
    while (space->spare_count < MP_RECORDS_PER_CHANGE) {
        mp_extent *record = mp_record_new(&space->records, sizeof *record);
        if (!record) return false;
        recycle(space, record);
    }
    return true;
}

static inline void list(mp_space *space, mp_extent *extent, mp_extent_state state) {
    extent->state = state;
    mp_size_index_add(state == MP_CACHED ? &space->cached : &space->vacant, extent);
    if (mp_space_can_release(space, extent)) mp_list_append(&space->by_age, &extent->by_age);
}

static inline void unlist(mp_space *space, mp_extent *extent) {
    mp_size_index_remove(extent->state == MP_CACHED ? &space->cached : &space->vacant, extent);
    if (mp_space_can_release(space, extent)) mp_list_remove(&space->by_age, &extent->by_age);
    extent->state = MP_LIVE;
}

/* Splitting and joining keep the lower record, so a segment's first record never changes. */
mp_extent *mp_space_split(mp_space *space, mp_extent *live, uintptr_t at) {
    mp_extent *upper = take_spare(space);
    upper->range = (mp_range){at, live->range.end};
    upper->state = MP_LIVE;
    upper->owner = live->owner;
    upper->origin = live->origin;
    upper->before = live;
    upper->after = live->after;
    if (upper->after) upper->after->before = upper;
    live->after = upper;
    live->range.end = at;
    return upper;
}

void mp_space_join(mp_space *space, mp_extent *live) {
    mp_extent *upper = live->after;
    live->range.end = upper->range.end;
    live->after = upper->after;
    if (live->after) live->after->before = live;
    recycle(space, upper);
}

mp_extent *mp_space_carve(mp_space *space, mp_extent *extent, mp_range part) {
    mp_extent_state state = extent->state;
    unlist(space, extent);
    if (extent->range.start < part.start) {
        extent = mp_space_split(space, extent, part.start);
        list(space, extent->before, state);
    }
    if (part.end < extent->range.end) list(space, mp_space_split(space, extent, part.end), state);
    return extent;
}

mp_extent *mp_space_settle(mp_space *space, mp_extent *extent, mp_extent_state state) {
    if (state == MP_VACANT) extent->owner = 0;
    if (mp_extent_is(extent->after, state) && extent->after->owner == extent->owner) {
        unlist(space, extent->after);
        mp_space_join(space, extent);
    }
    if (mp_extent_is(extent->before, state) && extent->before->owner == extent->owner) {
        extent = extent->before;
        unlist(space, extent);
        mp_space_join(space, extent);
    }
    list(space, extent, state);
    return extent;
}

bool mp_space_release(mp_space *space, mp_extent *cached, mp_range pages) {
    if (!mp_space_prepare(space)) return false;
    mp_extent *released = mp_space_carve(space, cached, pages);
    mp_range vacant = pages;
    mp_range owned = mp_within_segment(released, mp_outer(pages, MP_GRANULE));
    if (mp_extent_is(released->before, MP_VACANT)) vacant.start = released->before->range.start;
    if (mp_extent_is(released->after, MP_VACANT)) vacant.end = released->after->range.end;
    mp_hole hole = {pages, vacant, owned, space->vacant.count};
    if (!space->backend->release(space->backend, &hole)) {
        mp_space_settle(space, released, MP_CACHED);
        return false;
    }
    /* What remains below was not used, so it stays the first to go. */
    if (mp_space_can_release(space, released->before)) {
        mp_list_remove(&space->by_age, &released->before->by_age);
        mp_list_prepend(&space->by_age, &released->before->by_age);
    }
    mp_space_settle(space, released, MP_VACANT);
    return true;
}

static void start_segment(mp_space *space, mp_extent *first) {
    mp_list_prepend(&space->segments, &first->in_segments);
    space->segment_count++;
}

mp_extent *mp_space_add(mp_space *space, mp_range range) {
    mp_extent *extent = take_spare(space);
    *extent = (mp_extent){.range = range, .state = MP_LIVE};
    start_segment(space, extent);
    space->reserved += mp_length(range);
    return extent;
}

mp_extent *mp_space_reserve(mp_space *space, size_t size) {
    uintptr_t start = space->backend->reserve(space->backend, size);
    if (!start) return NULL;
    mp_extent *extent = mp_space_add(space, mp_range_at(start, size));
    list(space, extent, MP_VACANT);
    return extent;
}

/* Cuts an extent out of its segment. What lies above becomes another. */
static void detach(mp_space *space, mp_extent *extent) {
    if (extent->before)
        extent->before->after = NULL;
    else
        mp_list_remove(&space->segments, &extent->in_segments);
    space->segment_count -= !extent->before;
    if (extent->after) {
        extent->after->before = NULL;
        start_segment(space, extent->after);
    }
    space->reserved -= mp_length(extent->range);
}

void mp_space_relocate(mp_space *space, mp_extent *live, mp_range range) {
    detach(space, live);
    live->before = NULL;
    live->after = NULL;
    live->range = range;
    start_segment(space, live);
    space->reserved += mp_length(range);
}

static bool unreserve(const mp_space *space, mp_range range) {
    mp_unpoison(range.start, mp_length(range));
    return space->backend->unreserve(space->backend, range);
}

void mp_space_forget(mp_space *space, mp_extent *live) {
    detach(space, live);
    recycle(space, live);
}

size_t mp_space_remove(mp_space *space, mp_extent *free_extent) {
    size_t size = mp_length(free_extent->range);
    if (!unreserve(space, free_extent->range)) return 0;
    unlist(space, free_extent);
    mp_space_forget(space, free_extent);
    return size;
}

size_t mp_space_release_oldest(mp_space *space, size_t bytes) {
    size_t released = 0;
    while (released < bytes && space->by_age.first) {
        mp_extent *oldest = MP_ITEM(space->by_age.first, mp_extent, by_age);
        mp_range pages = mp_space_pages_in(space, oldest);
        /* From the top, since blocks are taken from the bottom, and without splitting a huge page.
         */
        pages.start =
            mp_max(pages.start, mp_round_down(mp_excess(pages.end, bytes - released), MP_GRANULE));
        if (!mp_space_release(space, oldest, pages)) break;
        released += mp_length(pages);
    }
    return released;
}

void mp_space_unreserve(mp_space *space, size_t smallest_hole) {
    MP_FOR_EACH(mp_extent, first, &space->segments, in_segments)
        if (first->state == MP_VACANT && !first->after) mp_space_remove(space, first);
    for (unsigned bin = mp_bin_of(smallest_hole); bin < MP_BINS; bin++)
        MP_FOR_EACH(mp_extent, hole, &space->vacant.bins[bin], in_bin)
            mp_space_remove(space, hole);
}

const mp_extent *mp_space_extent_at(const mp_space *space, uintptr_t address) {
    MP_FOR_EACH(mp_extent, first, &space->segments, in_segments)
        for (const mp_extent *each = first; each && each->range.start <= address;
             each = each->after)
            if (address < each->range.end) return each;
    return NULL;
}

void mp_space_destroy(mp_space *space) {
    MP_FOR_EACH(mp_extent, first, &space->segments, in_segments)
        unreserve(space, mp_within_segment(first, (mp_range){0, UINTPTR_MAX}));
    mp_records_destroy(&space->records);
}
