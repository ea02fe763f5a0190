/* Waiting for all the work that has been queued so far, on every stream of every device in use.
 * Nothing less makes a freed block safe for a stranger, since a pool never learns who read it.
 *
 * Asking about a whole device spoils any graph capture on it, and the driver cannot be asked
 * whether there is one. So captures are announced here. */
#ifndef MP_CUDA_WAITS_H
#define MP_CUDA_WAITS_H

#include "device/cuda.h"

/* Around a capture. The first returns once no wait is under way. */
void mp_cuda_capture_begins(void);
void mp_cuda_capture_ended(void);
/* No capture is announced between these two. They do not nest, nor enclose the calls below. */
void mp_cuda_hold_off_captures(void);
void mp_cuda_allow_captures(void);

/* The host waits. False if the driver fails. */
bool mp_cuda_wait_for_devices(void);

/* A point in the work of every device. It orders nothing. All zeros is one that has been passed. */
typedef struct {
    mp_cuda_event events[MP_CUDA_MOST_DEVICES];
    unsigned count;
} mp_fence;

/* Fails during a capture, and on drivers before CUDA 12.5. */
bool mp_fence_record(mp_fence *fence);
bool mp_fence_is_passed(const mp_cuda *device, const mp_fence *fence);
void mp_fence_clear(const mp_cuda *device, mp_fence *fence);

#endif
