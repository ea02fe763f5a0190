#include "device/growths.h"

#include <stdlib.h>

/* Each piece costs three calls, and each end of a live block may hold on to one. */
enum { PIECES_IN_A_GROWTH = 24 };
#define LARGEST_PIECE (64 * MP_MIB)

static size_t piece_size_for(size_t size) {
    return mp_min(mp_round_up(size / PIECES_IN_A_GROWTH, MP_GRANULE), LARGEST_PIECE);
}

/* The first granule is a piece apart, since blocks are cut from the bottom and small ones linger.
 */
static size_t piece_at(size_t offset, size_t piece_size) {
    return offset / piece_size + (offset >= MP_GRANULE && piece_size > MP_GRANULE);
}

static size_t piece_offset(size_t index, size_t piece_size) {
    if (index <= 1 || piece_size == MP_GRANULE) return index * MP_GRANULE;
    return (index - 1) * piece_size;
}

/* The bytes of the growth that lie on a piece. Only the last may fall short of whole granules. */
static mp_range piece(const mp_growth *growth, size_t index) {
    mp_range granules = {growth->range.start + piece_offset(index, growth->piece_size),
                         growth->range.start + piece_offset(index + 1, growth->piece_size)};
    return mp_overlap(granules, growth->range);
}

/* Over the pieces of a mapped growth that `part` touches. */
#define FOR_EACH_PIECE(index, growth, part)                                                   \
    for (size_t index = piece_at((part).start - (growth)->range.start, (growth)->piece_size); \
         mp_length(mp_overlap(piece(growth, index), part)); index++)

size_t mp_growth_missing(const mp_growth *growth, mp_range part) {
    size_t missing = 0;
    if (!growth->hollow) return 0;
    FOR_EACH_PIECE(index, growth, part)
    if (!growth->is_mapped[index]) missing += mp_length(piece(growth, index));
    return missing;
}

static bool is_mapped_within(const mp_growth *growth, size_t index, mp_range part) {
    mp_range bytes = piece(growth, index);
    return growth->is_mapped[index] && part.start <= bytes.start && bytes.end <= part.end;
}

bool mp_growth_can_hollow(const mp_growth *growth, mp_range part) {
    if (!growth->piece_size) return false;
    FOR_EACH_PIECE(index, growth, part)
    if (is_mapped_within(growth, index, part)) return true;
    return false;
}

static bool unmap(const mp_cuda *device, mp_growth *growth, mp_range part) {
    FOR_EACH_PIECE(index, growth, part) {
        mp_range bytes = piece(growth, index);
        if (!is_mapped_within(growth, index, part)) continue;
        if (!mp_cuda_succeeded(
                device->driver->cuMemUnmap(bytes.start, mp_round_up(mp_length(bytes), MP_GRANULE))))
            return false;
        growth->is_mapped[index] = false;
        growth->hollow += mp_length(bytes);
    }
    return true;
}

void mp_growth_hollow(const mp_cuda *device, mp_growth *growth, mp_range part) {
    if (growth->piece_size) MP_CUDA_IN_CONTEXT(device, unmap(device, growth, part));
}

/* The mapping holds the only reference to its memory, which unmapping therefore frees. */
static bool map_piece(const mp_cuda *device, mp_growth *growth, size_t index) {
    const mp_cuda_driver *driver = device->driver;
    mp_range bytes = piece(growth, index);
    size_t size = mp_round_up(mp_length(bytes), MP_GRANULE);
    mp_cuda_physical memory;
    if (!mp_cuda_succeeded(driver->cuMemCreate(&memory, size, &device->properties, 0)))
        return false;
    growth->is_mapped[index] = mp_cuda_succeeded(driver->cuMemMap(bytes.start, size, 0, memory, 0));
    driver->cuMemRelease(memory);
    if (growth->is_mapped[index]) growth->hollow -= mp_length(bytes);
    return growth->is_mapped[index];
}

