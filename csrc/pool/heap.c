#include "pool/heap.h"

#include "pool/sanitizer.h"

#define LEAST_MARGIN (2 * MP_GRANULE)
#define SMALLEST_SEGMENT (256 * MP_MIB)
#define MOST_SEGMENT_SLACK (64 * MP_GIB)
/* Each moved granule can be a kernel mapping of its own, and a process may have 65,530. */
#define MOST_MOVED_GRANULES 8192

enum { MOVE_CANDIDATES = 64 };

static bool addresses_are_scarce(const mp_heap *heap) { return heap->address_limit != SIZE_MAX; }

static inline void count_use(mp_heap *heap, size_t bytes) {
    heap->used += bytes;
    heap->peak_used = mp_max(heap->peak_used, heap->used);
    heap->recent_peak = mp_max(heap->recent_peak, heap->used);
    heap->least_cached = mp_min(heap->least_cached, mp_heap_cached(heap));
}

/* ---- Giving memory back ---- */

size_t mp_heap_release(mp_heap *heap, size_t bytes) {
    size_t released = 0;
    for (mp_extent *oldest; released < bytes && (oldest = TAILQ_FIRST(&heap->space.by_age));) {
        mp_range pages = mp_space_pages_in(&heap->space, oldest);
        /* From the top, since blocks are taken from the bottom, and without splitting a huge
         * page. */
        uintptr_t cut = mp_round_down(mp_excess(pages.end, bytes - released), MP_GRANULE);
        pages.start = mp_max(pages.start, cut);
        if (!mp_space_release(&heap->space, oldest, pages)) break;
        released += mp_length(pages);
    }
    heap->least_cached = mp_excess(heap->least_cached, released);
    return released;
}

void mp_heap_forget_peak(mp_heap *heap) {
    mp_space_unreserve(&heap->space, addresses_are_scarce(heap));
    heap->peak_used = mp_heap_committed(heap);
    heap->margin = LEAST_MARGIN;
}

/* The cache leaves room for the rest of the program: it shrinks as memory fills up. */
static inline size_t cache_ceiling(const mp_heap *heap) {
    size_t memory = heap->space.backend->memory_size;
    return mp_max(mp_min(memory / 4, mp_excess(memory / 4 * 3, heap->used) / 2), memory / 64);
}

/* Other allocators cannot ask us for addresses, so under a limit we hold few idle ones. */
static void shed_idle_addresses(mp_heap *heap) {
    size_t idle = mp_heap_cached(heap) + heap->space.vacant.bytes;
    size_t allowed = heap->idle_addresses_kept + heap->address_limit / 16;
    if (idle > allowed) {
        mp_heap_release(heap, SIZE_MAX);
        mp_space_unreserve(&heap->space, true);
        idle = mp_heap_cached(heap) + heap->space.vacant.bytes;
        heap->idle_addresses_kept = idle;
    }
    heap->idle_addresses_kept = mp_min(heap->idle_addresses_kept, idle);
}

static inline void retire(mp_heap *heap, mp_extent *extent) {
    mp_range range = extent->range;
    bool keep = !extent->unproven || mp_paging_worth_caching(&heap->paging, extent);
    heap->used -= mp_length(range);
    mp_extent *cached = mp_space_settle(&heap->space, extent, MP_CACHED);
    if (!keep) {
        range = mp_overlap(mp_outer(range, heap->space.backend->page_size),
                           mp_space_pages_in(&heap->space, cached));
        if (mp_length(range)) mp_space_release(&heap->space, cached, range);
    }
    size_t surplus = mp_excess(mp_heap_cached(heap), cache_ceiling(heap));
    if (surplus) mp_heap_release(heap, surplus);
    if (addresses_are_scarce(heap)) shed_idle_addresses(heap);
}

void mp_heap_give(mp_heap *heap, mp_extent *block) {
    mp_block_table_remove(&heap->blocks, block);
    retire(heap, block);
}

/* ---- The memory rule ---- */

