/* Keeps the cache within the peak.
 *
 * Live and cached bytes together stay within a margin of the most that were ever live, so caching
 * adds next to nothing to the process's peak. Growth beyond that moves idle granules under the new
 * block, or gives idle pages back. The pool's lock guards it all. */
#ifndef MP_CACHE_H
#define MP_CACHE_H

#include "core/heap.h"

#define MP_LEAST_MARGIN (2 * MP_GRANULE)

enum { MP_RISES = 8 };

/* A block that raised the peak, and has yet to be seen written. */
typedef struct {
    const mp_extent *block; /* NULL if there is none */
    mp_range fresh;
    size_t bytes;
} mp_rise;

/* All zeros is the start. */
typedef struct {
    size_t peak;           /* of live bytes, since idle memory last left */
    size_t extra_margin;   /* earned by a loop that needs it */
    size_t moved_granules; /* an estimate of those that are still mappings of their own */
    mp_rise rises[MP_RISES];
    unsigned next_rise;

    size_t recent_peak;   /* of live bytes, since the process's memory was last looked at */
    size_t resident_need; /* the most that the process would have held, had nothing been cached */
    size_t most_others;   /* of its bytes that are not this heap's, over the same time */
    size_t least_cached;  /* since the last sweep: this much was never needed */
    size_t to_release;    /* which the janitor does bit by bit */
} mp_cache;

/* ---- As blocks come and go ---- */

/* Called whenever live blocks have grown, by the pages `fresh` if any. Returns those that are still
 * fresh, since with `may_move` the cache's pages may have been put under the others. */
mp_range mp_cache_keep_to_peak(mp_heap *heap, const mp_extent *block, mp_range fresh,
                               bool may_move);
/* For memory that is about to be taken from elsewhere, and for live bytes that held none. */
void mp_cache_lower_peak(mp_heap *heap, size_t bytes);
/* Before a block is resized or freed. */
void mp_cache_forget_block(mp_heap *heap, const mp_extent *block);
/* Frees a live extent. If it `is_sparse` its pages are given back, and otherwise cached. */
void mp_cache_add(mp_heap *heap, mp_extent *extent);
/* After a block was freed that malloc would have unmapped. */
void mp_cache_discount_unwritten_rises(mp_heap *heap);
/* Gives back all of it, and takes the present for the peak. */
void mp_cache_empty(mp_heap *heap);

/* ---- For the janitor, which then calls the last until it returns false ---- */

/* Marks for release what other memory needs to keep the process's peak where it is. `held` is the
 * heap's part of the `resident` bytes. Returns by how much the rest has passed its highest. */
size_t mp_cache_make_way(mp_heap *heap, size_t resident, size_t held);
/* Marks for release what has not been needed since the last call, or everything. */
void mp_cache_sweep(mp_heap *heap, bool everything);
bool mp_cache_release_some(mp_heap *heap);

#endif
