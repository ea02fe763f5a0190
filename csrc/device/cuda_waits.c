#include "device/cuda_waits.h"

#include <pthread.h>
#include <stdatomic.h>

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER; /* written to announce a capture */
static atomic_uint captures; /* rises only under the gate, which orders that for its holders */

void mp_cuda_hold_off_captures(void) {
    pthread_rwlock_rdlock(&gate);
}
void mp_cuda_allow_captures(void) {
    pthread_rwlock_unlock(&gate);
}

void mp_cuda_capture_begins(void) {
    if (mp_cuda_driver_lost_to_fork()) return; /* A thread that is gone may hold the gate. */
    pthread_rwlock_wrlock(&gate);
    captures++;
    pthread_rwlock_unlock(&gate);
}

void mp_cuda_capture_ended(void) {
    if (!mp_cuda_driver_lost_to_fork()) captures--;
}

/* Asked first, since opening an unused device would create a context on it. */
static bool is_in_use(const mp_cuda_driver *driver, int ordinal) {
    mp_cuda_device handle;
    unsigned flags;
    int active;
    return driver->cuDeviceGet(&handle, ordinal) ||
           driver->cuDevicePrimaryCtxGetState(handle, &flags, &active) || active;
}

/* Calls `visit` in the context of each device in use, while no capture can be announced. */
static bool visit_devices(bool (*visit)(const mp_cuda *, mp_fence *), mp_fence *fence) {
    const char *reason;
    const mp_cuda_driver *driver = mp_cuda_driver_open(&reason);
    if (!driver) return false;
    mp_cuda_hold_off_captures();
    bool done = true;
    for (int ordinal = 0; done && ordinal < driver->device_count; ordinal++) {
        if (!is_in_use(driver, ordinal)) continue;
        const mp_cuda *device = (const mp_cuda *)mp_cuda_backend(ordinal, &reason);
        done = device && MP_CUDA_IN_CONTEXT(device, visit(device, fence));
    }
    mp_cuda_allow_captures();
    return done;
}

/* The legacy stream gives away captures of blocking streams, even when nobody announced them. */
static bool may_be_capturing(const mp_cuda *device) {
    return captures || mp_cuda_is_capturing(device, MP_CU_STREAM_LEGACY);
}

/* Freeing plain memory waits for the device too. It is how CuPy's pool waits during a capture. */
static bool synchronize(const mp_cuda *device, mp_fence *unused) {
    const mp_cuda_driver *driver = device->driver;
    mp_cuda_address token;
    if (!may_be_capturing(device)) return mp_cuda_succeeded(driver->cuCtxSynchronize());
    return mp_cuda_succeeded(driver->cuMemAlloc(&token, 1)) &&
           mp_cuda_succeeded(driver->cuMemFree(token));
}

bool mp_cuda_wait_for_devices(void) {
    return visit_devices(synchronize, NULL);
}

static bool add_event(const mp_cuda *device, mp_fence *fence) {
    const mp_cuda_driver *driver = device->driver;
    mp_cuda_event *event = &fence->events[fence->count];
    if (!driver->cuCtxRecordEvent || may_be_capturing(device) ||
        driver->cuEventCreate(event, MP_CU_EVENT_DISABLE_TIMING))
        return false;
    fence->count++;
    return mp_cuda_succeeded(driver->cuCtxRecordEvent(device->context, *event));
}

static bool destroy_events(const mp_cuda_driver *driver, mp_fence *fence) {
    while (fence->count)
        driver->cuEventDestroy(fence->events[--fence->count]);
    return true;
}

bool mp_fence_record(mp_fence *fence) {
    if (visit_devices(add_event, fence)) return true;
    destroy_events(mp_cuda_driver_open(NULL), fence);
    return false;
}

static bool all_events_passed(const mp_cuda_driver *driver, const mp_fence *fence) {
    for (unsigned i = 0; i < fence->count; i++)
        if (driver->cuEventQuery(fence->events[i])) return false;
    return true;
}

bool mp_fence_is_passed(const mp_cuda *device, const mp_fence *fence) {
    return MP_CUDA_IN_CONTEXT(device, all_events_passed(device->driver, fence));
}

void mp_fence_clear(const mp_cuda *device, mp_fence *fence) {
    if (fence->count) MP_CUDA_IN_CONTEXT(device, destroy_events(device->driver, fence));
    fence->count = 0;
}
