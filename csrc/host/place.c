#include "host/place.h"

#include "core/room.h"
#include "core/thread_cache.h"
#include "host/advice.h"
#include "host/fault_cost.h"
#include "host/host_heap.h"
#include "host/loose.h"
#include "host/notes.h"
#include "host/pages.h"
#include "host/prefault.h"
#include "host/wakeup.h"
#include "os/bytes.h"
#include "os/libc_heap.h"
#include "os/os.h"

#define LEAST_SEGMENT (64 * MP_MIB)
/* A program with only a few small arrays should not pay for a whole granule. */
#define LEAST_FOR_HUGE_PAGES (4 * MP_MIB)
/* Larger blocks are faulted in only as they are seen to be written. */
#define MOST_EAGER (12 * MP_MIB)

/* Operands whose addresses agree in their low bits compete for the same cache sets, and make loads
 * wait for unrelated stores. So blocks start this far apart within the period. */
enum { STAGGER = 13 * 64, STAGGER_PERIOD = 4096 };

/* The extent's size depends on the block's alone, so that a freed one fits the next of its kind. */
static mp_shape shape_of(const mp_heap *heap, const mp_demand *demand, bool has_own_pages) {
    size_t size = demand->size;
    size_t alignment = mp_max(demand->alignment, MP_ALIGNMENT);
    size_t page_size = heap->space.backend->page_size;
    if (!has_own_pages) {
        if (size >= 16 * STAGGER_PERIOD && !demand->internal)
            size += (STAGGER - size) % STAGGER_PERIOD;
        return (mp_shape){mp_round_up(mp_max(size, MP_MAP_UNIT), MP_ALIGNMENT), alignment};
    }
    /* Without remapping, only room to spare keeps repeated growth from being quadratic. */
    if (!MP_OS_LINUX && demand->grown) size += size / 2;
    size += mp_excess(STAGGER_PERIOD, alignment);
    return (mp_shape){mp_round_up(size, page_size), mp_max(alignment, page_size)};
}

static size_t next_offset(mp_heap *heap, const mp_demand *demand) {
    mp_host_heap *host = mp_host_of(heap);
    host->stagger += STAGGER;
    return mp_round_down(host->stagger % STAGGER_PERIOD, mp_max(demand->alignment, MP_ALIGNMENT));
}

/* The kernel can grow a block without copying only if it is all one mapping. */
static bool needs_own_segment(const mp_heap *heap, const mp_demand *demand) {
    return MP_OS_LINUX && demand->grown && demand->size >= MP_GRANULE &&
           mp_libc_might_map(demand->size) && mp_addresses_allow_segment(heap);
}

static mp_room find_room(mp_heap *heap, mp_shape shape, mp_room_terms terms, bool alone) {
    mp_space *space = &heap->space;
    size_t reserved = space->reserved;
    mp_room room = {0};
    if (shape.size > space->backend->memory_size && !mp_os_would_grant(shape.size)) return room;
    if (alone) {
        room.vacant = mp_space_reserve(space, mp_round_up(shape.size, MP_GRANULE));
        if (room.vacant) room.block = mp_range_at(room.vacant->range.start, shape.size);
    } else {
        room = mp_find_room(space, shape, terms);
    }
    if (space->reserved != reserved) mp_addresses_read_limit(heap);
    return room;
}

/* On credit, the block takes in any cache that adjoins it, and the heap grows by huge pages. */
static mp_block take_vacant(mp_heap *heap, mp_shape shape, const mp_demand *demand,
                            mp_grant grant) {
    bool alone = needs_own_segment(heap, demand);
    bool is_warm = grant.kind == MP_ON_CREDIT && !alone;
    bool is_huge = is_warm && mp_huge_granules_pay() &&
                   mp_heap_committed(heap) + demand->size >= LEAST_FOR_HUGE_PAGES;
    mp_room room = find_room(heap, shape, (mp_room_terms){is_warm, is_huge, LEAST_SEGMENT}, alone);
    if (!room.vacant) return (mp_block){0};
    mp_range added = mp_fresh_part(room, is_huge ? MP_GRANULE : heap->space.backend->page_size);
    if (!mp_pages_open(room.vacant, added)) return (mp_block){0};
    mp_extent *block = mp_heap_adopt(heap, mp_occupy(&heap->space, room, added), demand);
    if (is_huge) {
        mp_advise(mp_inner(added, MP_GRANULE), true);
    } else if (!alone) {
        is_huge = mp_advise_like_numpy(demand, block->range.start, added);
    }
    mp_range fresh = mp_cache_keep_to_peak(heap, block, mp_overlap(added, block->range), is_warm);

    /* The first granule is faulted in by this thread, and the janitor may help with the rest. */
    uintptr_t first = mp_round_up(fresh.start, MP_GRANULE);
    if (is_warm && is_huge && first < fresh.end) mp_plan_timed_fault(first);
    mp_range ahead = {fresh.start + 1,
                      mp_min(added.end, block->range.end + mp_cached_length(block->after))};
    bool is_eager =
        is_warm && is_huge && demand->size <= MOST_EAGER && 8 * grant.expected >= 7 * demand->size;
    bool has_job = is_eager ? mp_prefault_eagerly(mp_inner(ahead, MP_GRANULE))
                            : !alone && !mp_addresses_are_short(heap) &&
                                  mp_prefault_offer(fresh, !is_huge && demand->native);
    mp_wakeup_note_growth(mp_heap_committed(heap), has_job);
    return (mp_block){block, fresh, .reused = !mp_length(fresh)};
}

