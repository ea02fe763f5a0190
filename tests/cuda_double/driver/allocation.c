/* Plain device allocations, and page-locked host memory. */
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

#define SMALL_ALIGNMENT 512

static size_t pinned_bytes;

static size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

static size_t host_page(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static Region *region_starting_at(mp_cuda_address address, RegionKind kind) {
    Region *region = region_find(&memory, address, 1);
    return region && region->start == address && region->kind == kind ? region : NULL;
}

mp_cuda_result cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    ENTER(NEEDS_CONTEXT);
    *free_bytes = settings.device_bytes - current_device()->used_bytes;
    if (settings.integrated) /* The page cache counts as used, though it would make way. */
        *free_bytes /= 8;
    *total_bytes = settings.device_bytes;
    return OK;
}

mp_cuda_result cuMemAlloc_v2(mp_cuda_address *address, size_t size) {
    ENTER(NEEDS_CONTEXT);
    TRY(capture_check_unsafe_call());
    REQUIRE(size, INVALID_VALUE, "the size is zero");
    if (size > settings.device_bytes) return MP_CUDA_ERROR_OUT_OF_MEMORY;

    /* Small allocations share granules in the driver; larger ones take whole granules. */
    size_t unit = size > settings.granule / 2 ? settings.granule : SMALL_ALIGNMENT;
    Storage *storage = storage_create(current_device(), round_up(size, unit));
    if (!storage) return MP_CUDA_ERROR_OUT_OF_MEMORY;
    mp_cuda_address start = reserve_addresses(round_up(size, host_page()), host_page(), 0);
    if (!start) {
        storage_release(storage);
        return MP_CUDA_ERROR_OUT_OF_MEMORY;
    }
    region_add(&memory, (Region){.start = start,
                                 .size = size,
                                 .kind = ALLOCATED,
                                 .device = current_device(),
                                 .storage = storage});
    *address = start;
    return OK;
}

/* CuPy's pools count on both frees to wait for the device, and for the block's other users. */
static void wait_to_free(mp_cuda_address address) {
    queue_run_all(current_device());
    Region *region = region_find(&memory, address, 1);
    if (region && region->pending) queue_run_all(NULL);
}

mp_cuda_result cuMemFree_v2(mp_cuda_address address) {
    ENTER(NEEDS_CONTEXT);
    TRY(capture_check_unsafe_call());
    wait_to_free(address);
    Region *region = region_starting_at(address, ALLOCATED);
    REQUIRE(region, INVALID_VALUE, "%#llx is not a live result of cuMemAlloc", address);
    munmap((void *)address, region->size);
    region_retire(region);
    return OK;
}

mp_cuda_result cuMemGetAddressRange_v2(mp_cuda_address *base, size_t *size,
                                       mp_cuda_address address) {
    ENTER(NEEDS_CONTEXT);
    Region *region = region_find(&memory, address, 1);
    REQUIRE(region, INVALID_VALUE, "%#llx is not mapped", address);
    *base = region->start;
    *size = region->size;
    return OK;
}

mp_cuda_result cuPointerGetAttribute(void *value, mp_cuda_pointer_attribute which,
                                     mp_cuda_address address) {
    ENTER(NEEDS_INIT);
    Region *region = region_find(&memory, address, 1);
    if (!region) /* No violation: this is how pageable memory is recognised. */
        return MP_CUDA_ERROR_INVALID_VALUE;
    switch (which) {
    case MP_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = region->storage ? MP_CU_MEMORYTYPE_DEVICE : MP_CU_MEMORYTYPE_HOST;
        return OK;
    case MP_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = region->device->ordinal;
        return OK;
    }
    return violation(MP_CUDA_ERROR_NOT_SUPPORTED, "the double lacks attribute %d", which);
}

static void pin(void *pointer, size_t size, RegionKind kind) {
    region_add(&memory, (Region){.start = (mp_cuda_address)pointer,
                                 .size = size,
                                 .kind = kind,
                                 .device = current_device()});
    pinned_bytes += size;
}

static void unpin(Region *region) {
    pinned_bytes -= region->size;
    region_retire(region);
}

mp_cuda_result cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(capture_check_unsafe_call());
    REQUIRE(size, INVALID_VALUE, "the size is zero");
    REQUIRE(flags < 8, INVALID_VALUE, "unknown flags %#x", flags);
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return MP_CUDA_ERROR_OUT_OF_MEMORY;
    pin(mapped, size, HOST_ALLOCATED);
    *pointer = mapped;
    return OK;
}

mp_cuda_result cuMemFreeHost(void *pointer) {
    ENTER(NEEDS_CONTEXT);
    TRY(capture_check_unsafe_call());
    wait_to_free((mp_cuda_address)pointer);
    Region *region = region_starting_at((mp_cuda_address)pointer, HOST_ALLOCATED);
    REQUIRE(region, INVALID_VALUE, "%p is not a live result of cuMemHostAlloc", pointer);
    size_t size = region->size;
    unpin(region);
    munmap(pointer, size);
    return OK;
}

mp_cuda_result cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(capture_check_unsafe_call());
    REQUIRE(pointer && size, INVALID_VALUE, "the range is empty");
    REQUIRE(flags < 16, INVALID_VALUE, "unknown flags %#x", flags);
    REQUIRE(!region_find(&memory, (mp_cuda_address)pointer, size), HOST_MEMORY_ALREADY_REGISTERED,
            "the range overlaps memory that the driver already knows");
    size_t lead = (uintptr_t)pointer % host_page();
    REQUIRE(msync((char *)pointer - lead, lead + size, MS_ASYNC) == 0, INVALID_VALUE,
            "the range is not all mapped");
    pin(pointer, size, HOST_REGISTERED);
    return OK;
}

mp_cuda_result cuMemHostUnregister(void *pointer) {
    ENTER(NEEDS_CONTEXT);
    TRY(capture_check_unsafe_call());
    Region *region = region_starting_at((mp_cuda_address)pointer, HOST_REGISTERED);
    REQUIRE(region, HOST_MEMORY_NOT_REGISTERED, "%p does not start a registered range", pointer);
    unpin(region);
    return OK;
}

EXPORT size_t double_pinned_bytes(void) {
    LOCK;
    return pinned_bytes;
}
