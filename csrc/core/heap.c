/* Where blocks go, under the memory rule. */
#include "core/heap.h"

#include "host/prefault.h"
#include "device/driver_heap.h"
#include "core/site.h"

#define LEAST_MARGIN (2 * MP_GRANULE)
/* Each moved granule can be a kernel mapping of its own, and a process may have 65,530. */
#define MOST_MOVED_GRANULES 8192

enum { MOVE_CANDIDATES = 64 };

/* ---- The memory rule ---- */

void mp_heap_forget_peak(mp_heap *heap) {
    mp_space_unreserve(&heap->space, mp_heap_is_short_of_addresses(heap));
    heap->peak_used = mp_heap_committed(heap);
    heap->margin = LEAST_MARGIN;
}

bool mp_heap_book_moves(mp_heap *heap, size_t bytes) {
    size_t moves = heap->move_count + bytes / MP_GRANULE;
    const mp_backend *backend = heap->space.backend;
    /* Under a limit, which may have been set a moment ago, a move can fail half done. */
    if (!backend->move || backend->address_limit(backend) != SIZE_MAX ||
        mp_min(moves, mp_heap_committed(heap) / MP_GRANULE) > MOST_MOVED_GRANULES)
        return false;
    heap->move_count = moves;
    return true;
}

/* Moves up to `bytes` of idle granules to the start of `fresh`, and returns what stays fresh. */
static mp_range move_idle_granules(mp_heap *heap, mp_range fresh, size_t bytes) {
    const mp_backend *backend = heap->space.backend;
    mp_range target = mp_inner(fresh, MP_GRANULE);
    target.end = mp_min(target.end, target.start + mp_round_up(bytes, MP_GRANULE));
    mp_extent *source = TAILQ_FIRST(&heap->space.by_age);
    for (int tries = 0; source && mp_length(target) && tries < MOVE_CANDIDATES; tries++) {
        mp_range idle = mp_inner(source->range, MP_GRANULE);
        size_t wanted = mp_min(mp_length(idle), mp_length(target));
        if (!wanted) {
            source = TAILQ_NEXT(source, by_age);
            continue;
        }
        if (!mp_heap_book_moves(heap, wanted)) break;
        mp_range moved = {idle.end - wanted, idle.end - wanted};
        while (moved.end < idle.end && backend->move(backend, target.start, moved.end)) {
            moved.end += MP_GRANULE;
            fresh.start = target.start += MP_GRANULE;
        }
        if (!mp_length(moved) || !mp_space_release(&heap->space, source, moved)) break;
        source = TAILQ_FIRST(&heap->space.by_age);
    }
    return fresh;
}

static size_t over_budget(const mp_heap *heap) {
    return mp_excess(mp_heap_committed(heap), heap->peak_used + heap->margin);
}

/* A loop whose blocks need more room than the margin allows would pay for it on every turn. So
 * each time that the rule bites without a new peak, the margin widens, up to a bound: quickly
 * if pages were lost, slowly if they were only moved. */
static mp_range apply_memory_rule(mp_heap *heap, mp_range fresh, size_t old_peak, bool may_move) {
    size_t excess = over_budget(heap);
    if (!excess) return fresh;
    if (may_move) fresh = move_idle_granules(heap, fresh, excess);
    size_t released = mp_heap_release(heap, over_budget(heap));
    heap->least_cached = mp_min(heap->least_cached, mp_heap_cached(heap));
    if (heap->peak_used == old_peak) {
        size_t widest = 2 * LEAST_MARGIN + heap->peak_used / 8;
        heap->margin = mp_min(heap->margin + 2 * released + excess / 16, widest);
    }
    return fresh;
}

/* ---- Taking memory ---- */

static bool system_would_grant(const mp_heap *heap, size_t size) {
    const mp_backend *backend = heap->space.backend;
    return size <= backend->memory_size || backend->would_grant(backend, size);
}

static mp_block take_vacant(mp_heap *heap, mp_shape shape, bool zeroed, bool reuse) {
    if (!system_would_grant(heap, shape.size)) return (mp_block){0};
    bool speculate =
        mp_paging_speculates(&heap->paging, shape.size, zeroed, mp_heap_committed(heap));
    mp_site site = mp_find_site(heap, shape, reuse, speculate);
    if (!site.vacant) return (mp_block){0};
    size_t old_peak = heap->peak_used;
    mp_range fresh = mp_fresh_part(site, speculate ? MP_GRANULE : heap->space.backend->page_size);
    mp_extent *block = mp_heap_adopt(heap, mp_occupy(heap, site, fresh, 0));
    block->zeroed = zeroed;
    mp_paging_grew(&heap->paging, block, fresh, speculate);
    fresh = apply_memory_rule(heap, mp_overlap(fresh, block->range), old_peak, reuse);
    return (mp_block){block, fresh, !mp_length(fresh)};
}

