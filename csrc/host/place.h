/* Where a new block goes, and which pages it gets. */
#ifndef MP_PLACE_H
#define MP_PLACE_H

#include "core/heap.h"

/* From here up malloc would at first map a block, and a program may protect or lock all its pages.
 * So it shares none, and starts some way into the first. Sizes that a thread's cache takes for
 * equal get the same answer. */
static inline bool mp_needs_own_pages(const mp_heap *heap, size_t size) {
    return size + MP_ALIGNMENT > 32 * heap->space.backend->page_size;
}

/* For the policy's table. */
mp_block mp_host_take(mp_heap *heap, const mp_demand *demand);
void mp_host_clear(const mp_block *block, size_t size);

#endif
