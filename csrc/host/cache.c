/* What becomes of freed blocks: which are cached, and when the cache is given back. */
#include "host/host_heap.h"
#include "host/probe.h"
#include "os/sanitizer.h"

/* Each hole in the addresses, and each moved granule, can be a kernel mapping of its own, and a
 * process may have 65,530. */
#define SMALLEST_HOLE (256 * MP_KIB)
enum { MOST_MOVED_GRANULES = 8192, MOVE_CANDIDATES = 64 };

size_t mp_host_release(mp_heap *heap, size_t bytes) {
    mp_host_heap *host = mp_host_of(heap);
    size_t committed = mp_heap_committed(heap),
           released = mp_space_release_oldest(&heap->space, bytes);
    if (!released) return 0;
    host->least_cached = mp_excess(host->least_cached, released);
    /* Releasing maps anew, so the moved granules among these pages merge again. */
    host->moved_granules -= host->moved_granules * released / committed;
    return released;
}

/* ---- Keeping to the peak ---- */

size_t mp_host_margin(const mp_heap *heap) {
    return MP_LEAST_MARGIN + mp_max(mp_host_of(heap)->extra_margin, mp_host_lookahead(heap));
}

/* Among the pool's own blocks, what malloc would have kept is always allowed. */
size_t mp_host_allowance(const mp_heap *heap) {
    return mp_max(mp_host_margin(heap), mp_host_of(heap)->malloc_model.written_bytes);
}

static size_t over_budget(const mp_heap *heap) {
    return mp_excess(mp_host_needed(heap) + mp_heap_cached(heap),
                     mp_host_of(heap)->peak + mp_host_allowance(heap));
}

/* Moves up to `bytes` of idle granules to the start of `fresh`, and returns what stays fresh. */
static mp_range move_idle_granules(mp_heap *heap, mp_range fresh, size_t bytes) {
    mp_host_heap *host = mp_host_of(heap);
    mp_range target = mp_inner(fresh, MP_GRANULE);
    target.end = mp_min(target.end, target.start + mp_round_up(bytes, MP_GRANULE));
    host->moved_granules = mp_min(host->moved_granules, mp_heap_committed(heap) / MP_GRANULE);
    /* Beyond a limit on addresses, which may have been set a moment ago, a move leaves a hole. */
    if (!MP_OS_LINUX || !mp_length(target) || host->moved_granules > MOST_MOVED_GRANULES ||
        !mp_os_would_grant(4 * MP_GRANULE))
        return fresh;
    mp_link *next = heap->space.by_age.first;
    for (int tries = 0; next && mp_length(target) && tries < MOVE_CANDIDATES; tries++) {
        mp_extent *source = MP_ITEM(next, mp_extent, by_age);
        mp_range idle = mp_inner(source->range, MP_GRANULE);
        size_t wanted =
            mp_min(mp_min(mp_length(idle), mp_length(target)), MOST_MOVED_GRANULES * MP_GRANULE);
        next = next->next;
        if (!wanted) continue;
        mp_range moved = {idle.end - wanted, idle.end - wanted};
        for (; moved.end < idle.end; moved.end += MP_GRANULE) {
            /* Even a move that fails may have brought some pages. */
            fresh.start = target.start += MP_GRANULE;
            if (!mp_os_move(target.start - MP_GRANULE, mp_range_at(moved.end, MP_GRANULE))) break;
            host->moved_granules++;
        }
        if (!mp_length(moved) || !mp_space_release(&heap->space, source, moved) ||
            moved.end < idle.end)
            break;
        next = heap->space.by_age.first;
    }
    return fresh;
}

/* As the peak rises, loans and malloc's free memory make way for it. Either may yet be used, so no
 * more is taken than is owed. */
static void make_way(mp_host_heap *host) {
    if (host->unpaid_rise < MP_LEAST_MARGIN) return;
    host->owed_by_malloc =
        mp_placeholders_add(&host->placeholders, host->owed_by_malloc + host->unpaid_rise);
    for (mp_recall recall;
         host->unpaid_rise && mp_loans_recall(host, 0, host->unpaid_rise, &recall);)
        host->unpaid_rise = mp_excess(host->unpaid_rise, mp_loans_reclaim(&recall));
    host->unpaid_rise = 0;
}

/* A loop whose blocks need more room than the margin allows would pay for it on every turn. So each
 * time that the rule bites without a new peak, the margin widens, up to a bound: quickly if pages
 * were lost, slowly if they were only moved. */
mp_range mp_host_keep_to_peak(mp_heap *heap, mp_range fresh, bool may_move) {
    mp_host_heap *host = mp_host_of(heap);
    size_t rise = mp_host_raise_peak(heap);
    make_way(host);
    size_t excess = over_budget(heap);
    if (!excess) return fresh;
    if (may_move) fresh = move_idle_granules(heap, fresh, excess);
    size_t released = mp_host_release(heap, over_budget(heap));
    if (!rise)
        host->extra_margin = mp_min(host->extra_margin + 2 * released + excess / 16,
                                    MP_LEAST_MARGIN + host->peak / 16);
    return fresh;
}

