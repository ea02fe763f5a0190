/* Waiting for all the work that has been queued so far, on every stream of every device in use.
 * Nothing less makes a freed block safe for a stranger, since a pool never learns who read it.
 *
 * Asking about a whole device spoils any graph capture on it. So captures are announced here, and
 * while there is one, the calls that would ask return false instead. */
#ifndef MP_CUDA_WAITS_H
#define MP_CUDA_WAITS_H

#include "device/cuda.h"

/* Around a capture. The first returns once no wait is under way. */
void mp_cuda_capture_begins(void);
void mp_cuda_capture_ended(void);
bool mp_cuda_has_announced_capture(void);
/* No capture is announced between these two. They do not nest, nor enclose the calls below. */
void mp_cuda_hold_off_captures(void);
void mp_cuda_allow_captures(void);

/* The host waits. */
bool mp_cuda_wait_for_devices(void);
/* Waits, and then calls `action`. If a capture forbids the wait, or `action` returns false, it is
 * postponed: it is tried again by mp_cuda_retry_postponed. */
typedef bool (*mp_cuda_action)(const mp_cuda *, void *argument);
void mp_cuda_after_devices(mp_cuda_action action, const mp_cuda *device, void *argument);
void mp_cuda_retry_postponed(void);
/* For a block from the back end's `allocate`, which may still be in use. */
void mp_cuda_deallocate_when_idle(const mp_backend *backend, void *block);

/* A point in the work of every device. All zeros is one that has been passed. */
typedef struct {
    mp_cuda_event events[MP_CUDA_MOST_DEVICES];
    unsigned count;
} mp_fence;

/* Fails on drivers before CUDA 12.5. */
bool mp_fence_record(mp_fence *fence);
bool mp_fence_is_passed(const mp_cuda *device, const mp_fence *fence, bool wait);
void mp_fence_clear(const mp_cuda *device, mp_fence *fence);
/* Puts all later work, on any stream, behind a new fence. The host does not wait. */
bool mp_cuda_barrier(const mp_cuda *device);

#endif