static mp_block take_cached(mp_heap *heap, mp_shape shape, const mp_demand *demand) {
    mp_extent *cached = mp_size_index_fit(&heap->space.cached, shape);
    if (!cached) return (mp_block){0};
    if (demand->grown && mp_needs_own_pages(heap, demand->size)) {
        mp_extent *roomiest = mp_size_index_largest(&heap->space.cached);
        if (mp_place(shape, roomiest->range.start).end <= roomiest->range.end) cached = roomiest;
    }
    mp_extent *block = mp_space_carve(&heap->space, cached, mp_place(shape, cached->range.start));
    mp_heap_adopt(heap, block, demand);
    mp_cache_keep_to_peak(heap, block, (mp_range){0, 0}, false);
    return (mp_block){.extent = block, .reused = true};
}

static mp_block take_pages(mp_heap *heap, mp_shape shape, const mp_demand *demand, mp_grant grant) {
    bool is_warm = grant.kind == MP_ON_CREDIT;
    mp_block made = is_warm ? take_cached(heap, shape, demand) : (mp_block){0};
    if (made.extent) return made;
    mp_thread_caches_recall_large(mp_pool_of(heap));
    if (!mp_space_prepare(&heap->space)) return made;
    if (is_warm) made = take_cached(heap, shape, demand);
    return made.extent ? made : take_vacant(heap, shape, demand, grant);
}

mp_block mp_host_take(mp_heap *heap, const mp_demand *demand) {
    mp_host_heap *host = mp_host_of(heap);
    mp_grant grant = mp_credit_ask(&host->credit, demand, heap->used);
    if (grant.kind == MP_DECLINED) {
        mp_cache_lower_peak(heap, grant.expected);
        return mp_loose_take(heap, demand);
    }
    if (!mp_space_prepare(&heap->space) || !mp_page_map_prepare(&host->spare_leaf))
        return (mp_block){0};
    bool has_own_pages = !demand->internal && mp_needs_own_pages(heap, demand->size);
    mp_block made = take_pages(heap, shape_of(heap, demand, has_own_pages), demand, grant);
    mp_extent *block = made.extent;
    if (!block) return made;

    if (has_own_pages) block->address = (char *)block->address + next_offset(heap, demand);
    mp_page_map_set(block->address, (uintptr_t)block, &host->spare_leaf);
    mp_credit_charge(&host->credit, grant, block, demand->size);
    mp_notes *notes = mp_notes_of(block);
    notes->has_own_pages = has_own_pages;
    notes->is_copy_for_growth = demand->grown;
    notes->may_be_protected = !demand->internal && mp_libc_might_map(demand->size);
    block->is_plain = grant.kind == MP_ON_CREDIT && grant.site && !notes->may_be_protected;
    return made;
}

/* Where calloc would have mapped the block, pages that were never written must stay so. */
static void clear_part(mp_range part, size_t block_size) {
    if (mp_libc_might_map(block_size)) {
        mp_clear_written(part);
    } else {
        memset((void *)part.start, 0, mp_length(part));
    }
}

void mp_host_clear(const mp_block *block, size_t size) {
    mp_range bytes = mp_range_at((uintptr_t)block->extent->address, size);
    mp_range zeros = mp_overlap(block->fresh, bytes);
    if (!mp_length(zeros)) zeros = (mp_range){bytes.end, bytes.end};
    clear_part((mp_range){bytes.start, zeros.start}, size);
    clear_part((mp_range){zeros.end, bytes.end}, size);
}