/* In `a = np.empty(n)` the new block is made before the old is freed, and written only after. Under
 * malloc the two are never resident together, so a rise counts only if it was written by such a
 * free. */
static void discount_unwritten_rises(mp_heap *heap) {
    enum { PIECES = 4 };
    mp_host_heap *host = mp_host_of(heap);
    size_t peak = host->peak;
    for (mp_rise *rise = host->rises; rise < host->rises + MP_RISES; rise++) {
        if (!rise->block) continue;
        mp_probe probe =
            mp_probe_of(mp_bytes_of(rise->block), PIECES, rise->block->marks & MP_HAS_CANARY);
        size_t pieces = probe.count - (unsigned)__builtin_popcount(mp_probe_live(probe));
        rise->bytes = mp_min(rise->bytes, mp_length(probe.range) / probe.count * pieces);
        size_t discount = mp_min(rise->bytes, mp_excess(host->peak, mp_host_needed(heap)));
        host->peak -= discount;
        if (!(rise->bytes -= discount)) rise->block = NULL;
    }
    if (host->peak < peak) mp_host_release(heap, over_budget(heap));
}

void mp_host_forget_peak(mp_heap *heap) {
    mp_host_heap *host = mp_host_of(heap);
    mp_space_unreserve(&heap->space, mp_is_short_of_addresses(heap) ? SMALLEST_HOLE : SIZE_MAX);
    host->peak = mp_host_needed(heap) + mp_heap_cached(heap);
    host->extra_margin = host->owed_by_malloc = 0;
}

void mp_host_trim(mp_heap *heap, bool addresses_too) {
    mp_thin_release(heap, true);
    mp_host_release(heap, SIZE_MAX);
    mp_placeholders_drop(&mp_host_of(heap)->placeholders);
    if (addresses_too) mp_space_unreserve(&heap->space, SMALLEST_HOLE);
    mp_host_forget_peak(heap);
}

/* ---- Limits on memory and on addresses ---- */

/* The cache leaves room for the rest of the program: it shrinks as memory fills up. */
static size_t cache_ceiling(const mp_heap *heap) {
    size_t memory = heap->space.backend->memory_size;
    return mp_max(mp_min(memory / 4, mp_excess(memory / 4 * 3, heap->used) / 2), memory / 64);
}

static size_t idle_addresses(const mp_heap *heap) {
    return mp_heap_cached(heap) + heap->space.vacant.bytes;
}

/* Other allocators cannot ask us for addresses, so under a limit we hold few idle ones. */
static void shed_idle_addresses(mp_heap *heap) {
    mp_host_heap *host = mp_host_of(heap);
    if (!mp_is_short_of_addresses(heap)) return;
    if (idle_addresses(heap) > host->idle_addresses_kept + host->address_limit / 16) {
        mp_host_release(heap, SIZE_MAX);
        mp_space_unreserve(&heap->space, SMALLEST_HOLE);
        host->idle_addresses_kept = idle_addresses(heap);
    }
    host->idle_addresses_kept = mp_min(host->idle_addresses_kept, idle_addresses(heap));
}

void mp_host_follow_address_limit(mp_heap *heap) {
    mp_host_of(heap)->address_limit = heap->space.backend->address_limit(heap->space.backend);
    if (mp_is_short_of_addresses(heap)) mp_thin_release(heap, true);
    shed_idle_addresses(heap);
}

/* ---- Freeing ---- */

/* The part of a freed block that is worth caching: up to the last piece that was written, if most
 * before it were too. Later owners would otherwise make the rest resident bit by bit. */
static mp_range written_part(mp_host_heap *host, mp_extent *extent, mp_range used) {
    mp_probe probe = mp_probe_of(used, MP_MOST_PEEKS, extent->marks & MP_HAS_CANARY);
    unsigned written = mp_probe_freed(probe, extent->is_coarse),
             count = (unsigned)__builtin_popcount(written);
    unsigned end = written ? mp_log2(written) + 1 : 0;
    if (extent->is_coarse && count > 1 && 2 * end > probe.count) count = end = probe.count;
    if (written == mp_all_pieces(probe)) mp_paging_saw_dense(&host->paging, extent);
    mp_forecast_note_filling(&host->forecasts, extent, mp_is_nearly_all(probe, written));
    if (2 * count <= end) end = 0;
    if (end == probe.count) return extent->range;
    return (mp_range){extent->range.start, end ? mp_piece_start(probe, end) : extent->range.start};
}

