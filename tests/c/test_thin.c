/* A thin block comes back as zeros whatever the janitor noted, and leaves like any other memory. */
#include <sys/utsname.h>
#include <unistd.h>

#include "core/state.h"
#include "host/host_heap.h"
#include "os/bytes.h"
#include "testing.h"

#define SIZE (40 * MP_MIB) /* which malloc always maps */
enum { PLACES = 12 };

static mp_pool *pool;
static size_t noted[PLACES]; /* offsets, ascending; guarded by the pool's lock */

size_t __wrap_mp_os_find_resident(mp_range pages, mp_range *runs, size_t most) {
    for (int i = 0; i < PLACES; i++)
        runs[i] = mp_outer(mp_range_at(pages.start + noted[i], 1), mp_os_page_size());
    return PLACES;
}

static size_t faults = 1; /* the main thread's */
size_t __wrap_mp_os_thread_faults(void) {
    return faults;
}

static size_t set_aside(void) {
    mp_lock(pool);
    size_t bytes = pool->heap.set_aside;
    mp_unlock(pool);
    return bytes;
}

/* A real survey would depend on the system's huge pages. */
static char *thin_zeros(void) {
    mp_forecasts *forecasts = &mp_host_of(&pool->heap)->forecasts;
    mp_lock(pool);
    uint64_t key = mp_forecast_key(SIZE, mp_call_site_for(SIZE));
    *mp_forecast_slot(forecasts, key) = (mp_forecast){key, .thin_granules = SIZE / MP_GRANULE};
    mp_unlock(pool);
    char *block = mp_alloc_zeroed(pool, SIZE);
    EXPECT(block && all_bytes_are(block, SIZE, 0));
    return block;
}

/* Writes to the first `hits` noted pages, and elsewhere. */
static void use(char *block, uint64_t *random, int hits) {
    mp_lock(pool);
    for (int i = 0; i < PLACES; i++)
        noted[i] = (size_t)i * 3 * MP_MIB + (next_random(random) % 512 + 1) * 4096;
    mp_thin_note_pages(&pool->heap);
    mp_unlock(pool);
    size_t offset = (uintptr_t)block % mp_os_page_size();
    for (int i = 0; i < hits; i++)
        block[noted[i] - offset + next_random(random) % 4096] = 1;
    for (int i = 0; i < 50; i++)
        block[next_random(random) % SIZE] = 1;
    block[0] = block[SIZE - 1] = 1;
}

/* Cancels the depth of the stack, so that all calls come from one site. */
static MP_NEVER_INLINE uint64_t one_site(void) {
    return -(uintptr_t)__builtin_frame_address(0);
}

static void zeros_are_kept_while_their_notes_hold(void) {
    uint64_t random = 1;
    pool = new_pool();
    mp_host_set_call_site_reader(one_site);
    char *last = NULL;
    for (int turn = 0; turn < 6; turn++) {
        char *block = thin_zeros();
        EXPECT(!last || block == last);
        use(block, &random, PLACES - turn);
        mp_free(pool, last = block);
        EXPECT(set_aside() >= SIZE && mp_pool_stats(pool).current_usage == 0);
        expect_sound(pool);
    }

    char *block = thin_zeros();
    use(block, &random, 0);
    mp_free(pool, block);
    EXPECT(!set_aside());

    use(block = thin_zeros(), &random, PLACES);
    void *resized = block;
    EXPECT(mp_resize(pool, &resized, SIZE / 2) == MP_OK &&
           mp_resize(pool, &resized, SIZE) == MP_OK);
    block = resized;
    mp_free(pool, block);
    EXPECT(!set_aside());

    /* The janitor takes notes unasked, and frees a block that nobody comes back for. */
    mp_pool_trim(pool);
    for (int tries = 0; !set_aside(); tries++) {
        EXPECT(tries < 100);
        memset(block = thin_zeros(), 1, SIZE);
        usleep(50000);
        mp_free(pool, block);
        if (!set_aside()) mp_pool_trim(pool);
    }
    for (int tries = 0; set_aside(); tries++) {
        EXPECT(tries < 200);
        usleep(50000);
    }

    /* The faults between a request and its free are charged to the site. */
    block = thin_zeros();
    faults += 2 * MP_MOST_DEBT;
    mp_free(pool, block);
    mp_lock(pool);
    uint64_t key = mp_forecast_key(SIZE, mp_call_site_for(SIZE));
    EXPECT(mp_forecast_for(&mp_host_of(&pool->heap)->forecasts, key).debt > MP_MOST_DEBT);
    mp_unlock(pool);

    mp_pool_trim(pool);
    use(block = thin_zeros(), &random, PLACES);
    mp_free(pool, block);
    EXPECT(set_aside());
    finish(pool);
}

