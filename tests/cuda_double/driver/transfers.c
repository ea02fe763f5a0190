/* Copies and fills: which are legal, when they block the host, and what they do. */
#include <string.h>
#include <unistd.h>

#include "model.h"

typedef enum { PAGEABLE, PINNED, DEVICE } Place;

static Place place_of(mp_cuda_address address) {
    Region *region = region_find(&memory, address, 1);
    return !region ? PAGEABLE : region->storage ? DEVICE : PINNED;
}

/* How many of the `size` bytes at `address` lie in its region. Pageable memory has none. */
static size_t within(const Region *region, mp_cuda_address address, size_t size) {
    size_t room = region ? region->start + region->size - address : size;
    return size < room ? size : room;
}

/* Tells pageable memory from a device address with nothing behind it, without crashing. */
static bool host_can_read(mp_cuda_address address) {
    int ends[2];
    if (pipe(ends) != 0) abort();
    bool readable = write(ends[1], (void *)address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable;
}

static mp_cuda_result check_range(mp_cuda_address address, size_t size, const Device *device,
                                  int access) {
    Region *region = region_find(&memory, address, 1);
    if (!region) {
        REQUIRE(host_can_read(address), INVALID_VALUE, "%#llx is not mapped", address);
        REQUIRE(!region_find(&memory, address, size), INVALID_VALUE,
                "the range at %#llx is only partly pageable", address);
        return OK;
    }
    if (region->kind != MAPPED) {
        REQUIRE(within(region, address, size) == size, INVALID_VALUE,
                "the range runs past the allocation or registration at %#llx", region->start);
        return OK;
    }
    for (size_t done = 0; done < size; done += within(region, address + done, size - done)) {
        region = region_find(&memory, address + done, 1);
        REQUIRE(region && region->kind == MAPPED, INVALID_VALUE, "%#llx is not mapped",
                address + done);
        const Device *accessor = device ? device : region->device;
        REQUIRE((region->access[accessor->ordinal] & access) == access, INVALID_VALUE,
                "device %d has not been given access to %#llx", accessor->ordinal, address + done);
    }
    return OK;
}

static const Device *device_of(mp_cuda_address address) {
    return place_of(address) == DEVICE ? region_find(&memory, address, 1)->device : NULL;
}

/* A fill runs on the stream's device. A copy between devices can go through the host if the memory
 * is plain, but mapped memory is reached only by devices that were given access. */
mp_cuda_result transfer_check(const Operation *operation, const Device *device) {
    const int read = MP_CU_MEM_ACCESS_FLAGS_PROT_READ;
    const int write = MP_CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    if (operation->kind == FILL) {
        TRY(check_range(operation->target, operation->size, device, write));
        REQUIRE(place_of(operation->target) != PAGEABLE, INVALID_VALUE, "the target is pageable");
    } else if (operation->kind == COPY) {
        TRY(check_range(operation->target, operation->size, NULL, write));
        TRY(check_range(operation->source, operation->size, NULL, read));
        const Device *to = device_of(operation->target), *from = device_of(operation->source);
        if (to && from && to != from) {
            TRY(check_range(operation->target, operation->size, from, write));
            TRY(check_range(operation->source, operation->size, to, read));
        }
    }
    return OK;
}

static void count_pending(mp_cuda_address address, size_t size, int change) {
    for (size_t done = 0; done < size;) {
        Region *region = region_find(&memory, address + done, 1);
        if (region) region->pending += change;
        done += within(region, address + done, size - done);
    }
}

void transfer_count_pending(const Operation *operation, int change) {
    count_pending(operation->target, operation->size, change);
    if (operation->kind == COPY) count_pending(operation->source, operation->size, change);
}

/* Each of these two does as much as lies in one region, and returns how much that was. */

static size_t fill_some(mp_cuda_address target, unsigned char byte, size_t size) {
    Region *to = region_find(&memory, target, 1);
    size = within(to, target, size);
    if (to->storage)
        storage_fill(to->storage, target - to->start, byte, size);
    else
        memset((void *)target, byte, size);
    return size;
}

static size_t copy_some(mp_cuda_address target, mp_cuda_address source, size_t size) {
    Region *to = region_find(&memory, target, 1), *from = region_find(&memory, source, 1);
    size = within(to, target, within(from, source, size));
    bool to_device = to && to->storage, from_device = from && from->storage;
    if (to_device && from_device)
        storage_copy(to->storage, target - to->start, from->storage, source - from->start, size);
    else if (to_device)
        storage_write(to->storage, target - to->start, (void *)source, size);
    else if (from_device)
        storage_read(from->storage, source - from->start, (void *)target, size);
    else
        memmove((void *)target, (void *)source, size);
    return size;
}

void transfer_run(const Operation *operation) {
    for (size_t done = 0; done < operation->size;) {
        size_t left = operation->size - done;
        done += operation->kind == FILL
                    ? fill_some(operation->target + done, operation->byte, left)
                    : copy_some(operation->target + done, operation->source + done, left);
    }
}

/* Blocks the host only where the driver promises to. Even the synchronous calls may return early
 * when the target is device memory, unless the source is pinned. */
static bool blocks_host(const Operation *operation, bool synchronous) {
    Place target = place_of(operation->target);
    if (operation->kind == FILL) return synchronous && target == PINNED;
    Place source = place_of(operation->source);
    if (target == PAGEABLE || (target == PINNED && source != DEVICE)) return true;
    return synchronous && (target == PINNED || source == PINNED);
}

static mp_cuda_result submit(Operation operation, mp_cuda_stream handle, bool synchronous) {
    Stream *stream;
    TRY(stream_for_work(handle, &stream));
    if (operation.size == 0) return OK;
    TRY(transfer_check(&operation, stream->device));
    if (stream->capture) {
        capture_append(stream, operation);
        return OK;
    }

    bool blocks = blocks_host(&operation, synchronous);
    if (!blocks && operation.kind == COPY && place_of(operation.source) == PAGEABLE) {
        if (synchronous) queue_run_to(queue_mark(stream));
        operation.staged = memcpy(zeroed(operation.size), (void *)operation.source, operation.size);
        operation.source = (mp_cuda_address)operation.staged;
    }
    queue_submit(stream, operation);
    if (blocks) queue_run_to(queue_mark(stream));
    return OK;
}

static Operation copy(mp_cuda_address target, mp_cuda_address source, size_t size) {
    return (Operation){.kind = COPY, .target = target, .source = source, .size = size};
}

static Operation fill(mp_cuda_address target, unsigned char byte, size_t size) {
    return (Operation){.kind = FILL, .target = target, .byte = byte, .size = size};
}

mp_cuda_result cuMemcpy(mp_cuda_address target, mp_cuda_address source, size_t size) {
    ENTER(NEEDS_CONTEXT);
    return submit(copy(target, source, size), MP_CU_STREAM_LEGACY, true);
}

mp_cuda_result cuMemcpyAsync(mp_cuda_address target, mp_cuda_address source, size_t size,
                             mp_cuda_stream stream) {
    ENTER(NEEDS_CONTEXT);
    return submit(copy(target, source, size), stream, false);
}

mp_cuda_result cuMemsetD8_v2(mp_cuda_address target, unsigned char byte, size_t size) {
    ENTER(NEEDS_CONTEXT);
    return submit(fill(target, byte, size), MP_CU_STREAM_LEGACY, true);
}

mp_cuda_result cuMemsetD8Async(mp_cuda_address target, unsigned char byte, size_t size,
                               mp_cuda_stream stream) {
    ENTER(NEEDS_CONTEXT);
    return submit(fill(target, byte, size), stream, false);
}