static mp_range examine(mp_host_heap *host, mp_extent *extent, const mp_extent *block,
                        mp_range used) {
    /* A neighbour makes a shared page resident. */
    if (!mp_has_own_pages(block->heap, block->requested)) used = mp_inner(used, 4096);
    mp_unpoison(used.start, mp_length(used));
    /* A block too small for a huge page of its own is resident, whatever it holds, if probing it is
     * no fault. Zeros are not worth keeping for that: they would only be read through again. */
    bool counts_faults = mp_length(used) < MP_GRANULE && !(block->marks & MP_ZEROED);
    size_t faults = counts_faults ? mp_os_thread_faults() : 0;
    mp_range kept = written_part(host, extent, used);
    if (faults && kept.end < extent->range.end && faults == mp_os_thread_faults())
        kept = extent->range;
    uint64_t key = mp_forecast_key(block->requested, block->call_site);
    mp_forecast *surveyed =
        mp_forecast_learn(&host->forecasts, key, extent->range.end - kept.end, !mp_length(kept));
    if (surveyed && !block->is_native && mp_os_huge_page_size() == MP_GRANULE)
        surveyed->thin_granules = mp_probe_thin_granules(used);
    mp_poison(used.start, mp_length(used));
    return kept;
}

/* For how many freed bytes a probe of this block would speak, or 0 if it is to have none. */
static size_t bytes_in_question(mp_heap *heap, const mp_extent *block, mp_range used) {
    mp_host_heap *host = mp_host_of(heap);
    if (!(block->marks & MP_MAY_BE_SPARSE) || mp_length(used) < MP_SMALLEST_PROBED) return 0;
    if (mp_has_own_pages(heap, block->requested)) return mp_length(used);
    size_t bytes = host->unprobed += mp_length(used);
    if (bytes < MP_PROBE_SPACING) return 0;
    host->unprobed = 0;
    return bytes;
}

static void release_around(mp_heap *heap, mp_extent *cached, mp_range range, size_t reach) {
    range = mp_outer((mp_range){range.start - reach, range.end + reach},
                     heap->space.backend->page_size);
    mp_range pages = mp_overlap(range, mp_space_pages_in(&heap->space, cached));
    if (mp_length(pages)) mp_space_release(&heap->space, cached, pages);
}

size_t mp_host_retire(mp_heap *heap, mp_extent *extent, const mp_extent *block, mp_range used) {
    mp_host_heap *host = mp_host_of(heap);
    mp_range range = extent->range, kept = range;
    size_t in_question = extent->is_sparse ? 0 : bytes_in_question(heap, block, used);
    if (extent->is_sparse)
        kept.end = kept.start;
    else if (in_question)
        kept = examine(host, extent, block, used);
    /* Pages that were never written did not count toward the process's peak. */
    size_t like_blocks = in_question ? in_question / mp_length(used) : 1;
    size_t unwritten = like_blocks * mp_excess(range.end - kept.end, extent->spare);
    host->peak = mp_excess(host->peak, unwritten);
    host->recent_peak = mp_excess(host->recent_peak, unwritten);
    host->spare -= extent->spare;
    mp_revoke_canary(heap, extent);
    extent->stream = 0;
    mp_extent *cached = mp_heap_cache(heap, extent);
    host->peak = mp_max(host->peak, mp_host_needed(heap));
    if (kept.end < range.end && in_question > mp_length(used)) {
        /* Those that a sample speaks for mostly lie next to it. Later owners would fill any others.
         */
        kept.end = kept.start;
        release_around(heap, cached, range, in_question);
        mp_host_release(heap, over_budget(heap));
    } else if (kept.end < range.end) {
        release_around(heap, cached, (mp_range){kept.end, range.end}, 0);
    }
    size_t surplus = mp_excess(mp_heap_cached(heap), cache_ceiling(heap));
    if (surplus) mp_host_release(heap, surplus);
    if (heap->space.segment_count > 2 * host->segments_kept + 16) {
        mp_space_unreserve(&heap->space, SIZE_MAX);
        host->segments_kept = heap->space.segment_count;
    }
    host->segments_kept = mp_min(host->segments_kept, heap->space.segment_count);
    shed_idle_addresses(heap);
    return mp_length(kept);
}

void mp_host_give(mp_heap *heap, mp_extent *block, const mp_stream *stream) {
    mp_host_heap *host = mp_host_of(heap);
    size_t size = block->requested;
    bool was_mapped = block->marks & MP_MALLOC_WOULD_MAP;
    for (mp_rise *rise = host->rises; rise < host->rises + MP_RISES; rise++)
        if (rise->block == block) rise->block = NULL;
    mp_loans_end(host, block);
    mp_end_protection(heap, block, block->range);
    mp_paging_forget(&host->paging, block);
    if (block->call_site)
        mp_forecast_charge_faults(&host->forecasts, mp_forecast_key(size, block->call_site));
    if (block->marks & MP_ZEROED && mp_thin_set_aside(heap, block)) return;
    mp_page_map_set(block->address, 0, NULL);
    size_t written = mp_host_retire(heap, block, block, mp_bytes_of(block));
    if (was_mapped && written) discount_unwritten_rises(heap);
    if (size >= MP_SMALLEST_PROBED &&
        mp_model_free(&host->malloc_model, size, was_mapped, written)) {
        host->size_to_show_malloc = size;
        heap->needs_tending = true;
    }
}
