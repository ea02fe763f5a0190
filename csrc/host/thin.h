/* Large zeros that a loop asks for again and again, and writes only here and there.
 *
 * Nearly all their cost is faulting in the same few pages on every turn. So the janitor notes which
 * pages of such a block are resident. When it is freed those are cleared and the rest discarded,
 * and it is set aside for its call site's next request. The notes are only a hint: whatever they
 * say, the block is all zeros. A block that the janitor never finds live is taking little time. */
#ifndef MP_THIN_H
#define MP_THIN_H

#include "core/heap.h"

enum {
    MP_THIN_BLOCKS = 4,
    MP_FIRST_LOOKS = 32 /* which the janitor takes in haste, at a new site */
};

typedef struct {
    mp_extent *block; /* NULL if there is none */
    size_t size;
    bool is_recent; /* made or freed since the last sweep */
    size_t cost;    /* its noted pages, and the most that its page tables could take */
    size_t run_count;
    mp_range *runs; /* ascending, within the block; mapped when first needed */
} mp_thin_block;

/* For a new block in small pages, all of them untouched. */
void mp_thin_watch(mp_heap *heap, mp_extent *block, bool is_sites_first);
void mp_thin_forget(mp_heap *heap, const mp_extent *block); /* before any block is resized */
/* Called as any zeros are freed. Returns whether it has been set aside. */
bool mp_thin_set_aside(mp_heap *heap, mp_extent *block);
mp_extent *mp_thin_take(mp_heap *heap, size_t size, uint16_t call_site); /* or NULL */
/* Forgets all blocks, or those not made or freed since the last such call, and frees any set aside.
 */
void mp_thin_release(mp_heap *heap, bool all);
void mp_thin_note_pages(mp_heap *heap); /* for the janitor, which has descriptors of its own */
void mp_thin_destroy(mp_heap *heap);

#endif
