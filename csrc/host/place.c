/* Where blocks go, and what is done to their pages before they are used. */
#include "core/site.h"
#include "host/host_heap.h"
#include "host/prefault.h"
#include "host/probe.h"
#include "os/bytes.h"
#include "os/sanitizer.h"

#define LEAST_SEGMENT (64 * MP_MIB)
#define MOST_EAGER \
    (12 * MP_MIB) /* larger blocks are faulted in only as they are seen to be written */

/* Operands whose addresses agree in their low bits compete for the same cache sets, and make loads
 * wait for unrelated stores. So blocks start this far apart within the period. */
enum { STAGGER = 13 * 64, STAGGER_PERIOD = 4096 };

/* The extent's size depends on the block's alone, so that a freed one fits the next of its kind. */
static mp_shape shape_of(const mp_heap *heap, const mp_demand *demand, size_t *offset) {
    size_t size = demand->size, page_size = heap->space.backend->page_size;
    *offset = 0;
    if (demand->slab) return (mp_shape){size, demand->alignment, 0};
    if (!mp_has_own_pages(heap, size)) {
        if (size >= 16 * STAGGER_PERIOD) size += (STAGGER - size) % STAGGER_PERIOD;
        return (mp_shape){mp_round_up(mp_max(size, MP_MAP_UNIT), MP_ALIGNMENT), demand->alignment,
                          0};
    }
    *offset =
        mp_round_down((mp_host_of(heap)->stagger += STAGGER) % STAGGER_PERIOD, demand->alignment);
    /* Without remapping, only room to spare keeps repeated growth from being quadratic. */
    if (!MP_OS_LINUX && demand->grown) size += size / 2;
    size += mp_excess(STAGGER_PERIOD, demand->alignment);
    return (mp_shape){mp_round_up(size, page_size), mp_max(demand->alignment, page_size), 0};
}

/* Only granules that are wholly vacant are ever decommitted. */
bool mp_host_commit(mp_heap *heap, const mp_extent *vacant, mp_range fresh) {
    const mp_backend *backend = heap->space.backend;
    mp_range closed = mp_overlap(mp_outer(fresh, MP_GRANULE), mp_inner(vacant->range, MP_GRANULE));
    return !mp_length(closed) || backend->commit(backend, closed);
}

/* A demand, and what its call site's last block leads us to expect. */
typedef struct {
    mp_shape shape;
    bool fills, is_thin;
    size_t unwritten;
} request;

static mp_site site_of_own_segment(mp_space *space, mp_shape shape) {
    mp_extent *vacant = mp_space_reserve(space, mp_round_up(shape.size, MP_GRANULE));
    return vacant ? (mp_site){vacant, mp_range_at(vacant->range.start, shape.size)} : (mp_site){0};
}

