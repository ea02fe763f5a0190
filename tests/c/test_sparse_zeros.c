/* Zeros that are barely touched are cleared only where they were, and are always zero. */
#include <sys/mman.h>

#include "core/state.h"
#include "testing.h"

static uint64_t random_state = 1;
static _Thread_local bool pretend_to_swap;

int __real_mincore(void *at, size_t size, unsigned char *states);
int __wrap_mincore(void *at, size_t size, unsigned char *states) {
    int result = __real_mincore(at, size, states);
    for (size_t page = 0; pretend_to_swap && page < size / mp_os_page_size(); page += 3) states[page] = 0;
    return result;
}

static int count_treated(mp_pool *pool, bool parked_only) {
    int count = 0;
    pthread_mutex_lock(&pool->lock);
    for (int i = 0; i < MP_SPARSE_BLOCKS; i++) {
        const mp_extent *extent = pool->heap.sparse_zeros.blocks[i].extent;
        count += extent && (!parked_only || extent->requested == MP_PARKED);
    }
    pthread_mutex_unlock(&pool->lock);
    return count;
}

/* Touches both ends, and a few of twenty pages in the middle. Reading more would touch it too. */
static char *touched_zeros(mp_pool *pool, size_t size) {
    char *block = mp_alloc_zeroed(pool, size);
    EXPECT(block && !block[0] && !block[size - 1] && all_bytes_are(block + size / 2, 80000, 0));
    block[0] = block[size - 1] = 1;
    for (int i = 0; i < 3; i++) block[size / 2 + next_random(&random_state) % 80000] = 1;
    return block;
}

/* The janitor may unpark a block at any moment, so this waits for one that it has not. */
static char *loop_until_parked(mp_pool *pool, size_t size) {
    for (int turn = 0; turn < 200; turn++) {
        char *block = touched_zeros(pool, size);
        EXPECT(mp_free(pool, block) == MP_OK);
        if (count_treated(pool, true)) return block;
    }
    EXPECT(!"parked");
    return NULL;
}

static void a_loop_gets_zeros_without_their_memory(size_t size, bool swapping) {
    mp_pool *pool = new_pool();
    mp_free(pool, memset(mp_alloc(pool, size), 1, size));
    char *parked = loop_until_parked(pool, size);
    EXPECT(mp_free(pool, parked) == MP_NOT_LIVE);
    pretend_to_swap = swapping;
    for (int turn = 0; turn < 4; turn++) mp_free(pool, touched_zeros(pool, size));
    pretend_to_swap = false;
    char *block = mp_alloc_zeroed(pool, size);
    uintptr_t untouched = mp_round_up((uintptr_t)block + size / 4, mp_os_page_size());
    EXPECT(!count_treated(pool, false) || !mp_os_is_resident(untouched));
    EXPECT(all_bytes_are(block, size, 0));
    mp_free(pool, block);
    finish(pool);
}

static void a_dense_turn_ends_the_treatment(void) {
    size_t size = 3000000;
    mp_pool *pool = new_pool();
    loop_until_parked(pool, size);
    for (int turn = 0; turn < 100; turn++) {
        char *block = mp_alloc_zeroed(pool, size);
        EXPECT(count_treated(pool, false) <= !turn && all_bytes_are(block, size, 0));
        mp_free(pool, memset(block, 1, size));
    }
    finish(pool);
}

static void a_moving_target_is_soon_given_up(void) {
    size_t size = 400000000;
    int treated_turns = 0;
    mp_pool *pool = new_pool();
    for (int turn = 0; turn < 1000; turn++) {
        char *block = mp_alloc_zeroed(pool, size);
        treated_turns += count_treated(pool, false);
        block[next_random(&random_state) % size] = 1;
        mp_free(pool, block);
    }
    EXPECT(treated_turns < 250);
    finish(pool);
}

static void one_failed_trial_warns_other_sizes(void) {
    int trials = 0;
    mp_pool *pool = new_pool();
    for (int turn = 0; turn < 5 * 12; turn++) {
        size_t size = 2000000 + (size_t)(turn / 12) * 100000;
        char *block = mp_alloc_zeroed(pool, size);
        trials += count_treated(pool, false);
        EXPECT(all_bytes_are(block, size, 0));
        mp_free(pool, block);
    }
    EXPECT(trials <= 1);
    finish(pool);
}

static void trimming_ends_the_treatment(void) {
    mp_pool *pool = new_pool();
    loop_until_parked(pool, 3000000);
    mp_pool_trim(pool);
    char *block = touched_zeros(pool, 3000000);
    EXPECT(!count_treated(pool, false));
    mp_free(pool, block);
    finish(pool);
}

static void a_giant_that_is_read_all_over_is_left_alone(void) {
    size_t size = 40000000;
    mp_pool *pool = new_pool();
    for (int turn = 0; turn < 12; turn++) {
        char *block = mp_alloc_zeroed(pool, size);
        EXPECT(!count_treated(pool, false) && all_bytes_are(block, size, 0));
        mp_free(pool, block);
    }
    finish(pool);
}

static void blocks_may_overlap_in_time_and_be_resized(void) {
    size_t size = 9000000, sizes[] = {100, size / 2, size + 1, 2 * size};
    mp_pool *pool = new_pool();
    void *held[6] = {0};
    for (int turn = 0; turn < 400; turn++) {
        void **block = &held[next_random(&random_state) % 6];
        if (*block && turn % 25 == 24) {
            EXPECT(mp_resize(pool, block, sizes[turn / 25 % 4]) == MP_OK && *(char *)*block == 1);
            memset(*block, 1, sizes[turn / 25 % 4]);
        }
        if (*block) EXPECT(mp_free(pool, *block) == MP_OK);
        *block = touched_zeros(pool, size);
        if (turn % 40 == 0) expect_sound(pool);
    }
    for (int i = 0; i < 6; i++) mp_free(pool, held[i]);
    finish(pool);
}

int main(void) {
    for (int swapping = 0; swapping < 2; swapping++) {
        a_loop_gets_zeros_without_their_memory(3000000, swapping);
        a_loop_gets_zeros_without_their_memory(40000000, swapping);
    }
    a_dense_turn_ends_the_treatment();
    a_moving_target_is_soon_given_up();
    one_failed_trial_warns_other_sizes();
    trimming_ends_the_treatment();
    a_giant_that_is_read_all_over_is_left_alone();
    blocks_may_overlap_in_time_and_be_resized();
}
