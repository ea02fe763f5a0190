#include "device/device_heap.h"

#include <stdlib.h>
#include <string.h>

#include "device/cuda_waits.h"
#include "device/pieces.h"

#define MARGIN (2 * MP_GRANULE)

enum { REMEMBERED_HEIRS = 64 };

typedef struct {
    uint64_t address;
    mp_extent *extent;
} live_block;

typedef struct {
    mp_table blocks;
    size_t peak_used;
    mp_pieces_held pieces;
    mp_fence fence;                   /* frees the cache of MP_NOBODY_UNTIL_FENCE */
    uint64_t heirs[REMEMBERED_HEIRS]; /* the streams that have taken over the cache of others */
    unsigned heir_count;
} device_heap;

static const mp_cuda *device_of(const mp_heap *heap) {
    return (const mp_cuda *)heap->space.backend;
}

bool mp_device_heap_settle(mp_heap *heap) {
    device_heap *state = heap->state;
    mp_space *space = &heap->space;
    mp_holdings held = mp_owners_count(space, MP_ANYONE);
    if (!held.streams && !held.nobody && !held.fence) return true;
    if (!mp_cuda_wait_for_devices()) return false;
    mp_owners_transfer(space, MP_OF_STREAMS | MP_OF_NOBODY | MP_OF_FENCE, MP_ANYONE);
    mp_fence_clear(device_of(heap), &state->fence);
    return true;
}

/* Nobody's blocks wait in two batches: those behind the fence, and those freed since. */
static void advance_fence(mp_heap *heap, bool wait) {
    device_heap *state = heap->state;
    mp_space *space = &heap->space;
    for (int batch = 0; batch < 2; batch++, wait = false) {
        if (!state->fence.count) {
            if (!mp_owners_count(space, MP_ANYONE).nobody || !mp_fence_record(&state->fence))
                return;
            mp_owners_transfer(space, MP_OF_NOBODY, MP_NOBODY_UNTIL_FENCE);
        }
        if (!mp_fence_is_passed(device_of(heap), &state->fence, wait)) return;
        mp_fence_clear(device_of(heap), &state->fence);
        mp_owners_transfer(space, MP_OF_FENCE, MP_ANYONE);
    }
}

/* Every stream waits, since a program may first write a new block on any. A stream does this once:
 * one that comes back for more works beside the others, and would stall them on every turn. */
static bool take_over_cache(mp_heap *heap, const mp_stream *stream) {
    device_heap *state = heap->state;
    for (int i = 0; i < REMEMBERED_HEIRS; i++)
        if (state->heirs[i] == stream->id) return false;
    if (!mp_cuda_barrier(device_of(heap))) return false;
    state->heirs[state->heir_count++ % REMEMBERED_HEIRS] = stream->id;
    mp_owners_transfer(&heap->space, MP_OF_STREAMS, stream->id);
    return true;
}

/* Whether growing by `size` would pass `factor` times the most that was ever in use. */
static bool is_over_budget(const mp_heap *heap, size_t size, size_t factor) {
    return mp_heap_committed(heap) + size >
           factor * mp_max(((device_heap *)heap->state)->peak_used, heap->used + size) + MARGIN;
}

/* Cache that others hold, where getting it is better than growing. */
static mp_extent *claim_cache(mp_heap *heap, mp_shape shape, const mp_stream *stream) {
    mp_space *space = &heap->space;
    mp_holdings held = mp_owners_count(space, shape.owner);
    mp_extent *found = NULL;
    if (held.nobody || held.fence) {
        advance_fence(heap, false);
        found = mp_owners_fit(space, shape);
    }
    if (!found && held.nobody + held.fence >= shape.size && is_over_budget(heap, shape.size, 2)) {
        advance_fence(heap, true);
        if (!(found = mp_owners_fit(space, shape)) && mp_device_heap_settle(heap))
            found = mp_owners_fit(space, shape);
    }
    if (!found && stream && mp_is_ordinary_stream(stream->id) &&
        held.streams >= shape.size / 2 + 1 && is_over_budget(heap, shape.size, 1) &&
        take_over_cache(heap, stream))
        found = mp_owners_fit(space, shape);
    return found;
}

static size_t room_under_limit(const mp_heap *heap) {
    return mp_excess(mp_min(heap->limit, MP_MAX_SIZE) + MP_GRANULE, mp_heap_committed(heap));
}

/* Only the driver knows whether there is room, so it is asked again after each concession. */
static mp_extent *grow(mp_heap *heap, mp_shape shape, bool is_pinned) {
    device_heap *state = heap->state;
    mp_space *space = &heap->space;
    mp_extent *found;
    size_t needed;
    /* Pinned segments cannot merge, and nothing else stops those of unwanted sizes piling up. */
    if (is_pinned && is_over_budget(heap, shape.size, 2) && mp_device_heap_settle(heap)) {
        if ((found = mp_owners_fit(space, shape))) return found;
        mp_pieces_release(&state->pieces, space, shape.size);
    }
    found = mp_pieces_grow(&state->pieces, space, shape, room_under_limit(heap), &needed);
    if (found || (mp_cuda_error() && mp_cuda_error() != MP_CUDA_ERROR_OUT_OF_MEMORY)) return found;
    mp_device_heap_settle(heap);
    if ((found = mp_owners_fit(space, shape))) return found;
    if (mp_pieces_release(&state->pieces, space, needed) &&
        (found = mp_pieces_grow(&state->pieces, space, shape, room_under_limit(heap), &needed)))
        return found;
    mp_pieces_release(&state->pieces, space, SIZE_MAX);
    return mp_pieces_grow(&state->pieces, space, shape, SIZE_MAX, &needed);
}