static mp_block take_vacant(mp_heap *heap, const request *asked, const mp_demand *demand,
                            bool reuse) {
    mp_shape shape = asked->shape;
    mp_host_heap *host = mp_host_of(heap);
    const mp_backend *backend = heap->space.backend;
    if (shape.size > backend->memory_size && !mp_os_would_grant(shape.size)) return (mp_block){0};
    /* The kernel can grow a block without copying only if it is all one mapping. */
    bool alone = MP_OS_LINUX && demand->grown && demand->size >= MP_GRANULE &&
                 mp_may_add_segment(heap) && !mp_fits_mallocs_heap(heap, demand->size);
    /* Small loans that must be secured would split each new huge page at once. */
    bool may_be_huge =
        !alone && !asked->is_thin && !(host->loans.crowded_at && demand->size < 2 * MP_GRANULE);
    bool speculate = may_be_huge && mp_paging_speculates(&host->paging, demand, asked->fills,
                                                         mp_heap_committed(heap));
    size_t reserved = heap->space.reserved;
    mp_site site =
        alone ? site_of_own_segment(&heap->space, shape)
              : mp_find_site(&heap->space, shape, (mp_siting){reuse, speculate, LEAST_SEGMENT});
    if (heap->space.reserved != reserved) host->address_limit = backend->address_limit(backend);
    if (!site.vacant) return (mp_block){0};
    mp_range fresh = mp_fresh_part(site, speculate ? MP_GRANULE : backend->page_size);
    bool is_eager = speculate && demand->size <= (asked->fills ? MOST_EAGER : 2 * MP_GRANULE) &&
                    mp_paging_is_sure(&host->paging) && !asked->unwritten;
    if (is_eager && mp_length(fresh) == MP_GRANULE)
        fresh.end = mp_max(fresh.end, mp_min(fresh.end + mp_host_lookahead(heap),
                                             mp_round_down(site.vacant->range.end, MP_GRANULE)));
    if (!mp_host_commit(heap, site.vacant, fresh)) return (mp_block){0};
    mp_extent *block = mp_heap_adopt(heap, mp_occupy(&heap->space, site, fresh, 0), demand);
    host->spare += block->spare =
        mp_min(asked->unwritten, mp_length(mp_overlap(fresh, block->range)));
    bool is_huge = may_be_huge && mp_paging_advise(&host->paging, block, demand, fresh, speculate);
    block->is_coarse = is_huge && demand->size <= MP_MOST_PEEKS * MP_GRANULE;
    uintptr_t grown_to = fresh.end;
    fresh = mp_overlap(fresh, block->range);
    fresh = mp_host_keep_to_peak(heap, fresh, reuse && !alone);
    /* Some of the cache beyond the block may just have been released. The program is about to fault
     * in the first granule itself. */
    mp_range ahead = {fresh.start + 1,
                      mp_min(grown_to, block->range.end + mp_cached_length(block->after))};
    /* One written granule says too little about a huge page of 32 or 512 MiB. */
    bool may_choose =
        demand->native && mp_paging_allows_huge(demand) && mp_os_huge_page_size() == MP_GRANULE;
    if (is_eager ? mp_prefault_eagerly(mp_inner(ahead, MP_GRANULE), is_huge)
                 : !alone && !mp_is_short_of_addresses(heap) &&
                       mp_prefault_offer(fresh, is_huge, may_choose))
        heap->needs_tending = host->has_prefault_job = true;
    bool is_timed =
        speculate && is_huge && !block->spare && mp_length(fresh) && fresh.start % MP_GRANULE == 0;
    return (mp_block){block, fresh, .reused = !mp_length(fresh), .is_huge = is_huge,
                      .huge_page_to_time = is_timed ? fresh.start : 0};
}

static mp_block place(mp_heap *heap, const request *asked, const mp_demand *demand, bool cold) {
    mp_shape shape = asked->shape;
    mp_extent *cached = mp_size_index_fit(&heap->space.cached, shape);
    if (!cached || (cold && !mp_has_own_pages(heap, demand->size)))
        return take_vacant(heap, asked, demand, !cold);
    mp_extent *roomiest = mp_size_index_largest(&heap->space.cached);
    if (demand->grown && mp_has_own_pages(heap, demand->size) &&
        mp_place(shape, roomiest->range.start).end <= roomiest->range.end)
        cached = roomiest;
    mp_range range = mp_place(shape, cached->range.start);
    if (!cold) {
        mp_extent *block = mp_space_carve(&heap->space, cached, range);
        return (mp_block){.extent = mp_heap_adopt(heap, block, demand), .reused = true};
    }
    /* As many idle pages go, and where possible the block takes their place. */
    mp_space_release(&heap->space, cached, range); /* whole pages, for so large a block */
    return mp_space_prepare(&heap->space) ? take_vacant(heap, asked, demand, false) : (mp_block){0};
}

/* For a block that malloc would have given untouched pages. */
static bool wants_cold_pages(mp_heap *heap, const mp_demand *demand, uint16_t site, bool fills) {
    mp_host_heap *host = mp_host_of(heap);
    if (!mp_has_own_pages(heap, demand->size)) return mp_loans_decline(host, demand->size);
    /* Room to spare must cost nothing, and warm pages that are too many to expose could not be
     * recalled. */
    if (!MP_OS_LINUX && (demand->grown || demand->size > MP_MOST_EXPOSED)) return true;
    /* The kernel clears only what is touched, so large zeros are its work until some are filled. */
    if (demand->zeroed && demand->size > MP_MOST_EXPOSED && !fills) return true;
    /* Its huge pages would have to be split. */
    if (demand->native && demand->size > MP_GRANULE &&
        host->forecasts.by_site[site] == MP_KEPT_BARE)
        return true;
    return mp_loans_decline(host, demand->size);
}