bool mp_heap_book_moves(mp_heap *heap, size_t bytes) {
    size_t moves = heap->move_count + bytes / MP_GRANULE;
    if (addresses_are_scarce(heap) ||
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
 * each time that the rule bites below the peak, the margin widens a little, up to a bound. */
static mp_range apply_memory_rule(mp_heap *heap, mp_range fresh, bool may_move) {
    size_t excess = over_budget(heap);
    if (!excess) return fresh;
    if (may_move) fresh = move_idle_granules(heap, fresh, excess);
    size_t released = mp_heap_release(heap, over_budget(heap));
    heap->least_cached = mp_min(heap->least_cached, mp_heap_cached(heap));
    if (heap->used < heap->peak_used) {
        size_t widest = 2 * LEAST_MARGIN + heap->peak_used / 8;
        heap->margin = mp_min(heap->margin + released / 2 + excess / 16, widest);
    }
    return fresh;
}

/* ---- Taking memory ---- */

static mp_extent *reserve_segment(mp_heap *heap, size_t needed) {
    mp_space *space = &heap->space;
    needed = mp_round_up(needed, MP_GRANULE);
    heap->address_limit = space->backend->address_limit(space->backend);
    /* Spare addresses let blocks merge and grow in place, and keep the segments few. */
    size_t size = needed + mp_min(mp_max(3 * needed, space->reserved), MOST_SEGMENT_SLACK);
    size = mp_max(size, SMALLEST_SEGMENT);
    if (addresses_are_scarce(heap))
        size = mp_max(needed, mp_min(size, mp_round_up(heap->address_limit / 64, MP_GRANULE)));
    mp_extent *vacant = mp_space_reserve(space, size);
    return vacant || size == needed ? vacant : mp_space_reserve(space, needed);
}

static size_t cached_length(const mp_extent *extent) {
    return mp_extent_is(extent, MP_CACHED) ? mp_length(extent->range) : 0;
}

/* A vacant extent together with the cached ones on either side. */
static mp_range free_run(const mp_extent *vacant) {
    return (mp_range){vacant->range.start - cached_length(vacant->before),
                      vacant->range.end + cached_length(vacant->after)};
}

typedef struct {
    mp_extent *vacant; /* NULL if there is no room */
    mp_range block;    /* lies in the free run of `vacant` */
} site;

/* A site that starts in the cached extent below `vacant`, if the block fits there. */
static site site_below(mp_extent *vacant, mp_shape shape, bool speculate) {
    if (!mp_extent_is(vacant, MP_VACANT) || !cached_length(vacant->before)) return (site){0};
    if (speculate && vacant->range.start % MP_GRANULE) return (site){0};
    mp_range run = free_run(vacant), block = mp_place(shape, run.start);
    bool straddles = block.start < vacant->range.start && vacant->range.start < block.end;
    return straddles && block.end <= run.end ? (site){vacant, block} : (site){0};
}

/* Finds room for a block that no cached extent holds, reusing as much cache as it can. */
static site find_site(mp_heap *heap, mp_shape shape, bool reuse, bool speculate) {
    mp_space *space = &heap->space;
    mp_extent *largest = reuse ? mp_size_index_largest(&space->cached) : NULL;
    site found = largest ? site_below(largest->after, shape, speculate) : (site){0};
    if (found.vacant) return found;

    mp_shape room = shape;
    if (speculate) {
        room.alignment = mp_max(shape.alignment, MP_GRANULE);
        room.size = mp_round_up(shape.offset + shape.size, MP_GRANULE) - shape.offset;
    }
    mp_extent *vacant = mp_size_index_fit(&space->vacant, room);
    if (!vacant) {
        size_t lead = room.offset + mp_excess(room.alignment, MP_GRANULE);
        vacant = reserve_segment(heap, lead + room.size);
        if (!vacant) return found;
    }
    if (reuse && (found = site_below(vacant, shape, speculate)).vacant) return found;
    uintptr_t start = mp_place(room, vacant->range.start).start;
    return (site){vacant, {start, start + shape.size}};
}

/* Makes a site live. `*fresh` is the memory that was vacant, which may reach beyond the block. */
static mp_extent *occupy(mp_heap *heap, site where, bool speculate, mp_range *fresh) {
    mp_space *space = &heap->space;
    size_t unit = speculate ? MP_GRANULE : space->backend->page_size;
    *fresh = mp_overlap(mp_outer(where.block, unit), where.vacant->range);
    mp_poison(fresh->start, mp_length(*fresh));
    mp_extent *run = mp_space_settle(space, mp_space_carve(space, where.vacant, *fresh), MP_CACHED);
    return mp_space_carve(space, run, where.block);
}

static bool system_would_grant(const mp_heap *heap, size_t size) {
    const mp_backend *backend = heap->space.backend;
    return size <= backend->memory_size || backend->would_grant(backend, size);
}

static mp_block take_vacant(mp_heap *heap, mp_shape shape, bool zeroed, bool reuse) {
    if (!system_would_grant(heap, shape.size)) return (mp_block){0};
    bool speculate =
        mp_paging_speculates(&heap->paging, shape.size, zeroed, mp_heap_committed(heap));
    site where = find_site(heap, shape, reuse, speculate);
    if (!where.vacant) return (mp_block){0};
    mp_range fresh;
    mp_extent *block = occupy(heap, where, speculate, &fresh);
    block->zeroed = zeroed;
    count_use(heap, shape.size);
    mp_paging_grew(&heap->paging, block, fresh, speculate);
    mp_block_table_add(&heap->blocks, block);
    return (mp_block){block, apply_memory_rule(heap, mp_overlap(fresh, block->range), reuse)};
}

mp_block mp_heap_take(mp_heap *heap, mp_shape shape, mp_purpose purpose) {
    if (!mp_space_prepare(&heap->space)) return (mp_block){0};
    bool zeroed = purpose == MP_FOR_ZEROS;
    bool reuse = purpose == MP_FOR_ANYTHING ||
                 (zeroed && !mp_paging_wants_vacant_zeros(&heap->paging, shape.size));
    mp_extent *cached = reuse ? mp_size_index_fit(&heap->space.cached, shape) : NULL;
    if (!cached) return take_vacant(heap, shape, zeroed, reuse);

    mp_extent *block = mp_space_carve(&heap->space, cached, mp_place(shape, cached->range.start));
    block->zeroed = zeroed;
    block->unproven = zeroed && shape.size >= MP_GIANT; /* to learn whether filling it paid */
    count_use(heap, shape.size);
    mp_block_table_add(&heap->blocks, block);
    return (mp_block){block, {0, 0}};
}

static bool extend(mp_heap *heap, mp_extent *block, size_t size) {
    mp_range extra = {block->range.end, block->range.start + size}, fresh = {0, 0};
    mp_extent *next = block->after;
    bool speculate = false;
    if (mp_length(extra) <= cached_length(next)) {
        mp_space_carve(&heap->space, next, extra);
    } else {
        mp_extent *vacant = cached_length(next) ? next->after : next;
        if (!mp_extent_is(vacant, MP_VACANT) || extra.end > free_run(vacant).end ||
            !system_would_grant(heap, size))
            return false;
        speculate = mp_paging_speculates(&heap->paging, size, false, mp_heap_committed(heap));
        occupy(heap, (site){vacant, extra}, speculate, &fresh);
    }
    mp_space_join(&heap->space, block);
    count_use(heap, mp_length(extra));
    if (mp_length(fresh)) {
        mp_paging_grew(&heap->paging, block, fresh, speculate);
        apply_memory_rule(heap, mp_overlap(fresh, extra), true);
    }
    return true;
}

bool mp_heap_resize_in_place(mp_heap *heap, mp_extent *block, size_t size) {
    if (size == mp_length(block->range)) return true;
    if (!mp_space_prepare(&heap->space)) return false;
    if (size > mp_length(block->range)) return extend(heap, block, size);
    mp_extent *tail = mp_space_split(&heap->space, block, block->range.start + size);
    tail->unproven = block->unproven;
    tail->zeroed = false;
    retire(heap, tail);
    return true;
}

bool mp_heap_init(mp_heap *heap, const mp_backend *backend) {
    heap->margin = LEAST_MARGIN;
    heap->address_limit = SIZE_MAX;
    mp_space_init(&heap->space, backend);
    return mp_block_table_init(&heap->blocks);
}

void mp_heap_destroy(mp_heap *heap) {
    mp_space_destroy(&heap->space);
    mp_block_table_destroy(&heap->blocks);
}
