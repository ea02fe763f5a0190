/* Room for a block that no cached extent holds, reusing as much cache as adjoins it. */
#ifndef MP_ROOM_H
#define MP_ROOM_H

#include "core/space.h"

typedef struct {
    mp_extent *vacant; /* NULL if there is no room */
    mp_range block;    /* lies in the free run of `vacant` */
} mp_room;

static inline size_t mp_cached_length(const mp_extent *extent) {
    return mp_extent_is(extent, MP_CACHED) ? mp_length(extent->range) : 0;
}

/* A vacant extent together with the cached ones on either side. */
static inline mp_range mp_free_run(const mp_extent *vacant) {
    return (mp_range){vacant->range.start - mp_cached_length(vacant->before),
                      vacant->range.end + mp_cached_length(vacant->after)};
}

/* The vacant memory that the room needs, in whole `unit`s. It may reach beyond the block. */
static inline mp_range mp_fresh_part(mp_room room, size_t unit) {
    return mp_overlap(mp_outer(room.block, unit), room.vacant->range);
}

typedef struct {
    bool reuse;           /* adjoining cache */
    bool whole_granules;  /* keep to vacant granules that are whole */
    size_t least_segment; /* should more addresses be needed */
} mp_room_terms;

/* Both need a prepared space, and `fresh` must have been committed. */
mp_room mp_find_room(mp_space *space, mp_shape shape, mp_room_terms terms);
mp_extent *mp_occupy(mp_space *space, mp_room room, mp_range fresh);

#endif
