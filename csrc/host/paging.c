#include "host/paging.h"

#include "host/host.h"
#include "host/host_heap.h"
#include "host/probe.h"

#define NUMPY_HUGE_SIZE (4 * MP_MIB) /* NumPy asks for huge pages from here up */
#define SMALL_PAGES_NS 2500000L      /* a granule of them takes 1 to 4 ms on such a machine */
#define MOST_CREDIT_NS 100000000L    /* so that a few slow faults pause nothing */

enum { SAMPLED_PIECES = 4, MOST_CONFIDENCE = 4, MOST_DOUBLINGS = 10, PAUSE_PER_LOSS = 10 };

static _Atomic int64_t paused_until; /* an estimate, which orders nothing and may lose an update */

void mp_time_huge_fault(mp_range pages) {
    int64_t started = mp_os_thread_time_ns();
    mp_os_fault_in(pages);
    int64_t loss = mp_os_thread_time_ns() - started - SMALL_PAGES_NS,
            earliest = mp_os_now_ns() - MOST_CREDIT_NS;
    paused_until = (paused_until > earliest ? paused_until : earliest) + PAUSE_PER_LOSS * loss;
}

bool mp_huge_pages_are_slow(void) {
    return mp_os_now_ns() < paused_until;
}

static void gain_confidence(mp_paging *paging) {
    if (++paging->confidence > MOST_CONFIDENCE) paging->confidence = MOST_CONFIDENCE;
}

/* Each wrong guess that is still live doubles the cost of the next, so that a program that keeps
 * sparse blocks among dense ones wastes an ever smaller share. */
static int penalty(const mp_paging *paging) {
    return 2 << mp_min(paging->wrong_guesses, MOST_DOUBLINGS);
}

static void probe_sample(mp_paging *paging) {
    mp_extent *sample = paging->sample;
    mp_probe probe =
        mp_probe_of(mp_bytes_of(sample), SAMPLED_PIECES, sample->marks & MP_HAS_CANARY);
    paging->sample = NULL;
    /* Under malloc, the headers of blocks this small would touch every page. A slab passes for one.
     */
    if (sample->requested <= MP_MAP_UNIT || mp_probe_live(probe) == mp_all_pieces(probe)) {
        gain_confidence(paging);
        mp_forecast_note_filling(&mp_host_of(sample->heap)->forecasts, sample, true);
    } else if (paging->sample_speculated) {
        sample->marks |= MP_GUESSED_WRONG;
        paging->confidence -= penalty(paging);
        paging->wrong_guesses++;
    }
}

void mp_paging_drop_sample(mp_paging *paging, mp_extent *block) {
    if (block == paging->sample) probe_sample(paging);
}

void mp_paging_forget(mp_paging *paging, mp_extent *block) {
    mp_paging_drop_sample(paging, block);
    paging->wrong_guesses -= !!(block->marks & MP_GUESSED_WRONG);
    block->marks &= ~MP_GUESSED_WRONG;
}

/* A sample may have been probed before the program came to write it. */
void mp_paging_saw_dense(mp_paging *paging, mp_extent *block) {
    if (block->marks & MP_GUESSED_WRONG) paging->confidence += penalty(paging);
    gain_confidence(paging);
}

bool mp_paging_allows_huge(const mp_demand *demand) {
    mp_huge_pages mode = mp_host_huge_pages();
    if (!mp_os_huge_page_size() || mode == MP_HUGE_NEVER) return false;
    return mode == MP_HUGE_ALLOWED || !(demand->zeroed && demand->size >= NUMPY_HUGE_SIZE);
}

/* Huge pages of 32 or 512 MiB, which go with pages of 16 or 64 KiB, are too much to guess with. */
static bool may_guess(const mp_paging *paging) {
    return paging->confidence > 0 && mp_os_huge_page_size() == MP_GRANULE &&
           !mp_huge_pages_are_slow();
}

bool mp_paging_speculates(mp_paging *paging, const mp_demand *demand, bool fills,
                          size_t committed) {
    if (!mp_paging_allows_huge(demand)) return false;
    if (paging->sample) probe_sample(paging);
    /* malloc gives no huge pages, so one wrong guess could cost the whole of a large block. Large
     * zeros are often written only at the start, where NumPy has small pages. */
    if ((demand->native || demand->zeroed) && demand->size > MP_MOST_EXPOSED && !fills)
        return false;
    /* A program with only a few small arrays should not pay for a whole granule. */
    return may_guess(paging) && committed + demand->size >= MP_GRANULE / 2;
}

bool mp_paging_is_sure(const mp_paging *paging) {
    return paging->confidence == MOST_CONFIDENCE;
}

bool mp_paging_suits_growth(const mp_paging *paging, size_t size) {
    return may_guess(paging) && mp_paging_is_sure(paging) && size >= 8 * MP_GRANULE;
}

void mp_paging_set(mp_range pages, bool huge) {
    if (mp_host_huge_pages() != MP_HUGE_NEVER && mp_os_huge_page_size())
        mp_os_advise_huge(pages, huge);
}

bool mp_paging_advise(mp_paging *paging, mp_extent *block, const mp_demand *demand, mp_range fresh,
                      bool speculated) {
    if (!mp_paging_allows_huge(demand)) return false;
    paging->growth_since_sample += mp_length(fresh);
    /* Probing pages that are expected to stay untouched is a fault each, and would change nothing.
     */
    if (paging->growth_since_sample >= MP_PROBE_SPACING && (speculated || !block->spare)) {
        paging->growth_since_sample = 0;
        paging->sample = block;
        paging->sample_speculated = speculated;
    }
    bool stock_would = !demand->native && demand->size >= NUMPY_HUGE_SIZE;
    if (!stock_would && !speculated) return false;
    /* Under NumPy, a block's first page is always small. */
    if (!speculated) fresh.start = mp_max(fresh.start, block->range.start + 1);
    mp_range huge_pages = mp_inner(fresh, mp_os_huge_page_size());
    mp_os_advise_huge(huge_pages, true);
    return mp_length(huge_pages);
}
