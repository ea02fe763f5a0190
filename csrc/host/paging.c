#include "host/paging.h"

#include "host/host.h"
#include "host/host_heap.h"
#include "host/prefault.h"
#include "host/probe.h"

#define NUMPY_HUGE_SIZE (4 * MP_MIB)  /* NumPy asks for huge pages from here up */
#define SAMPLE_SPACING (256 * MP_KIB) /* a sample costs a system call */

enum { SAMPLED_PIECES = 4, MOST_CONFIDENCE = 4, MOST_DOUBLINGS = 10 };

static size_t *largest_like(mp_paging *paging, const mp_extent *block) {
    return &paging->largest_dense[!!(block->marks & MP_ZEROED)];
}

static void note_size(mp_paging *paging, const mp_extent *dense) {
    *largest_like(paging, dense) = mp_max(*largest_like(paging, dense), dense->requested);
}

static void gain_confidence(mp_paging *paging, const mp_extent *dense) {
    note_size(paging, dense);
    if (++paging->confidence > MOST_CONFIDENCE) paging->confidence = MOST_CONFIDENCE;
}

/* Each wrong guess that is still live doubles the cost of the next, so that a program that keeps
 * sparse blocks among dense ones wastes an ever smaller share. */
static int penalty(const mp_paging *paging) { return 2 << mp_min(paging->wrong_guesses, MOST_DOUBLINGS); }

static void probe_sample(mp_paging *paging) {
    mp_extent *sample = paging->sample;
    mp_probe probe = mp_probe_of(mp_bytes_of(sample), SAMPLED_PIECES, sample->marks & MP_HAS_CANARY);
    paging->sample = NULL;
    /* A slab, or a block this small, is written wherever malloc's would be. */
    if (sample->requested < MP_SMALLEST_PROBED || mp_probe_live(probe) == mp_all_pieces(probe)) {
        gain_confidence(paging, sample);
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
}

void mp_paging_saw_sparse(mp_paging *paging, const mp_extent *block) {
    size_t *largest = largest_like(paging, block);
    if (block->requested > MP_MOST_EXPOSED) *largest = mp_min(*largest, block->requested / 4);
}

/* A sample may have been probed before the program came to write it. */
void mp_paging_saw_dense(mp_paging *paging, mp_extent *block, bool in_every_piece) {
    note_size(paging, block);
    if (!in_every_piece) return;
    if (block->marks & MP_GUESSED_WRONG) paging->confidence += penalty(paging);
    gain_confidence(paging, block);
}

bool mp_paging_allows_huge(const mp_demand *demand) {
    mp_huge_pages mode = mp_host_huge_pages();
    if (!mp_os_huge_page_size() || mode == MP_HUGE_NEVER) return false;
    return mode == MP_HUGE_ALLOWED || !(demand->zeroed && demand->size >= NUMPY_HUGE_SIZE);
}

/* Huge pages of 32 or 512 MiB, which go with pages of 16 or 64 KiB, are too much to guess with. */
static bool may_guess(const mp_paging *paging) {
    return paging->confidence > 0 && mp_os_huge_page_size() == MP_GRANULE;
}

bool mp_paging_speculates(mp_paging *paging, const mp_demand *demand, size_t committed) {
    if (!mp_paging_allows_huge(demand)) return false;
    if (paging->sample) probe_sample(paging);
    /* malloc gives no huge pages, so one wrong guess could cost the whole of a large block. */
    if (demand->native && demand->size > mp_max(MP_MOST_EXPOSED, 2 * paging->largest_dense[demand->zeroed]))
        return false;
    /* A program with only a few small arrays should not pay for a whole granule. */
    return may_guess(paging) && committed + demand->size >= MP_GRANULE / 2;
}

bool mp_paging_is_sure(const mp_paging *paging) { return paging->confidence == MOST_CONFIDENCE; }

bool mp_paging_suits_growth(const mp_paging *paging, size_t size) {
    return may_guess(paging) && size >= 8 * MP_GRANULE && size <= 4 * paging->largest_dense[0];
}

void mp_paging_set(mp_range pages, bool huge) {
    if (mp_host_huge_pages() != MP_HUGE_NEVER && mp_os_huge_page_size()) mp_os_advise_huge(pages, huge);
}

/* A virtual machine may have returned its free huge pages to its host, while small ones are at hand.
 * They are still worth having, but not for more than a tenth of the program's time. */
static bool can_afford_huge_pages(mp_paging *paging, size_t bytes) {
    enum { SMALL_PAGES_NS = 1000000, ADVANCE_NS = 300000000, SHARE = 10 }; /* the first for a granule */
    int64_t loss = (mp_prefault_huge_page_ns() - SMALL_PAGES_NS) * (int64_t)(bytes / MP_GRANULE + 1) / 2;
    if (loss <= 0) return true;
    int64_t now = mp_os_now_ns();
    if (paging->repaid_at > now + ADVANCE_NS) return false;
    paging->repaid_at = (paging->repaid_at > now ? paging->repaid_at : now) + SHARE * loss;
    return true;
}

bool mp_paging_advise(mp_paging *paging, mp_extent *block, const mp_demand *demand, mp_range fresh,
                      bool speculated) {
    if (!mp_paging_allows_huge(demand)) return false;
    paging->growth_since_sample += mp_length(fresh);
    if (paging->growth_since_sample >= SAMPLE_SPACING) {
        paging->growth_since_sample = 0;
        paging->sample = block;
        paging->sample_speculated = speculated;
    }
    bool stock_would = !demand->native && demand->size >= NUMPY_HUGE_SIZE;
    if (!stock_would && !(speculated && (demand->size > MP_MOST_EXPOSED || can_afford_huge_pages(paging, mp_length(fresh))))) return false;
    /* Under NumPy, a block's first page is always small. */
    if (!speculated) fresh.start = mp_max(fresh.start, block->range.start + 1);
    mp_paging_set(mp_inner(fresh, mp_os_huge_page_size()), true);
    return true;
}
