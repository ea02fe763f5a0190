#include "device/cuda_waits.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct postponed {
    mp_cuda_action action;
    const mp_cuda *device;
    void *argument;
    struct postponed *next;
} postponed;

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER; /* written to announce a capture */
static atomic_uint captures; /* rises only under the gate, which orders that for its holders */
/* Pushing releases an item, and taking the whole list acquires it. None is popped alone, so an
 * address that comes round again cannot fool the exchange. */
static _Atomic(postponed *) waiting;

void mp_cuda_hold_off_captures(void) {
    pthread_rwlock_rdlock(&gate);
}
void mp_cuda_allow_captures(void) {
    pthread_rwlock_unlock(&gate);
}
bool mp_cuda_has_announced_capture(void) {
    return captures;
}

void mp_cuda_capture_begins(void) {
    if (mp_cuda_driver_lost_to_fork()) return; /* A thread that is gone may hold the gate. */
    pthread_rwlock_wrlock(&gate);
    captures++;
    pthread_rwlock_unlock(&gate);
}

static void postpone(postponed *item) {
    for (item->next = waiting; !atomic_compare_exchange_weak(&waiting, &item->next, item);) {
    }
}

void mp_cuda_retry_postponed(void) {
    postponed *item = atomic_exchange(&waiting, NULL);
    bool idle = item && mp_cuda_wait_for_devices();
    for (postponed *next; item; item = next) {
        next = item->next;
        if (idle && item->action(item->device, item->argument))
            free(item);
        else
            postpone(item);
    }
}

void mp_cuda_capture_ended(void) {
    if (!mp_cuda_driver_lost_to_fork()) captures--;
}

void mp_cuda_after_devices(mp_cuda_action action, const mp_cuda *device, void *argument) {
    postponed *item = malloc(sizeof *item);
    if (!item) return;
    *item = (postponed){action, device, argument, NULL};
    postpone(item);
    mp_cuda_retry_postponed();
}

static bool deallocate(const mp_cuda *device, void *block) {
    device->backend.deallocate(&device->backend, block);
    return true;
}

void mp_cuda_deallocate_when_idle(const mp_backend *backend, void *block) {
    mp_cuda_after_devices(deallocate, (const mp_cuda *)backend, block);
}

/* Asked first, since opening an unused device would create a context on it. */
static bool is_in_use(const mp_cuda_driver *driver, int ordinal) {
    mp_cuda_device handle;
    unsigned flags;
    int active;
    return driver->cuDeviceGet(&handle, ordinal) ||
           driver->cuDevicePrimaryCtxGetState(handle, &flags, &active) || active;
}

/* Calls `visit` in the context of each device in use, unless that could spoil a capture. The legacy
 * stream gives away those of blocking streams, even when nobody has announced them. */
static bool visit_devices(bool (*visit)(const mp_cuda *, mp_fence *), mp_fence *fence) {
    const char *reason;
    const mp_cuda_driver *driver = mp_cuda_driver_open(&reason);
    if (!driver) return false;
    mp_cuda_hold_off_captures();
    bool done = !captures;
    for (int ordinal = 0; done && ordinal < driver->device_count; ordinal++) {
        if (!is_in_use(driver, ordinal)) continue;
        const mp_cuda *device = (const mp_cuda *)mp_cuda_backend(ordinal, &reason);
        done = device &&
               MP_CUDA_IN_CONTEXT(device, !mp_cuda_is_capturing(device, MP_CU_STREAM_LEGACY) &&
                                              visit(device, fence));
    }
    mp_cuda_allow_captures();
    return done;
}

static bool synchronize(const mp_cuda *device, mp_fence *unused) {
    return mp_cuda_succeeded(device->driver->cuCtxSynchronize());
}

bool mp_cuda_wait_for_devices(void) {
    return visit_devices(synchronize, NULL);
}

static bool add_event(const mp_cuda *device, mp_fence *fence) {
    const mp_cuda_driver *driver = device->driver;
    mp_cuda_event *event = &fence->events[fence->count];
    if (!driver->cuCtxRecordEvent || driver->cuEventCreate(event, MP_CU_EVENT_DISABLE_TIMING))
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

static bool all_events_passed(const mp_cuda_driver *driver, const mp_fence *fence, bool wait) {
    for (unsigned i = 0; i < fence->count; i++)
        if ((wait ? driver->cuEventSynchronize : driver->cuEventQuery)(fence->events[i]))
            return false;
    return true;
}

bool mp_fence_is_passed(const mp_cuda *device, const mp_fence *fence, bool wait) {
    return MP_CUDA_IN_CONTEXT(device, all_events_passed(device->driver, fence, wait));
}

void mp_fence_clear(const mp_cuda *device, mp_fence *fence) {
    if (fence->count) MP_CUDA_IN_CONTEXT(device, destroy_events(device->driver, fence));
    fence->count = 0;
}

static bool wait_on_device(const mp_cuda *device, mp_fence *fence) {
    for (unsigned i = 0; i < fence->count; i++)
        if (!mp_cuda_succeeded(device->driver->cuCtxWaitEvent(device->context, fence->events[i])))
            return false;
    return true;
}

bool mp_cuda_barrier(const mp_cuda *device) {
    mp_fence fence = {0};
    bool ordered = mp_fence_record(&fence) && visit_devices(wait_on_device, &fence);
    mp_fence_clear(device, &fence);
    return ordered;
}