static mp_shape shape_of(const mp_demand *demand) {
    uint64_t owner = demand->stream ? demand->stream->id : MP_ANYONE;
    if (owner < MP_FIRST_STREAM_ID || owner == mp_graph_of(owner)) owner = MP_ANYONE;
    size_t size =
        mp_round_up(mp_max(demand->size, 1), demand->stream ? MP_DEVICE_ALIGNMENT : MP_ALIGNMENT);
    bool is_small = size + mp_excess(demand->alignment, MP_DEVICE_ALIGNMENT) <= MP_GRANULE;
    return (mp_shape){size, demand->alignment, owner | (is_small ? MP_SMALL_BIT : 0)};
}

static mp_block take(mp_heap *heap, const mp_demand *demand) {
    device_heap *state = heap->state;
    mp_space *space = &heap->space;
    mp_shape shape = shape_of(demand);
    mp_extent *found = mp_owners_fit(space, shape);
    bool reused = found;
    if (!found && !demand->must_not_wait && !mp_cuda_driver_lost_to_fork()) {
        mp_cuda_clear_error();
        if (shape.size > space->backend->memory_size) return (mp_block){0};
        reused = (found = claim_cache(heap, shape, demand->stream));
        if (!found) found = grow(heap, shape, !demand->stream);
    }
    if (!found || !mp_space_prepare(space) ||
        !mp_table_reserve(&state->blocks, sizeof(live_block), 1))
        return (mp_block){0};
    mp_range range = mp_place(shape, found->range.start);
    mp_extent *block = mp_heap_adopt(heap, mp_space_carve(space, found, range), demand);
    ((live_block *)mp_table_insert(&state->blocks, sizeof(live_block), range.start))->extent =
        block;
    state->peak_used = mp_max(state->peak_used, heap->used);
    return (mp_block){.extent = block, .reused = reused};
}

static mp_extent *find(mp_heap *heap, const void *address) {
    device_heap *state = heap->state;
    live_block *entry = mp_table_find(&state->blocks, sizeof *entry, (uintptr_t)address);
    return entry ? entry->extent : NULL;
}

static void give(mp_heap *heap, mp_extent *block, const mp_stream *stream) {
    mp_table *blocks = &((device_heap *)heap->state)->blocks;
    mp_table_remove(blocks, sizeof(live_block),
                    mp_table_find(blocks, sizeof(live_block), block->range.start));
    heap->used -= mp_length(block->range);
    mp_owners_cache(&heap->space, block,
                    (stream ? stream->id : MP_NOBODY) | (block->owner & MP_SMALL_BIT));
}

/* The next three are for pinned memory. */
static void clear(const mp_block *block, size_t size) {
    memset(block->extent->address, 0, size);
}

static bool resize(mp_heap *heap, mp_extent *block, const mp_demand *demand) {
    return demand->size <= mp_length(block->range) && demand->size >= mp_length(block->range) / 2;
}

static void copy(const mp_block *to, mp_extent *from, size_t size) {
    memcpy(to->extent->address, from->address, size);
}

static void trim(mp_heap *heap, bool addresses_too) {
    if (mp_cuda_driver_lost_to_fork()) return;
    device_heap *state = heap->state;
    mp_device_heap_settle(heap);
    mp_pieces_release(&state->pieces, &heap->space, SIZE_MAX);
    mp_cuda_retry_postponed();
    state->peak_used = heap->used;
    memset(state->heirs, 0, sizeof state->heirs);
}

/* What is left of a pool that is gone, while a capture or a graph keeps it from being freed. */
typedef struct {
    mp_pieces_held pieces;
    mp_space space;
} remains;

static bool dispose(const mp_cuda *device, void *argument) {
    remains *left = argument;
    if (mp_owners_count(&left->space, MP_ANYONE).live_graphs) return false;
    mp_pieces_destroy(&left->pieces, &left->space);
    free(left);
    return true;
}

static void destroy(mp_heap *heap) {
    device_heap *state = heap->state;
    mp_table_destroy(&state->blocks);
    if (mp_owners_count(&heap->space, MP_ANYONE).live_graphs) trim(heap, true);
    mp_fence_clear(device_of(heap), &state->fence);
    if (!heap->space.reserved) return;
    remains *left = malloc(sizeof *left); /* Failing that, a leak is the safe course. */
    if (left) *left = (remains){state->pieces, heap->space};
    heap->space = (mp_space){.backend = heap->space.backend};
    if (left) mp_cuda_after_devices(dispose, device_of(heap), left);
}

const mp_policy mp_device_policy = {.state_size = sizeof(device_heap),
                                    .take = take,
                                    .clear = clear,
                                    .find = find,
                                    .give = give,
                                    .resize = resize,
                                    .copy = copy,
                                    .trim = trim,
                                    .destroy = destroy};
