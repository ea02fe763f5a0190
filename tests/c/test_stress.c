/* Seeded random operations on two pools, from waves of short-lived threads that pass blocks to
 * one another. Every block's contents are verified, and so are the final counts.
 *
 *     test_stress [OPERATIONS [SEED]]
 *
 * With millions of operations it is a soak, and also requires that the process stops growing. */
#include <pthread.h>
#include <stdatomic.h>

#include "testing.h"

enum { THREADS = 4, WAVES = 10, HELD = 128, MAILBOXES = 64, SOAK = 10000000 };

typedef struct {
    void *address;
    size_t size;
    int pool, byte;
    bool native;
} block;

typedef struct {
    uint64_t random;
    size_t allocations, allocated;
    block held[HELD];
} worker;

static mp_pool *pools[2];
static size_t operations = 40000;
static block mailboxes[MAILBOXES];
static pthread_mutex_t mail_lock = PTHREAD_MUTEX_INITIALIZER;

/* A soak has fewer large blocks, or it would measure memset. */
static size_t random_size(worker *self) {
    uint64_t kind = next_random(&self->random) % (operations < SOAK ? 1000 : 20000);
    unsigned bits = kind < 8 ? 25 : kind < 80 ? 20 : kind < 400 ? 16 : 13;
    return next_random(&self->random) % ((size_t)1 << (bits - next_random(&self->random) % 5));
}

static void make(worker *self, block *slot, unsigned choice) {
    *slot = (block){.size = random_size(self), .pool = choice % 16 == 0};
    mp_pool *pool = pools[slot->pool];
    size_t alignment = choice % 31 ? 64 : (size_t)128 << next_random(&self->random) % 16;
    slot->native = choice % 5 == 0 && slot->size >= 8192;
    slot->address = slot->native
                        ? mp_native_alloc(pool, slot->size, alignment, choice % 3 == 0, NULL)
                    : choice % 3 ? mp_alloc_aligned(pool, slot->size, alignment)
                                 : mp_alloc_zeroed(pool, slot->size);
    EXPECT(slot->address);
    if (choice % 3)
        EXPECT((uintptr_t)slot->address % alignment == 0);
    else
        EXPECT(all_bytes_are(slot->address, slot->size, 0));
}

static void discard(block *slot) {
    if (!slot->address) return;
    EXPECT(all_bytes_are(slot->address, slot->size, slot->byte));
    EXPECT(mp_free(pools[slot->pool], slot->address) == (slot->native ? MP_FOREIGN : MP_OK));
    if (slot->native) mp_native_free(pools[slot->pool], slot->address);
    slot->address = NULL;
}

static void resize(worker *self, block *slot) {
    size_t size = next_random(&self->random) % 2 ? random_size(self) : slot->size * 5 / 4;
    if (slot->native)
        EXPECT(mp_native_resize(pools[slot->pool], &slot->address, size, NULL));
    else
        EXPECT(mp_resize(pools[slot->pool], &slot->address, size) == MP_OK);
    EXPECT(all_bytes_are(slot->address, mp_min(size, slot->size), slot->byte));
    slot->size = size;
}

static void swap_with_mailbox(block *slot, block *mailbox) {
    pthread_mutex_lock(&mail_lock);
    block received = *mailbox;
    *mailbox = *slot;
    pthread_mutex_unlock(&mail_lock);
    *slot = received;
}

static void meddle(mp_pool *pool, unsigned choice) {
    if (choice % 4 == 0) mp_pool_trim(pool);
    if (choice % 4 == 1) expect_sound(pool);
    if (choice % 4 == 2) mp_pool_set_limit(pool, choice % 8 == 2 ? MP_NO_LIMIT : 64 * MP_GIB);
    mp_stats stats = choice % 3 ? mp_pool_stats(pool) : mp_device_stats(NULL);
    EXPECT(stats.total_allocated - stats.total_deallocated == stats.current_usage);
    EXPECT(stats.current_usage <= mp_min(stats.peak_usage, stats.reserved_bytes));
}

static void *work(void *argument) {
    worker *self = argument;
    for (size_t done = 0; done < operations / THREADS / WAVES; done++) {
        block *slot = &self->held[next_random(&self->random) % HELD];
        unsigned choice = (unsigned)next_random(&self->random);
        if (next_random(&self->random) % 1000 == 0) meddle(pools[choice >> 8 & 1], choice);
        if (slot->address && choice % 8 > 0) {
            if (choice % 8 > 2)
                discard(slot);
            else
                swap_with_mailbox(slot, &mailboxes[choice / 8 % MAILBOXES]);
            continue;
        }
        if (slot->address)
            resize(self, slot);
        else
            make(self, slot, choice);
        self->allocations += !slot->native;
        self->allocated += slot->native ? 0 : slot->size;
        slot->byte = (int)(choice >> 16 & 255);
        memset(slot->address, slot->byte, slot->size);
    }
    return NULL;
}

typedef struct {
    size_t resident, mappings;
} footprint;

static footprint measure(footprint most) {
    size_t mappings = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int letter; (letter = fgetc(maps)) != EOF;)
        mappings += letter == '\n';
    fclose(maps);
    size_t beyond_live = mp_excess(mp_os_resident_bytes(), mp_device_stats(NULL).peak_usage);
    return (footprint){mp_max(most.resident, beyond_live), mp_max(most.mappings, mappings)};
}

int main(int argc, char **argv) {
    static worker workers[THREADS];
    if (argc > 1) operations = strtoull(argv[1], NULL, 10);
    uint64_t seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    for (int i = 0; i < THREADS; i++)
        workers[i].random = seed * THREADS + (uint64_t)i;
    pools[0] = new_pool();
    pools[1] = new_pool();

    footprint halves[2] = {0};
    for (int wave = 0; wave < WAVES; wave++) {
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            EXPECT(!pthread_create(&threads[i], NULL, work, &workers[i]));
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
        halves[wave * 2 / WAVES] = measure(halves[wave * 2 / WAVES]);
    }
    if (operations >= SOAK) {
        for (int half = 0; half < 2; half++)
            printf("half %d, at most: %zu bytes resident beyond the peak, %zu mappings\n", half + 1,
                   halves[half].resident, halves[half].mappings);
        EXPECT(halves[1].resident <= halves[0].resident + 16 * MP_MIB);
        EXPECT(halves[1].mappings <= halves[0].mappings * 3 / 2);
    }

    size_t allocations = 0, allocated = 0;
    for (int i = 0; i < MAILBOXES; i++)
        discard(&mailboxes[i]);
    for (int i = 0; i < THREADS; i++) {
        for (int slot = 0; slot < HELD; slot++)
            discard(&workers[i].held[slot]);
        allocations += workers[i].allocations;
        allocated += workers[i].allocated;
    }
    mp_stats stats = mp_device_stats(mp_host_backend());
    EXPECT(stats.allocation_count == allocations && stats.deallocation_count == allocations);
    EXPECT(stats.total_allocated == allocated && stats.total_deallocated == allocated);
    EXPECT(mp_native_bytes() == 0);
    finish(pools[0]);
    finish(pools[1]);
}
