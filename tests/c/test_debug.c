#include "testing.h"

static char last_report[200];

static void remember(const char *message) {
    EXPECT(!last_report[0]);
    snprintf(last_report, sizeof last_report, "%s", message);
}

static void expect_report(const char *mistake, size_t size) {
    char figure[40];
    snprintf(figure, sizeof figure, "block of %zu bytes", size);
    EXPECT(strstr(last_report, mistake) == last_report && strstr(last_report, figure));
    last_report[0] = '\0';
}

static void mistakes_are_reported(size_t size) {
    mp_pool *pool = new_pool();
    char *block = mp_alloc(pool, size);
    EXPECT(all_bytes_are(block, size, 0xCD) && mp_pool_stats(pool).current_usage == size);
    block[-1] = 0;
    expect_sound(pool);
    expect_report("underrun", size);
    block[size] = 0;
    mp_free(pool, block);
    expect_report("overrun", size);
    EXPECT(all_bytes_are(block, size, 0xDD) && mp_free(pool, block) == MP_NOT_LIVE);
    expect_report("double free", size);
    block[size / 2] = 0;
    mp_free(pool, mp_alloc(pool, 65 * MP_MIB)); /* pushes it out of the quarantine */
    expect_report("write after free", size);
    finish(pool);
}

static void correct_use_is_not(void) {
    mp_pool *pool = new_pool();
    for (size_t size = 0; size < 20000; size += 37) {
        void *block = size % 2 ? mp_alloc_aligned(pool, size, 4096) : mp_alloc_zeroed(pool, size);
        EXPECT(size % 2 ? (uintptr_t)block % 4096 == 0 : all_bytes_are(block, size, 0));
        memset(block, 1, size);
        EXPECT(mp_resize(pool, &block, size + 100) == MP_OK && all_bytes_are(block, size, 1));
        EXPECT(mp_free(pool, block) == MP_OK && mp_free(pool, &size) == MP_FOREIGN);
    }
    EXPECT(!mp_alloc(pool, SIZE_MAX));
    finish(pool);
    EXPECT(!last_report[0]);
}

int main(void) {
    mp_enable_debug(remember);
    mistakes_are_reported(1);
    mistakes_are_reported(8192);
    mistakes_are_reported(1000000);
    correct_use_is_not();
}
