/* Replay under plans that are right, wrong and random, with blocks freed on other threads. */
#include <pthread.h>

#include "replay/replay.h"
#include "testing.h"

enum { UNIT = 64, MOST_REQUESTS = 48, THREADS = 4, MAILBOXES = 8 };

static _Atomic int leases;
static bool refuse_leases;

/* From malloc, so that AddressSanitizer sees any use of an arena after its lease. */
static void *lease(void *context, size_t size, void **receipt) {
    if (refuse_leases) return NULL;
    leases++;
    return *receipt = malloc(size);
}

static void give_back(void *receipt, void *start) {
    EXPECT(receipt == start);
    free(start);
    leases--;
}

static int contexts[2];
static const mp_source source = {lease, give_back, &contexts[0], NULL};
static const mp_source other_source = {lease, give_back, &contexts[1], NULL};

typedef struct {
    size_t size;
    int byte;
} header;

static header *allocate_from(mp_replay *replay, const mp_source *from, size_t size, int byte) {
    size_t ticket;
    header *block = mp_replay_take(replay, from, size, &ticket);
    if (!block) {
        block = malloc(size);
        if (ticket != MP_NO_TICKET) mp_replay_note(replay, ticket, block);
    }
    memset(block, byte, size);
    *block = (header){size, byte};
    return block;
}

static header *allocate(mp_replay *replay, size_t size, int byte) {
    return allocate_from(replay, &source, size, byte);
}

static void release(mp_replay *replay, header *block) {
    if (!block) return;
    EXPECT(all_bytes_are(block + 1, block->size - sizeof *block, block->byte));
    if (!mp_replay_give(replay, block)) free(block);
}

static bool end_call(mp_replay *replay) {
    bool as_planned = mp_replay_finish(replay).as_planned;
    mp_replay_leave(replay, MP_CALL_LEADS);
    return as_planned;
}

/* Two blocks, one after the other, and a plan that gives them the same range. */
static mp_replay *replay_of_two_in_turn(void) {
    mp_replay *replay = mp_replay_create();
    EXPECT(mp_replay_enter(replay) == MP_CALL_LEADS);
    for (int i = 0; i < 2; i++)
        release(replay, allocate(replay, 256, i));
    const mp_recording *recording = mp_replay_finish(replay).recording;
    EXPECT(recording->count == 2);
    EXPECT(recording->requests[0].died == 1 && recording->requests[1].died == 2);
    EXPECT(mp_replay_adopt(replay, (mp_range[]){{0, 256}, {0, 256}}) == 0);
    mp_replay_leave(replay, MP_CALL_LEADS);
    return replay;
}

static void test_a_range_is_lent_only_while_free(void) {
    mp_replay *replay = replay_of_two_in_turn();
    mp_replay_enter(replay);
    header *first = allocate(replay, 256, 1);
    release(replay, first);
    header *second = allocate(replay, 256, 2);
    EXPECT(second == first && leases == 1);
    release(replay, second);
    EXPECT(end_call(replay) && leases == 0);

    mp_replay_enter(replay);
    first = allocate(replay, 256, 1);
    second = allocate(replay, 256, 2);
    EXPECT(!end_call(replay) && leases == 1);
    release(replay, second);
    release(replay, first);
    EXPECT(leases == 0);
    mp_replay_counts counts = mp_replay_count(replay);
    EXPECT(counts.hits == 3 && counts.fallbacks == 3 && counts.hit_bytes == 3 * 256);
    mp_replay_release(replay);
}

/* Every pair of a short and a long range, across the words in which pieces are kept. */
static void test_ranges_conflict_exactly_when_they_overlap(void) {
    enum { PIECES = 200 };
    mp_range ranges[PIECES];
    for (size_t i = 0; i < PIECES; i++)
        ranges[i] = (mp_range){i * UNIT, (i + 1) * UNIT};
    mp_layout layout;
    mp_arena arena = {0};
    EXPECT(mp_layout_init(&layout, ranges, PIECES));
    mp_arena_set_layout(&arena, layout);
    EXPECT(mp_arena_open(&arena, &source));
    for (uint32_t first = 0; first < PIECES; first++) {
        for (uint32_t end = first + 1; end <= PIECES; end += 3) {
            void *held = mp_arena_take(&arena, (mp_pieces){first, end});
            EXPECT(held && mp_arena_capacity(&arena, held) == (end - first) * UNIT);
            for (uint32_t i = 0; i < PIECES; i++) {
                void *block = mp_arena_take(&arena, (mp_pieces){i, i + 1});
                EXPECT(!block == (first <= i && i < end));
                if (block) mp_arena_give(&arena, block, i % 2);
            }
            mp_arena_give(&arena, held, end % 2);
        }
    }
    mp_arena_close(&arena);
    EXPECT(leases == 0);
    mp_layout_destroy(&arena.layout);
}