/* Maps all of some adjoining pieces, or none. */
static bool map_run(const mp_cuda *device, mp_growth *growth, mp_range run) {
    bool mapped = true;
    FOR_EACH_PIECE(index, growth, run)
    mapped = mapped && map_piece(device, growth, index);
    mapped = mapped && mp_cuda_succeeded(device->driver->cuMemSetAccess(
                           run.start, mp_round_up(mp_length(run), MP_GRANULE), device->access,
                           device->access_count));
    if (!mapped) unmap(device, growth, run);
    return mapped;
}

/* Spares filling the device piece by piece for a request that cannot fit. The driver's count of
 * free memory is too low on integrated devices, so the driver is asked for all of it at once. */
static bool has_room(const mp_cuda *device, size_t size) {
    const mp_cuda_driver *driver = device->driver;
    size_t available, total;
    mp_cuda_physical trial;
    if (!driver->cuMemGetInfo(&available, &total) && size <= available) return true;
    if (!mp_cuda_succeeded(driver->cuMemCreate(&trial, size, &device->properties, 0))) return false;
    driver->cuMemRelease(trial);
    return true;
}

static bool map(const mp_cuda *device, mp_growth *growth, mp_range part) {
    if (!has_room(device, mp_round_up(mp_growth_missing(growth, part), MP_GRANULE))) return false;
    mp_range run = {0, 0};
    FOR_EACH_PIECE(index, growth, part) {
        if (growth->is_mapped[index]) continue;
        mp_range bytes = piece(growth, index);
        if (run.end != bytes.start) {
            if (mp_length(run) && !map_run(device, growth, run)) return false;
            run.start = bytes.start;
        }
        run.end = bytes.end;
    }
    return map_run(device, growth, run);
}

bool mp_growth_fill(const mp_cuda *device, mp_growth *growth, mp_range part) {
    return !mp_growth_missing(growth, part) ||
           MP_CUDA_IN_CONTEXT(device, map(device, growth, part));
}

void mp_growth_destroy(const mp_cuda *device, mp_growth *growth) {
    mp_range granules = mp_outer(growth->range, MP_GRANULE);
    if (growth->piece_size) {
        MP_CUDA_IN_CONTEXT(
            device, unmap(device, growth, growth->range) &&
                        !device->driver->cuMemAddressFree(granules.start, mp_length(granules)));
    } else {
        device->backend.deallocate(&device->backend, (void *)growth->range.start);
    }
    free(growth);
}

static mp_growth *create_mapped(const mp_cuda *device, size_t size) {
    size_t piece_size = piece_size_for(size);
    mp_growth *growth = calloc(1, sizeof *growth + piece_at(size - 1, piece_size) + 1);
    mp_cuda_address start;
    if (!growth || !MP_CUDA_CALL(device, cuMemAddressReserve(&start, mp_round_up(size, MP_GRANULE),
                                                             MP_GRANULE, 0, 0))) {
        free(growth);
        return NULL;
    }
    growth->range = mp_range_at(start, size);
    growth->piece_size = piece_size;
    growth->hollow = size;
    if (mp_growth_fill(device, growth, growth->range)) return growth;
    mp_growth_destroy(device, growth);
    return NULL;
}

static mp_growth *create_plain(const mp_cuda *device, size_t size) {
    mp_growth *growth = calloc(1, sizeof *growth);
    void *block = growth ? device->backend.allocate(&device->backend, size) : NULL;
    if (!block) {
        free(growth);
        return NULL;
    }
    growth->range = mp_range_at((uintptr_t)block, size);
    return growth;
}

mp_growth *mp_growth_create(const mp_cuda *device, size_t size, bool may_map) {
    bool is_worth_mapping = may_map && device->can_map && size > MP_GRANULE;
    mp_growth *mapped = is_worth_mapping ? create_mapped(device, size) : NULL;
    mp_cuda_clear_error(); /* What is reported is the refusal of plain memory. */
    return mapped ? mapped : create_plain(device, size);
}
