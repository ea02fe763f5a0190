/* Slow huge pages are put off, and loans of small ones trusted, on a simulated clock. */
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/janitor.h"
#include "host/promotion.h"
#include "os/compiler.h"
#include "testing.h"

#define COLD_NS 8000000
#define WARM_NS 100000
#define SIZE (12 * MP_GRANULE)

static _Atomic int64_t fault_ns;
static atomic_bool is_refaulting, waits;
static atomic_int promoted, secured;
static _Thread_local int64_t clock_ns;

void __real_mp_os_fault_in(mp_range pages);
bool __real_mp_os_promote(mp_range pages);
bool __real_mp_os_free_lazily(mp_range pages);

int64_t __wrap_mp_os_thread_time_ns(void) { return clock_ns; }
bool __wrap_mp_os_is_refaulting(void) { return is_refaulting; }
bool __wrap_mp_os_can_promote(void) { return true; }

/* A huge page is timed by one touch. Whole granules here stand for small pages. */
void __wrap_mp_os_fault_in(mp_range pages) {
    __real_mp_os_fault_in(pages);
    if (mp_length(pages) < MP_GRANULE) clock_ns += fault_ns;
}

bool __wrap_mp_os_promote(mp_range pages) {
    promoted++;
    return __real_mp_os_promote(pages);
}

bool __wrap_mp_os_free_lazily(mp_range pages) {
    secured++;
    return __real_mp_os_free_lazily(pages);
}

static mp_range map(size_t size) { return mp_range_at((uintptr_t)mp_os_map(size, MP_GRANULE), size); }

static void time_a_huge_page(int64_t ns) {
    fault_ns = ns;
    mp_fault_in_timed(mp_range_at(map(MP_GRANULE).start, 1), true);
}

static bool must_wait(mp_range granule) { return waits; }

static void promote_for(int milliseconds) {
    for (int64_t end = mp_os_now_ns() + milliseconds * 1000000L; mp_promotions_are_waiting() && mp_os_now_ns() < end;) {
        mp_promote_some(must_wait);
        usleep(1000);
    }
}

static void only_slow_huge_pages_for_growth_are_put_off(void) {
    time_a_huge_page(WARM_NS);
    EXPECT(mp_promotion_request(map(SIZE)) == MP_HUGE_PAGES);
    time_a_huge_page(COLD_NS);
    EXPECT(mp_promotion_request(map(SIZE)) == MP_HUGE_PAGES_LATER);
    is_refaulting = true;
    EXPECT(mp_promotion_request(map(SIZE)) == MP_HUGE_PAGES);
}

static void only_full_granules_that_are_still_wanted_are_promoted(void) {
    mp_range pages = map(4 * MP_GRANULE);
    time_a_huge_page(COLD_NS);
    mp_promotion_request(pages);
    memset((void *)pages.start, 7, 4 * MP_GRANULE);
    mp_os_discard(mp_range_at(pages.start, mp_os_page_size()));
    mp_promotion_cancel(mp_range_at(pages.end - 1, 1));
    waits = true;
    promote_for(200);
    EXPECT(promoted == 0 && mp_promotions_are_waiting());
    waits = false;
    promote_for(30000);
    EXPECT(promoted == 2);
    EXPECT(all_bytes_are((void *)(pages.start + MP_GRANULE), 3 * MP_GRANULE, 7));
}

static uint64_t site;
static uint64_t read_site(void) { return site; }

/* Returns whether the block's loan was secured. */
static MP_NEVER_INLINE bool lend(mp_pool *pool, uint64_t from, size_t size, bool fills, void **kept) {
    int before = secured;
    site = from;
    void *block = mp_alloc(pool, size);
    if (fills) memset(block, 1, size);
    if (kept) *kept = block;
    else mp_free(pool, block);
    return secured > before;
}

static void trust_is_earned_and_bounded(void) {
    enum { LARGE = 40 << 20 };
    mp_pool *pool = new_pool();
    void *kept[2];
    mp_host_set_call_site_reader(read_site);
    mp_service_suspend(&mp_janitor); /* so that a promotion is always waiting */
    time_a_huge_page(COLD_NS);
    mp_promotion_request(map(SIZE));
    lend(pool, 1, 4 * LARGE, true, NULL);
    EXPECT(lend(pool, 1, 4 * LARGE, true, NULL)); /* too much to risk */
    EXPECT(lend(pool, 2, LARGE, true, NULL));     /* a stranger */
    EXPECT(!lend(pool, 2, LARGE, true, NULL));
    EXPECT(!lend(pool, 2, LARGE, false, &kept[0]));
    EXPECT(lend(pool, 2, LARGE, false, &kept[1])); /* while its last is unwritten */
    mp_free(pool, kept[0]);
    mp_free(pool, kept[1]);
    EXPECT(lend(pool, 2, LARGE, true, NULL)); /* it has changed its ways */
    finish(pool);
}

static void run(void (*test)(void)) {
    int status;
    if (fork() == 0) {
        test();
        _exit(0);
    }
    EXPECT(wait(&status) > 0 && status == 0);
}

int main(void) {
    mp_range probe = map(MP_GRANULE);
    memset((void *)probe.start, 1, MP_GRANULE);
    if (mp_os_huge_page_size() != MP_GRANULE || !mp_os_is_all_written(probe)) return 0;
    run(only_slow_huge_pages_for_growth_are_put_off);
    run(only_full_granules_that_are_still_wanted_are_promoted);
    char byte; /* An emulator may be unable to peek, and then no block is seen to be filled. */
    if (mp_os_peek(&byte, &probe.start, 1, 1)) run(trust_is_earned_and_bounded);
}