mp_block mp_host_take(mp_heap *heap, const mp_demand *demand) {
    mp_host_heap *host = mp_host_of(heap);
    if (!mp_space_prepare(&heap->space) || !mp_page_map_prepare(&host->spare_leaf))
        return (mp_block){0};
    size_t offset, peak = host->peak;
    uint16_t site =
        mp_has_own_pages(heap, demand->size) && !demand->slab ? mp_call_site_for(demand->size) : 0;
    uint64_t key = mp_forecast_key(demand->size, site);
    mp_forecast last = mp_forecast_for(&host->forecasts, key);
    bool is_thin = mp_forecast_is_thin(&last),
         is_thin_zeros = is_thin && demand->zeroed && !demand->native;
    if (is_thin) mp_forecast_slot(&host->forecasts, key)->faults_before = mp_os_thread_faults();
    mp_extent *kept = is_thin_zeros ? mp_thin_take(heap, demand->size, site) : NULL;
    if (kept) return (mp_block){kept, kept->range, .reused = true};
    request asked = {shape_of(heap, demand, &offset),
                     mp_forecast_fills(&host->forecasts, site, demand->size), is_thin,
                     last.unwritten};
    bool is_probed = !demand->slab && demand->size >= MP_SMALLEST_PROBED;
    mp_malloc_choice stock =
        is_probed ? mp_model_malloc(&host->malloc_model, demand->size) : MP_WOULD_REUSE_WRITTEN;
    bool would_be_untouched = stock < MP_WOULD_REUSE;
    bool stays_bare = would_be_untouched && asked.unwritten > demand->size / 8 * 7;
    bool cold =
        would_be_untouched && !stays_bare && wants_cold_pages(heap, demand, site, asked.fills);
    mp_block made =
        stays_bare ? take_vacant(heap, &asked, demand, false) : place(heap, &asked, demand, cold);
    mp_extent *block = made.extent;
    if (!block) return made;

    block->address = (char *)block->address + offset;
    mp_page_map_set(block->address, (uintptr_t)block, &host->spare_leaf);
    block->is_coarse |= made.reused;
    block->call_site = site;
    block->is_plain = stock == MP_WOULD_REUSE_WRITTEN && block != host->paging.sample;
    if (demand->zeroed) block->marks |= MP_ZEROED;
    if (demand->grown) block->marks |= MP_COPIED_TO_GROW;
    if (stock == MP_WOULD_MAP) block->marks |= MP_MALLOC_WOULD_MAP;
    if (would_be_untouched && (demand->zeroed || !made.reused)) block->marks |= MP_MAY_BE_SPARSE;
    made.gets_canary = would_be_untouched && !demand->zeroed && mp_grant_canary(heap, block);
    if (stock != MP_WOULD_REUSE_WRITTEN) {
        mp_unpoison(block->address, demand->size);
        bool is_doubted = demand->native && demand->size > MP_MOST_EXPOSED &&
                          host->forecasts.by_site[site] != MP_FILLED;
        made.lazy =
            mp_loans_lend(host, block, mp_bytes_of(block), made.fresh, is_doubted && made.is_huge);
        made.gets_cleared = is_doubted && mp_length(made.lazy);
    }
    if (is_thin_zeros && stock == MP_WOULD_MAP && mp_length(made.fresh) == mp_length(block->range))
        mp_thin_watch(heap, block, mp_follows_first_survey(&last));
    mp_host_note_need(heap);
    if (stock == MP_WOULD_MAP && host->peak >= peak + MP_LEAST_MARGIN)
        host->rises[host->next_rise++ % MP_RISES] = (mp_rise){block, host->peak - peak};
    return made;
}

void mp_host_prepare(const mp_block *block, const mp_demand *demand) {
    if (block->huge_page_to_time) mp_time_huge_fault(mp_range_at(block->huge_page_to_time, 1));
    if (demand->zeroed || block->gets_cleared) {
        mp_range bytes = mp_range_at((uintptr_t)block->extent->address, demand->size);
        mp_range zeros = mp_overlap(block->fresh, bytes);
        if (!mp_length(zeros)) zeros = (mp_range){bytes.end, bytes.end};
        mp_clear_written((mp_range){bytes.start, zeros.start});
        mp_clear_written((mp_range){zeros.end, bytes.end});
    }
    if (mp_length(block->lazy) && !mp_os_free_lazily(block->lazy)) mp_os_discard(block->lazy);
    if (block->gets_canary)
        mp_set_canary(mp_range_at((uintptr_t)block->extent->address, demand->size));
}
