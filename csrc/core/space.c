#include "core/space.h"

#include <stdlib.h>

#include "core/sanitizer.h"

#define SMALLEST_HOLE (256 * MP_KIB) /* each one splits a kernel mapping */

enum { MOST_SPARES = 64 };

static void recycle(mp_space *space, mp_extent *record) {
    if (space->spare_count == MOST_SPARES) {
        free(record);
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
        mp_extent *record = malloc(sizeof *record);
        if (!record) return false;
        recycle(space, record);
    }
    return true;
}

static inline void list(mp_space *space, mp_extent *extent, mp_extent_state state) {
    extent->state = state;
    mp_size_index_add(state == MP_CACHED ? &space->cached : &space->vacant, extent);
    if (state == MP_CACHED && mp_length(mp_space_pages_in(space, extent)))
        TAILQ_INSERT_TAIL(&space->by_age, extent, by_age);
}

static inline void unlist(mp_space *space, mp_extent *extent) {
    mp_size_index_remove(extent->state == MP_CACHED ? &space->cached : &space->vacant, extent);
    if (extent->state == MP_CACHED && mp_length(mp_space_pages_in(space, extent)))
        TAILQ_REMOVE(&space->by_age, extent, by_age);
    extent->state = MP_LIVE;
}

/* Splitting and joining keep the lower record, so a segment's first record never changes. */
mp_extent *mp_space_split(mp_space *space, mp_extent *live, uintptr_t at) {
    mp_extent *upper = take_spare(space);
    upper->range = (mp_range){at, live->range.end};
    upper->state = MP_LIVE;
    upper->stream = live->stream;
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
    if (state == MP_VACANT) extent->stream = 0;
    if (mp_extent_is(extent->after, state) && extent->after->stream == extent->stream) {
        unlist(space, extent->after);
        mp_space_join(space, extent);
    }
    if (mp_extent_is(extent->before, state) && extent->before->stream == extent->stream) {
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
    if (mp_extent_is(released->before, MP_VACANT)) vacant.start = released->before->range.start;
    if (mp_extent_is(released->after, MP_VACANT)) vacant.end = released->after->range.end;
    if (!space->backend->release(space->backend, pages, vacant)) {
        mp_space_settle(space, released, MP_CACHED);
        return false;
    }
    /* What remains below was not used, so it stays the first to go. */
    mp_extent *rest = released->before;
    if (mp_extent_is(rest, MP_CACHED) && mp_length(mp_space_pages_in(space, rest))) {
        TAILQ_REMOVE(&space->by_age, rest, by_age);
        TAILQ_INSERT_HEAD(&space->by_age, rest, by_age);
    }
    mp_space_settle(space, released, MP_VACANT);
    return true;
}

mp_extent *mp_space_reserve(mp_space *space, size_t size) {
    mp_segment *segment = malloc(sizeof *segment);
    if (!segment) return NULL;
    const mp_backend *backend = space->backend;
    uintptr_t start =
        space->solid ? (uintptr_t)backend->allocate(backend, size) : backend->reserve(backend, size);
    if (!start) {
        free(segment);
        return NULL;
    }
    mp_extent *extent = take_spare(space);
    *extent = (mp_extent){.range = {start, start + size}, .state = MP_LIVE};
    *segment = (mp_segment){extent->range, extent, space->segments};
    space->segments = segment;
    space->reserved += size;
    if (!space->solid) list(space, extent, MP_VACANT);
    return extent;
}

static bool unreserve(mp_space *space, mp_range granules) {
    mp_unpoison(granules.start, mp_length(granules));
    if (space->solid) space->backend->deallocate(space->backend, (void *)granules.start);
    else if (!space->backend->unreserve(space->backend, granules)) return false;
    space->reserved -= mp_length(granules);
    return true;
}

/* Cuts `hole` out of a segment. What lies above becomes the next segment. */
static bool punch(mp_space *space, mp_segment *segment, mp_extent *vacant, mp_range hole) {
    mp_segment *upper = mp_space_prepare(space) ? malloc(sizeof *upper) : NULL;
    if (!upper || !unreserve(space, hole)) {
        free(upper);
        return false;
    }
    mp_extent *gone = mp_space_carve(space, vacant, hole);
    *upper = (mp_segment){{hole.end, segment->range.end}, gone->after, segment->next};
    *segment = (mp_segment){{segment->range.start, hole.start}, segment->first, upper};
    if (gone->after) gone->after->before = NULL;
    if (gone->before) gone->before->after = NULL;
    else segment->first = NULL;
    recycle(space, gone);
    return true;
}

size_t mp_space_release_solid_segment(mp_space *space) {
    for (mp_segment **link = &space->segments, *segment; (segment = *link); link = &segment->next) {
        if (segment->first->state != MP_CACHED || segment->first->after) continue;
        size_t size = mp_length(segment->range);
        unlist(space, segment->first);
        recycle(space, segment->first);
        unreserve(space, segment->range);
        *link = segment->next;
        free(segment);
        return size;
    }
    return 0;
}

void mp_space_give_cache_to(mp_space *space, uint64_t stream) {
    mp_extent *foreign = NULL; /* unlisted, and so linked like live extents */
    for (unsigned bin = 0; bin < MP_BINS; bin++) {
        for (mp_extent *extent = LIST_FIRST(&space->cached.bins[bin]), *next; extent; extent = next) {
            next = LIST_NEXT(extent, in_bin);
            if (extent->stream == stream) continue;
            unlist(space, extent);
            extent->same_hash = foreign;
            foreign = extent;
        }
    }
    for (mp_extent *next; foreign; foreign = next) {
        next = foreign->same_hash;
        foreign->stream = stream;
        mp_space_settle(space, foreign, MP_CACHED);
    }
}

size_t mp_space_count_cached(const mp_space *space) {
    size_t count = 0;
    const mp_extent *extent;
    for (unsigned bin = 0; bin < MP_BINS; bin++)
        LIST_FOREACH(extent, &space->cached.bins[bin], in_bin) count++;
    return count;
}

void mp_space_unreserve(mp_space *space, bool holes_too) {
    holes_too &= space->backend->demand_paged;
    for (mp_segment **link = &space->segments, *segment; (segment = *link);) {
        for (mp_extent *extent = segment->first; extent; extent = extent->after) {
            if (extent->after && !holes_too) break;
            bool is_worth_it = mp_length(extent->range) >= SMALLEST_HOLE || !extent->after;
            if (extent->state == MP_VACANT && is_worth_it &&
                punch(space, segment, extent, extent->range))
                break;
        }
        if (segment->first) {
            link = &segment->next;
        } else {
            *link = segment->next;
            free(segment);
        }
    }
}

bool mp_space_contains(const mp_space *space, uintptr_t address) {
    for (const mp_segment *segment = space->segments; segment; segment = segment->next)
        if (segment->range.start <= address && address < segment->range.end) return true;
    return false;
}

void mp_space_init(mp_space *space, const mp_backend *backend, bool solid) {
    space->backend = backend;
    space->solid = solid;
    TAILQ_INIT(&space->by_age);
}

static void free_records(mp_extent *record) {
    for (mp_extent *next; record; record = next) {
        next = record->after;
        free(record);
    }
}

/* A driver takes back addresses only once they hold no memory. */
static void release_all(const mp_backend *backend, const mp_segment *segment) {
    mp_range backed = {segment->range.start, segment->range.start};
    for (const mp_extent *extent = segment->first; extent; extent = extent->after) {
        if (extent->state != MP_VACANT) backed.end = extent->range.end;
        if (extent->state != MP_VACANT && extent->after) continue;
        if (mp_length(backed)) backend->release(backend, backed, backed);
        backed.start = extent->range.end;
    }
}

void mp_space_destroy(mp_space *space) {
    for (mp_segment *segment = space->segments, *next; segment; segment = next) {
        next = segment->next;
        if (!space->solid && !space->backend->demand_paged) release_all(space->backend, segment);
        unreserve(space, segment->range);
        free_records(segment->first);
        free(segment);
    }
    free_records(space->spares);
}
