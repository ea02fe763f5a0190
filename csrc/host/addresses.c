#include "host/addresses.h"

#include "host/host_heap.h"

/* Each hole splits a kernel mapping, and a process may have 65,530. */
#define SMALLEST_HOLE (256 * MP_KIB)
enum { MOST_SEGMENTS = 8192 };

static mp_addresses *addresses_of(const mp_heap *heap) {
    return &mp_host_of(heap)->addresses;
}

bool mp_addresses_are_short(const mp_heap *heap) {
    size_t limit = addresses_of(heap)->limit;
    return limit && limit != SIZE_MAX;
}

bool mp_addresses_allow_segment(const mp_heap *heap) {
    return heap->space.segment_count < MOST_SEGMENTS;
}

void mp_addresses_read_limit(mp_heap *heap) {
    addresses_of(heap)->limit = heap->space.backend->address_limit(heap->space.backend);
}

static size_t idle_bytes(const mp_heap *heap) {
    return mp_heap_cached(heap) + heap->space.vacant.bytes;
}

void mp_addresses_release(mp_heap *heap, bool are_needed) {
    bool holes_too =
        (are_needed || mp_addresses_are_short(heap)) && mp_addresses_allow_segment(heap);
    mp_space_unreserve(&heap->space, holes_too ? SMALLEST_HOLE : SIZE_MAX);
    addresses_of(heap)->segments_kept = heap->space.segment_count;
}

void mp_addresses_tidy(mp_heap *heap) {
    mp_addresses *addresses = addresses_of(heap);
    addresses->segments_kept = mp_min(addresses->segments_kept, heap->space.segment_count);
    if (heap->space.segment_count > 2 * addresses->segments_kept + 16)
        mp_addresses_release(heap, false);
    if (!mp_addresses_are_short(heap)) return;
    addresses->idle_kept = mp_min(addresses->idle_kept, idle_bytes(heap));
    if (idle_bytes(heap) <= addresses->idle_kept + addresses->limit / 16) return;
    mp_cache_empty(heap);
    mp_addresses_release(heap, true);
    addresses->idle_kept = idle_bytes(heap);
}
