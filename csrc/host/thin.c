#include "host/thin.h"

#include "host/host_heap.h"
#include "host/prefault.h"
#include "os/bytes.h"
#include "os/sanitizer.h"

#define BUDGET \
    (8 * MP_MIB) /* for all the blocks' costs, since one may be taken and never written */

enum {
    MOST_RUNS = BUDGET / 4096, /* of the smallest pages */
    FAULT_COST = 3, /* a fault takes at least as long as keeping this many pages for a turn */
};

#define FOR_EACH_THIN(each, heap)                      \
    for (mp_thin_block *each = mp_host_of(heap)->thin; \
         each < mp_host_of(heap)->thin + MP_THIN_BLOCKS; each++)

static bool is_set_aside(const mp_thin_block *thin) {
    return thin->block && thin->block->requested == MP_SET_ASIDE;
}

static void forget(mp_thin_block *thin) {
    *thin = (mp_thin_block){.runs = thin->runs};
}

/* With NULL, a free entry. */
static mp_thin_block *entry_of(mp_heap *heap, const mp_extent *block) {
    FOR_EACH_THIN(thin, heap)
    if (thin->block == block) return thin;
    return NULL;
}

void mp_thin_watch(mp_heap *heap, mp_extent *block, bool is_sites_first) {
    mp_thin_block *thin = entry_of(heap, NULL);
    if (!thin) return;
    *thin = (mp_thin_block){block, block->requested, .is_recent = true, .runs = thin->runs};
    if (is_sites_first) mp_host_of(heap)->looks_owed = MP_FIRST_LOOKS;
    heap->needs_tending |= is_sites_first;
}

void mp_thin_forget(mp_heap *heap, const mp_extent *block) {
    mp_thin_block *thin = entry_of(heap, block);
    if (thin) forget(thin);
}

static size_t notes_size(void) {
    return mp_round_up(MOST_RUNS * sizeof(mp_range), mp_os_page_size());
}

static void note_pages(mp_thin_block *thin, size_t allowance) {
    size_t page = mp_os_page_size(), tables = thin->size / page * sizeof(void *), resident = 0;
    if (tables >= allowance || !(thin->runs = thin->runs ?: mp_os_map(notes_size(), page))) return;
    thin->run_count =
        mp_os_find_resident(thin->block->range, thin->runs, (allowance - tables) / page);
    for (size_t run = 0; run < thin->run_count; run++)
        resident += mp_length(thin->runs[run]);
    thin->cost = resident ? tables + resident : 0;
}

void mp_thin_note_pages(mp_heap *heap) {
    FOR_EACH_THIN(thin, heap) {
        if (!thin->block || is_set_aside(thin)) continue;
        size_t others = 0;
        FOR_EACH_THIN(other, heap) others += other == thin ? 0 : other->cost;
        note_pages(thin, BUDGET - others);
    }
}

static bool discard(uintptr_t start, uintptr_t end) {
    return start == end || mp_os_discard((mp_range){start, end});
}

/* Returns whether enough of the noted pages had been written again, and the block is now zero. */
static bool clear(const mp_thin_block *thin) {
    const mp_range *end = thin->runs + thin->run_count;
    size_t noted = 0, written = 0;
    for (const mp_range *run = thin->runs; run < end; run++) {
        noted += mp_length(*run);
        written += mp_clear_written(*run);
    }
    if (written * FAULT_COST <= noted) return false;
    uintptr_t cleared = thin->block->range.start;
    for (const mp_range *run = thin->runs; run < end; cleared = run++->end)
        if (!discard(cleared, run->start)) return false;
    return discard(cleared, thin->block->range.end);
}

bool mp_thin_set_aside(mp_heap *heap, mp_extent *block) {
    mp_thin_block *thin = entry_of(heap, block);
    if (!thin) return false;
    bool is_kept = thin->run_count && !mp_is_short_of_addresses(heap);
    if (is_kept) {
        mp_prefault_cancel(block->range);
        mp_unpoison(block->range.start, mp_length(block->range));
        is_kept = clear(thin);
        mp_poison(block->range.start, mp_length(block->range));
    }
    if (!is_kept) {
        forget(thin);
        return false;
    }
    thin->is_recent = true;
    block->requested = MP_SET_ASIDE;
    heap->used -= mp_length(block->range);
    heap->set_aside += mp_length(block->range);
    mp_host_of(heap)->spare -= block->spare;
    return true;
}

static mp_extent *revive(mp_heap *heap, mp_thin_block *thin) {
    mp_extent *block = thin->block;
    thin->is_recent = true;
    block->requested = thin->size;
    heap->used += mp_length(block->range);
    heap->set_aside -= mp_length(block->range);
    mp_host_of(heap)->spare += block->spare;
    return block;
}

mp_extent *mp_thin_take(mp_heap *heap, size_t size, uint16_t call_site) {
    FOR_EACH_THIN(thin, heap)
    if (is_set_aside(thin) && thin->size == size && thin->block->call_site == call_site)
        return revive(heap, thin);
    return NULL;
}

void mp_thin_release(mp_heap *heap, bool all) {
    FOR_EACH_THIN(thin, heap) {
        if (thin->is_recent && !all) {
            thin->is_recent = false;
            continue;
        }
        mp_extent *freed = is_set_aside(thin) ? revive(heap, thin) : NULL;
        forget(thin);
        if (!freed) continue;
        freed->is_sparse = true;
        mp_host_give(heap, freed, NULL);
    }
}

void mp_thin_destroy(mp_heap *heap) {
    FOR_EACH_THIN(thin, heap)
    if (thin->runs) mp_os_unmap(mp_range_at((uintptr_t)thin->runs, notes_size()));
}
