/* A pool's addresses: segments reserved from the back end, tiled by extents. This layer splits,
 * merges and indexes extents, and holds no policy.
 *
 *     reserved = vacant.bytes + cached.bytes + the bytes of live extents
 */
#ifndef MP_SPACE_H
#define MP_SPACE_H

#include "core/backend.h"
#include "core/size_index.h"

typedef struct mp_segment {
    mp_range range;
    mp_extent *first;
    struct mp_segment *next;
} mp_segment;

typedef struct {
    const mp_backend *backend;
    bool solid; /* segments are blocks of the system's allocator, so never vacant in any part */
    mp_segment *segments;
    size_t reserved;
    mp_extent *spares; /* unused records, linked by `after` */
    unsigned spare_count;
    TAILQ_HEAD(mp_age_list, mp_extent) by_age; /* cached extents that can be released, oldest first */
    mp_size_index cached, vacant;
} mp_space;

void mp_space_init(mp_space *space, const mp_backend *backend, bool solid); /* `space` starts zeroed */
void mp_space_destroy(mp_space *space);

/* Sets aside the records for one change to the space, so that it cannot fail half way. */
enum { MP_RECORDS_PER_CHANGE = 6 };
bool mp_space_restock(mp_space *space);
static inline bool mp_space_prepare(mp_space *space) {
    return space->spare_count >= MP_RECORDS_PER_CHANGE || mp_space_restock(space);
}

/* These three need a prepared space. */
mp_extent *mp_space_reserve(mp_space *space, size_t size); /* live if solid, else vacant; or NULL */
mp_extent *mp_space_carve(mp_space *space, mp_extent *free_extent, mp_range part); /* now live */
mp_extent *mp_space_split(mp_space *space, mp_extent *live, uintptr_t at); /* the upper part */

/* Joins a live extent with the live one after it. */
void mp_space_join(mp_space *space, mp_extent *live);
/* Frees a live extent into `state`, and returns it merged with its like neighbours. */
mp_extent *mp_space_settle(mp_space *space, mp_extent *live, mp_extent_state state);
/* Gives back whole pages of a cached extent. */
bool mp_space_release(mp_space *space, mp_extent *cached, mp_range pages);
/* Gives back a solid segment that is wholly cached, and returns its size, or 0 if none is. */
size_t mp_space_release_solid_segment(mp_space *space);
/* Makes every cached extent that of one stream, and merges them. */
void mp_space_give_cache_to(mp_space *space, uint64_t stream);
/* Gives back the addresses of vacant segments and, if asked, of vacant extents in the others. */
void mp_space_unreserve(mp_space *space, bool holes_too);

size_t mp_space_count_cached(const mp_space *space);
bool mp_space_contains(const mp_space *space, uintptr_t address);

static inline mp_range mp_space_pages_in(const mp_space *space, const mp_extent *extent) {
    return mp_inner(extent->range, space->backend->page_size);
}

#endif
