#include "device/driver_heap.h"

#include <string.h>

#include "core/heap.h"
#include "core/site.h"
#include "core/table.h"

#define DRIVER_ALIGNMENT 512 /* of a driver's own allocator */
#define MARGIN (2 * MP_GRANULE)

typedef struct {
    uint64_t address;
    mp_extent *extent;
} entry;

typedef struct {
    mp_table blocks; /* live extents by address */
    mp_pending *pending;
    uint64_t last_stream; /* to add to the cache */
    bool several_streams; /* may have cached extents */
} driver_heap;

static bool others_have_cache(const mp_heap *heap, uint64_t stream) {
    const driver_heap *own = heap->state;
    return mp_heap_cached(heap) && (own->several_streams || own->last_stream != stream);
}

/* Called before `stream` adds to the cache. */
static void note_stream(mp_heap *heap, uint64_t stream) {
    driver_heap *own = heap->state;
    own->several_streams = others_have_cache(heap, stream);
    own->last_stream = stream;
}

/* Makes every cached extent that of one stream, and merges them. */
static void give_cache_to(mp_heap *heap, uint64_t stream) {
    driver_heap *own = heap->state;
    mp_space *space = &heap->space;
    mp_list foreign = {0};
    for (unsigned bin = 0; bin < MP_BINS; bin++) {
        MP_FOR_EACH(mp_extent, extent, &space->cached.bins[bin], in_bin)
            if (extent->stream != stream)
                mp_list_append(&foreign, &mp_space_carve(space, extent, extent->range)->in_bin);
    }
    MP_FOR_EACH(mp_extent, extent, &foreign, in_bin) {
        extent->stream = stream;
        mp_space_settle(space, extent, MP_CACHED);
    }
    own->several_streams = false;
    own->last_stream = stream;
}

static bool take_over_cache(mp_heap *heap, const mp_stream *stream) {
    driver_heap *own = heap->state;
    const mp_backend *backend = heap->space.backend;
    if (!backend->await(backend, &own->pending, stream)) return false;
    /* The cache is now safe in this stream's order, and in no other's. */
    backend->note_free(backend, &own->pending, stream);
    give_cache_to(heap, stream->id);
    return true;
}

/* Waits until no stream is using the cache, so that all of it can merge. */
static void await_all(mp_heap *heap) {
    driver_heap *own = heap->state;
    const mp_backend *backend = heap->space.backend;
    if (backend->await && backend->await(backend, &own->pending, NULL)) give_cache_to(heap, own->last_stream);
}

static mp_extent *take_cached(mp_heap *heap, mp_shape shape) {
    mp_extent *cached = mp_size_index_fit(&heap->space.cached, shape);
    if (!cached) return NULL;
    /* An unmapped segment goes back only whole, so a small block must not hold on to a large one. */
    if (heap->space.unmapped && mp_is_whole_segment(cached) &&
        mp_length(cached->range) > mp_max(4 * shape.size, MP_GRANULE))
        return NULL;
    return mp_space_carve(&heap->space, cached, mp_place(shape, cached->range.start));
}

static mp_extent *add_unmapped_segment(mp_heap *heap, mp_shape shape) {
    size_t size = mp_round_up(shape.size + mp_excess(shape.alignment, DRIVER_ALIGNMENT), MP_GRANULE);
    /* Segments cannot merge, so those of sizes no longer wanted would otherwise pile up. */
    size_t budget = mp_min(2 * mp_max(heap->peak_used, heap->used + size) + MARGIN, heap->limit);
    mp_space_release_oldest(&heap->space, mp_excess(mp_heap_committed(heap) + size, budget));
    mp_extent *segment = mp_space_reserve(&heap->space, size);
    if (!segment) return NULL;
    note_stream(heap, shape.stream);
    segment->stream = shape.stream;
    segment = mp_space_settle(&heap->space, segment, MP_CACHED);
    mp_range block = mp_place(shape, segment->range.start);
    return block.end <= segment->range.end ? mp_space_carve(&heap->space, segment, block) : NULL;
}

static void release_last(mp_space *space, mp_extent *extent) {
    if (!mp_space_can_release(space, extent)) return;
    mp_list_remove(&space->by_age, &extent->by_age);
    mp_list_append(&space->by_age, &extent->by_age);
}

/* Idle granules anywhere are traded for new ones under the block, so gaps between live blocks
 * are never the reason for a failure. */
