#include "device/cuda.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "device/cuda_streams.h"
#include "device/driver_heap.h"
#include "os/os.h"

enum { MOST_DEVICES = 64 };

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(mp_cuda *) devices[MOST_DEVICES], pinned;

bool mp_cuda_enter(const mp_cuda *device, mp_cuda_scope *scope) {
    if (mp_cuda_driver_lost_to_fork() || device->driver->cuCtxPushCurrent(device->context))
        return false;
    scope->capture_mode = MP_CU_STREAM_CAPTURE_MODE_RELAXED;
    device->driver->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    return true;
}

void mp_cuda_leave(const mp_cuda *device, mp_cuda_scope *scope) {
    mp_cuda_context popped;
    device->driver->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    device->driver->cuCtxPopCurrent(&popped);
}

/* Whether a driver call, made in the device's context, succeeds. */
#define SUCCEEDS(backend, call)                                \
    ({                                                         \
        const mp_cuda *device_ = (const mp_cuda *)(backend);   \
        mp_cuda_scope scope_;                                  \
        bool succeeded_ = mp_cuda_enter(device_, &scope_);     \
        if (succeeded_) {                                      \
            succeeded_ = !device_->driver->call;               \
            mp_cuda_leave(device_, &scope_);                   \
        }                                                      \
        succeeded_;                                            \
    })

bool mp_cuda_synchronize(const mp_cuda *device) { return SUCCEEDS(device, cuCtxSynchronize()); }

/* Asked first, since opening an unused device would create a context on it. */
static bool is_in_use(const mp_cuda_driver *driver, int ordinal) {
    mp_cuda_device handle;
    unsigned flags;
    int active;
    return driver->cuDeviceGet(&handle, ordinal) ||
           driver->cuDevicePrimaryCtxGetState(handle, &flags, &active) || active;
}

/* Before memory goes away. Any stream of any device that can reach it may be using it, and not
 * all of them are known to the pool. */
static bool wait_for_users(const mp_backend *backend) {
    const mp_cuda *owner = (const mp_cuda *)backend;
    bool idle = true;
    if (owner->access_count == 1 || mp_cuda_driver_lost_to_fork()) return mp_cuda_synchronize(owner);
    for (int ordinal = 0; ordinal < owner->driver->device_count; ordinal++) {
        if (!is_in_use(owner->driver, ordinal)) continue;
        const char *reason;
        const mp_cuda *device = (const mp_cuda *)mp_cuda_backend(ordinal, &reason);
        idle &= device && mp_cuda_synchronize(device);
    }
    return idle;
}

static void *allocate(const mp_backend *backend, size_t size) {
    mp_cuda_address address;
    return SUCCEEDS(backend, cuMemAlloc(&address, size)) ? (void *)(uintptr_t)address : NULL;
}

static void deallocate(const mp_backend *backend, void *block) {
    if (wait_for_users(backend)) SUCCEEDS(backend, cuMemFree((uintptr_t)block));
}

static void *allocate_pinned(const mp_backend *backend, size_t size) {
    void *block;
    if (size > backend->memory_size) return NULL;
    return SUCCEEDS(backend, cuMemHostAlloc(&block, size, MP_CU_MEMHOSTALLOC_PORTABLE)) ? block : NULL;
}

static void deallocate_pinned(const mp_backend *backend, void *block) {
    if (wait_for_users(backend)) SUCCEEDS(backend, cuMemFreeHost(block));
}

static uintptr_t reserve(const mp_backend *backend, size_t size) {
    mp_cuda_address start;
    return SUCCEEDS(backend, cuMemAddressReserve(&start, size, MP_GRANULE, 0, 0)) ? start : 0;
}

static bool unreserve(const mp_backend *backend, mp_range granules) {
    return SUCCEEDS(backend, cuMemAddressFree(granules.start, mp_length(granules)));
}

static size_t address_limit(const mp_backend *backend) { return SIZE_MAX; }

static size_t available(const mp_backend *backend) {
    size_t free_bytes, total_bytes;
    if (!SUCCEEDS(backend, cuMemGetInfo(&free_bytes, &total_bytes))) return 0;
    return mp_round_down(free_bytes, MP_GRANULE);
}

static void unmap(const mp_cuda *device, mp_range granules) {
    for (uintptr_t at = granules.start; at < granules.end; at += MP_GRANULE)
        device->driver->cuMemUnmap(at, MP_GRANULE);
}

