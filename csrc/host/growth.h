/* Resizing: in place if the neighbour is cached, then by the kernel's remapping, and only then by
 * copying. Live data is never moved in a way that could be half done. */
#ifndef MP_GROWTH_H
#define MP_GROWTH_H

#include "core/heap.h"

/* For the policy's table. */
bool mp_host_resize(mp_heap *heap, mp_extent *block, const mp_demand *demand);
void mp_host_copy(const mp_block *to, mp_extent *from, size_t size);

#endif
