#include "host/cache.h"

#include "host/host_heap.h"
#include "os/libc_heap.h"
#include "os/os.h"

#define PRESSURE_MARGIN (4 * MP_MIB)
#define MOST_GROWTH (24 * MP_MIB) /* that small blocks can fault in between two looks */

enum {
    MOST_MOVED_GRANULES = 4096, /* each can be a kernel mapping, and a process may have 65,530 */
    MOVE_CANDIDATES = 64,
};

static mp_cache *cache_of(const mp_heap *heap) {
    return &mp_host_of(heap)->cache;
}

static size_t margin(const mp_heap *heap) {
    return MP_LEAST_MARGIN + cache_of(heap)->extra_margin;
}

static size_t over_budget(const mp_heap *heap) {
    return mp_excess(mp_heap_committed(heap), cache_of(heap)->peak + margin(heap));
}

/* Oldest first. Returns how much. */
static size_t release(mp_heap *heap, size_t bytes) {
    mp_cache *cache = cache_of(heap);
    size_t committed = mp_heap_committed(heap);
    size_t released = mp_space_release_oldest(&heap->space, bytes);
    if (!released) return 0;
    heap->traffic.returned_bytes += released;
    cache->least_cached = mp_excess(cache->least_cached, released);
    /* Releasing maps anew, so the moved granules among these pages merge again. */
    cache->moved_granules -= cache->moved_granules * released / committed;
    return released;
}

/* Moves up to `bytes` of idle granules to the start of `fresh`, and returns what stays fresh. */
static mp_range move_idle_granules(mp_heap *heap, mp_range fresh, size_t bytes) {
    mp_cache *cache = cache_of(heap);
    mp_range target = mp_inner(fresh, MP_GRANULE);
    cache->moved_granules = mp_min(cache->moved_granules, mp_heap_committed(heap) / MP_GRANULE);
    size_t allowed = mp_excess(MOST_MOVED_GRANULES, cache->moved_granules) * MP_GRANULE;
    target.end = mp_min(target.end, target.start + mp_min(mp_round_up(bytes, MP_GRANULE), allowed));
    /* Beyond a limit on addresses, which may have been set a moment ago, a move leaves a hole. */
    if (!MP_OS_LINUX || !mp_length(target) || !mp_os_would_grant(4 * MP_GRANULE)) return fresh;
    mp_link *next = heap->space.by_age.first;
    for (int tries = 0; next && mp_length(target) && tries < MOVE_CANDIDATES; tries++) {
        mp_extent *source = MP_ITEM(next, mp_extent, by_age);
        mp_range idle = mp_inner(source->range, MP_GRANULE);
        size_t wanted = mp_min(mp_length(idle), mp_length(target));
        next = next->next;
        if (!wanted) continue;
        mp_range moved = {idle.end - wanted, idle.end - wanted};
        for (; moved.end < idle.end; moved.end += MP_GRANULE) {
            target.start += MP_GRANULE;
            fresh.start = target.start; /* Even a move that fails may have brought some pages. */
            if (!mp_os_move(target.start - MP_GRANULE, mp_range_at(moved.end, MP_GRANULE))) break;
            cache->moved_granules++;
        }
        if (!mp_length(moved) || !mp_space_release(&heap->space, source, moved) ||
            moved.end < idle.end)
            break;
        next = heap->space.by_age.first;
    }
    return fresh;
}

/* The margin is for gaps among reused blocks. Fresh pages that reuse nothing leave none, so they
 * push out as much cache as they add beyond the peak. */
static size_t displaced_by(const mp_heap *heap, mp_range fresh) {
    size_t over_peak = mp_excess(mp_heap_committed(heap), cache_of(heap)->peak);
    size_t added = mp_round_down(mp_length(fresh), MP_GRANULE / 2);
    return mp_min(over_peak, mp_max(over_budget(heap), added));
}

mp_range mp_cache_keep_to_peak(mp_heap *heap, const mp_extent *block, mp_range fresh,
                               bool may_move) {
    mp_cache *cache = cache_of(heap);
    size_t rise = mp_excess(heap->used, cache->peak);
    cache->peak += rise;
    cache->recent_peak = mp_max(cache->recent_peak, heap->used);
    cache->least_cached = mp_min(cache->least_cached, mp_heap_cached(heap));
    if (!mp_length(fresh)) return fresh;

    size_t excess = over_budget(heap);
    if (excess && may_move) fresh = move_idle_granules(heap, fresh, excess);
    size_t released = release(heap, may_move ? over_budget(heap) : displaced_by(heap, fresh));
    /* What is left is scraps between live blocks, which hold no whole page. Counting them as cache
     * would use up the margin, and each new granule would be given back at once. */
    if (over_budget(heap)) cache->peak = mp_heap_committed(heap);
    /* A loop whose blocks need more room than the margin allows would pay for it on every turn. So
     * each time that the rule bites without a new peak, the margin widens, up to a bound: quickly
     * if pages were lost, slowly if they were only moved. */
    if (!rise && may_move)
        cache->extra_margin = mp_min(cache->extra_margin + 2 * released + excess / 16,
                                     MP_LEAST_MARGIN + cache->peak / 16);
    if (rise >= MP_LEAST_MARGIN && mp_length(fresh) && mp_libc_might_map(block->requested))
        cache->rises[cache->next_rise++ % MP_RISES] = (mp_rise){block, fresh, rise};
    return fresh;
}

