/* Blocks whose site has no credit. The system's own allocator serves them, which is as good as
 * stock by definition, and the pool only keeps the books.
 *
 * Each call holds the pool's lock, and drops it while that allocator runs. */
#ifndef MP_LOOSE_H
#define MP_LOOSE_H

#include "core/heap.h"

mp_block mp_loose_take(mp_heap *heap, const mp_demand *demand);
bool mp_loose_resize(mp_heap *heap, mp_extent *block, size_t size);
void mp_loose_give(mp_heap *heap, mp_extent *block);

#endif
