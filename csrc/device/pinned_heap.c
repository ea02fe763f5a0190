#include "core/late_frees.h"
#include "device/cuda_waits.h"
#include "device/device_heap.h"
#include "device/disposal.h"
#include "device/driver_heap.h"

/* The host can outrun the device without end, and the system kills a process sooner than refuse it
 * pinned memory. So for arrays, it counts as full once the peak and this much more are waiting. */
#define MARGIN (256 * MP_MIB)

typedef struct {
    mp_driver_heap common;
    size_t peak_used;
    mp_fence fence;         /* frees the cache of MP_NOBODY_UNTIL_FENCE */
    size_t class_sizes[64]; /* of a growth, by exponent; 0 until there is one */
} pinned_heap;

static unsigned class_of(size_t size) {
    return mp_log2(mp_max(size, MP_DEVICE_ALIGNMENT) - 1) + 1;
}

/* Growths are tight until their class is asked for more. From then on they fill its power of two,
 * since freeing those that were outgrown would wait for the device. */
static size_t growth_for(pinned_heap *state, size_t size) {
    size_t power = (size_t)1 << class_of(size);
    size_t *usual = &state->class_sizes[class_of(size)];
    if (*usual < size) *usual = *usual ? power : mp_min(mp_round_up(size, MP_GRANULE), power);
    return *usual;
}

static mp_block take_for_cupy(mp_heap *heap, const mp_demand *demand) {
    mp_owners *cache = mp_cache_of(heap);
    unsigned exponent = class_of(demand->size);
    mp_order order = mp_order_for(demand, MP_DEVICE_ALIGNMENT, MP_FIRST_PINNED_CLASS + exponent);
    mp_extent *last = mp_owners_fit(cache, order.owner, 0);
    mp_extent *full = mp_owners_fit(cache, order.owner, (size_t)1 << exponent);
    if (full && full->freed_at > last->freed_at) last = full;
    if (last && mp_length(last->range) >= order.span) {
        order.size = mp_length(last->range);
        return mp_driver_heap_take(heap, demand, &order, last);
    }
    if (demand->must_not_wait) return (mp_block){0};
    /* A new block stands in for it. CuPy would not yet have come to those freed earlier. */
    if (last) mp_owners_pass(cache, &heap->space, last, MP_NOBODY);
    size_t size = growth_for(heap->state, order.span);
    order = (mp_order){size, 1, size, size, order.owner, order.owner};
    return mp_driver_heap_take(heap, demand, &order, NULL);
}

/* Nobody's blocks wait in two batches: those behind the fence, and those freed since. */
static void advance_fence(mp_heap *heap) {
    mp_fence *fence = &((pinned_heap *)heap->state)->fence;
    mp_owners *cache = mp_cache_of(heap);
    for (int batch = 0; batch < 2; batch++) {
        if (!fence->count) {
            if (!mp_owners_fit(cache, MP_NOBODY, 0) || !mp_fence_record(fence)) return;
            mp_owners_pass_all(cache, &heap->space, MP_NOBODY, MP_NOBODY_UNTIL_FENCE);
        }
        if (!mp_fence_is_passed(mp_device_of(heap), fence)) return;
        mp_fence_clear(mp_device_of(heap), fence);
        mp_owners_pass_all(cache, &heap->space, MP_NOBODY_UNTIL_FENCE, MP_ANYONE);
    }
}

static void wait_if_full(mp_heap *heap, size_t size) {
    pinned_heap *state = heap->state;
    mp_owners *cache = mp_cache_of(heap);
    size_t waiting = 0;
    MP_FOR_EACH_CACHED(extent, &heap->space)
        if (extent->owner == MP_NOBODY || extent->owner == MP_NOBODY_UNTIL_FENCE)
            waiting += mp_length(extent->range);
    if (waiting < mp_max(state->peak_used, size) + MARGIN || !mp_cuda_wait_for_devices()) return;
    mp_owners_pass_all(cache, &heap->space, MP_NOBODY, MP_ANYONE);
    mp_owners_pass_all(cache, &heap->space, MP_NOBODY_UNTIL_FENCE, MP_ANYONE);
}

/* A growth goes back only whole, so a block must not hold on to one far larger. */
static mp_extent *fit_for_array(mp_heap *heap, size_t size) {
    mp_extent *fit = mp_owners_fit(mp_cache_of(heap), MP_ANYONE, size);
    bool is_wasteful =
        fit && mp_is_whole_segment(fit) && mp_length(fit->range) > mp_max(4 * size, MP_GRANULE);
    return is_wasteful ? NULL : fit;
}

static mp_block take_for_array(mp_heap *heap, const mp_demand *demand) {
    mp_order order = mp_order_for(demand, MP_ALIGNMENT, MP_NOBODY);
    order.rest_owner = MP_ANYONE;
    mp_extent *fit = fit_for_array(heap, order.span);
    if (!fit) {
        advance_fence(heap);
        fit = fit_for_array(heap, order.span);
    }
    if (!fit) {
        wait_if_full(heap, order.span);
        fit = fit_for_array(heap, order.span);
    }
    if (!fit) order.growth = growth_for(heap->state, mp_max(order.span, MP_GRANULE));
    return mp_driver_heap_take(heap, demand, &order, fit);
}

static mp_block take(mp_heap *heap, const mp_demand *demand) {
    pinned_heap *state = heap->state;
    mp_take_in_late_frees(heap);
    mp_block block = demand->stream ? take_for_cupy(heap, demand) : take_for_array(heap, demand);
    state->peak_used = mp_max(state->peak_used, heap->used);
    return block;
}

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
    pinned_heap *state = heap->state;
    mp_driver_heap_trim(heap, addresses_too);
    state->peak_used = heap->used;
    memset(state->class_sizes, 0, sizeof state->class_sizes);
}

static bool destroy_event(const mp_cuda *device, void *event) {
    MP_CUDA_CALL(device, cuEventDestroy(event));
    return true;
}

static void destroy(mp_heap *heap) {
    const mp_fence *fence = &((pinned_heap *)heap->state)->fence;
    for (unsigned i = 0; i < fence->count; i++)
        mp_cuda_dispose(destroy_event, mp_device_of(heap), fence->events[i]);
    mp_driver_heap_destroy(heap);
}

const mp_policy mp_pinned_policy = {.state_size = sizeof(pinned_heap),
                                    .take = take,
                                    .clear = clear,
                                    .find = mp_driver_heap_find,
                                    .give = mp_driver_heap_give,
                                    .resize = resize,
                                    .copy = copy,
                                    .trim = trim,
                                    .destroy = destroy};