/* Returns by how much. */
static size_t lower_peak(mp_heap *heap, size_t bytes) {
    mp_cache *cache = cache_of(heap);
    bytes = mp_min(bytes, mp_excess(cache->peak, heap->used));
    cache->peak -= bytes;
    cache->recent_peak = mp_min(cache->recent_peak, cache->peak);
    release(heap, over_budget(heap));
    return bytes;
}

void mp_cache_lower_peak(mp_heap *heap, size_t bytes) {
    lower_peak(heap, bytes);
}

void mp_cache_forget_block(mp_heap *heap, const mp_extent *block) {
    mp_rise *rises = cache_of(heap)->rises;
    if (mp_length(block->range) < MP_LEAST_MARGIN) return;
    for (mp_rise *rise = rises; rise < rises + MP_RISES; rise++)
        if (rise->block == block) rise->block = NULL;
}

/* In `a = np.empty(n)` the new block is made before the old is freed, and written only after. Under
 * malloc the two are never resident together, so a rise counts only if it was written by then. */
void mp_cache_discount_unwritten_rises(mp_heap *heap) {
    mp_rise *rises = cache_of(heap)->rises;
    for (mp_rise *rise = rises; rise < rises + MP_RISES; rise++) {
        if (!rise->block) continue;
        if (2 * mp_os_written_bytes(rise->fresh, false) >= mp_length(rise->fresh)) rise->bytes = 0;
        rise->bytes -= lower_peak(heap, rise->bytes);
        if (!rise->bytes) rise->block = NULL;
    }
}

/* The cache leaves room for the rest of the program: it shrinks as memory fills up. */
static size_t ceiling(const mp_heap *heap) {
    size_t memory = heap->space.backend->memory_size;
    return mp_max(mp_min(memory / 4, mp_excess(memory / 4 * 3, heap->used) / 2), memory / 64);
}

void mp_cache_add(mp_heap *heap, mp_extent *extent) {
    mp_range range = extent->range;
    bool is_sparse = extent->is_sparse;
    mp_extent *cached = mp_heap_cache(heap, extent);
    if (is_sparse) {
        mp_range pages = mp_overlap(mp_outer(range, heap->space.backend->page_size),
                                    mp_space_pages_in(&heap->space, cached));
        if (mp_length(pages)) mp_space_release(&heap->space, cached, pages);
    }
    size_t surplus = mp_excess(mp_heap_cached(heap), ceiling(heap));
    if (surplus) release(heap, surplus);
}

static void restart_peak(mp_heap *heap) {
    mp_cache *cache = cache_of(heap);
    cache->peak = mp_max(heap->used, mp_excess(mp_heap_committed(heap), cache->to_release));
    cache->recent_peak = heap->used;
    cache->extra_margin = 0;
    cache->resident_need = 0;
}

void mp_cache_empty(mp_heap *heap) {
    release(heap, SIZE_MAX);
    cache_of(heap)->to_release = 0;
    restart_peak(heap);
}

/* The same rule for the whole process. The cache also makes way for as much growth again, which may
 * come before the next look. */
size_t mp_cache_make_way(mp_heap *heap, size_t resident, size_t held) {
    mp_cache *cache = cache_of(heap);
    size_t cached = mp_heap_cached(heap);
    size_t need = mp_excess(resident + mp_excess(cache->recent_peak, heap->used), cached);
    size_t others = mp_excess(resident, held);
    size_t growth =
        cache->resident_need ? mp_min(mp_excess(others, cache->most_others), MOST_GROWTH) : 0;
    cache->most_others = cache->resident_need ? mp_max(cache->most_others, others) : others;
    cache->resident_need = mp_max(cache->resident_need, need);
    cache->recent_peak = heap->used;
    size_t surplus =
        mp_excess(resident + growth, cache->resident_need + margin(heap) + PRESSURE_MARGIN);
    cache->to_release = mp_max(cache->to_release, surplus);
    /* Other memory has taken that share of the peak. */
    if (surplus) cache->peak = mp_min(cache->peak, heap->used + mp_excess(cached, surplus));
    return growth;
}

void mp_cache_sweep(mp_heap *heap, bool everything) {
    mp_cache *cache = cache_of(heap);
    size_t cached = mp_heap_cached(heap);
    size_t idle = everything ? cached : mp_min(cache->least_cached, cached);
    /* A busy pool keeps its margin, which it would only fault in again. */
    if (idle < cached) idle = mp_excess(idle, margin(heap));
    cache->to_release = idle;
    cache->least_cached = cached;
    if (idle || !cached) restart_peak(heap);
}

bool mp_cache_release_some(mp_heap *heap) {
    mp_cache *cache = cache_of(heap);
    if (!cache->to_release) return false;
    size_t released = release(heap, mp_min(cache->to_release, MP_GRANULE));
    cache->to_release = released ? mp_excess(cache->to_release, released) : 0;
    return true;
}
