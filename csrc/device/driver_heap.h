/* What the policies for device and pinned memory share: growing, and making room.
 *
 * While there is room the cache only grows, and nothing waits. When there is none, the pool first
 * does what CuPy's would: it waits for the device, and frees the growths that are wholly idle. Only
 * where CuPy's would then fail does it unmap the idle pieces of the others, and last of all cut the
 * block from another owner's cache. So it holds no more than CuPy's, and fits wherever that does.
 *
 * The pool's lock is held throughout, so nothing joins the cache after the wait. */
#ifndef MP_DRIVER_HEAP_H
#define MP_DRIVER_HEAP_H

#include "core/heap.h"
#include "core/table.h"
#include "device/growths.h"
#include "device/owners.h"

/* A policy's state starts with this. */
typedef struct {
    mp_table blocks; /* the live extents, by address */
    mp_owners cache;
} mp_driver_heap;

/* What a demand asks of the space. */
typedef struct {
    size_t size, alignment; /* the alignment is 1 if any extent's start will do */
    size_t span;            /* an extent of this size holds the block wherever it starts */
    size_t growth;       /* how much to grow by if need be: `span`, or more where there is room */
    uint64_t owner;      /* whose the block will be when it is freed */
    uint64_t rest_owner; /* and whose the rest of a growth is */
} mp_order;

/* For an owner whose extents are multiples of `unit`. */
static inline mp_order mp_order_for(const mp_demand *demand, size_t unit, uint64_t owner) {
    size_t size = mp_round_up(mp_max(demand->size, 1), unit);
    size_t padding = mp_excess(demand->alignment, unit);
    return (mp_order){size, padding ? demand->alignment : 1, size + padding, size + padding, owner,
                      owner};
}

static inline const mp_cuda *mp_device_of(const mp_heap *heap) {
    return (const mp_cuda *)heap->space.backend;
}

static inline mp_owners *mp_cache_of(const mp_heap *heap) {
    return &((mp_driver_heap *)heap->state)->cache;
}

/* Cuts the block from `fit`, a cached extent of at least the order's span. Given NULL, it grows. */
mp_block mp_driver_heap_take(mp_heap *heap, const mp_demand *demand, const mp_order *order,
                             mp_extent *fit);

/* If the graphs that `owner` stands for are gone, returns their cache to its stream. */
void mp_driver_heap_end_graphs(mp_heap *heap, uint64_t owner);

/* Entries for a policy's table. A block that is given with no stream keeps its order's owner. */
mp_extent *mp_driver_heap_find(mp_heap *heap, const void *address);
void mp_driver_heap_give(mp_heap *heap, mp_extent *block, const mp_stream *stream);
void mp_driver_heap_trim(mp_heap *heap, bool addresses_too);
void mp_driver_heap_destroy(mp_heap *heap);

#endif
