#include "device/driver_heap.h"

#include "core/site.h"

/* What a driver's own allocator aligns to. */
#define DRIVER_ALIGNMENT 512

static bool others_have_cache(const mp_heap *heap, uint64_t stream) {
    return mp_heap_cached(heap) && (heap->several_streams || heap->last_stream != stream);
}

/* Called before `stream` adds to the cache. */
static void note_stream(mp_heap *heap, uint64_t stream) {
    heap->several_streams = others_have_cache(heap, stream);
    heap->last_stream = stream;
}

static void give_cache_to(mp_heap *heap, uint64_t stream) {
    mp_space_give_cache_to(&heap->space, stream);
    heap->several_streams = false;
    heap->last_stream = stream;
}

static bool take_over_cache(mp_heap *heap, const mp_stream *stream) {
    const mp_backend *backend = heap->space.backend;
    if (!backend->await(backend, &heap->pending, stream)) return false;
    /* The cache is now safe in this stream's order, and in no other's. */
    backend->note_free(backend, &heap->pending, stream);
    give_cache_to(heap, stream->id);
    return true;
}

void mp_driver_heap_await_all(mp_heap *heap) {
    const mp_backend *backend = heap->space.backend;
    if (backend->await && backend->await(backend, &heap->pending, NULL))
        give_cache_to(heap, heap->last_stream);
}

void mp_driver_heap_give(mp_heap *heap, mp_extent *block, const mp_stream *stream) {
    const mp_backend *backend = heap->space.backend;
    backend->note_free(backend, &heap->pending, stream);
    note_stream(heap, stream->id);
    block->stream = stream->id;
    mp_heap_give(heap, block);
}

static mp_extent *take_cached(mp_heap *heap, mp_shape shape) {
    mp_extent *cached = mp_size_index_fit(&heap->space.cached, shape);
    if (!cached) return NULL;
    /* A solid segment goes back only whole, so a small block must not hold on to a large one. */
    if (heap->space.solid && !cached->before && !cached->after &&
        mp_length(cached->range) > mp_max(4 * shape.size, MP_GRANULE))
        return NULL;
    return mp_heap_carve(heap, cached, shape);
}

static mp_extent *add_solid_segment(mp_heap *heap, mp_shape shape) {
    size_t size = mp_round_up(shape.size + mp_excess(shape.alignment, DRIVER_ALIGNMENT), MP_GRANULE);
    /* Segments cannot merge, so those of sizes no longer wanted would otherwise pile up. */
    size_t budget = mp_min(2 * mp_max(heap->peak_used, heap->used + size) + heap->margin, heap->ceiling);
    mp_heap_release(heap, mp_excess(mp_heap_committed(heap) + size, budget));
    mp_extent *segment = mp_space_reserve(&heap->space, size);
    if (!segment) return NULL;
    note_stream(heap, shape.stream);
    segment->stream = shape.stream;
    segment = mp_space_settle(&heap->space, segment, MP_CACHED);
    bool fits = mp_place(shape, segment->range.start).end <= segment->range.end;
    return fits ? mp_heap_carve(heap, segment, shape) : NULL;
}

static void release_last(mp_space *space, mp_extent *extent) {
    if (!mp_cached_length(extent) || !mp_length(mp_space_pages_in(space, extent))) return;
    TAILQ_REMOVE(&space->by_age, extent, by_age);
    TAILQ_INSERT_TAIL(&space->by_age, extent, by_age);
}

/* Idle granules anywhere are traded for new ones under the block, so gaps between live blocks
 * are never the reason for a failure. */
static mp_extent *map_granules(mp_heap *heap, mp_shape shape, bool reuse) {
    const mp_backend *backend = heap->space.backend;
    while (mp_space_prepare(&heap->space)) {
        mp_site site = mp_find_site(heap, shape, reuse, false);
        if (!site.vacant) break;
        mp_range fresh = mp_fresh_part(site, MP_GRANULE);
        size_t missing = mp_excess(mp_length(fresh), backend->available(backend));
        size_t surplus = mp_excess(mp_heap_committed(heap) + mp_length(fresh) - MP_GRANULE, heap->ceiling);
        if (missing || surplus) {
            if (!reuse) break;
            release_last(&heap->space, site.vacant->after);
            release_last(&heap->space, site.vacant->before);
            if (mp_heap_release(heap, mp_max(missing, surplus))) continue;
            if (missing || !mp_space_prepare(&heap->space)) break;
        }
        if (!backend->commit(backend, fresh)) break;
        note_stream(heap, shape.stream);
        return mp_heap_adopt(heap, mp_occupy(heap, site, fresh, shape.stream));
    }
    return NULL;
}

static mp_extent *grow(mp_heap *heap, mp_shape shape) {
    if (shape.size > heap->space.backend->memory_size) return NULL;
    return heap->space.solid ? add_solid_segment(heap, shape)
                             : map_granules(heap, shape, !others_have_cache(heap, shape.stream));
}

mp_block mp_driver_heap_take(mp_heap *heap, mp_shape shape, const mp_stream *stream,
                             bool may_call_driver) {
    mp_extent *block = take_cached(heap, shape);
    if (block || !may_call_driver) return (mp_block){.extent = block, .reused = true};
    if (others_have_cache(heap, shape.stream)) {
        size_t budget = mp_max(heap->peak_used, heap->used + shape.size) + heap->margin;
        if (mp_heap_committed(heap) + shape.size <= budget && (block = grow(heap, shape)))
            return (mp_block){.extent = block};
        if (!mp_space_prepare(&heap->space)) return (mp_block){0};
        if (take_over_cache(heap, stream) && (block = take_cached(heap, shape)))
            return (mp_block){.extent = block, .reused = true};
    }
    return (mp_block){.extent = grow(heap, shape)};
}
