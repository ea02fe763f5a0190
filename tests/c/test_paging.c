/* Slow huge pages pause speculation, on a simulated clock, and loans avoid splitting huge pages. */
#include <stdatomic.h>

#include "core/state.h"
#include "host/host_heap.h"
#include "host/janitor.h"
#include "os/compiler.h"
#include "testing.h"

#define COLD_NS 8000000
#define WARM_NS 100000

static _Atomic int64_t fault_ns, now_ns = 1000000000;
static atomic_int secured, splits;

bool __real_mp_os_free_lazily(mp_range pages);

int64_t __wrap_mp_os_thread_time_ns(void) {
    return now_ns;
}
int64_t __wrap_mp_os_now_ns(void) {
    return now_ns;
}
void __wrap_mp_os_fault_in(mp_range pages) {
    now_ns += fault_ns;
}

bool __wrap_mp_os_free_lazily(mp_range pages) {
    secured++;
    splits += (pages.start | pages.end) % MP_GRANULE != 0;
    return __real_mp_os_free_lazily(pages);
}

/* Of a thousand granules of growth, where small pages take a millisecond. */
static int huge_granules(int64_t usual_ns, int64_t hundredth_ns) {
    mp_paging paging = {.confidence = 1};
    int count = 0;
    for (int granule = 0; granule < 1000; granule++) {
        bool speculates =
            mp_paging_speculates(&paging, &(mp_demand){.size = MP_MIB}, true, MP_GRANULE);
        fault_ns = granule % 100 ? usual_ns : hundredth_ns;
        if (speculates)
            mp_time_huge_fault((mp_range){0, 0});
        else
            now_ns += 1000000;
        count += speculates;
    }
    return count;
}

static void speculation_pauses_only_while_huge_pages_are_slow(void) {
    EXPECT(huge_granules(WARM_NS, COLD_NS) == 1000);
    int while_cold = huge_granules(COLD_NS, COLD_NS);
    EXPECT(while_cold > 10 && while_cold < 30);
    EXPECT(huge_granules(WARM_NS, WARM_NS) > 940);
}

static uint64_t site;
static uint64_t read_site(void) {
    return site;
}

static MP_NEVER_INLINE void *make(mp_pool *pool, uint64_t from, size_t size, size_t written) {
    site = from;
    return memset(mp_alloc(pool, size), 1, written);
}

static size_t exposed(mp_pool *pool) {
    mp_lock(pool);
    size_t bytes = mp_host_of(&pool->heap)->loans.exposed_bytes;
    mp_unlock(pool);
    return bytes;
}

/* Each turn's sizes are new, so that malloc would map them and every block is a loan. */
static void a_padded_block_among_filled_ones_splits_no_huge_page(void) {
    mp_pool *pool = new_pool();
    mp_host_set_call_site_reader(read_site);
    mp_service_suspend(&mp_janitor); /* which would spin on a clock that stands still */
    mp_free(pool, make(pool, 1, 64 * MP_MIB, 64 * MP_MIB));
    for (size_t size = 5 * MP_MIB; size < 8 * MP_MIB; size += 100 * MP_KIB) {
        void *blocks[] = {make(pool, 2, size, size / 4), make(pool, 3, size, size),
                          make(pool, 4, size, size)};
        for (int i = 0; i < 3; i++)
            mp_free(pool, blocks[i]);
    }
    EXPECT(secured > 30 && splits == 0);

    /* A site that has changed its ways hoards little more than any other. */
    void *kept[6];
    for (int i = 0; i < 6; i++)
        kept[i] = make(pool, 3, 8 * MP_MIB - 8 * MP_KIB, 0);
    EXPECT(splits > 0 && exposed(pool) <= MP_MOST_EXPOSED + 2 * MP_GRANULE);
    for (int i = 0; i < 6; i++)
        mp_free(pool, kept[i]);
    finish(pool);
}

static void growth_is_in_small_pages_while_loans_would_split_huge_ones(void) {
    enum { HOARDED = 200, TURNS = 1000, SIZE = 48 << 10 };
    static void *kept[HOARDED + TURNS];
    mp_pool *pool = new_pool();
    mp_service_suspend(&mp_janitor);
    mp_free(pool, make(pool, 0, 10 * MP_MIB, 10 * MP_MIB));
    for (int i = 0; i < HOARDED; i++)
        kept[i] = make(pool, 0, SIZE, 0);
    for (int i = 0; i < TURNS; i++) {
        mp_free(pool, make(pool, 0, SIZE, SIZE));
        kept[HOARDED + i] = make(pool, 0, SIZE, 1);
    }
    EXPECT(splits > 0 && splits < TURNS / 4);
    for (int i = 0; i < HOARDED + TURNS; i++)
        mp_free(pool, kept[i]);
    finish(pool);
}

int main(void) {
    if (mp_os_huge_page_size() != MP_GRANULE) return 0;
    run_in_child(speculation_pauses_only_while_huge_pages_are_slow);
    char byte = 0; /* An emulator may be unable to peek, and then no block is seen to be filled. */
    if (!MP_OS_LINUX || !mp_os_peek(&byte, &(uintptr_t){(uintptr_t)&byte}, 1, 1)) return 0;
    run_in_child(a_padded_block_among_filled_ones_splits_no_huge_page);
    run_in_child(growth_is_in_small_pages_while_loans_would_split_huge_ones);
}
