#include "pool/sparse_zeros.h"

#include <string.h>

#include "backend/backend.h"
#include "backend/os.h"
#include "pool/paging.h"
#include "pool/sanitizer.h"

#define MOST_RESIDENT (16 * MP_MIB) /* in one parked block */

/* Rough costs in nanoseconds, for 4 KiB pages. Only their ratios matter. */
enum { CLEAR_PAGE = 100, CLEAR_PAGE_IN_BULK = 40, SURVEY_GRANULE = 300, DISCARD = 600,
       SMALL_FAULT = 2500, HUGE_FAULT = 80000 };

/* A trial may cost this many ordinary turns, and waits for as many to pass. */
enum { STAKE = 8 };
enum { SURVEYED_AT_ONCE = 4096 };

static mp_zeros_history *history_of(mp_sparse_zeros *zeros, size_t size) {
    for (int i = 0; i < MP_ZEROS_SIZES; i++)
        if (zeros->histories[i].size == size) return &zeros->histories[i];
    return NULL;
}

static bool is_parked(const mp_sparse_block *block) {
    return block->extent && block->extent->requested == MP_PARKED;
}

mp_sparse_block *mp_sparse_zeros_find(mp_sparse_zeros *zeros, size_t size) {
    const mp_zeros_history *history = history_of(zeros, size);
    if (!history || !history->treated) return NULL;
    mp_sparse_block *unused = NULL;
    for (mp_sparse_block *block = zeros->blocks; block < zeros->blocks + MP_SPARSE_BLOCKS; block++) {
        if (is_parked(block) && mp_length(block->extent->range) == size) return block;
        if (!block->extent) unused = block;
    }
    return unused;
}

mp_extent *mp_sparse_zeros_evict(mp_sparse_zeros *zeros) {
    for (mp_sparse_block *block = zeros->blocks; block < zeros->blocks + MP_SPARSE_BLOCKS; block++) {
        if (!is_parked(block)) continue;
        mp_extent *extent = block->extent;
        *block = (mp_sparse_block){0};
        extent->zeroed = false;
        return extent;
    }
    return NULL;
}

typedef struct {
    size_t resident_pages, touched_granules, discards;
    uintptr_t clean_until;
} tally;

/* A page that is not resident may be in swap, so it is discarded, not presumed to be zero. */
static bool discard_until(tally *seen, uintptr_t end) {
    if (end == seen->clean_until) return true;
    seen->discards++;
    return mp_os_discard(seen->clean_until, end - seen->clean_until);
}

/* Makes `pages` zero, unless too many are resident. */
static bool scrub(mp_range pages, tally *seen) {
    size_t page_size = mp_os_page_size();
    size_t most = mp_min(MOST_RESIDENT, mp_length(pages) / 2) / page_size;
    uintptr_t last_granule = 0;
    seen->clean_until = pages.start;
    for (uintptr_t start = pages.start; start < pages.end; start += SURVEYED_AT_ONCE * page_size) {
        unsigned char resident[SURVEYED_AT_ONCE];
        size_t count = mp_min(SURVEYED_AT_ONCE, (pages.end - start) / page_size);
        if (!mp_os_survey(start, count, resident)) return false;
        const unsigned char *found = resident;
        for (; (found = memchr(found, 1, (size_t)(resident + count - found))); found++) {
            uintptr_t page = start + (size_t)(found - resident) * page_size;
            seen->touched_granules += page / MP_GRANULE != last_granule;
            last_granule = page / MP_GRANULE;
            if (++seen->resident_pages > most || !discard_until(seen, page)) return false;
            mp_unpoison(page, page_size);
            memset((void *)page, 0, page_size);
            mp_poison(page, page_size);
            seen->clean_until = page + page_size;
        }
    }
    return discard_until(seen, pages.end);
}

/* Settles the account of one turn, and returns whether the treatment still pays. */
static bool pays(mp_zeros_history *history, const tally *seen, size_t pages_before) {
    size_t scale = mp_os_page_size() / 4096;
    int64_t usual = (int64_t)(history->size < MP_GIANT ? history->size / 4096 * CLEAR_PAGE_IN_BULK
                                                       : seen->touched_granules * HUGE_FAULT);
    int64_t spent = (int64_t)(history->size / MP_GRANULE * SURVEY_GRANULE + seen->discards * DISCARD +
                              seen->resident_pages * scale * CLEAR_PAGE +
                              mp_excess(seen->resident_pages, pages_before) * SMALL_FAULT);
    history->saved_ns += usual - spent;
    if (history->saved_ns > STAKE * usual) history->saved_ns = STAKE * usual;
    return history->saved_ns > -STAKE * usual;
}

static void postpone_trial(mp_zeros_history *history) {
    *history = (mp_zeros_history){history->size, .frees_before_trial = 4 * history->frees_before_trial};
}

static void note_ordinary_free(mp_sparse_zeros *zeros, const mp_extent *extent) {
    size_t size = mp_length(extent->range);
    mp_zeros_history *history = history_of(zeros, size);
    if (!history) {
        history = &zeros->histories[zeros->history_count++ % MP_ZEROS_SIZES];
        *history = (mp_zeros_history){size, .frees_before_trial = STAKE};
    }
    if (history->treated || ++history->frees < history->frees_before_trial) return;
    history->treated = mp_paging_is_thinly_written(extent);
    if (!history->treated) postpone_trial(history);
}

bool mp_sparse_zeros_park(mp_sparse_zeros *zeros, mp_extent *extent) {
    size_t size = mp_length(extent->range);
    mp_sparse_block *block = zeros->blocks;
    while (block < zeros->blocks + MP_SPARSE_BLOCKS && block->extent != extent) block++;
    if (block == zeros->blocks + MP_SPARSE_BLOCKS) {
        if (size >= MP_SMALLEST_SPARSE_ZEROS) note_ordinary_free(zeros, extent);
        return false;
    }
    mp_zeros_history *history = history_of(zeros, size); /* it may have been resized */
    if (history && history->treated) {
        tally seen = {0};
        if (scrub(mp_inner(extent->range, mp_os_page_size()), &seen) &&
            pays(history, &seen, block->resident_pages)) {
            block->resident_pages = seen.resident_pages;
            extent->requested = MP_PARKED;
            return true;
        }
        postpone_trial(history);
    }
    *block = (mp_sparse_block){0};
    return false;
}
