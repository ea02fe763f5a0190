#include "device/driver_heap.h"

#include <stdlib.h>

#include "device/cuda_graphs.h"
#include "device/cuda_waits.h"
#include "device/disposal.h"

typedef struct {
    uint64_t address;
    mp_extent *extent;
} live_block;

/* One call's making of room. It waits for the devices once, and only if it finds some to make. */
typedef struct {
    mp_heap *heap;
    bool has_waited;
} clearance;

/* Readers want only a recent figure, so nothing need be ordered. */
static void publish_used(mp_heap *heap) {
    atomic_store_explicit(&heap->last_used, heap->used, memory_order_relaxed);
}

static bool wait_once(clearance *work) {
    if (!work->has_waited) work->has_waited = mp_cuda_wait_for_devices();
    return work->has_waited;
}

static bool is_idle(const mp_extent *extent) {
    return extent->state == MP_CACHED && !(extent->owner & MP_GRAPH_BIT);
}

static bool is_wholly_idle(const mp_extent *first) {
    while (first && is_idle(first))
        first = first->after;
    return !first;
}

void mp_driver_heap_end_graphs(mp_heap *heap, uint64_t owner) {
    if (mp_owners_fit(mp_cache_of(heap), owner, 0) && !mp_cuda_has_live_graph(owner))
        mp_owners_pass_all(mp_cache_of(heap), &heap->space, owner, mp_stream_of(owner));
}

static void free_growth(mp_heap *heap, mp_extent *first) {
    mp_growth *growth = first->origin;
    while (first->after)
        mp_owners_pass(mp_cache_of(heap), &heap->space, first->after, first->owner);
    mp_space_forget(&heap->space,
                    mp_owners_take(mp_cache_of(heap), &heap->space, first, first->range));
    heap->hollow -= growth->hollow;
    mp_growth_destroy(mp_device_of(heap), growth);
}

static void free_idle_growths(clearance *work) {
    const mp_owners *cache = mp_cache_of(work->heap);
    for (uint64_t owner = mp_owners_next(cache, MP_GRAPH_BIT); owner;
         owner = mp_owners_next(cache, owner + 1))
        mp_driver_heap_end_graphs(work->heap, owner);
    MP_FOR_EACH(mp_extent, first, &work->heap->space.segments, in_segments) {
        if (!is_wholly_idle(first)) continue;
        /* Freeing a device's plain block waits by itself, and for no more than under CuPy. */
        bool waits_by_itself =
            work->heap->space.backend->is_on_device && ((mp_growth *)first->origin)->is_plain;
        if (!waits_by_itself && !wait_once(work)) break;
        free_growth(work->heap, first);
    }
}

/* Returns whether it gave anything back. */
static bool unmap_idle_pieces(clearance *work) {
    mp_heap *heap = work->heap;
    size_t before = heap->hollow;
    MP_FOR_EACH_CACHED(extent, &heap->space) {
        mp_growth *growth = extent->origin;
        if (!is_idle(extent) || !mp_growth_can_hollow(growth, extent->range)) continue;
        if (!wait_once(work)) return false;
        heap->hollow -= growth->hollow;
        mp_growth_hollow(mp_device_of(heap), growth, extent->range);
        heap->hollow += growth->hollow;
    }
    return heap->hollow > before;
}

static size_t capacity(const mp_heap *heap) {
    return mp_min(heap->limit, heap->space.backend->memory_size);
}

static size_t room(const mp_heap *heap) {
    return mp_excess(capacity(heap), mp_heap_committed(heap));
}

static mp_range place(const mp_order *order, const mp_extent *cached) {
    return mp_range_at(mp_round_up(cached->range.start, order->alignment), order->size);
}

static size_t missing_under(const mp_order *order, const mp_extent *cached) {
    return mp_growth_missing(cached->origin, place(order, cached));
}

static bool fill(mp_heap *heap, const mp_order *order, mp_extent *cached) {
    mp_growth *growth = cached->origin;
    if (missing_under(order, cached) > room(heap)) return false;
    heap->hollow -= growth->hollow;
    bool filled = mp_growth_fill(mp_device_of(heap), growth, place(order, cached));
    heap->hollow += growth->hollow;
    return filled;
}

static mp_extent *grow(mp_heap *heap, const mp_order *order, size_t size) {
    if (size > room(heap) || !mp_space_prepare(&heap->space)) return NULL;
    mp_growth *growth = mp_growth_create(mp_device_of(heap), size, heap->may_map);
    if (!growth) return NULL;
    mp_extent *whole = mp_space_add(&heap->space, growth->range);
    whole->origin = growth;
    whole->owner = order->rest_owner;
    return mp_owners_give(mp_cache_of(heap), &heap->space, whole);
}

/* Of anyone's idle extents that hold the block, the one that lacks the least memory. */
static mp_extent *take_over(clearance *work, const mp_order *order) {
    mp_extent *best = NULL;
    MP_FOR_EACH_CACHED(extent, &work->heap->space)
        if (is_idle(extent) && place(order, extent).end <= extent->range.end &&
            (!best || missing_under(order, extent) < missing_under(order, best)))
            best = extent;
    return best && wait_once(work) && fill(work->heap, order, best) ? best : NULL;
}

