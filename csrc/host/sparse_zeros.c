#include "host/sparse_zeros.h"

#include <string.h>

#include "os/bytes.h"
#include "host/host.h"
#include "os/os.h"
#include "host/paging.h"
#include "core/sanitizer.h"

#define MOST_RESIDENT (16 * MP_MIB) /* in one parked block */

/* Rough costs in nanoseconds, for 4 KiB pages. Only their ratios matter. */
enum { CLEAR_PAGE = 100, CLEAR_PAGE_IN_BULK = 40, SURVEY_GRANULE = 300, WALK_PAGE_TABLE = 4000,
       DISCARD = 600, SMALL_FAULT = 2500, HUGE_FAULT = 80000, MAP_AFRESH = 15000 };

enum {
    STAKE = 8,    /* a trial may cost this many ordinary turns, and waits for at least as many */
    EXAMINED = 3, /* the last of those must all be thinly written */
    MOST_POSTPONEMENTS = 8,
    SURVEYED_AT_ONCE = 4096,
};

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

void mp_sparse_zeros_end_treatments(mp_sparse_zeros *zeros) {
    for (mp_zeros_history *each = zeros->histories; each < zeros->histories + MP_ZEROS_SIZES; each++)
        if (each->treated) *each = (mp_zeros_history){.size = each->size};
}

typedef struct {
    size_t pages, granules;
    uintptr_t last_granule;
} page_count;

/* Pages stay resident from earlier turns. Those that hold data were written in this one. */
typedef struct {
    page_count resident, written;
    size_t discards;
    uintptr_t clean_until;
} tally;

static void count_page(page_count *count, uintptr_t page) {
    count->pages++;
    count->granules += page / MP_GRANULE != count->last_granule;
    count->last_granule = page / MP_GRANULE;
}

/* Writing to a page that was only read would give it memory. */
static void clear_page(tally *seen, uintptr_t page, size_t page_size) {
    char *bytes = (char *)page;
    mp_unpoison(bytes, page_size);
    if (!mp_is_filled_with(bytes, page_size, 0)) {
        memset(bytes, 0, page_size);
        count_page(&seen->written, page);
    }
    mp_poison(bytes, page_size);
    count_page(&seen->resident, page);
    seen->clean_until = page + page_size;
}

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
    seen->clean_until = pages.start;
    for (uintptr_t start = pages.start; start < pages.end; start += SURVEYED_AT_ONCE * page_size) {
        unsigned char resident[SURVEYED_AT_ONCE];
        size_t count = mp_min(SURVEYED_AT_ONCE, (pages.end - start) / page_size);
        if (!mp_os_survey(start, count, resident)) return false;
        const unsigned char *found = resident;
        for (; (found = memchr(found, 1, (size_t)(resident + count - found))); found++) {
            uintptr_t page = start + (size_t)(found - resident) * page_size;
            if (seen->resident.pages == most || !discard_until(seen, page)) return false;
            clear_page(seen, page, page_size);
        }
    }
    return discard_until(seen, pages.end);
}

static size_t usual_cost(size_t size, const page_count *written) {
    if (size < MP_GIANT) return size / 4096 * CLEAR_PAGE_IN_BULK;
    return MAP_AFRESH + (mp_host_huge_pages() == MP_HUGE_ALLOWED ? written->granules * HUGE_FAULT
                                                                 : written->pages * SMALL_FAULT);
}

/* Settles the account of one turn, and returns whether the treatment still pays. */
static bool pays(mp_zeros_history *history, const tally *seen, size_t pages_before) {
    int64_t usual = (int64_t)usual_cost(history->size, &seen->written);
    size_t spent = history->size / MP_GRANULE * SURVEY_GRANULE + seen->discards * DISCARD +
                   seen->resident.granules * WALK_PAGE_TABLE +
                   seen->resident.pages * (mp_os_page_size() / 4096) * CLEAR_PAGE +
                   mp_excess(seen->resident.pages, pages_before) * SMALL_FAULT;
    history->saved_ns += usual - (int64_t)spent;
    if (history->saved_ns > STAKE * usual) history->saved_ns = STAKE * usual;
    return history->saved_ns > -STAKE * usual;
}

static void postpone_trial(mp_zeros_history *history) {
    *history = (mp_zeros_history){.size = history->size, .postponements = history->postponements + 1};
}

/* A failed trial makes every size wait four times as long, since a program's next size is likely
 * to be used like its last. */
static void note_ordinary_free(mp_sparse_zeros *zeros, const mp_extent *extent) {
    size_t size = mp_length(extent->range);
    mp_zeros_history *history = history_of(zeros, size);
    if (!history) {
        history = &zeros->histories[zeros->history_count++ % MP_ZEROS_SIZES];
        *history = (mp_zeros_history){.size = size};
    }
    size_t postponements = mp_max(history->postponements, zeros->failed_trials);
    size_t wait = (size_t)STAKE << 2 * mp_min(postponements, MOST_POSTPONEMENTS);
    if (history->treated || ++history->frees + EXAMINED <= wait) return;
    if (mp_paging_is_thinly_written(extent)) history->treated = history->frees >= wait;
    else postpone_trial(history);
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
            block->resident_pages = seen.resident.pages;
            extent->requested = MP_PARKED;
            return true;
        }
        postpone_trial(history);
        zeros->failed_trials++;
    }
    *block = (mp_sparse_block){0};
    return false;
}
