/* How the heap grows where a driver provides the memory: on devices, and for pinned memory.
 *
 * Giving such memory back means waiting for the device, so the cache goes only when its room is
 * needed. A block freed on a stream stays that stream's, which may take it again at once. Another
 * stream takes over the whole cache, after a wait on the device's side, rather than let the pool
 * grow past the memory rule. */
#ifndef MP_DRIVER_HEAP_H
#define MP_DRIVER_HEAP_H

#include "core/heap.h"

/* Needs a prepared space. `stream` is NULL for pinned memory. Unless `may_call_driver`, only the
 * stream's own cache is tried. */
mp_block mp_driver_heap_take(mp_heap *heap, mp_shape shape, const mp_stream *stream,
                             bool may_call_driver);
void mp_driver_heap_give(mp_heap *heap, mp_extent *block, const mp_stream *stream);
/* Waits until no stream is using the cache, so that all of it can merge. Any heap may call it. */
void mp_driver_heap_await_all(mp_heap *heap);

#endif