static bool has_failed_otherwise(void) {
    return mp_cuda_error() && mp_cuda_error() != MP_CUDA_ERROR_OUT_OF_MEMORY;
}

/* `fit_owner` is that of the hollow extent that the block should lie in, or 0 if there is none. */
static mp_extent *fill_or_grow(mp_heap *heap, const mp_order *order, uint64_t fit_owner) {
    mp_extent *fit = mp_owners_fit(mp_cache_of(heap), fit_owner, order->span);
    return fit && fill(heap, order, fit) ? fit : grow(heap, order, order->span);
}

/* A cached extent with memory under the block, or NULL. */
static mp_extent *find_memory(mp_heap *heap, const mp_order *order, uint64_t fit_owner) {
    clearance work = {heap, false};
    mp_extent *found = NULL;
    if (order->span > capacity(heap)) return NULL;
    /* Hollow bytes count as CuPy would hold them, so that the cache goes when CuPy's would. */
    if (fit_owner) {
        found = fill_or_grow(heap, order, fit_owner);
    } else if (heap->space.reserved + order->growth <= capacity(heap)) {
        found = grow(heap, order, order->growth);
    }
    if (found || has_failed_otherwise()) return found;
    free_idle_growths(&work);
    mp_cuda_finish_disposals();
    if (heap->used + order->size > capacity(heap)) return NULL;
    found = fill_or_grow(heap, order, fit_owner);
    if (found || has_failed_otherwise()) return found;
    if (unmap_idle_pieces(&work)) found = fill_or_grow(heap, order, fit_owner);
    return found ? found : take_over(&work, order);
}

mp_block mp_driver_heap_take(mp_heap *heap, const mp_demand *demand, const mp_order *order,
                             mp_extent *fit) {
    mp_driver_heap *state = heap->state;
    bool reused = fit && !(heap->hollow && missing_under(order, fit));
    if (!reused) {
        if (demand->must_not_wait || mp_cuda_driver_lost_to_fork()) return (mp_block){0};
        mp_cuda_clear_error();
        fit = find_memory(heap, order, fit ? fit->owner : 0);
        heap->last_committed = mp_heap_committed(heap);
    }
    if (!fit || !mp_space_prepare(&heap->space) ||
        !mp_table_reserve(&state->blocks, sizeof(live_block), 1))
        return (mp_block){0};
    mp_extent *block = mp_owners_take(&state->cache, &heap->space, fit, place(order, fit));
    block->owner = order->owner;
    live_block *entry = mp_table_insert(&state->blocks, sizeof *entry, block->range.start);
    entry->extent = mp_heap_adopt(heap, block, demand);
    publish_used(heap);
    return (mp_block){.extent = block, .reused = reused};
}

mp_extent *mp_driver_heap_find(mp_heap *heap, const void *address) {
    mp_driver_heap *state = heap->state;
    live_block *entry = mp_table_find(&state->blocks, sizeof *entry, (uintptr_t)address);
    return entry ? entry->extent : NULL;
}

void mp_driver_heap_give(mp_heap *heap, mp_extent *block, const mp_stream *stream) {
    mp_driver_heap *state = heap->state;
    mp_table_remove(&state->blocks, sizeof(live_block),
                    mp_table_find(&state->blocks, sizeof(live_block), block->range.start));
    heap->used -= mp_length(block->range);
    publish_used(heap);
    if (stream && !(block->owner & MP_GRAPH_BIT)) block->owner = *stream;
    mp_owners_give(&state->cache, &heap->space, block);
}

void mp_driver_heap_trim(mp_heap *heap, bool addresses_too) {
    if (mp_cuda_driver_lost_to_fork()) return;
    clearance work = {heap, false};
    free_idle_growths(&work);
    unmap_idle_pieces(&work);
    heap->last_committed = mp_heap_committed(heap);
    mp_cuda_finish_disposals();
}

/* What is left of a pool that is gone. */
typedef struct {
    mp_heap heap;
    mp_driver_heap state;
} remains;

static bool dispose(const mp_cuda *device, void *argument) {
    remains *left = argument;
    free_idle_growths(&(clearance){&left->heap, false});
    if (left->heap.space.reserved) return false; /* A graph lives on. */
    mp_space_destroy(&left->heap.space);
    free(left);
    return true;
}

void mp_driver_heap_destroy(mp_heap *heap) {
    mp_driver_heap *state = heap->state;
    for (live_block *entry = mp_table_next(&state->blocks, sizeof *entry, NULL); entry;
         entry = mp_table_next(&state->blocks, sizeof *entry, entry))
        mp_owners_give(&state->cache, &heap->space, entry->extent);
    mp_table_destroy(&state->blocks);
    if (!heap->space.reserved) return;
    remains *left = malloc(sizeof *left); /* Failing that, a leak is the safe course. */
    if (left) {
        *left = (remains){*heap, *state};
        left->heap.state = &left->state;
        mp_cuda_dispose(dispose, mp_device_of(heap), left);
    }
    heap->space = (mp_space){.backend = heap->space.backend};
}
