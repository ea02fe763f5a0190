/* Virtual memory: reserved addresses, physical memory, and the mappings between them. */
#include <sys/mman.h>

#include "model.h"

#define MOST_PEERS 8

static RegionSet reservations;

/* Unreleased physical memory. Its handle is a start in this separate, made-up address space, and
 * is never given out again, so a stale one is always caught. */
static RegionSet physicals;
static mp_cuda_physical next_handle = 1;

static mp_cuda_result check_supported(void) {
    return settings.mapping ? OK : MP_CUDA_ERROR_NOT_SUPPORTED;
}

static mp_cuda_result check_granules(mp_cuda_address address, size_t size) {
    REQUIRE(size && (address | size) % settings.granule == 0, INVALID_VALUE,
            "%zu bytes at %#llx are not whole granules", size, address);
    return OK;
}

static mp_cuda_result check_location(mp_cuda_location location) {
    REQUIRE(location.type == MP_CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE,
            "the location is not a device");
    REQUIRE(check_ordinal(location.id) == OK, INVALID_DEVICE, "there is no device %d", location.id);
    return OK;
}

static mp_cuda_result check_properties(const mp_cuda_physical_properties *properties) {
    REQUIRE(properties->type == MP_CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE,
            "the allocation type must be pinned");
    REQUIRE(!properties->windows_metadata && !properties->usage, INVALID_VALUE,
            "unused properties must be zero");
    return check_location(properties->location);
}

/* The range must be one or more adjacent mappings, each of them whole. */
static mp_cuda_result check_whole_mappings(mp_cuda_address address, size_t size) {
    TRY(check_granules(address, size));
    for (mp_cuda_address at = address, end = address + size; at < end;) {
        Region *region = region_find(&memory, at, 1);
        REQUIRE(region && region->kind == MAPPED, INVALID_VALUE, "%#llx is not mapped", at);
        REQUIRE(region->start == at && region->size <= end - at, INVALID_VALUE,
                "the range covers only part of the mapping at %#llx", region->start);
        at += region->size;
    }
    return OK;
}

mp_cuda_result cuMemGetAllocationGranularity(size_t *granule,
                                             const mp_cuda_physical_properties *properties,
                                             mp_cuda_granularity which) {
    ENTER(NEEDS_INIT);
    TRY(check_supported());
    TRY(check_properties(properties));
    REQUIRE(which <= MP_CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, INVALID_VALUE, "unknown option");
    *granule = settings.granule;
    return OK;
}

mp_cuda_result cuMemAddressReserve(mp_cuda_address *address, size_t size, size_t alignment,
                                   mp_cuda_address hint, unsigned long long flags) {
    ENTER(NEEDS_INIT);
    TRY(check_supported());
    TRY(check_granules(hint, size));
    REQUIRE(flags == 0, INVALID_VALUE, "flags must be zero");
    REQUIRE((alignment & (alignment - 1)) == 0, INVALID_VALUE, "alignment is not a power of two");
    mp_cuda_address start =
        reserve_addresses(size, alignment > settings.granule ? alignment : settings.granule, hint);
    if (!start) return MP_CUDA_ERROR_OUT_OF_MEMORY;
    region_add(&reservations, (Region){.start = start, .size = size, .kind = RESERVED});
    *address = start;
    return OK;
}

mp_cuda_result cuMemAddressFree(mp_cuda_address address, size_t size) {
    ENTER(NEEDS_INIT);
    Region *reservation = region_find(&reservations, address, 1);
    REQUIRE(reservation && reservation->start == address && reservation->size == size,
            INVALID_VALUE, "the range is not exactly one reservation");
    REQUIRE(!region_find(&memory, address, size), INVALID_VALUE, "the range still has mappings");
    region_remove(&reservations, reservation);
    munmap((void *)address, size);
    return OK;
}

