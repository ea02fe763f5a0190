/* Frees that found their pool locked. The holder may be waiting for a device, and the device for
 * the thread that frees, so they are queued for whoever next uses or reads the pool. */
#ifndef MP_LATE_FREES_H
#define MP_LATE_FREES_H

#include "core/heap.h"

void mp_finish_late_frees(mp_heap *heap);

/* With the pool's lock held. */
static inline void mp_take_in_late_frees(mp_heap *heap) {
    if (heap->late_frees) mp_finish_late_frees(heap);
}

#endif
