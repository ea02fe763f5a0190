#include "device/device_heap.h"

#include "core/late_frees.h"
#include "device/cuda_graphs.h"
#include "device/driver_heap.h"

/* Whether it is cached for the same stream, and set aside no further than `captured` says. */
static bool is_streams(const mp_extent *extent, mp_stream captured) {
    return mp_extent_is(extent, MP_CACHED) &&
           (extent->owner | (captured - mp_stream_of(captured))) == captured;
}

/* The start of a run that CuPy would have merged, of the stream's cache and its graphs'. */
static mp_extent *find_run(mp_space *space, mp_stream captured, size_t size) {
    MP_FOR_EACH_CACHED(first, space) {
        if (!is_streams(first, captured) || is_streams(first->before, captured)) continue;
        for (mp_extent *last = first; is_streams(last, captured); last = last->after)
            if (last->range.end - first->range.start >= size) return first;
    }
    return NULL;
}

/* A capture takes first what the stream's graphs have already, and then the stream's own cache. */
static mp_extent *fit_for_capture(mp_heap *heap, mp_stream captured, size_t size) {
    mp_owners *cache = mp_cache_of(heap);
    mp_extent *fit = mp_owners_fit(cache, captured, size);
    if (!fit) fit = mp_owners_fit(cache, mp_stream_of(captured), size);
    if (fit) return fit;
    fit = find_run(&heap->space, captured, size);
    if (fit) fit = mp_owners_pass(cache, &heap->space, fit, captured);
    while (fit && mp_length(fit->range) < size)
        fit = mp_owners_pass(cache, &heap->space, fit->after, captured);
    return fit;
}

static mp_extent *fit_for_stream(mp_heap *heap, mp_stream stream, size_t size) {
    mp_owners *cache = mp_cache_of(heap);
    mp_extent *fit = mp_owners_fit(cache, stream, size);
    if (fit) return fit;
    mp_driver_heap_end_graphs(heap, stream | MP_GRAPH_BIT);
    mp_driver_heap_end_graphs(heap, stream | MP_GRAPH_BIT | MP_INPUT_BIT);
    return mp_owners_fit(cache, stream, size);
}

static mp_block take(mp_heap *heap, const mp_demand *demand) {
    mp_take_in_late_frees(heap);
    mp_stream stream = *demand->stream;
    mp_order order = mp_order_for(demand, MP_DEVICE_ALIGNMENT, stream);
    mp_extent *fit = stream & MP_GRAPH_BIT ? fit_for_capture(heap, stream, order.span)
                                           : fit_for_stream(heap, stream, order.span);
    return mp_driver_heap_take(heap, demand, &order, fit);
}

const mp_policy mp_device_policy = {.state_size = sizeof(mp_driver_heap),
                                    .take = take,
                                    .find = mp_driver_heap_find,
                                    .give = mp_driver_heap_give,
                                    .trim = mp_driver_heap_trim,
                                    .destroy = mp_driver_heap_destroy};