/* Each tenth turn takes `tenth` faults. A survey has found 32 huge pages. */
static int turns_in_small_pages(size_t usual, size_t tenth) {
    mp_forecasts forecasts = {0};
    mp_forecast *entry = mp_forecast_slot(&forecasts, 1);
    int count = 0;
    for (int turn = 0; turn < 1000; turn++) {
        if (mp_forecast_is_thin(entry)) {
            entry->faults_before = faults;
            faults += turn % 10 == 9 ? tenth : usual;
            count++;
        }
        mp_forecast_charge_faults(&forecasts, 1);
        if (mp_forecast_learn(&forecasts, 1, SIZE, true)) entry->thin_granules = 32;
    }
    return count;
}

static void a_site_that_loses_by_small_pages_goes_back_to_huge_ones(void) {
    EXPECT(turns_in_small_pages(600, 600) > 950);
    EXPECT(turns_in_small_pages(30, 8000) > 950);
    EXPECT(turns_in_small_pages(5000, 5000) == 5);
    EXPECT(turns_in_small_pages(30, 32000) == 8);
}

size_t __real_mp_os_find_resident(mp_range pages, mp_range *runs, size_t most);

static void the_system_lists_resident_pages(void) {
    enum { RUNS = 300 }; /* more than one call reports */
    static mp_range runs[2 * RUNS + 1];
    size_t page = mp_os_page_size();
    mp_range pages = mp_range_at((uintptr_t)mp_os_map(5 * RUNS * page, page), 5 * RUNS * page);
    for (size_t run = 0; run < RUNS; run++)
        memset((char *)pages.start + 5 * run * page, 1, 2 * page);
    size_t count = __real_mp_os_find_resident(pages, runs, 2 * RUNS + 1);
    struct utsname system;
    int major, minor;
    EXPECT(uname(&system) == 0 && sscanf(system.release, "%d.%d", &major, &minor) == 2);
#ifdef __x86_64__ /* An emulator does not pass the call on. */
    EXPECT(count == RUNS || !MP_OS_LINUX || major * 100 + minor < 607);
#endif
    for (size_t run = 0; run < count; run++)
        EXPECT(runs[run].start == pages.start + 5 * run * page && mp_length(runs[run]) == 2 * page);
    EXPECT(__real_mp_os_find_resident(pages, runs, 2 * RUNS) == 0);
    mp_os_unmap(pages);
}

static void one_byte_anywhere_is_seen_and_cleared(void) {
    static char bytes[200];
    for (size_t size = 1; size <= sizeof bytes; size++) {
        for (size_t at = 0; at < size; at++) {
            bytes[at] = 1;
            EXPECT(mp_clear_written(mp_range_at((uintptr_t)bytes, size)) && !bytes[at]);
        }
        EXPECT(!mp_clear_written(mp_range_at((uintptr_t)bytes, size)));
    }
}

int main(void) {
    one_byte_anywhere_is_seen_and_cleared();
    a_site_that_loses_by_small_pages_goes_back_to_huge_ones();
    the_system_lists_resident_pages();
    zeros_are_kept_while_their_notes_hold();
}