static void test_an_arena_serves_one_source(void) {
    mp_replay *replay = replay_of_two_in_turn();
    mp_replay_enter(replay);
    release(replay, allocate(replay, 256, 1));
    release(replay, allocate_from(replay, &other_source, 256, 2));
    EXPECT(!end_call(replay) && mp_replay_count(replay).hits == 1);
    mp_replay_release(replay);
}

static void test_a_refused_lease_leaves_the_call_to_the_pool(void) {
    mp_replay *replay = replay_of_two_in_turn();
    for (int call = 0; call < 2; call++) {
        refuse_leases = call == 0;
        mp_replay_enter(replay);
        for (int i = 0; i < 2; i++)
            release(replay, allocate(replay, 256, i));
        EXPECT(end_call(replay) == !refuse_leases);
    }
    EXPECT(mp_replay_count(replay).hits == 2);
    mp_replay_release(replay);
}

static mp_replay *shared;
static header *_Atomic mailboxes[MAILBOXES];

/* Ranges that take no notice of lifetimes, and are sometimes too small. */
static void adopt_random_plan(const mp_recording *recording, uint64_t *seed) {
    mp_range ranges[MOST_REQUESTS];
    for (size_t i = 0; i < recording->count; i++) {
        size_t start = next_random(seed) % 512 * (UNIT / 4);
        ranges[i] = (mp_range){start, start + recording->requests[i].size};
        if (next_random(seed) % 16 == 0) ranges[i].end -= UNIT;
    }
    mp_replay_adopt(shared, ranges);
}

static void random_call(uint64_t *seed, bool may_recurse) {
    header *live[4] = {0};
    uint64_t pattern = next_random(seed) % 6;
    mp_call_role role = mp_replay_enter(shared);
    for (size_t i = 0, count = MOST_REQUESTS - pattern; i < count; i++) {
        size_t size = (1 + next_random(&pattern) % 8) * UNIT;
        header **place = &live[next_random(&pattern) % 4];
        uint64_t surprise = next_random(seed) % 256;
        if (surprise == 0) continue;
        if (surprise == 1) size += UNIT;
        if (surprise == 2 && may_recurse) random_call(seed, false);
        if (surprise < 12)
            *place = atomic_exchange(&mailboxes[next_random(seed) % MAILBOXES], *place);
        release(shared, *place);
        *place = allocate(shared, size, (int)(next_random(seed) % 256));
    }
    for (int i = 0; i < 4; i++)
        release(shared, live[i]);
    if (role == MP_CALL_LEADS) {
        const mp_recording *recording = mp_replay_finish(shared).recording;
        if (recording && recording->count <= MOST_REQUESTS && next_random(seed) % 8 == 0)
            adopt_random_plan(recording, seed);
        mp_replay_set_recording(shared, next_random(seed) % 2);
    }
    mp_replay_leave(shared, role);
}

static void *call_at_random(void *first_seed) {
    uint64_t seed = (uintptr_t)first_seed;
    for (int call = 0; call < 4000; call++)
        random_call(&seed, true);
    return NULL;
}

static void test_no_plan_can_corrupt_data(void) {
    pthread_t threads[THREADS];
    shared = mp_replay_create();
    call_at_random(NULL);
    for (uintptr_t i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, call_at_random, (void *)(i + 1)) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    EXPECT(leases <= MP_REPLAY_PLANS);
    for (int i = 0; i < MAILBOXES; i++)
        release(shared, mailboxes[i]);
    mp_replay_counts counts = mp_replay_count(shared);
    EXPECT(leases == 0 && counts.hits > 10000 && counts.fallbacks > 10000);
    mp_replay_release(shared);
}

int main(void) {
    test_a_range_is_lent_only_while_free();
    test_ranges_conflict_exactly_when_they_overlap();
    test_an_arena_serves_one_source();
    test_a_refused_lease_leaves_the_call_to_the_pool();
    test_no_plan_can_corrupt_data();
    return 0;
}
