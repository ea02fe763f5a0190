/* Chooses where blocks go, and how much memory stays cached. The pool's lock guards it all.
 *
 * The memory rule: used + cached stays within `margin` of the most that was ever used. Growth
 * beyond that moves idle granules under the new block, or gives idle pages back. */
#ifndef MP_HEAP_H
#define MP_HEAP_H

#include "core/block_table.h"
#include "host/paging.h"
#include "core/space.h"
#include "host/sparse_zeros.h"

typedef struct {
    size_t used;         /* the bytes of live extents */
    size_t peak_used;    /* since the pool last gave back idle memory */
    size_t recent_peak;  /* of `used`, since the janitor last looked */
    size_t least_cached; /* since the janitor last swept: this much was never needed */
    size_t margin;
    size_t move_count;
    size_t address_limit; /* as it was when last asked */
    size_t idle_addresses_kept; /* in pieces too small to give back */
    size_t ceiling; /* the pool's limit, which a driver's cache must keep under too */
    mp_pending *pending;
    uint64_t last_stream; /* to add to the cache */
    bool several_streams; /* may have cached extents */
    /* Neighbouring hollow blocks that were freed in a row, and are to be released with one call.
     * They are cached meanwhile, and go before anything else changes, or at the janitor's tick. */
    struct {
        mp_extent *cached;
        mp_range range;
        unsigned count;
    } hollow;
    mp_block_table blocks;
    mp_paging paging;
    mp_space space;
    mp_sparse_zeros sparse_zeros;
} mp_heap;

typedef enum {
    MP_FOR_ANYTHING,
    MP_FOR_ZEROS,
    MP_FOR_MOVED_PAGES, /* the caller brings the memory, so vacant addresses are best */
} mp_purpose;

typedef struct {
    mp_extent *extent; /* NULL on failure */
    mp_range fresh;    /* a part that is known to read as zero */
    bool reused;       /* it took no new memory */
} mp_block;

bool mp_heap_init(mp_heap *heap, const mp_backend *backend, bool solid); /* `heap` starts zeroed */
void mp_heap_destroy(mp_heap *heap);

/* Sizes, alignments and offsets are multiples of MP_ALIGNMENT. */
mp_block mp_heap_take(mp_heap *heap, mp_shape shape, mp_purpose purpose);
void mp_heap_give(mp_heap *heap, mp_extent *block);
bool mp_heap_resize_in_place(mp_heap *heap, mp_extent *block, size_t size);
void mp_heap_shrink(mp_heap *heap, mp_extent *block, size_t size); /* needs a prepared space */

/* Frees the blocks that are parked for zeros. */
void mp_heap_unpark(mp_heap *heap);
/* Gives back about `bytes` of cache, oldest first, and returns how much. */
size_t mp_heap_release(mp_heap *heap, size_t bytes);
/* Gives back unused addresses, and starts the memory rule afresh. */
void mp_heap_forget_peak(mp_heap *heap);
/* A program can limit its addresses at any time. */
void mp_heap_follow_address_limit(mp_heap *heap);
/* Whether moving this many more bytes keeps us far from the kernel's cap on mappings. */
bool mp_heap_book_moves(mp_heap *heap, size_t bytes);

size_t mp_heap_release_hollow_run(mp_heap *heap);
static inline size_t mp_heap_release_hollow(mp_heap *heap) {
    return heap->hollow.count ? mp_heap_release_hollow_run(heap) : 0;
}

static inline size_t mp_heap_cached(const mp_heap *heap) { return heap->space.cached.bytes; }
static inline size_t mp_heap_committed(const mp_heap *heap) {
    return heap->used + mp_heap_cached(heap);
}

static inline bool mp_heap_is_short_of_addresses(const mp_heap *heap) {
    return heap->address_limit != SIZE_MAX;
}

static inline void mp_heap_count_use(mp_heap *heap, size_t bytes) {
    heap->used += bytes;
    heap->peak_used = mp_max(heap->peak_used, heap->used);
    heap->recent_peak = mp_max(heap->recent_peak, heap->used);
    heap->least_cached = mp_min(heap->least_cached, mp_heap_cached(heap));
}

/* Makes a block of an extent that has just become live. */
static inline mp_extent *mp_heap_adopt(mp_heap *heap, mp_extent *block) {
    block->unproven = block->zeroed = false;
    block->recent = NULL;
    mp_heap_count_use(heap, mp_length(block->range));
    mp_block_table_add(&heap->blocks, block);
    return block;
}

static inline mp_extent *mp_heap_carve(mp_heap *heap, mp_extent *cached, mp_shape shape) {
    mp_range block = mp_place(shape, cached->range.start);
    return mp_heap_adopt(heap, mp_space_carve(&heap->space, cached, block));
}

#endif
