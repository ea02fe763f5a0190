#include "host/paging.h"

#include "host/host.h"
#include "os/os.h"

#define NUMPY_HUGE_SIZE (4 * MP_MIB) /* NumPy asks for huge pages from here up */
#define WITNESS_SPACING (256 * MP_KIB) /* examinations cost system calls */
#define SMALLEST_EXAMINED (32 * MP_KIB)

enum { SAMPLES = 8, HALF = 4, DENSE = 6 };
enum { MOST_CONFIDENCE = 4, MOST_WRONG_GUESSES = 64 };

/* Inside a huge page everything is resident, so only contents show what was touched. A page
 * filled with zeros passes for untouched, which errs toward NumPy's own behaviour. */
static bool was_written(uintptr_t page) {
    return mp_os_is_resident(page) && mp_os_holds_data(page);
}

/* Steps of the golden ratio cover a block evenly, without falling in with any stride of the
 * program's. */
static uintptr_t sampled_page(const mp_extent *block, int number) {
    size_t page_size = mp_os_page_size();
    mp_range pages = mp_inner(block->range, page_size);
    uint16_t fraction = (uint16_t)(40503 * (number + 1));
    return pages.start + (mp_length(pages) / page_size * fraction >> 16) * page_size;
}

/* How many sampled pages pass, up to `enough`; 0 if the first two do not. */
static int sample(const mp_extent *block, bool (*passes)(uintptr_t), int enough) {
    if (!mp_length(mp_inner(block->range, mp_os_page_size()))) return enough;
    int passed = 0;
    for (int tried = 0; tried < (passed ? SAMPLES : 2) && passed < enough; tried++)
        passed += passes(sampled_page(block, tried));
    return passed;
}

bool mp_paging_is_thinly_written(const mp_extent *block) {
    int tried = 0, resident = 0, written = 0;
    for (; tried < 32 * SAMPLES && resident < 2 * SAMPLES; tried++) {
        uintptr_t page = sampled_page(block, tried);
        if (!mp_os_is_resident(page)) continue;
        resident++;
        written += mp_os_holds_data(page);
    }
    /* A giant block that is resident all over may have been read all over. */
    bool may_be_read = mp_length(block->range) >= MP_GIANT && 2 * resident > tried;
    return 4 * written <= resident && !may_be_read;
}

static bool is_dense(const mp_extent *block) {
    return sample(block, was_written, DENSE) == DENSE;
}

/* Each wrong guess costs more confidence than the last, so that a program that mixes dense and
 * sparse blocks wastes an ever smaller share. */
static void examine_witness(mp_paging *paging) {
    if (is_dense(paging->witness)) {
        if (paging->confidence < MOST_CONFIDENCE) paging->confidence++;
    } else if (paging->witness_speculated) {
        paging->confidence -= 2 + paging->wrong_guesses;
        if (paging->wrong_guesses < MOST_WRONG_GUESSES) paging->wrong_guesses++;
    }
    paging->witness = NULL;
}

static bool may_be_huge(size_t size, bool zeroed) {
    mp_huge_pages mode = mp_host_huge_pages();
    return mode == MP_HUGE_ALLOWED ||
           (mode == MP_HUGE_EXCEPT_FOR_ZEROS && !(zeroed && size >= NUMPY_HUGE_SIZE));
}

bool mp_paging_speculates(mp_paging *paging, size_t size, bool zeroed, size_t committed) {
    if (!may_be_huge(size, zeroed)) return false;
    if (paging->witness) examine_witness(paging);
    /* A program with only a few small arrays should not pay for a whole granule. */
    return paging->confidence > 0 && committed + size >= MP_GRANULE / 2;
}

void mp_paging_grew(mp_paging *paging, mp_extent *block, mp_range fresh, bool speculated) {
    size_t size = mp_length(block->range);
    if (may_be_huge(size, block->zeroed) && (speculated || size >= NUMPY_HUGE_SIZE)) {
        /* Under NumPy, a block's first page is always small. */
        if (!speculated) fresh.start = mp_max(fresh.start, block->range.start + 1);
        mp_range huge = mp_inner(fresh, MP_GRANULE);
        if (mp_length(huge)) mp_os_advise_huge(huge.start, mp_length(huge), true);
    }
    /* That other memory may be free by now, and malloc should make way in its turn. */
    if (paging->made_way && size >= MP_GRANULE) {
        paging->made_way = false;
        mp_os_trim_malloc();
    }
    block->unproven = true;
    paging->growth_since_witness += mp_length(fresh);
    if (paging->growth_since_witness < WITNESS_SPACING) return;
    paging->growth_since_witness = 0;
    paging->witness = block;
    paging->witness_speculated = speculated;
}

static bool released_lately(mp_paging *paging, uintptr_t start) {
    for (int i = 0; i < MP_REMEMBERED_RELEASES; i++)
        if (paging->released[i] == start) return true;
    paging->released[paging->release_count++ % MP_REMEMBERED_RELEASES] = start;
    return false;
}

/* Caching a barely touched block would let later owners make it resident bit by bit. A loop
 * that keeps asking for the same one is spared the system calls, as it is by malloc. */
mp_verdict mp_paging_judge(mp_paging *paging, const mp_extent *block) {
    size_t size = mp_length(block->range);
    if (block == paging->witness) examine_witness(paging);
    int resident = size < SMALLEST_EXAMINED ? HALF : sample(block, mp_os_is_resident, HALF);
    if (block->zeroed && size >= MP_GIANT) paging->giant_zeros_get_filled = resident && is_dense(block);
    if (resident == HALF || (size < MP_GIANT && released_lately(paging, block->range.start)))
        return MP_WORTH_CACHING;
    return resident ? MP_SPARSE : MP_HOLLOW;
}
