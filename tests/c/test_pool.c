#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/state.h"
#include "testing.h"

static char *filled(mp_pool *pool, size_t size, int byte) {
    char *block = mp_alloc(pool, size);
    EXPECT(block && (uintptr_t)block % MP_ALIGNMENT == 0);
    return memset(block, byte, size);
}

static void gaps_between_small_survivors_serve_other_sizes(void) {
    mp_pool *pool = new_pool();
    static char *blocks[40000], *survivors[8000];
    size_t kept = 0;
    for (size_t size = 200; size < 4096; size += 500) {
        size_t count = 8000000 / size;
        for (size_t i = 0; i < count; i++)
            blocks[i] = filled(pool, size, 1);
        for (size_t i = 0; i < count; i++) {
            if (i % 20)
                mp_free(pool, blocks[i]);
            else
                survivors[kept++] = blocks[i];
        }
    }
    mp_stats stats = mp_pool_stats(pool);
    EXPECT(stats.reserved_bytes < stats.peak_usage * 2); /* a slab for each size would need 6 */
    expect_sound(pool);
    while (kept)
        mp_free(pool, survivors[--kept]);
    finish(pool);
}

static void neighbours_merge_and_are_reused(void) {
    mp_pool *pool = new_pool();
    char *blocks[3];
    for (int i = 0; i < 3; i++)
        blocks[i] = filled(pool, 100000, 1);
    size_t reserved = mp_pool_stats(pool).reserved_bytes;
    for (int i = 0; i < 3; i++)
        EXPECT(mp_free(pool, blocks[i * 2 % 3]) == MP_OK);
    char *merged = mp_alloc(pool, 290000);
    EXPECT(merged >= blocks[0] && merged < blocks[0] + 4096);
    mp_stats stats = mp_pool_stats(pool);
    EXPECT(stats.reserved_bytes == reserved && stats.reuse_count == 1);
    mp_free(pool, merged);
    finish(pool);
}

static void alignments_are_honoured_or_refused(void) {
    mp_pool *pool = new_pool();
    for (size_t alignment = 1; alignment <= MP_MAX_ALIGNMENT; alignment *= 2) {
        char *block = mp_alloc_aligned(pool, 100, alignment);
        EXPECT(block && (uintptr_t)block % mp_max(alignment, MP_ALIGNMENT) == 0);
        memset(block, 1, 100);
        EXPECT(mp_free(pool, block) == MP_OK);
    }
    EXPECT(!mp_alloc_aligned(pool, 100, 0) && !mp_alloc_aligned(pool, 100, 96));
    EXPECT(!mp_alloc_aligned(pool, 100, 2 * MP_MAX_ALIGNMENT));
    finish(pool);
}

static void impossible_sizes_fail_cleanly(void) {
    mp_pool *pool = new_pool();
    void *block = filled(pool, 20000, 7);
    size_t sizes[] = {MP_MAX_SIZE, MP_MAX_SIZE + 1, SIZE_MAX - 63, SIZE_MAX};
    for (int i = 0; i < 4; i++) {
        EXPECT(!mp_alloc(pool, sizes[i]) && !mp_alloc_zeroed(pool, sizes[i]));
        EXPECT(mp_resize(pool, &block, sizes[i]) == MP_NO_MEMORY);
    }
    mp_stats stats = mp_pool_stats(pool);
    EXPECT(stats.failure_count == 12 && stats.allocation_count == 1 && stats.peak_usage == 20000);
    EXPECT(all_bytes_are(block, 20000, 7));
    mp_free(pool, block);
    finish(pool);
}

static void bad_frees_change_nothing(void) {
    mp_pool *pool = new_pool(), *other = new_pool();
    for (int turn = 0; turn < 400; turn++) { /* long enough to reach the fast path */
        char *block = filled(pool, turn % 2 ? 200 : 50000, 1);
        EXPECT(mp_free(pool, &turn) == MP_FOREIGN && mp_free(other, block) == MP_FOREIGN);
        EXPECT(mp_free(pool, block + 64) != MP_OK);
        EXPECT(mp_free(pool, block) == MP_OK && mp_free(pool, block) != MP_OK);
    }
    EXPECT(mp_pool_stats(pool).deallocation_count == 400);
    finish(pool);
    finish(other);
}

static void a_wrong_size_is_only_slower(void) {
    mp_pool *pool = new_pool();
    const size_t told[] = {200, 0, 199, 4096, 200 + ((size_t)1 << 38), SIZE_MAX};
    for (int turn = 0; turn < 600; turn++) {
        char *block = filled(pool, 200, 1);
        EXPECT(mp_free_sized(pool, block, told[turn % 6]) == MP_OK &&
               mp_free_sized(pool, block, 200) != MP_OK);
    }
    EXPECT(mp_pool_stats(pool).total_deallocated == 600 * 200);
    finish(pool);
}

