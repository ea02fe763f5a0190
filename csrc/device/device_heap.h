/* The policies for memory that a driver provides. CuPy's pools are their specification: programs
 * lean on where those place a block, so while there is room these place it the same. */
#ifndef MP_DEVICE_HEAP_H
#define MP_DEVICE_HEAP_H

#include "core/policy.h"

/* A block returns to the stream that it was made on, and merges only within its growth. A request
 * takes its stream's best fit, or else grows by just its own size. */
extern const mp_policy mp_device_policy;

/* A demand with a stream, whichever it is, is CuPy's: it takes the block that was last freed in its
 * power of two. Any other is for an array or buffer that a copy may still be reading when it is
 * freed, so its bytes are used again only once all the work queued until then is done. */
extern const mp_policy mp_pinned_policy;

#endif
