#include "device/cuda.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "device/device_heap.h"
#include "os/os.h"

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
/* Stored under that lock once they are whole. Readers without it acquire them. */
static _Atomic(mp_cuda *) devices[MP_CUDA_MOST_DEVICES], pinned;
static _Thread_local mp_cuda_result last_error;

bool mp_cuda_succeeded(mp_cuda_result result) {
    if (result && (!last_error || last_error == MP_CUDA_ERROR_OUT_OF_MEMORY)) last_error = result;
    return !result;
}

mp_cuda_result mp_cuda_error(void) {
    return last_error;
}
void mp_cuda_clear_error(void) {
    last_error = MP_CUDA_SUCCESS;
}

bool mp_cuda_enter(const mp_cuda *device, mp_cuda_capture_mode *saved) {
    if (mp_cuda_driver_lost_to_fork() ||
        !mp_cuda_succeeded(device->driver->cuCtxPushCurrent(device->context)))
        return false;
    *saved = MP_CU_STREAM_CAPTURE_MODE_RELAXED;
    device->driver->cuThreadExchangeStreamCaptureMode(saved);
    return true;
}

void mp_cuda_leave(const mp_cuda *device, mp_cuda_capture_mode saved) {
    mp_cuda_context popped;
    device->driver->cuThreadExchangeStreamCaptureMode(&saved);
    device->driver->cuCtxPopCurrent(&popped);
}

/* A thread with no context has chosen no device, so the runtime would give it the first. */
void mp_cuda_bind_context(const mp_cuda *device) {
    mp_cuda_context current;
    if (device->ordinal == 0 && !mp_cuda_driver_lost_to_fork() &&
        !device->driver->cuCtxGetCurrent(&current) && !current)
        device->driver->cuCtxSetCurrent(device->context);
}

bool mp_cuda_is_capturing(const mp_cuda *device, mp_cuda_stream handle) {
    mp_cuda_capture_status status = MP_CU_STREAM_CAPTURE_STATUS_NONE;
    mp_cuda_result error = device->driver->cuStreamIsCapturing(handle, &status);
    return error ? error == MP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
                 : status != MP_CU_STREAM_CAPTURE_STATUS_NONE;
}

#define SUCCEEDS(backend, call) MP_CUDA_CALL((const mp_cuda *)(backend), call)

static void *allocate(const mp_backend *backend, size_t size) {
    mp_cuda_address address;
    return SUCCEEDS(backend, cuMemAlloc(&address, size)) ? (void *)(uintptr_t)address : NULL;
}

static void deallocate(const mp_backend *backend, void *block) {
    SUCCEEDS(backend, cuMemFree((uintptr_t)block));
}

static void *allocate_pinned(const mp_backend *backend, size_t size) {
    void *block;
    if (size > backend->memory_size) return NULL;
    return SUCCEEDS(backend, cuMemHostAlloc(&block, size, MP_CU_MEMHOSTALLOC_PORTABLE)) ? block
                                                                                        : NULL;
}

static void deallocate_pinned(const mp_backend *backend, void *block) {
    SUCCEEDS(backend, cuMemFreeHost(block));
}

static bool has(const mp_cuda_driver *driver, mp_cuda_device handle,
                mp_cuda_device_attribute which) {
    int value;
    return !driver->cuDeviceGetAttribute(&value, which, handle) && value;
}

/* Unlike plain memory, mapped memory does not follow the peer access that a program enables, and is
 * not copied through the host. So it is offered only where every device can be given access. */
static void set_up_mapping(mp_cuda *device, int ordinal, mp_cuda_device handle) {
    const mp_cuda_driver *driver = device->driver;
    if (driver->device_count > 1 + MP_CUDA_MOST_PEERS) return;
    for (int other = 0; other < driver->device_count; other++) {
        mp_cuda_device peer;
        int reaches = other == ordinal;
        if (!reaches && !driver->cuDeviceGet(&peer, other))
            driver->cuDeviceCanAccessPeer(&reaches, peer, handle);
        if (!reaches) return;
        device->access[device->access_count++] = (mp_cuda_access){
            {MP_CU_MEM_LOCATION_TYPE_DEVICE, other}, MP_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    }
    if (!has(driver, handle, MP_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) return;
    device->properties = (mp_cuda_physical_properties){
        .type = MP_CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {MP_CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
        .rdma_capable =
            has(driver, handle, MP_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)};
    size_t granule;
    device->can_map =
        SUCCEEDS(device, cuMemGetAllocationGranularity(&granule, &device->properties,
                                                       MP_CU_MEM_ALLOC_GRANULARITY_MINIMUM)) &&
        MP_GRANULE % granule == 0;
}

static mp_cuda *open_device(const mp_cuda_driver *driver, int ordinal, const char **reason) {
    mp_cuda *device = calloc(1, sizeof *device);
    mp_cuda_device handle;
    size_t memory_size;
    mp_cuda_result error =
        device ? driver->cuDeviceGet(&handle, ordinal) : MP_CUDA_ERROR_OUT_OF_MEMORY;
    if (!error) error = driver->cuDeviceTotalMem(&memory_size, handle);
    if (!error) error = driver->cuDevicePrimaryCtxRetain(&device->context, handle);
    if (error) {
        *reason = mp_cuda_error_name(driver, error);
        free(device);
        return NULL;
    }
    device->driver = driver;
    device->ordinal = ordinal;
    device->backend = (mp_backend){.policy = &mp_device_policy,
                                   .page_size = MP_GRANULE,
                                   .memory_size = memory_size,
                                   .is_on_device = true,
                                   .allocate = allocate,
                                   .deallocate = deallocate};
    set_up_mapping(device, ordinal, handle);
    return device;
}

const mp_backend *mp_cuda_backend(int ordinal, const char **reason) {
    const mp_cuda_driver *driver = mp_cuda_driver_open(reason);
    if (!driver) return NULL;
    if (ordinal < 0 || ordinal >= driver->device_count || ordinal >= MP_CUDA_MOST_DEVICES) {
        *reason = "there is no such device";
        return NULL;
    }
    pthread_mutex_lock(&opening);
    if (!devices[ordinal]) devices[ordinal] = open_device(driver, ordinal, reason);
    pthread_mutex_unlock(&opening);
    return (const mp_backend *)devices[ordinal];
}

const mp_backend *mp_pinned_backend(int ordinal, const char **reason) {
    const mp_cuda *device = (const mp_cuda *)mp_cuda_backend(ordinal, reason);
    if (!device) return NULL;
    pthread_mutex_lock(&opening);
    mp_cuda *made = pinned ? NULL : malloc(sizeof *made);
    if (made) {
        *made = (mp_cuda){.backend = {.policy = &mp_pinned_policy,
                                      .page_size = MP_GRANULE,
                                      .memory_size = mp_os_memory_size(),
                                      .allocate = allocate_pinned,
                                      .deallocate = deallocate_pinned},
                          .driver = device->driver,
                          .ordinal = ordinal,
                          .context = device->context};
        pinned = made;
    }
    pthread_mutex_unlock(&opening);
    if (!pinned) *reason = "out of memory";
    return (const mp_backend *)pinned;
}
