/* The policy for memory that a driver provides: a device's, and pinned memory.
 *
 * A freed block has an owner, who alone may take it: the stream that it was made on, as under
 * CuPy's pool, or the graph that captured it, or nobody if it is pinned. Any stream may still be
 * reading it, so it changes hands only behind all the work queued so far. Giving memory back means
 * waiting for that work too, so the cache goes only when its room is needed. */
#ifndef MP_DEVICE_HEAP_H
#define MP_DEVICE_HEAP_H

#include "core/heap.h"

extern const mp_policy mp_device_policy;

/* Waits for the devices if need be, and makes anyone's all the cache but that of living graphs. */
bool mp_device_heap_settle(mp_heap *heap);

#endif
