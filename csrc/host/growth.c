#include "host/growth.h"

#include "core/room.h"
#include "host/advice.h"
#include "host/host_heap.h"
#include "host/loose.h"
#include "host/notes.h"
#include "host/pages.h"
#include "host/place.h"
#include "host/prefault.h"
#include "host/retire.h"
#include "host/wakeup.h"
#include "os/bytes.h"
#include "os/libc_heap.h"
#include "os/os.h"
#include "os/sanitizer.h"

#define COPY_SLICE (2 * MP_GRANULE)
#define SMALLEST_HUGE \
    (8 * MP_GRANULE) /* for a growing block, whose last huge page is mostly empty */

static bool extend(mp_heap *heap, mp_extent *block, uintptr_t end, mp_range *fresh) {
    mp_range extra = {block->range.end, end};
    mp_extent *next = block->after;
    if (mp_length(extra) <= mp_cached_length(next)) {
        mp_space_carve(&heap->space, next, extra);
    } else {
        mp_room room = {mp_cached_length(next) ? next->after : next, extra};
        if (!mp_extent_is(room.vacant, MP_VACANT) || end > mp_free_run(room.vacant).end)
            return false;
        mp_range needed = mp_fresh_part(room, heap->space.backend->page_size);
        if (!mp_pages_open(room.vacant, needed)) return false;
        mp_occupy(&heap->space, room, needed);
        *fresh = needed;
    }
    mp_heap_extend(heap, block);
    return true;
}

static bool remap(mp_heap *heap, mp_extent *block, size_t length, bool huge, mp_range *fresh) {
    mp_range old = block->range;
    size_t offset = (uintptr_t)block->address - old.start;
    if (!mp_is_whole_segment(block) && !mp_addresses_allow_segment(heap)) return false;
    mp_prefault_cancel(old);
    /* Uniform advice lets the kernel merge the block's mappings. */
    mp_advise(old, huge);
    /* The old addresses may be malloc's the moment that they are unmapped.  */
    mp_page_map_clear(old);
    mp_unpoison(old.start, mp_length(old));
    uintptr_t start = mp_os_remap(old, length);
    if (start) {
        mp_heap_relocate(heap, block, mp_range_at(start, length));
        block->address = (char *)start + offset;
        *fresh = (mp_range){start + mp_length(old), start + length};
    }
    mp_page_map_set(block->address, (uintptr_t)block, &mp_host_of(heap)->spare_leaf);
    return start;
}

/* Copying to warm pages beats faulting in new ones, if it is not done at every small step. A
 * remapped block is a segment, which merges with nothing, so sizes that malloc would keep in its
 * heap stay in ours. */
static bool is_better_copied(const mp_heap *heap, const mp_extent *block, size_t length) {
    mp_shape shape = {length + MP_MAP_UNIT, heap->space.backend->page_size};
    bool is_rare =
        2 * length >= 3 * mp_length(block->range) || !mp_notes_of(block)->is_copy_for_growth;
    bool stays_in_heap = MP_OS_LINUX && !mp_libc_might_map(length);
    return is_rare && (stays_in_heap || mp_size_index_fit(&heap->space.cached, shape));
}

static bool grow(mp_heap *heap, mp_extent *block, uintptr_t end, bool on_credit) {
    size_t length = end - block->range.start;
    mp_range fresh = {0, 0};
    bool has_own_pages = mp_notes_of(block)->has_own_pages;
    bool has_neighbour = end - block->range.end <= mp_cached_length(block->after);
    bool is_grown;
    if (!has_own_pages || (on_credit && has_neighbour)) {
        is_grown = on_credit && extend(heap, block, end, &fresh);
    } else if (on_credit && is_better_copied(heap, block, length)) {
        is_grown = false;
    } else {
        /* Extending into vacant pages could make two mappings of a block, and a later copy of it.
         */
        bool huge = on_credit && length >= SMALLEST_HUGE && mp_huge_granules_pay();
        is_grown = remap(heap, block, length, huge, &fresh) || extend(heap, block, end, &fresh);
    }
    if (!is_grown) return false;
    mp_cache_keep_to_peak(heap, block, fresh, false);
    if (mp_length(fresh)) mp_wakeup_note_growth(mp_heap_committed(heap), false);
    return true;
}

bool mp_host_resize(mp_heap *heap, mp_extent *block, const mp_demand *demand) {
    if (block->is_loose) return mp_loose_resize(heap, block, demand->size);
    mp_host_heap *host = mp_host_of(heap);
    const mp_backend *backend = heap->space.backend;
    size_t size = demand->size;
    bool has_own_pages = mp_notes_of(block)->has_own_pages;
    if (size <= MP_MAP_UNIT || (!has_own_pages && mp_needs_own_pages(heap, size)) ||
        (size > backend->memory_size && !mp_os_would_grant(size)) ||
        !mp_space_prepare(&heap->space) || !mp_page_map_prepare(&host->spare_leaf))
        return false;
    uintptr_t end = mp_round_up((uintptr_t)block->address + size,
                                has_own_pages ? backend->page_size : MP_ALIGNMENT);
    block->is_plain = false;
    mp_cache_forget_block(heap, block);
    if (size < block->requested) {
        mp_poison((char *)block->address + size, block->requested - size);
        bool is_sparse = mp_credit_shrink(&host->credit, block, size);
        if (end < block->range.end) mp_host_give_tail(heap, block, end, is_sparse);
    } else if (end > block->range.end) {
        mp_grant grant = mp_credit_ask_to_grow(&host->credit, block, demand, heap->used);
        if (!grow(heap, block, end, grant.kind == MP_ON_CREDIT)) return false;
        mp_credit_charge(&host->credit, grant, block, size);
    }
    return true;
}

/* Onto fresh pages, a large block is copied in slices that are then given back, so that it is never
 * held twice; and its pages of zeros, which may never have been touched, are left out. */
void mp_host_copy(const mp_block *to, mp_extent *from, size_t size) {
    enum { STEP = 4096 };
    char *source = from->address;
    char *target = to->extent->address;
    if (size <= COPY_SLICE ||
        mp_length(mp_overlap(to->fresh, mp_range_at((uintptr_t)target, size))) < size) {
        memcpy(target, source, size);
        return;
    }
    for (size_t done = 0, end; done < size; done = end) {
        end = mp_min(mp_round_down((uintptr_t)source + done + COPY_SLICE, MP_GRANULE) -
                         (uintptr_t)source,
                     size);
        for (size_t at = done; at < end; at += STEP)
            if (!mp_is_filled_with(source + at, mp_min(STEP, end - at), 0))
                memcpy(target + at, source + at, mp_min(STEP, end - at));
        mp_range copied =
            mp_inner(mp_range_at((uintptr_t)source + done, end - done), mp_os_page_size());
        if (mp_length(copied)) mp_os_discard(copied);
    }
    from->is_sparse = true;
}