/* A mapping can only be unmapped whole, so each granule is one. It holds the only reference to
 * its memory, which unmapping therefore frees. */
static bool map_granule(const mp_cuda *device, uintptr_t at) {
    mp_cuda_physical memory;
    if (device->driver->cuMemCreate(&memory, MP_GRANULE, &device->properties, 0)) return false;
    bool mapped = !device->driver->cuMemMap(at, MP_GRANULE, 0, memory, 0);
    device->driver->cuMemRelease(memory);
    return mapped;
}

static bool commit(const mp_backend *backend, mp_range granules) {
    const mp_cuda *device = (const mp_cuda *)backend;
    mp_cuda_scope scope;
    if (!mp_cuda_enter(device, &scope)) return false;
    mp_range mapped = {granules.start, granules.start};
    while (mapped.end < granules.end && map_granule(device, mapped.end)) mapped.end += MP_GRANULE;
    bool usable = mapped.end == granules.end &&
                  !device->driver->cuMemSetAccess(mapped.start, mp_length(mapped), device->access,
                                                  device->access_count);
    if (!usable) unmap(device, mapped);
    mp_cuda_leave(device, &scope);
    return usable;
}

static bool release(const mp_backend *backend, mp_range granules, mp_range vacant, mp_range owned) {
    const mp_cuda *device = (const mp_cuda *)backend;
    mp_cuda_scope scope;
    if (!wait_for_users(backend) || !mp_cuda_enter(device, &scope)) return false;
    unmap(device, granules);
    mp_cuda_leave(device, &scope);
    return true;
}

static bool has(const mp_cuda_driver *driver, mp_cuda_device handle, mp_cuda_device_attribute which) {
    int value;
    return !driver->cuDeviceGetAttribute(&value, which, handle) && value;
}

static void set_up_mapping(mp_cuda *device, int ordinal, mp_cuda_device handle) {
    const mp_cuda_driver *driver = device->driver;
    for (int other = 0; other < driver->device_count; other++) {
        mp_cuda_device peer;
        int reaches = other == ordinal;
        if (!reaches && !driver->cuDeviceGet(&peer, other))
            driver->cuDeviceCanAccessPeer(&reaches, peer, handle);
        if (reaches)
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
    if (SUCCEEDS(device, cuMemGetAllocationGranularity(&granule, &device->properties,
                                                       MP_CU_MEM_ALLOC_GRANULARITY_MINIMUM)) &&
        MP_GRANULE % granule == 0)
        device->backend.reserve = reserve;
}

static mp_cuda *open_device(const mp_cuda_driver *driver, int ordinal, const char **reason) {
    mp_cuda *device = calloc(1, sizeof *device + (size_t)driver->device_count * sizeof(mp_cuda_access));
    mp_cuda_device handle;
    size_t memory_size;
    mp_cuda_result error = device ? driver->cuDeviceGet(&handle, ordinal) : MP_CUDA_ERROR_OUT_OF_MEMORY;
    if (error || (error = driver->cuDeviceTotalMem(&memory_size, handle)) ||
        (error = driver->cuDevicePrimaryCtxRetain(&device->context, handle))) {
        *reason = mp_cuda_error_name(driver, error);
        free(device);
        return NULL;
    }
    device->driver = driver;
    device->backend = (mp_backend){
        .policy = &mp_driver_policy, .page_size = MP_GRANULE, .memory_size = memory_size,
        .allocate = allocate, .deallocate = deallocate,
        .unreserve = unreserve, .address_limit = address_limit, .release = release,
        .commit = commit, .available = available,
        .note_free = mp_cuda_note_free, .await = mp_cuda_await};
    set_up_mapping(device, ordinal, handle);
    return device;
}

const mp_backend *mp_cuda_backend(int ordinal, const char **reason) {
    const mp_cuda_driver *driver = mp_cuda_driver_open(reason);
    if (!driver) return NULL;
    if (ordinal < 0 || ordinal >= driver->device_count || ordinal >= MOST_DEVICES) {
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
        *made = (mp_cuda){
            .backend = {.policy = &mp_driver_policy,
                        .page_size = mp_os_page_size(), .memory_size = mp_os_memory_size(),
                        .allocate = allocate_pinned, .deallocate = deallocate_pinned},
            .driver = device->driver, .context = device->context};
        pinned = made;
    }
    pthread_mutex_unlock(&opening);
    if (!pinned) *reason = "out of memory";
    return (const mp_backend *)pinned;
}