static mp_block take_sparse_zeros(mp_heap *heap, mp_shape shape, mp_sparse_block *entry) {
    size_t page_size = heap->space.backend->page_size;
    if (entry->extent) return (mp_block){entry->extent, mp_inner(entry->extent->range, page_size), true};
    mp_site site = mp_find_site(heap, shape, false, false);
    if (!site.vacant) return (mp_block){0};
    size_t old_peak = heap->peak_used;
    mp_range fresh = mp_fresh_part(site, page_size);
    entry->extent = mp_heap_adopt(heap, mp_occupy(heap, site, fresh, 0));
    entry->extent->zeroed = entry->extent->unproven = true;
    apply_memory_rule(heap, fresh, old_peak, false);
    return (mp_block){entry->extent, site.block, false};
}

mp_block mp_heap_take(mp_heap *heap, mp_shape shape, mp_purpose purpose) {
    mp_heap_release_hollow(heap);
    if (!mp_space_prepare(&heap->space)) return (mp_block){0};
    if (!heap->space.backend->demand_paged) return mp_driver_heap_take(heap, shape, NULL, true);
    bool zeroed = purpose == MP_FOR_ZEROS;
    if (zeroed && shape.size >= MP_SMALLEST_SPARSE_ZEROS && !mp_heap_is_short_of_addresses(heap)) {
        mp_sparse_block *entry = mp_sparse_zeros_find(&heap->sparse_zeros, shape.size);
        if (entry) return take_sparse_zeros(heap, shape, entry);
    }
    bool reuse = purpose == MP_FOR_ANYTHING ||
                 (zeroed && !mp_paging_wants_vacant_zeros(&heap->paging, shape.size));
    mp_extent *cached = reuse ? mp_size_index_fit(&heap->space.cached, shape) : NULL;
    if (!cached) {
        mp_block made = take_vacant(heap, shape, zeroed, reuse);
        if (purpose != MP_FOR_MOVED_PAGES && !mp_heap_is_short_of_addresses(heap))
            mp_prefault_follow(made.fresh);
        return made;
    }

    mp_extent *block = mp_heap_carve(heap, cached, shape);
    block->zeroed = zeroed;
    block->unproven = zeroed && shape.size >= MP_GIANT; /* to learn whether filling it paid */
    return (mp_block){.extent = block, .reused = true};
}

static bool extend(mp_heap *heap, mp_extent *block, size_t size) {
    mp_range extra = {block->range.end, block->range.start + size}, fresh = {0, 0};
    mp_extent *next = block->after;
    bool speculate = false;
    if (mp_length(extra) <= mp_cached_length(next)) {
        mp_space_carve(&heap->space, next, extra);
    } else {
        mp_extent *vacant = mp_cached_length(next) ? next->after : next;
        if (!mp_extent_is(vacant, MP_VACANT) || extra.end > mp_free_run(vacant).end ||
            !system_would_grant(heap, size))
            return false;
        speculate = mp_paging_speculates(&heap->paging, size, false, mp_heap_committed(heap));
        mp_site site = {vacant, extra};
        fresh = mp_fresh_part(site, speculate ? MP_GRANULE : heap->space.backend->page_size);
        mp_occupy(heap, site, fresh, 0);
    }
    mp_space_join(&heap->space, block);
    size_t old_peak = heap->peak_used;
    mp_heap_count_use(heap, mp_length(extra));
    if (mp_length(fresh)) {
        mp_paging_grew(&heap->paging, block, fresh, speculate);
        apply_memory_rule(heap, mp_overlap(fresh, extra), old_peak, true);
    }
    return true;
}

bool mp_heap_resize_in_place(mp_heap *heap, mp_extent *block, size_t size) {
    if (size == mp_length(block->range)) return true;
    mp_heap_release_hollow(heap);
    if (!mp_space_prepare(&heap->space)) return false;
    if (size > mp_length(block->range)) return extend(heap, block, size);
    mp_heap_shrink(heap, block, size);
    return true;
}

bool mp_heap_init(mp_heap *heap, const mp_backend *backend, bool solid) {
    heap->margin = LEAST_MARGIN;
    heap->address_limit = heap->ceiling = SIZE_MAX;
    mp_space_init(&heap->space, backend, solid || !backend->reserve);
    return mp_block_table_init(&heap->blocks);
}

void mp_heap_destroy(mp_heap *heap) {
    mp_driver_heap_await_all(heap);
    mp_space_destroy(&heap->space);
    mp_block_table_destroy(&heap->blocks);
}
