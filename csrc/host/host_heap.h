/* The policy for ordinary memory. Its rule is that the process holds no more than it would under
 * malloc, at its peak and at rest. Three things keep it:
 *
 *   - The cache holds only resident pages: a freed block that was barely written is given back.
 *   - Used and cached bytes stay within a margin of the most ever needed. Growth beyond that moves
 *     idle granules under the new block, or gives idle pages back.
 *   - Warm pages that a live block never writes are taken back from it: see loans.h.
 *
 * The pool's lock guards it all. */
#ifndef MP_HOST_HEAP_H
#define MP_HOST_HEAP_H

#include "core/heap.h"
#include "core/page_map.h"
#include "host/forecast.h"
#include "host/loans.h"
#include "host/malloc_model.h"
#include "host/paging.h"
#include "host/thin.h"
#include "os/libc_heap.h"
#include "os/os.h"

#define MP_LEAST_MARGIN (2 * MP_GRANULE)

/* A block that raised the peak, and has yet to be seen written. */
typedef struct {
    const mp_extent *block; /* NULL if there is none */
    size_t bytes;
} mp_rise;

enum { MP_RISES = 8 };

struct mp_host_heap {
    size_t spare;               /* the sum of the live blocks' */
    size_t peak;                /* of bytes needed, since idle memory last left */
    size_t unpaid_rise;         /* of the peak, since way was last made for it */
    size_t owed_by_malloc;      /* for earlier rises */
    size_t extra_margin;        /* earned by a loop that needs it */
    size_t unprobed;            /* small blocks freed since one was probed */
    size_t moved_granules;      /* an estimate of those that are still mappings of their own */
    size_t address_limit;       /* as it was when last asked; 0 until then */
    size_t idle_addresses_kept; /* in pieces too small to give back */
    size_t segments_kept;       /* when vacant ones were last given back */
    unsigned stagger, canaries, next_rise;
    mp_rise rises[MP_RISES];
    mp_map_entry *spare_leaf;
    mp_malloc_model malloc_model;
    mp_placeholders placeholders;
    mp_forecasts forecasts;
    mp_loans loans;
    mp_paging paging;
    mp_thin_block thin[MP_THIN_BLOCKS];

    /* To be done once the lock is dropped. */
    size_t size_to_show_malloc;
    bool has_prefault_job;

    /* The janitor's. */
    bool watched;
    size_t recent_peak;  /* of bytes needed, since it last looked */
    size_t least_cached; /* since it last swept: this much was never needed */
    size_t
        resident_need;  /* the most that the process would have held had this pool cached nothing */
    size_t most_others; /* of the process's bytes that are not this pool's, over the same time */
    size_t to_release;
    unsigned looks_owed; /* at thin blocks */
};

static inline mp_host_heap *mp_host_of(const mp_heap *heap) {
    return heap->state;
}

/* The bytes of live blocks, but for those that are expected to stay unwritten. */
static inline size_t mp_host_needed(const mp_heap *heap) {
    return heap->used - mp_host_of(heap)->spare;
}

/* How far beyond a small block the heap may grow, so that a second core has pages to fault in. */
static inline size_t mp_host_lookahead(const mp_heap *heap) {
    if (!mp_paging_is_sure(&mp_host_of(heap)->paging)) return 0;
    return mp_min(mp_round_down(mp_host_needed(heap) / 32, MP_GRANULE), 3 * MP_GRANULE);
}

static inline size_t mp_host_raise_peak(mp_heap *heap) {
    mp_host_heap *host = mp_host_of(heap);
    size_t rise = mp_excess(mp_host_needed(heap), host->peak);
    host->peak += rise;
    host->unpaid_rise += rise;
    return rise;
}

/* Called whenever blocks have grown. */
static inline void mp_host_note_need(mp_heap *heap) {
    mp_host_heap *host = mp_host_of(heap);
    mp_host_raise_peak(heap);
    host->recent_peak = mp_max(host->recent_peak, mp_host_needed(heap));
    host->least_cached = mp_min(host->least_cached, mp_heap_cached(heap));
}

