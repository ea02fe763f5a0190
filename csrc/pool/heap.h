/* Chooses where blocks go, and how much memory stays cached. The pool's lock guards it all.
 *
 * The memory rule: used + cached stays within `margin` of the most that was ever used. Growth
 * beyond that moves idle granules under the new block, or gives idle pages back. */
#ifndef MP_HEAP_H
#define MP_HEAP_H

#include "pool/block_table.h"
#include "pool/paging.h"
#include "pool/space.h"

typedef struct {
    size_t used;         /* the bytes of live extents */
    size_t peak_used;    /* since the pool last gave back idle memory */
    size_t recent_peak;  /* of `used`, since the janitor last looked */
    size_t least_cached; /* since the janitor last swept: this much was never needed */
    size_t margin;
    size_t move_count;
    size_t address_limit; /* as it was at the last reservation */
    size_t idle_addresses_kept; /* in pieces too small to give back */
    mp_block_table blocks;
    mp_paging paging;
    mp_space space;
} mp_heap;

typedef enum {
    MP_FOR_ANYTHING,
    MP_FOR_ZEROS,
    MP_FOR_MOVED_PAGES, /* the caller brings the memory, so vacant addresses are best */
} mp_purpose;

typedef struct {
    mp_extent *extent; /* NULL on failure */
    mp_range fresh;    /* the part that reads as zero; empty if all was reused */
} mp_block;

bool mp_heap_init(mp_heap *heap, const mp_backend *backend); /* `heap` starts zeroed */
void mp_heap_destroy(mp_heap *heap);

/* Sizes, alignments and offsets are multiples of MP_ALIGNMENT. */
mp_block mp_heap_take(mp_heap *heap, mp_shape shape, mp_purpose purpose);
void mp_heap_give(mp_heap *heap, mp_extent *block);
bool mp_heap_resize_in_place(mp_heap *heap, mp_extent *block, size_t size);

/* Gives back about `bytes` of cache, oldest first, and returns how much. */
size_t mp_heap_release(mp_heap *heap, size_t bytes);
/* Gives back unused addresses, and starts the memory rule afresh. */
void mp_heap_forget_peak(mp_heap *heap);
/* Whether moving this many more bytes keeps us far from the kernel's cap on mappings. */
bool mp_heap_book_moves(mp_heap *heap, size_t bytes);

static inline size_t mp_heap_cached(const mp_heap *heap) { return heap->space.cached.bytes; }
static inline size_t mp_heap_committed(const mp_heap *heap) {
    return heap->used + mp_heap_cached(heap);
}

#endif
