/* The policy where a driver provides the memory: on devices, and for pinned memory.
 *
 * Giving such memory back means waiting for the device, so the cache goes only when its room is
 * needed. A block freed on a stream stays that stream's, which may take it again at once. Another
 * stream takes over the whole cache, after a wait on the device's side, rather than let the pool
 * grow past its peak. */
#ifndef MP_DRIVER_HEAP_H
#define MP_DRIVER_HEAP_H

#include "core/policy.h"

extern const mp_policy mp_driver_policy;

#endif