static inline bool mp_is_short_of_addresses(const mp_heap *heap) {
    size_t limit = mp_host_of(heap)->address_limit;
    return limit && limit != SIZE_MAX;
}

static inline bool mp_fits_mallocs_heap(const mp_heap *heap, size_t size) {
    return size < mp_malloc_threshold(&mp_host_of(heap)->malloc_model);
}

/* A block that grows may get a segment of its own, which is a kernel mapping or two. */
static inline bool mp_may_add_segment(const mp_heap *heap) {
    return heap->space.segment_count < 8192;
}

/* From here up malloc would at first map a block, and a program may protect or lock all its pages.
 * So it shares none, and starts some way into the first. Sizes that a thread's cache takes for
 * equal get the same answer. */
static inline bool mp_has_own_pages(const mp_heap *heap, size_t size) {
    return size + MP_ALIGNMENT > 32 * heap->space.backend->page_size;
}

/* For pages that a block gives up. Its locks and protection end where malloc would have unmapped
 * them. */
static inline void mp_end_protection(const mp_heap *heap, const mp_extent *block, mp_range pages) {
    if (block->marks & MP_MALLOC_WOULD_MAP && mp_has_own_pages(heap, block->requested))
        mp_os_reset_protection(pages);
}

static inline mp_range mp_bytes_of(const mp_extent *block) {
    return mp_range_at((uintptr_t)block->address, block->requested);
}

/* A canary may be on a page that would otherwise stay untouched, so few blocks have one. */
static inline bool mp_grant_canary(mp_heap *heap, mp_extent *block) {
    enum { MOST_CANARIES = 256 };
    mp_host_heap *host = mp_host_of(heap);
    bool may_be_in_huge_page = mp_round_up(mp_bytes_of(block).end, MP_GRANULE) <= block->range.end;
    if (!mp_has_own_pages(heap, block->requested) || block->spare || may_be_in_huge_page ||
        host->canaries == MOST_CANARIES)
        return false;
    host->canaries++;
    block->marks |= MP_HAS_CANARY;
    return true;
}

static inline void mp_revoke_canary(mp_heap *heap, mp_extent *block) {
    mp_host_of(heap)->canaries -= !!(block->marks & MP_HAS_CANARY);
    block->marks &= ~MP_HAS_CANARY;
}

/* place.c */
mp_block mp_host_take(mp_heap *heap, const mp_demand *demand);
void mp_host_prepare(const mp_block *block, const mp_demand *demand);
/* Commits the vacant pages `fresh` of a vacant extent. */
bool mp_host_commit(mp_heap *heap, const mp_extent *vacant, mp_range fresh);

/* growth.c */
bool mp_host_resize(mp_heap *heap, mp_extent *block, size_t size);
void mp_host_copy(const mp_block *to, mp_extent *from, size_t size);

/* cache.c */
void mp_host_give(mp_heap *heap, mp_extent *block, const mp_stream *stream);
/* Frees `extent`, which is `block` or its tail, first probing the bytes `used` if it may be sparse.
 * Returns how many bytes were cached. */
size_t mp_host_retire(mp_heap *heap, mp_extent *extent, const mp_extent *block, mp_range used);
/* Called once `fresh` pages have been added to a block. Returns those that are still fresh. */
mp_range mp_host_keep_to_peak(mp_heap *heap, mp_range fresh, bool may_move);
size_t mp_host_release(mp_heap *heap, size_t bytes); /* oldest first; returns how much */
size_t mp_host_margin(const mp_heap *heap);
size_t mp_host_allowance(const mp_heap *heap);
/* Gives back unused addresses, and takes the present for the peak. */
void mp_host_forget_peak(mp_heap *heap);
void mp_host_trim(mp_heap *heap, bool addresses_too);
void mp_host_follow_address_limit(mp_heap *heap); /* a program can set one at any time */

#endif
