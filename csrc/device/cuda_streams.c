#include "device/cuda_streams.h"

#include <stdatomic.h>

#include "device/cuda_waits.h"

#define PER_THREAD_BIT ((uint64_t)1 << 60) /* above every address */

static mp_stream per_thread_id(void) {
    static atomic_ullong threads; /* only its being unique matters, not its order */
    static _Thread_local mp_stream id;
    if (!id) id = PER_THREAD_BIT | ++threads;
    return id;
}

mp_stream mp_cuda_stream_id(const mp_backend *backend, void *handle, mp_stream lender) {
    const mp_cuda *device = (const mp_cuda *)backend;
    if (!handle || handle == MP_CU_STREAM_LEGACY) return (uintptr_t)MP_CU_STREAM_LEGACY;
    if (mp_cuda_driver_lost_to_fork()) return 0;
    bool is_per_thread = handle == MP_CU_STREAM_PER_THREAD; /* and found through the context */
    mp_stream id = is_per_thread ? per_thread_id() : (uintptr_t)handle;
    bool is_captured = is_per_thread
                           ? MP_CUDA_IN_CONTEXT(device, mp_cuda_is_capturing(device, handle))
                           : mp_cuda_is_capturing(device, handle);
    if (!is_captured) return id;
    mp_cuda_clear_error();
    bool is_watched = MP_CUDA_IN_CONTEXT(
        device, mp_cuda_watch_capture(device->driver, handle, lender ? mp_stream_of(lender) : id));
    return is_watched ? id | MP_GRAPH_BIT : 0;
}

static bool order_by_event(const mp_cuda *device, mp_cuda_stream waiter, mp_cuda_stream producer) {
    const mp_cuda_driver *driver = device->driver;
    mp_cuda_event event;
    if (mp_cuda_is_capturing(device, waiter) || mp_cuda_is_capturing(device, producer) ||
        driver->cuEventCreate(&event, MP_CU_EVENT_DISABLE_TIMING))
        return false;
    bool ordered =
        !driver->cuEventRecord(event, producer) && !driver->cuStreamWaitEvent(waiter, event, 0);
    driver->cuEventDestroy(event);
    return ordered;
}

bool mp_cuda_order(const mp_backend *backend, void *waiter, mp_stream producer, bool is_held) {
    const mp_cuda *device = (const mp_cuda *)backend;
    if (mp_cuda_driver_lost_to_fork()) return false;
    /* The legacy stream waits for every per-thread stream, so it can stand for those of other
     * threads, which we have no way to name. */
    mp_cuda_stream handle =
        producer & PER_THREAD_BIT ? MP_CU_STREAM_LEGACY : (mp_cuda_stream)mp_stream_of(producer);
    mp_cuda_clear_error();
    mp_cuda_hold_off_captures();
    bool ordered = (is_held || handle == MP_CU_STREAM_LEGACY) &&
                   MP_CUDA_IN_CONTEXT(device, order_by_event(device, waiter, handle));
    mp_cuda_allow_captures();
    return ordered || mp_cuda_wait_for_devices();
}
