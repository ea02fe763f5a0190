/* The cache of a driver's pool, in order of owner and size. An extent's owner alone may take it. */
#ifndef MP_OWNERS_H
#define MP_OWNERS_H

#include "core/space.h"

/* An owner is a stream's id (see cuda_streams.h), or one of these. */
enum {
    MP_ANYONE = 8,         /* no queued work uses it */
    MP_NOBODY,             /* until all the work queued so far is done */
    MP_NOBODY_UNTIL_FENCE, /* and a fence will tell when that is */
    MP_FIRST_PINNED_CLASS, /* plus a power of two's exponent */
};

/* All zeros is an empty cache. */
typedef struct {
    mp_extent *root;
    uint64_t clock; /* counts the extents that were added */
} mp_owners;

/* The owner's smallest extent of at least `size`, and of equals the last freed; or NULL. */
mp_extent *mp_owners_fit(const mp_owners *cache, uint64_t owner, size_t size);
/* Makes `part` of a cached extent live. Unless that is all of it, the space must be prepared. */
mp_extent *mp_owners_take(mp_owners *cache, mp_space *space, mp_extent *cached, mp_range part);
/* Frees a live extent to its `owner`, and returns it merged with the same owner's neighbours. */
mp_extent *mp_owners_give(mp_owners *cache, mp_space *space, mp_extent *live);
/* These pass one extent, and all of an owner's, to another. The first returns it merged. */
mp_extent *mp_owners_pass(mp_owners *cache, mp_space *space, mp_extent *cached, uint64_t to);
void mp_owners_pass_all(mp_owners *cache, mp_space *space, uint64_t from, uint64_t to);
/* The lowest owner from `least` up that has any cache, or 0. */
uint64_t mp_owners_next(const mp_owners *cache, uint64_t least);

/* In no useful order. The body may remove `extent`, and no other. */
#define MP_FOR_EACH_CACHED(extent, space)           \
    for (unsigned bin_ = 0; bin_ < MP_BINS; bin_++) \
        MP_FOR_EACH(mp_extent, extent, &(space)->cached.bins[bin_], in_bin)

#endif
