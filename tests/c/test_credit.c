/* Which requests get the pool's warm pages, and which go to the system's allocator. */
#include "core/state.h"
#include "host/wakeup.h"
#include "testing.h"

#define LARGE (12 * MP_MIB) /* beyond any site's first credit */

enum { TEMPORARIES = 1, KEEPER, OTHER };

static mp_pool *pool;
static uint64_t site;

static uint64_t read_site(void) {
    return site;
}

static char *make(uint64_t from, size_t size, size_t written) {
    site = from;
    char *block = mp_alloc(pool, size);
    EXPECT(block && (uintptr_t)block % MP_ALIGNMENT == 0 && mp_pool_owns(pool, block + size - 1));
    return memset(block, 1, written);
}

static bool is_loose(const void *block) {
    return ((mp_extent *)mp_page_map_get(mp_page_map, block))->is_loose;
}

static void drop(void *block) {
    EXPECT(mp_free(pool, block) == MP_OK);
}

static void a_site_that_fills_its_blocks_is_audited_once(void) {
    for (int turn = 0; turn < 6; turn++)
        drop(make(TEMPORARIES, LARGE, LARGE));
    EXPECT(mp_pool_stats(pool).reuse_count == 5);
}

static void a_site_that_keeps_bare_blocks_takes_only_its_first_credit(void) {
    enum { COUNT = 200, SIZE = 1 << 20 };
    char *kept[COUNT];
    size_t in_pool = 0;
    for (int i = 0; i < COUNT; i++) {
        drop(make(TEMPORARIES, SIZE, SIZE));
        kept[i] = make(KEEPER, SIZE, 100);
        in_pool += !is_loose(kept[i]);
    }
    EXPECT(in_pool >= 8 && in_pool <= 8 + 8); /* the rest are audits, ever further apart */
    mp_stats stats = mp_pool_stats(pool);
    EXPECT(stats.current_usage == COUNT * SIZE && stats.reserved_bytes >= stats.current_usage);
    expect_sound(pool);
    for (int i = 0; i < COUNT; i++)
        drop(kept[i]);
}

static void first_credits_are_bounded_in_total(void) {
    enum { SITES = 40, SIZE = 2 << 20 };
    char *kept[SITES];
    drop(make(TEMPORARIES, SITES * SIZE, SITES * SIZE));
    mp_pool_reset_stats(pool);
    for (int i = 0; i < SITES; i++)
        kept[i] = make(OTHER + (uint64_t)i, SIZE, 0);
    EXPECT(mp_pool_stats(pool).reuse_count <= 10);
    for (int i = 0; i < SITES; i++)
        drop(kept[i]);
}

static void blocks_that_are_filled_later_earn_credit_too(void) {
    for (int turn = 0; turn < 5; turn++) {
        char *blocks[3];
        mp_pool_reset_stats(pool);
        for (int i = 0; i < 3; i++)
            blocks[i] = make(OTHER, LARGE, 0);
        for (int i = 0; i < 3; i++)
            memset(blocks[i], 1, LARGE);
        for (int i = 0; i < 3; i++)
            drop(blocks[i]);
    }
    EXPECT(mp_pool_stats(pool).reuse_count == 3);
}

static void half_filled_blocks_are_reused_but_not_piled_up(void) {
    char *kept[20];
    size_t in_pool = 0, size = 3 * MP_MIB;
    for (int turn = 0; turn < 60; turn++)
        drop(make(OTHER, size, size / 16 * 11));
    EXPECT(mp_pool_stats(pool).reuse_count >= 55);
    for (int i = 0; i < 20; i++) {
        kept[i] = make(OTHER, size, size / 16 * 11);
        in_pool += !is_loose(kept[i]);
    }
    EXPECT(in_pool <= 10);
    for (int i = 0; i < 20; i++)
        drop(kept[i]);
}

static void a_bare_temporary_of_modest_size_is_reused(void) {
    for (int turn = 0; turn < 100; turn++)
        drop(make(OTHER, MP_MIB, 100));
    EXPECT(mp_pool_stats(pool).reuse_count >= 95);
}

static void zeros_that_are_only_read_earn_nothing(void) {
    site = OTHER;
    for (int turn = 0; turn < 2; turn++) {
        char *zeros = mp_alloc_zeroed(pool, LARGE);
        EXPECT(all_bytes_are(zeros, LARGE, 0) && is_loose(zeros) == (turn == 1));
        drop(zeros);
    }
    EXPECT(mp_pool_stats(pool).cached_bytes < MP_MIB);
}

static void a_site_can_mend_its_ways(void) {
    for (int turn = 0; turn < 4; turn++)
        drop(make(OTHER, LARGE, 0));
    for (int turn = 0; turn < 12; turn++)
        drop(make(OTHER, LARGE, LARGE));
    EXPECT(mp_pool_stats(pool).reuse_count >= 6);
}

static void a_threads_cache_is_no_way_round_credit(void) {
    enum { COUNT = 2000, SIZE = 40 << 10 };
    static char *kept[COUNT];
    size_t in_pool = 0;
    for (int i = 0; i < COUNT; i++) {
        drop(make(TEMPORARIES, SIZE, SIZE));
        kept[i] = make(KEEPER, SIZE, 0);
        in_pool += !is_loose(kept[i]);
    }
    EXPECT(in_pool < 100);
    for (int i = 0; i < COUNT; i++)
        drop(kept[i]);
}

static void loose_blocks_resize_within_the_limit(void) {
    drop(make(KEEPER, LARGE, 0));
    void *block = make(KEEPER, LARGE, 3000);
    EXPECT(is_loose(block) && mp_free(pool, (char *)block + 64) == MP_FOREIGN);
    mp_pool_set_limit(pool, 3 * LARGE);
    EXPECT(mp_resize(pool, &block, 3 * LARGE + 1) == MP_NO_MEMORY &&
           !mp_alloc(pool, 2 * LARGE + 1));
    const size_t sizes[] = {3 * LARGE, 5000, 70001, 9000, LARGE, 3000};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        EXPECT(mp_resize(pool, &block, sizes[i]) == MP_OK && (uintptr_t)block % MP_ALIGNMENT == 0);
        EXPECT(all_bytes_are(block, 3000, 1) && mp_pool_stats(pool).current_usage == sizes[i]);
        expect_sound(pool);
    }
    drop(block);
}

static void run(void (*test)(void)) {
    pool = new_pool();
    test();
    finish(pool);
}

int main(void) {
    mp_host_backend();
    mp_wakeup_suspend(); /* so that a slow run loses nothing to the janitor */
    mp_host_set_stack_reader(read_site);
    run(a_site_that_fills_its_blocks_is_audited_once);
    run(a_site_that_keeps_bare_blocks_takes_only_its_first_credit);
    run(first_credits_are_bounded_in_total);
    run(blocks_that_are_filled_later_earn_credit_too);
    run(half_filled_blocks_are_reused_but_not_piled_up);
    run(a_bare_temporary_of_modest_size_is_reused);
    run(zeros_that_are_only_read_earn_nothing);
    run(a_site_can_mend_its_ways);
    run(a_threads_cache_is_no_way_round_credit);
    run(loose_blocks_resize_within_the_limit);
}