mp_cuda_result cuMemCreate(mp_cuda_physical *physical, size_t size,
                           const mp_cuda_physical_properties *properties,
                           unsigned long long flags) {
    ENTER(NEEDS_INIT);
    TRY(check_supported());
    TRY(capture_check_unsafe_call());
    TRY(check_properties(properties));
    TRY(check_granules(0, size));
    REQUIRE(flags == 0, INVALID_VALUE, "flags must be zero");
    Device *device = &devices[properties->location.id];
    Storage *storage = storage_create(device, size);
    if (!storage) return MP_CUDA_ERROR_OUT_OF_MEMORY;
    region_add(&physicals,
               (Region){.start = next_handle, .size = size, .device = device, .storage = storage});
    *physical = next_handle;
    next_handle += size;
    return OK;
}

static mp_cuda_result find_physical(mp_cuda_physical handle, Region **physical) {
    *physical = region_find(&physicals, handle, 1);
    REQUIRE(*physical && (*physical)->start == handle, INVALID_VALUE,
            "the handle is not a live result of cuMemCreate");
    return OK;
}

mp_cuda_result cuMemRelease(mp_cuda_physical handle) {
    ENTER(NEEDS_INIT);
    TRY(capture_check_unsafe_call());
    Region *physical;
    TRY(find_physical(handle, &physical));
    storage_release(physical->storage);
    region_remove(&physicals, physical);
    return OK;
}

mp_cuda_result cuMemMap(mp_cuda_address address, size_t size, size_t offset,
                        mp_cuda_physical handle, unsigned long long flags) {
    ENTER(NEEDS_INIT);
    TRY(capture_check_unsafe_call());
    TRY(check_granules(address, size));
    REQUIRE(offset == 0 && flags == 0, INVALID_VALUE, "offset and flags must be zero");
    Region *physical;
    TRY(find_physical(handle, &physical));
    REQUIRE(size == physical->size, NOT_SUPPORTED, "physical memory must be mapped whole");
    Region *reservation = region_find(&reservations, address, 1);
    REQUIRE(reservation && address + size <= reservation->start + reservation->size, INVALID_VALUE,
            "the range is not within one reservation");
    REQUIRE(!region_find(&memory, address, size), INVALID_VALUE, "the range is already mapped");
    storage_retain(physical->storage);
    region_add(&memory, (Region){.start = address,
                                 .size = size,
                                 .kind = MAPPED,
                                 .device = physical->device,
                                 .storage = physical->storage});
    return OK;
}

mp_cuda_result cuMemUnmap(mp_cuda_address address, size_t size) {
    ENTER(NEEDS_INIT);
    TRY(capture_check_unsafe_call());
    TRY(check_whole_mappings(address, size));
    for (Region *region; (region = region_find(&memory, address, size));)
        region_retire(region);
    return OK;
}

static mp_cuda_result set_access(Region *region, mp_cuda_access access) {
    TRY(check_location(access.location));
    REQUIRE(access.flags == MP_CU_MEM_ACCESS_FLAGS_PROT_NONE ||
                access.flags == MP_CU_MEM_ACCESS_FLAGS_PROT_READ ||
                access.flags == MP_CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            INVALID_VALUE, "unknown access flags %d", access.flags);
    REQUIRE(settings.peers || access.location.id == region->device->ordinal, INVALID_DEVICE,
            "device %d cannot access its peers", access.location.id);
    unsigned char *granted = &region->access[access.location.id];
    REQUIRE(!region->pending || access.flags >= *granted, INVALID_VALUE,
            "pending work still uses the memory at %#llx", region->start);
    int others = 0;
    for (int ordinal = 0; ordinal < settings.device_count; ordinal++)
        others += ordinal != region->device->ordinal &&
                  (ordinal == access.location.id ? access.flags : region->access[ordinal]);
    REQUIRE(others <= MOST_PEERS, TOO_MANY_PEERS, "more than %d peers are given access",
            MOST_PEERS);
    *granted = (unsigned char)access.flags;
    return OK;
}

mp_cuda_result cuMemSetAccess(mp_cuda_address address, size_t size, const mp_cuda_access *access,
                              size_t count) {
    ENTER(NEEDS_INIT);
    TRY(capture_check_unsafe_call());
    TRY(check_whole_mappings(address, size));
    REQUIRE(count, INVALID_VALUE, "no access is described");
    for (mp_cuda_address at = address; at < address + size;) {
        Region *region = region_find(&memory, at, 1);
        for (size_t i = 0; i < count; i++)
            TRY(set_access(region, access[i]));
        at += region->size;
    }
    return OK;
}
