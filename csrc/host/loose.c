#include "host/loose.h"

#include <stdlib.h>

#include "core/state.h"
#include "host/advice.h"
#include "host/host_heap.h"
#include "os/libc_heap.h"
#include "os/sanitizer.h"

#define MALLOC_ALIGNMENT ((size_t)16)

/* The thread stays inside the pool, so its calls to malloc are passed on. */
static void drop_lock(mp_heap *heap) {
    mp_step_inside();
    mp_unlock(mp_pool_of(heap));
}

static void retake_lock(mp_heap *heap) {
    mp_lock(mp_pool_of(heap));
    mp_step_outside();
}

static void free_unlocked(mp_heap *heap, void *start) {
    drop_lock(heap);
    free(start);
    retake_lock(heap);
}

static void enter_in_map(mp_heap *heap, mp_extent *block, mp_map_entry **spare) {
    mp_page_map_set(block->address, (uintptr_t)block | mp_exactly_at(block->address), spare);
}

static size_t padding_for(size_t alignment) {
    return mp_excess(alignment, MALLOC_ALIGNMENT);
}

mp_block mp_loose_take(mp_heap *heap, const mp_demand *demand) {
    size_t length = mp_max(demand->size, MP_MAP_UNIT) + padding_for(demand->alignment);
    drop_lock(heap);
    void *start = demand->zeroed ? calloc(length, 1) : malloc(length);
    mp_range range = mp_range_at((uintptr_t)start, length);
    if (start) mp_advise_like_numpy(demand, range.start, range);
    retake_lock(heap);
    if (!start) return (mp_block){0};

    mp_map_entry **spare = &mp_host_of(heap)->spare_leaf;
    mp_extent *block = mp_page_map_prepare(spare) ? mp_heap_adopt_loose(heap, range, demand) : NULL;
    if (!block) {
        free_unlocked(heap, start);
        return (mp_block){0};
    }
    block->address = (void *)mp_round_up(range.start, demand->alignment);
    enter_in_map(heap, block, spare);
    return (mp_block){.extent = block, .fresh = demand->zeroed ? range : (mp_range){0, 0}};
}

bool mp_loose_resize(mp_heap *heap, mp_extent *block, size_t size) {
    size_t offset = (uintptr_t)block->address - block->range.start;
    size_t alignment = block->is_native ? MALLOC_ALIGNMENT : MP_ALIGNMENT;
    size_t length = size + mp_max(offset, padding_for(alignment));
    size_t kept = mp_min(size, block->requested);
    /* Once the block has moved, nothing may fail. Others can use the heap's spare leaf meanwhile.
     */
    mp_map_entry **shared_spare = &mp_host_of(heap)->spare_leaf;
    if (size <= MP_MAP_UNIT || !mp_page_map_prepare(shared_spare)) return false;
    mp_map_entry *spare = NULL;
    mp_page_map_pass_spare(shared_spare, &spare);
    mp_page_map_set(block->address, 0, NULL);

    drop_lock(heap);
    char *start = realloc((void *)block->range.start, length);
    if (start && (uintptr_t)(start + offset) % alignment) {
        size_t aligned = mp_round_up((uintptr_t)start, alignment) - (uintptr_t)start;
        memmove(start + aligned, start + offset, kept);
        offset = aligned;
    }
    retake_lock(heap);

    if (start) {
        mp_heap_relocate(heap, block, mp_range_at((uintptr_t)start, length));
        block->address = start + offset;
    }
    enter_in_map(heap, block, &spare);
    mp_page_map_pass_spare(&spare, shared_spare);
    return start;
}

void mp_loose_give(mp_heap *heap, mp_extent *block) {
    mp_range range = block->range;
    mp_page_map_set(block->address, 0, NULL);
    mp_heap_forget_loose(heap, block);
    mp_unpoison(range.start, mp_length(range));
    free_unlocked(heap, (void *)range.start);
    mp_libc_follow_free(mp_length(range));
}
