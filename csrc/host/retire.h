/* What happens to a block, or to the tail of one, as it is freed. */
#ifndef MP_RETIRE_H
#define MP_RETIRE_H

#include "core/heap.h"

/* For the policy's table. */
void mp_host_give(mp_heap *heap, mp_extent *block, const mp_stream *stream);
/* Frees the pages of a block from `end` up. The space must be prepared. */
void mp_host_give_tail(mp_heap *heap, mp_extent *block, uintptr_t end, bool is_sparse);

#endif