static mp_extent *map_granules(mp_heap *heap, mp_shape shape, bool reuse) {
    mp_space *space = &heap->space;
    const mp_backend *backend = space->backend;
    /* Part of a granule is lost wherever blocks cannot adjoin, so one segment is best. */
    mp_siting siting = {.reuse = reuse, .least_segment = 4 * backend->memory_size};
    while (mp_space_prepare(space)) {
        mp_site site = mp_find_site(space, shape, siting);
        if (!site.vacant) break;
        mp_range fresh = mp_fresh_part(site, MP_GRANULE);
        size_t missing = mp_excess(mp_length(fresh), backend->available(backend));
        size_t surplus = mp_excess(mp_heap_committed(heap) + mp_length(fresh) - MP_GRANULE, heap->limit);
        if (missing || surplus) {
            if (!reuse) break;
            release_last(space, site.vacant->after);
            release_last(space, site.vacant->before);
            if (mp_space_release_oldest(space, mp_max(missing, surplus))) continue;
            if (missing || !mp_space_prepare(space)) break;
        }
        if (!backend->commit(backend, fresh)) break;
        note_stream(heap, shape.stream);
        return mp_occupy(space, site, fresh, shape.stream);
    }
    return NULL;
}

static mp_extent *grow(mp_heap *heap, mp_shape shape) {
    if (shape.size > heap->space.backend->memory_size) return NULL;
    return heap->space.unmapped ? add_unmapped_segment(heap, shape)
                                : map_granules(heap, shape, !others_have_cache(heap, shape.stream));
}

static mp_block place(mp_heap *heap, mp_shape shape, const mp_demand *demand) {
    mp_extent *block = take_cached(heap, shape);
    if (block || demand->must_not_wait) return (mp_block){.extent = block, .reused = true};
    if (others_have_cache(heap, shape.stream)) {
        size_t budget = mp_max(heap->peak_used, heap->used + shape.size) + MARGIN;
        if (mp_heap_committed(heap) + shape.size <= budget && (block = grow(heap, shape)))
            return (mp_block){.extent = block};
        if (!mp_space_prepare(&heap->space)) return (mp_block){0};
        if (take_over_cache(heap, demand->stream) && (block = take_cached(heap, shape)))
            return (mp_block){.extent = block, .reused = true};
    }
    return (mp_block){.extent = grow(heap, shape)};
}

static mp_block take(mp_heap *heap, const mp_demand *demand) {
    driver_heap *own = heap->state;
    if (!mp_space_prepare(&heap->space) || !mp_table_reserve(&own->blocks, sizeof(entry), 1))
        return (mp_block){0};
    size_t size = mp_round_up(mp_max(demand->size, 1), demand->stream ? MP_DEVICE_ALIGNMENT : MP_ALIGNMENT);
    mp_block made = place(heap, (mp_shape){size, demand->alignment, demand->stream ? demand->stream->id : 0}, demand);
    if (!made.extent) return made;
    entry *listed = mp_table_insert(&own->blocks, sizeof *listed, made.extent->range.start);
    listed->extent = mp_heap_adopt(heap, made.extent, demand);
    return made;
}

static mp_extent *find(mp_heap *heap, const void *address) {
    driver_heap *own = heap->state;
    entry *listed = mp_table_find(&own->blocks, sizeof *listed, (uintptr_t)address);
    return listed ? listed->extent : NULL;
}

static void give(mp_heap *heap, mp_extent *block, const mp_stream *stream) {
    driver_heap *own = heap->state;
    const mp_backend *backend = heap->space.backend;
    if (stream) {
        backend->note_free(backend, &own->pending, stream);
        note_stream(heap, stream->id);
        block->stream = stream->id;
    }
    mp_table_remove(&own->blocks, sizeof(entry), mp_table_find(&own->blocks, sizeof(entry), block->range.start));
    mp_heap_cache(heap, block);
}

/* These three are for pinned memory, which the host can address. */

static void prepare(const mp_block *block, const mp_demand *demand) {
    if (demand->zeroed) memset(block->extent->address, 0, demand->size);
}

static bool resize(mp_heap *heap, mp_extent *block, size_t size) {
    return mp_round_up(size, MP_ALIGNMENT) == mp_length(block->range);
}

static void copy(const mp_block *to, mp_extent *from, size_t size) {
    memcpy(to->extent->address, from->address, size);
}

static void trim(mp_heap *heap, bool addresses_too) {
    await_all(heap);
    mp_space_release_oldest(&heap->space, SIZE_MAX);
    mp_space_unreserve(&heap->space, SIZE_MAX);
    heap->peak_used = mp_heap_committed(heap);
}

static void destroy(mp_heap *heap) {
    await_all(heap);
    mp_table_destroy(&((driver_heap *)heap->state)->blocks);
}

const mp_policy mp_driver_policy = {
    .state_size = sizeof(driver_heap),
    .take = take,
    .prepare = prepare,
    .find = find,
    .give = give,
    .resize = resize,
    .copy = copy,
    .trim = trim,
    .destroy = destroy,
};
