#include "device/growths.h"

#include <stdlib.h>
#include <string.h>

/* Each piece costs three calls, and each end of a live block may hold on to one. */
enum { PIECES_IN_A_BLOCK = 20 };
#define LARGEST_PIECE (64 * MP_MIB)

enum { UNMAPPED, STARTS_PIECE, CONTINUES_PIECE };

/* Granules of a growth, by number. */
typedef struct {
    size_t first, end;
} span;

static span span_under(const mp_growth *growth, mp_range part) {
    mp_range whole = mp_outer(part, MP_GRANULE);
    return (span){(whole.start - growth->range.start) / MP_GRANULE,
                  (whole.end - growth->range.start) / MP_GRANULE};
}

static mp_range addresses_of(const mp_growth *growth, span granules) {
    return mp_range_at(growth->range.start + granules.first * MP_GRANULE,
                       (granules.end - granules.first) * MP_GRANULE);
}

/* The last granule may reach beyond the growth. */
static mp_range bytes_on(const mp_growth *growth, span granules) {
    return mp_overlap(addresses_of(growth, granules), growth->range);
}

/* The first granule of `rest` in state `head`, and those in state `tail` that follow it. */
static span find(const mp_growth *growth, span rest, uint8_t head, uint8_t tail) {
    const uint8_t *found = memchr(growth->granules + rest.first, head, rest.end - rest.first);
    if (!found) return (span){rest.end, rest.end};
    span run = {(size_t)(found - growth->granules), (size_t)(found - growth->granules) + 1};
    while (run.end < rest.end && growth->granules[run.end] == tail)
        run.end++;
    return run;
}

#define FOR_EACH_RUN(run, growth, within, head, tail)                      \
    for (span run = find(growth, within, head, tail); run.first < run.end; \
         run = find(growth, (span){run.end, (within).end}, head, tail))

size_t mp_growth_missing(const mp_growth *growth, mp_range part) {
    if (!growth->hollow) return 0;
    span within = span_under(growth, part);
    size_t missing = 0;
    FOR_EACH_RUN(hole, growth, within, UNMAPPED, UNMAPPED)
        missing += mp_length(bytes_on(growth, hole));
    return missing;
}

/* The granules of `part` that only pieces lying wholly within it can start on. */
static span span_of_whole_pieces(const mp_growth *growth, mp_range part) {
    span within = span_under(growth, part);
    within.first += part.start % MP_GRANULE != 0;
    if (part.end == growth->range.end) return within;
    within.end = (part.end - growth->range.start) / MP_GRANULE;
    while (growth->granules[within.end] == CONTINUES_PIECE)
        within.end--;
    return (span){within.first, mp_max(within.first, within.end)};
}

bool mp_growth_can_hollow(const mp_growth *growth, mp_range part) {
    if (growth->is_plain) return false;
    span piece = find(growth, span_of_whole_pieces(growth, part), STARTS_PIECE, CONTINUES_PIECE);
    return piece.first < piece.end;
}

static bool unmap(const mp_cuda *device, mp_growth *growth, mp_range part) {
    span within = span_of_whole_pieces(growth, part);
    FOR_EACH_RUN(piece, growth, within, STARTS_PIECE, CONTINUES_PIECE) {
        mp_range addresses = addresses_of(growth, piece);
        if (!mp_cuda_succeeded(device->driver->cuMemUnmap(addresses.start, mp_length(addresses))))
            return false;
        memset(growth->granules + piece.first, UNMAPPED, piece.end - piece.first);
        growth->hollow += mp_length(bytes_on(growth, piece));
    }
    return true;
}

void mp_growth_hollow(const mp_cuda *device, mp_growth *growth, mp_range part) {
    if (!growth->is_plain) MP_CUDA_IN_CONTEXT(device, unmap(device, growth, part));
}

/* The mapping holds the only reference to its memory, which unmapping therefore frees. */
static bool map_piece(const mp_cuda *device, mp_growth *growth, span piece) {
    const mp_cuda_driver *driver = device->driver;
    mp_range addresses = addresses_of(growth, piece);
    mp_cuda_physical memory;
    if (!mp_cuda_succeeded(
            driver->cuMemCreate(&memory, mp_length(addresses), &device->properties, 0)))
        return false;
    bool mapped =
        mp_cuda_succeeded(driver->cuMemMap(addresses.start, mp_length(addresses), 0, memory, 0));
    driver->cuMemRelease(memory);
    if (!mapped) return false;
    memset(growth->granules + piece.first, CONTINUES_PIECE, piece.end - piece.first);
    growth->granules[piece.first] = STARTS_PIECE;
    growth->hollow -= mp_length(bytes_on(growth, piece));
    return true;
}

/* Maps all of a hole, or none. A growth's first pieces are smaller, and double in size, since
 * blocks are cut from the bottom and small ones linger there. */
static bool map_hole(const mp_cuda *device, mp_growth *growth, span hole) {
    size_t usual =
        mp_min((hole.end - hole.first - 1) / PIECES_IN_A_BLOCK + 1, LARGEST_PIECE / MP_GRANULE);
    bool mapped = true;
    for (span piece = {hole.first, 0}; mapped && piece.first < hole.end; piece.first = piece.end) {
        piece.end = mp_min(piece.first + mp_min(mp_max(piece.first, 1), usual), hole.end);
        mapped = map_piece(device, growth, piece);
    }
    mp_range addresses = addresses_of(growth, hole);
    mapped =
        mapped && mp_cuda_succeeded(device->driver->cuMemSetAccess(
                      addresses.start, mp_length(addresses), device->access, device->access_count));
    if (!mapped) unmap(device, growth, bytes_on(growth, hole));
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
    span within = span_under(growth, part);
    FOR_EACH_RUN(hole, growth, within, UNMAPPED, UNMAPPED)
        if (!map_hole(device, growth, hole)) return false;
    return true;
}

bool mp_growth_fill(const mp_cuda *device, mp_growth *growth, mp_range part) {
    return !mp_growth_missing(growth, part) ||
           MP_CUDA_IN_CONTEXT(device, map(device, growth, part));
}

void mp_growth_destroy(const mp_cuda *device, mp_growth *growth) {
    mp_range granules = mp_outer(growth->range, MP_GRANULE);
    if (!growth->is_plain) {
        MP_CUDA_IN_CONTEXT(
            device, unmap(device, growth, growth->range) &&
                        !device->driver->cuMemAddressFree(granules.start, mp_length(granules)));
    } else {
        device->backend.deallocate(&device->backend, (void *)growth->range.start);
    }
    free(growth);
}

static mp_growth *create_mapped(const mp_cuda *device, size_t size) {
    mp_growth *growth = calloc(1, sizeof *growth + size / MP_GRANULE + 1);
    mp_cuda_address start;
    if (!growth || !MP_CUDA_CALL(device, cuMemAddressReserve(&start, mp_round_up(size, MP_GRANULE),
                                                             MP_GRANULE, 0, 0))) {
        free(growth);
        return NULL;
    }
    growth->range = mp_range_at(start, size);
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
    growth->is_plain = true;
    return growth;
}

mp_growth *mp_growth_create(const mp_cuda *device, size_t size, bool may_map) {
    bool is_worth_mapping = may_map && device->can_map && size > MP_GRANULE;
    mp_growth *mapped = is_worth_mapping ? create_mapped(device, size) : NULL;
    mp_cuda_clear_error(); /* What is reported is the refusal of plain memory. */
    return mapped ? mapped : create_plain(device, size);
}
