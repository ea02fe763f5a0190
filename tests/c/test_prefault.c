/* The second core helps a writer, adds no memory otherwise, and changes no contents. */

#include "host/advice.h"
#include "host/fault_cost.h"
#include "testing.h"

enum { GRANULES = 16 };

static mp_pool *pool;
static char *block;

static char *granule(int number) {
    return block + (size_t)number * MP_GRANULE;
}
static bool has_memory(int number) {
    return mp_os_written_bytes(mp_range_at((uintptr_t)granule(number), MP_GRANULE), false) ==
           MP_GRANULE;
}

static bool soon_has_memory(int number) {
    for (int tries = 0; tries < 2000 && !has_memory(number); tries++)
        usleep(500);
    return has_memory(number);
}

static int count_with_memory(void) {
    usleep(30000);
    int count = 0;
    for (int number = 0; number < GRANULES; number++)
        count += has_memory(number);
    return count;
}

/* Each block comes from a new site, so that none is left to the system's allocator. */
static uint64_t new_site(void) {
    static uint64_t count;
    return MP_GIB * ++count;
}

static void make_block(void) {
    mp_host_set_stack_reader(new_site);
    block = mp_alloc_aligned(pool, GRANULES * MP_GRANULE, MP_GRANULE);
    EXPECT(block);
}

static void drop_block(void) {
    mp_free(pool, block);
    mp_pool_trim(pool);
}

/* A stall of this process looks like a writer that stopped, so it gets a few chances. */
static void a_writer_is_led_by_two_granules(int first, int step, int byte) {
    bool led = false;
    for (int tries = 0; tries < 8 && !led; tries++) {
        usleep(10000);
        make_block();
        for (int done = 0; done < 4; done++)
            memset(granule(first + done * step), byte, MP_GRANULE);
        led = soon_has_memory(first + 6 * step);
        EXPECT(!led || (has_memory(first + 4 * step) && count_with_memory() == 6));
        EXPECT(all_bytes_are(granule(first + 4 * step), MP_GRANULE, 0));
        drop_block();
    }
    EXPECT(led);
}

static void upward(void) {
    a_writer_is_led_by_two_granules(0, 1, 7);
}
static void downward_with_zeros(void) {
    a_writer_is_led_by_two_granules(GRANULES - 1, -1, 0);
}

static void untouched_blocks_leave_no_grudge(void) {
    for (int turn = 0; turn < 300; turn++) {
        make_block();
        drop_block();
    }
    upward();
}

static void a_reader_gains_no_memory(void) {
    make_block();
    EXPECT(all_bytes_are(block, GRANULES * MP_GRANULE, 0) && count_with_memory() == 0);
    drop_block();
}

static void half_written_blocks_are_soon_left_alone(void) {
    int extra = 0;
    for (int turn = 0; turn < 20; turn++) {
        make_block();
        memset(block, 1, 2 * MP_GRANULE);
        extra += count_with_memory() - 2;
        drop_block();
    }
    EXPECT(extra <= 3);
}

static void contents_survive_the_race(void) {
    for (int turn = 1; turn <= 6; turn++) {
        make_block();
        for (int number = 0; number < GRANULES; number++)
            memset(granule(number), turn, MP_GRANULE);
        EXPECT(all_bytes_are(block, GRANULES * MP_GRANULE, turn));
        drop_block();
    }
}

static void (*current_test)(void);

static void run_on_new_pool(void) {
    pool = new_pool();
    current_test();
    finish(pool);
}

/* Each in a process of its own, since offers are declined after what earlier ones did. */
static void run(void (*test)(void)) {
    current_test = test;
    run_in_child(run_on_new_pool);
}

static void slow_faults_pause_huge_pages(void) {
    mp_range pages = mp_range_at((uintptr_t)mp_os_map(256 * MP_MIB, MP_GRANULE), 256 * MP_MIB);
    while (mp_huge_pages_are_slow())
        mp_os_yield();
    mp_fault_in_timed(pages); /* as slow as one cold granule, on any machine */
    bool was_faulted_in = mp_os_written_bytes(pages, false) > 0;
    EXPECT(mp_huge_pages_are_slow() == was_faulted_in);
    EXPECT(!was_faulted_in || !mp_huge_granules_pay());
    mp_os_unmap(pages);
}

int main(void) {
    if (!MP_OS_LINUX) return 0; /* No other system tells which pages were written. */
    mp_range probe = mp_range_at((uintptr_t)mp_os_map(MP_GRANULE, MP_GRANULE), MP_GRANULE);
    mp_os_fault_in(probe);
    if (mp_os_has_second_core_nearby() && mp_os_written_bytes(probe, false)) {
        run(upward);
        run(downward_with_zeros);
        run(untouched_blocks_leave_no_grudge);
    }
    run(a_reader_gains_no_memory);
    run(half_written_blocks_are_soon_left_alone);
    run(contents_survive_the_race);
    slow_faults_pause_huge_pages();
}
