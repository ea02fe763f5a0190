/* Resizing: in place if the neighbour is cached, then by the kernel's remapping, and only then by
 * copying. Live data is never moved in a way that could be half done. */
#include <string.h>

#include "core/site.h"
#include "host/host_heap.h"
#include "host/prefault.h"
#include "host/probe.h"
#include "os/bytes.h"
#include "os/sanitizer.h"

#define COPY_SLICE (2 * MP_GRANULE)

static void finish(mp_heap *heap, mp_extent *block, size_t size, mp_range fresh) {
    mp_host_heap *host = mp_host_of(heap);
    mp_range added = {mp_bytes_of(block).end, (uintptr_t)block->address + size};
    mp_revoke_canary(heap, block);
    block->requested = size;
    block->is_plain = false;
    if (mp_length(fresh)) block->marks |= MP_MAY_BE_SPARSE;
    mp_unpoison(added.start, mp_length(added));
    /* malloc too extends a small block over its neighbour's warm pages. */
    mp_range lazy = mp_has_own_pages(heap, size) ? mp_loans_lend(host, block, added, fresh, false)
                                                 : (mp_range){0, 0};
    if (mp_length(lazy) && !mp_os_free_lazily(lazy)) mp_os_discard(lazy);
    if (mp_length(added) && mp_grant_canary(heap, block)) mp_set_canary(added);
    mp_host_note_need(heap);
}

static void shrink(mp_heap *heap, mp_extent *block, uintptr_t end) {
    mp_extent *tail = mp_space_split(&heap->space, block, end);
    tail->stream = 0;
    tail->is_sparse = tail->is_coarse = false;
    tail->requested = tail->call_site = 0;
    tail->spare = mp_min(block->spare, mp_length(tail->range));
    block->spare -= tail->spare;
    mp_poison(end, mp_length(tail->range));
    mp_end_protection(heap, block, tail->range);
    mp_host_retire(heap, tail, block, tail->range);
}

static bool extend(mp_heap *heap, mp_extent *block, uintptr_t end, mp_range *fresh) {
    mp_range extra = {block->range.end, end};
    mp_extent *next = block->after;
    if (mp_length(extra) <= mp_cached_length(next)) {
        mp_space_carve(&heap->space, next, extra);
    } else {
        mp_site site = {mp_cached_length(next) ? next->after : next, extra};
        if (!mp_extent_is(site.vacant, MP_VACANT) || end > mp_free_run(site.vacant).end)
            return false;
        mp_range needed = mp_fresh_part(site, heap->space.backend->page_size);
        if (!mp_host_commit(heap, site.vacant, needed)) return false;
        mp_occupy(&heap->space, site, *fresh = needed, 0);
    }
    mp_space_join(&heap->space, block);
    heap->used += mp_length(extra);
    return true;
}

static bool remap(mp_heap *heap, mp_extent *block, size_t length, mp_range *fresh) {
    mp_host_heap *host = mp_host_of(heap);
    mp_range old = block->range;
    size_t offset = (uintptr_t)block->address - old.start;
    if (!mp_is_whole_segment(block) && !mp_may_add_segment(heap)) return false;
    mp_prefault_cancel(old);
    /* Uniform advice lets the kernel merge the block's mappings. */
    bool huge = mp_paging_suits_growth(&host->paging, length);
    if (huge || !mp_is_whole_segment(block)) mp_paging_set(old, huge);
    /* The old addresses may be malloc's the moment that they are unmapped. */
    mp_page_map_set(block->address, 0, NULL);
    mp_unpoison(old.start, mp_length(old));
    uintptr_t start = mp_os_remap(old, length);
    if (start) {
        mp_space_relocate(&heap->space, block, mp_range_at(start, length));
        heap->used += length - mp_length(old);
        block->address = (char *)start + offset;
        block->marks |= MP_MALLOC_WOULD_MAP;
        *fresh = (mp_range){start + mp_length(old), start + length};
    }
    mp_page_map_set(block->address, (uintptr_t)block, &host->spare_leaf);
    return start;
}

/* Copying to warm pages beats faulting in new ones, if it is not done at every small step. A
 * remapped block is a segment, which merges with nothing, so sizes that malloc would keep in its
 * heap stay in ours. */
static bool is_better_copied(const mp_heap *heap, const mp_extent *block, size_t length) {
    mp_shape shape = {length + MP_MAP_UNIT, heap->space.backend->page_size, 0};
    bool is_rare = 2 * length >= 3 * mp_length(block->range) || !(block->marks & MP_COPIED_TO_GROW);
    bool stays_in_heap = MP_OS_LINUX && mp_fits_mallocs_heap(heap, length);
    return is_rare && (stays_in_heap || mp_size_index_fit(&heap->space.cached, shape));
}

bool mp_host_resize(mp_heap *heap, mp_extent *block, size_t size) {
    mp_host_heap *host = mp_host_of(heap);
    const mp_backend *backend = heap->space.backend;
    bool has_own_pages = mp_has_own_pages(heap, block->requested);
    mp_thin_forget(heap, block);
    if (size <= MP_MAP_UNIT || (!has_own_pages && mp_has_own_pages(heap, size)) ||
        (size > backend->memory_size && !mp_os_would_grant(size)) ||
        !mp_space_prepare(&heap->space) || !mp_page_map_prepare(&host->spare_leaf))
        return false;
    uintptr_t end = mp_round_up((uintptr_t)block->address + size,
                                has_own_pages ? backend->page_size : MP_ALIGNMENT);
    size_t length = end - block->range.start;
    mp_range fresh = {0, 0};
    mp_loans_end(host, block);
    mp_paging_drop_sample(&host->paging, block);
    if (size < block->requested) {
        mp_poison((char *)block->address + size, block->requested - size);
        if (end < block->range.end) shrink(heap, block, end);
    } else if (end > block->range.end) {
        /* Extending into vacant pages could make two mappings of a block, and a later copy of it.
         */
        bool is_warm = end - block->range.end <= mp_cached_length(block->after);
        bool remaps = has_own_pages && !is_warm && !is_better_copied(heap, block, length);
        if (!(remaps && remap(heap, block, length, &fresh)) &&
            !((is_warm || !has_own_pages || remaps) && extend(heap, block, end, &fresh)))
            return false;
        if (mp_length(fresh)) mp_host_keep_to_peak(heap, fresh, false);
    }
    finish(heap, block, size, fresh);
    return true;
}

/* Onto fresh pages, a large block is copied in slices that are then given back, so that it is never
 * held twice; and its pages of zeros, which may never have been touched, are left out. */
void mp_host_copy(const mp_block *to, mp_extent *from, size_t size) {
    enum { STEP = 4096 };
    char *source = from->address, *target = to->extent->address;
    if (size <= COPY_SLICE ||
        mp_length(mp_overlap(to->fresh, mp_range_at((uintptr_t)target, size))) < size) {
        memcpy(target, source, size);
        return;
    }
    target[size - 1] = source[size - 1]; /* over any canary */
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
