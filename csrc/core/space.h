/* A pool's addresses: segments reserved from the back end, tiled by extents. This layer splits,
 * merges and indexes extents, and holds no policy.
 *
 *     reserved = vacant.bytes + cached.bytes + the bytes of live extents
 */
#ifndef MP_SPACE_H
#define MP_SPACE_H

#include "core/backend.h"
#include "core/records.h"
#include "core/size_index.h"

/* All zeros but for the first member is an empty space. */
typedef struct {
    const mp_backend *backend;
    mp_list segments; /* the first extent of each */
    size_t segment_count, reserved;
    mp_records records;
    mp_extent *spares; /* unused records, linked by `after` */
    unsigned spare_count;
    mp_list by_age; /* cached extents that can be released, oldest first */
    mp_size_index cached, vacant;
} mp_space;

void mp_space_destroy(mp_space *space);

/* Sets aside the records for one change to the space, so that it cannot fail half way. */
enum { MP_RECORDS_PER_CHANGE = 6 };
bool mp_space_restock(mp_space *space);
static inline bool mp_space_prepare(mp_space *space) {
    return space->spare_count >= MP_RECORDS_PER_CHANGE || mp_space_restock(space);
}

/* These four need a prepared space. */
mp_extent *mp_space_reserve(mp_space *space, size_t size); /* vacant, or NULL */
mp_extent *mp_space_add(mp_space *space, mp_range range);  /* a live segment of the caller's */
mp_extent *mp_space_carve(mp_space *space, mp_extent *free_extent, mp_range part); /* now live */
mp_extent *mp_space_split(mp_space *space, mp_extent *live, uintptr_t at); /* the upper part */

/* Joins a live extent with the live one after it. */
void mp_space_join(mp_space *space, mp_extent *live);
/* For a live extent whose addresses have been exchanged for `range`: it becomes a segment. */
void mp_space_relocate(mp_space *space, mp_extent *live, mp_range range);
/* Frees a live extent into `state`, and returns it merged with its like neighbours. */
mp_extent *mp_space_settle(mp_space *space, mp_extent *live, mp_extent_state state);
/* Gives back whole pages of a cached extent. */
bool mp_space_release(mp_space *space, mp_extent *cached, mp_range pages);
/* Gives back about `bytes` of cache, oldest first, and returns how much. */
size_t mp_space_release_oldest(mp_space *space, size_t bytes);
/* Undoes mp_space_add, once the segment is one live extent again. */
void mp_space_forget(mp_space *space, mp_extent *live);
/* Gives back a vacant extent's addresses. Returns its size, or 0. */
size_t mp_space_remove(mp_space *space, mp_extent *free_extent);
/* Gives back the addresses of vacant segments, and of vacant extents of `smallest_hole` or more. */
void mp_space_unreserve(mp_space *space, size_t smallest_hole);

const mp_extent *mp_space_extent_at(const mp_space *space, uintptr_t address); /* by walking */

static inline mp_range mp_space_pages_in(const mp_space *space, const mp_extent *extent) {
    return mp_inner(extent->range, space->backend->page_size);
}

static inline bool mp_space_can_release(const mp_space *space, const mp_extent *extent) {
    return mp_extent_is(extent, MP_CACHED) && mp_length(mp_space_pages_in(space, extent));
}

#endif