static void the_limit_is_exact_on_the_fast_path(void) {
    mp_pool *pool = new_pool();
    void *blocks[10];
    for (int turn = 0; turn < 1000; turn++) {
        if (turn == 100) mp_pool_set_limit(pool, 700);
        int count = 0;
        while (count < 10 && (blocks[count] = mp_alloc(pool, 100)))
            count++;
        EXPECT(count == (turn < 100 ? 10 : 7));
        while (count)
            mp_free(pool, blocks[--count]);
    }
    finish(pool);
}

static void bytes_freed_above_the_limit_cannot_be_taken_again(void) {
    mp_pool *pool = new_pool();
    static void *blocks[2000];
    for (int i = 0; i < 2000; i++)
        blocks[i] = mp_alloc(pool, 100);
    mp_pool_set_limit(pool, 100);
    for (int i = 0; i < 1999; i++)
        EXPECT(mp_free(pool, blocks[i]) == MP_OK && !mp_alloc(pool, 100));
    mp_free(pool, blocks[1999]);
    finish(pool);
}

static void resizing_keeps_contents(void) {
    mp_pool *pool = new_pool();
    mp_free(pool, filled(pool, 31 * MP_MIB, 1));
    void *block = filled(pool, 20 * MP_MIB, 3), *first = block;
    EXPECT(mp_resize(pool, &block, 30 * MP_MIB) == MP_OK && block == first);
    EXPECT(mp_pool_stats(pool).memcpy_count == 0);
    for (size_t i = 0; i < 30 * MP_MIB / 8; i += 61)
        ((size_t *)block)[i] = i;
    void *obstacle = filled(pool, 30 * MP_MIB, 4);
    EXPECT(mp_resize(pool, &block, 50 * MP_MIB) == MP_OK && block != first);
    for (size_t i = 0; i < 30 * MP_MIB / 8; i += 61)
        EXPECT(((size_t *)block)[i] == i);
    EXPECT(all_bytes_are(obstacle, 30 * MP_MIB, 4));
    EXPECT(mp_pool_stats(pool).peak_usage == 80 * MP_MIB);
    mp_free(pool, block);
    mp_free(pool, obstacle);
    finish(pool);
}

static void memory_stays_near_the_peak_of_live_bytes(void) {
    mp_pool *pool = new_pool();
    char *previous = filled(pool, MP_MIB, 1);
    for (size_t size = 2 * MP_MIB; size < 70 * MP_MIB; size += 3 * MP_MIB + 8) {
        char *block = filled(pool, size, 1);
        mp_stats stats = mp_pool_stats(pool);
        EXPECT(stats.reserved_bytes <= stats.peak_usage * 9 / 8 + 9 * MP_MIB);
        mp_free(pool, previous);
        previous = block;
    }
    mp_free(pool, previous);
    finish(pool);
}

static void barely_touched_blocks_are_cached_only_up_to_the_first_credit(void) {
    mp_pool *pool = new_pool();
    char *blocks[300];
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 300; i++) {
            blocks[i] = mp_alloc_zeroed(pool, 400000);
            EXPECT(!blocks[i][0] && !blocks[i][399999]);
            blocks[i][0] = blocks[i][399999] = 1;
        }
        for (int i = 0; i < 300; i++)
            mp_free(pool, blocks[round ? i * (round * 6 - 5) % 300 : 299 - i]);
        expect_sound(pool);
        mp_free(pool, mp_alloc(pool, 20000));
        EXPECT(mp_pool_stats(pool).cached_bytes < 12 * MP_MIB);
    }
    finish(pool);
}

static void locked_pages_are_given_back_too(void) {
    mp_pool *pool = new_pool();
    char *block = filled(pool, 40000, 9), *neighbour = filled(pool, 40000, 9);
    syscall(SYS_mlock, block, 32768); /* sanitizers turn mlock() into nothing */
    mp_free(pool, block);
    mp_pool_trim(pool);
    EXPECT(mp_pool_stats(pool).cached_bytes < 3 * mp_os_page_size());
    block = mp_alloc_zeroed(pool, 40000);
    EXPECT(all_bytes_are(block, 40000, 0));
    syscall(SYS_munlockall);
    mp_free(pool, block);
    mp_free(pool, neighbour);
    finish(pool);
}

static void the_cache_shrinks_with_the_memory(void) {
    static mp_backend small;
    small = *mp_host_backend();
    small.memory_size = 64 * MP_MIB;
    mp_pool *pool = mp_pool_create(&small);
    mp_free(pool, filled(pool, 12 * MP_MIB, 1));
    EXPECT(mp_pool_stats(pool).cached_bytes >= 12 * MP_MIB);
    mp_free(pool, filled(pool, 40 * MP_MIB, 1));
    EXPECT(mp_pool_stats(pool).cached_bytes <= 16 * MP_MIB);
    char *most = filled(pool, 46 * MP_MIB, 1);
    mp_free(pool, filled(pool, 8 * MP_MIB, 1));
    EXPECT(mp_pool_stats(pool).cached_bytes <= MP_MIB);
    mp_free(pool, most);
    finish(pool);
}

static void check_names_a_broken_rule(void) {
    mp_pool *pool = new_pool();
    char *block = filled(pool, 100, 1);
    mp_lock(pool);
    ++*mp_slab_live_tag(mp_slab_of(block), block);
    mp_unlock(pool);
    EXPECT(strstr(mp_pool_check(pool), "current usage"));
    mp_pool_release(pool);
}

static size_t segment_count(mp_pool *pool) {
    mp_lock(pool);
    size_t count = pool->heap.space.segment_count;
    mp_unlock(pool);
    return count;
}

static void growing_blocks_do_not_use_up_the_kernels_mappings(void) {
    mp_pool *pool = new_pool();
    static void *blocks[10000];
    size_t size = 36 * mp_os_page_size();
    for (int turn = 0; turn < 300; turn++) {
        void *block = filled(pool, 1000, 1);
        EXPECT(mp_resize(pool, &block, 40 * MP_MIB) == MP_OK && mp_free(pool, block) == MP_OK);
    }
    EXPECT(segment_count(pool) < 60);
    for (int i = 0; i < 10000; i++)
        blocks[i] = mp_alloc(pool, size);
    for (int i = 0; i < 10000; i += 2)
        EXPECT(mp_resize(pool, &blocks[i], size + size / 4) == MP_OK);
    EXPECT(segment_count(pool) < 9000);
    for (int i = 0; i < 10000; i++)
        mp_free(pool, blocks[i]);
    finish(pool);
}

static void an_array_may_be_given_to_free_or_realloc(void) {
    mp_pool *served = new_pool(), *other = new_pool();
    for (size_t size = 100; size < 10 * MP_MIB; size *= 100) {
        void *block = filled(other, size, 3);
        EXPECT(mp_native_size(block) == size && mp_native_resize(served, &block, 2 * size, NULL));
        EXPECT(all_bytes_are(block, size, 3));
        mp_native_free(served, block);
    }
    finish(served);
    finish(other);
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void cgroup_limits_are_found(void) {
    char root[] = "/tmp/mempool-cgroup-XXXXXX";
    EXPECT(mkdtemp(root) && chdir(root) == 0);
    EXPECT(!mkdir("a", 0700) && !mkdir("a/b", 0700) && !mkdir("memory", 0700));
    write_file("version2", "0::/a/b\n");
    write_file("a/b/memory.max", "max\n");
    EXPECT(mp_os_cgroup_limit("version2", ".") == SIZE_MAX);
    write_file("a/memory.max", "5000\n");
    EXPECT(mp_os_cgroup_limit("version2", ".") == 5000);
    write_file("version1", "5:cpu:/\n4:memory:/unseen/from/inside\n0::/\n");
    write_file("memory/memory.limit_in_bytes", "7000\n");
    EXPECT(mp_os_cgroup_limit("version1", ".") == 7000);
    EXPECT(mp_os_cgroup_limit("missing", ".") == SIZE_MAX);
    const char *made[] = {"version1",
                          "version2",
                          "a/b/memory.max",
                          "a/memory.max",
                          "a/b",
                          "a",
                          "memory/memory.limit_in_bytes",
                          "memory",
                          root};
    for (size_t i = 0; i < sizeof made / sizeof *made; i++)
        EXPECT(remove(made[i]) == 0);
    EXPECT(chdir("/") == 0);
}

int main(void) {
    EXPECT(mp_bin_of(2 * MP_MAX_SIZE) < MP_BINS);
    gaps_between_small_survivors_serve_other_sizes();
    neighbours_merge_and_are_reused();
    alignments_are_honoured_or_refused();
    impossible_sizes_fail_cleanly();
    bad_frees_change_nothing();
    a_wrong_size_is_only_slower();
    the_limit_is_exact_on_the_fast_path();
    bytes_freed_above_the_limit_cannot_be_taken_again();
    resizing_keeps_contents();
    memory_stays_near_the_peak_of_live_bytes();
    barely_touched_blocks_are_cached_only_up_to_the_first_credit();
    locked_pages_are_given_back_too();
    the_cache_shrinks_with_the_memory();
    growing_blocks_do_not_use_up_the_kernels_mappings();
    an_array_may_be_given_to_free_or_realloc();
    check_names_a_broken_rule();
    if (MP_OS_LINUX) cgroup_limits_are_found();
}
