/* The recorder against a model that keeps every block and recounts everything. */
#include "testing.h"
#include "trace/recorder.h"
#include "trace/sampler.h"

enum { DEVICES = 2, BLOCKS = 1500, STACKS = 40, SPANS = 60, STEPS = 40000 };

static char devices[DEVICES];
static uint64_t clock_ns;

static uint64_t read_clock(void) {
    return clock_ns;
}
static size_t read_reserved(const void *device) {
    return 7;
}

static mp_recorder *new_recorder(void) {
    clock_ns = 0;
    mp_recorder *recorder =
        mp_recorder_create((mp_recorder_hooks){read_clock, read_reserved, devices});
    EXPECT(recorder);
    return recorder;
}

typedef struct {
    struct {
        size_t size; /* 0 if not live */
        unsigned device, stack, span;
    } blocks[BLOCKS];
    struct {
        unsigned parent;
        bool closed;
        size_t allocated[DEVICES], live[DEVICES], peak[DEVICES];
    } spans[SPANS];
    unsigned span_count;
    size_t at_peak[DEVICES][STACKS];
} model;

static unsigned nearest_open(const model *expected, unsigned span) {
    while (expected->spans[span].closed)
        span = expected->spans[span].parent;
    return span;
}

static void recount(model *expected, unsigned device) {
    size_t by_span[SPANS] = {0}, by_stack[STACKS] = {0};
    for (unsigned at = 0; at < BLOCKS; at++) {
        if (expected->blocks[at].device != device) continue;
        by_span[expected->blocks[at].span] += expected->blocks[at].size;
        by_stack[expected->blocks[at].stack] += expected->blocks[at].size;
    }
    for (unsigned span = expected->span_count - 1; span; span--)
        by_span[expected->spans[span].parent] += by_span[span];
    if (by_span[0] > expected->spans[0].peak[device])
        memcpy(expected->at_peak[device], by_stack, sizeof by_stack);
    for (unsigned span = 0; span < expected->span_count; span++) {
        if (expected->spans[span].closed) continue;
        expected->spans[span].live[device] = by_span[span];
        expected->spans[span].peak[device] =
            mp_max(expected->spans[span].peak[device], by_span[span]);
    }
}

static void toggle_block(mp_recorder *recorder, model *expected, uint64_t *random) {
    unsigned at = next_random(random) % BLOCKS;
    uintptr_t address = 64 * (at + 1);
    if (expected->blocks[at].size) {
        mp_recorder_freed(recorder, address, &(size_t){0});
        expected->blocks[at].size = 0;
    } else {
        unsigned device = next_random(random) % DEVICES, stack = next_random(random) % STACKS;
        unsigned span = next_random(random) % expected->span_count;
        size_t size = 1 + next_random(random) % 40000;
        mp_call_stack frames = {1 + stack % 3, false, {stack, STACKS + stack % 3, 2 * STACKS}};
        mp_recorder_allocated(recorder, &devices[device], address, (mp_amount){1, size}, 0, &frames,
                              span);
        expected->blocks[at].size = size;
        expected->blocks[at].device = device;
        expected->blocks[at].stack = stack;
        expected->blocks[at].span = nearest_open(expected, span);
        expected->spans[nearest_open(expected, span)].allocated[device] += size;
    }
    recount(expected, expected->blocks[at].device);
}

static unsigned device_of(const mp_recorder *recorder, uint32_t id) {
    return (unsigned)((const char *)recorder->devices[id]->identity - devices);
}

static void expect_agreement(const mp_recorder *recorder, const model *expected) {
    for (unsigned span = 0; span < expected->span_count; span++) {
        mp_tally found[DEVICES] = {0};
        for (uint32_t at = recorder->spans.items[span].first_tally; at != MP_NO_INDEX;
             at = recorder->spans.tallies[at].next)
            found[device_of(recorder, recorder->spans.tallies[at].device)] =
                recorder->spans.tallies[at];
        for (unsigned device = 0; device < DEVICES; device++) {
            EXPECT(found[device].allocated == expected->spans[span].allocated[device]);
            EXPECT(found[device].live == expected->spans[span].live[device]);
            EXPECT(found[device].peak == expected->spans[span].peak[device]);
        }
    }
    size_t at_peak[DEVICES][STACKS] = {0};
    for (uint32_t id = 0; id < recorder->sites.count; id++) {
        const mp_call_site *site = &recorder->sites.items[id];
        if (site->place < STACKS)
            at_peak[device_of(recorder, site->device)][site->place] += site->at_peak.bytes;
    }
    EXPECT(memcmp(at_peak, expected->at_peak, sizeof at_peak) == 0);
}

static void expect_timeline_shows_peak(const mp_traced_device *device) {
    const mp_timeline *timeline = &device->timeline;
    size_t highest = 0;
    for (unsigned at = 0; at < timeline->count; at++) {
        highest = mp_max(highest, timeline->buckets[at].highest.live);
        EXPECT(!at ||
               timeline->buckets[at - 1].last.time_ns <= timeline->buckets[at].lowest.time_ns);
    }
    EXPECT(timeline->shift && highest == device->peak.live);
    EXPECT(timeline->buckets[timeline->count - 1].last.live == device->now.live);
}

static void test_random_program(uint64_t random, unsigned longest_tick_ns) {
    static model expected;
    expected = (model){.span_count = 1};
    mp_recorder *recorder = new_recorder();
    for (unsigned step = 0; step < STEPS; step++) {
        clock_ns += next_random(&random) % (longest_tick_ns + 1);
        unsigned choice = next_random(&random) % 600;
        unsigned span = next_random(&random) % expected.span_count;
        if (choice == 0 && expected.span_count < SPANS) {
            EXPECT(mp_spans_open(&recorder->spans, span) == expected.span_count);
            expected.spans[expected.span_count++].parent = nearest_open(&expected, span);
        } else if (choice == 1 && span) {
            mp_spans_close(&recorder->spans, span);
            expected.spans[span].closed = true;
        } else {
            toggle_block(recorder, &expected, &random);
        }
    }
    mp_recorder_finish(recorder);
    expect_agreement(recorder, &expected);
    for (uint32_t id = 0; id < DEVICES; id++)
        expect_timeline_shows_peak(recorder->devices[id]);
    mp_recorder_destroy(recorder);
}

static void test_totals_stay_exact_when_sites_run_out(void) {
    enum { CALLS = MP_MAX_SITES + 1000 };
    mp_recorder *recorder = new_recorder();
    for (uint32_t call = 0; call < CALLS; call++) {
        mp_call_stack frames = {2, false, {call, CALLS}};
        /* The same address each time, as if its pool had been destroyed. */
        mp_recorder_allocated(recorder, devices, 64, (mp_amount){1, 10}, 0, &frames, 0);
    }
    mp_recorder_finish(recorder);
    EXPECT(recorder->sites.count == MP_MAX_SITES && recorder->shortened_stacks == 1002);
    EXPECT(recorder->sites.items[1].allocated.count == 1002);
    EXPECT(recorder->devices[0]->peak.live == 10);
    EXPECT(recorder->spans.tallies[0].allocated == 10 * CALLS);
    mp_recorder_destroy(recorder);
}

/* Two sizes take turns, as in a loop. Each must get its own share of the bytes. */
static void test_sampling_keeps_totals_and_shares(void) {
    enum { TURNS = 4000000 };
    const size_t sizes[] = {24, 800};
    mp_sampler sampler = {0};
    size_t bytes[2] = {0}, count = 0, taken = 0;
    for (unsigned turn = 0; turn < 2 * TURNS; turn++) {
        if (mp_sampler_skips(&sampler, sizes[turn % 2])) continue;
        mp_amount amount = mp_sampler_take(&sampler, sizes[turn % 2]);
        bytes[turn % 2] += amount.bytes;
        count += amount.count;
        taken++;
    }
    mp_amount rest = mp_sampler_pause(&sampler);
    EXPECT(count + rest.count == 2 * TURNS && taken < TURNS / 10);
    EXPECT(bytes[0] + bytes[1] + rest.bytes == TURNS * (sizes[0] + sizes[1]));
    EXPECT(bytes[0] > TURNS * sizes[0] * 0.9 && bytes[0] < TURNS * sizes[0] * 1.1);
}

static size_t written_per_block;

static size_t probe(uintptr_t address, size_t size) {
    return mp_min(size, written_per_block);
}

static const mp_call_stack *stack_at(uint32_t place) {
    static mp_call_stack frames;
    frames = (mp_call_stack){1, false, {place}};
    return &frames;
}

static mp_holding held_by(const mp_recorder *recorder, uint32_t place) {
    for (uint32_t id = 0; id < recorder->sites.count; id++)
        if (recorder->sites.items[id].place == place) return recorder->sites.items[id].held;
    return (mp_holding){0};
}

static bool is_about(size_t bytes, size_t mebibytes) {
    return bytes + 3 * MP_MIB > mebibytes * MP_MIB && bytes < (mebibytes + 3) * MP_MIB;
}

static bool read_mebibytes(mp_recorder *recorder, size_t resident, size_t pool) {
    clock_ns += 1000;
    return mp_recorder_resident(recorder, resident * MP_MIB, pool * MP_MIB, probe);
}

static void test_growth_is_charged_and_the_charge_of_its_size_undone(void) {
    mp_recorder *recorder = new_recorder();
    read_mebibytes(recorder, 10, 0);
    EXPECT(read_mebibytes(recorder, 510, 0));
    mp_recorder_caught(recorder, stack_at(1), MP_GIB);
    EXPECT(read_mebibytes(recorder, 810, 0));
    mp_recorder_caught(recorder, stack_at(2), MP_GIB);
    read_mebibytes(recorder, 600, 0);
    read_mebibytes(recorder, 310, 0);
    read_mebibytes(recorder, 310, 0);
    EXPECT(is_about(held_by(recorder, 1).estimated, 0));
    EXPECT(is_about(held_by(recorder, 2).estimated, 300));
    EXPECT(is_about(recorder->holdings.peak_bytes, 800));
    mp_recorder_destroy(recorder);
}

static void test_a_block_that_is_not_written_hides_no_other_growth(void) {
    mp_recorder *recorder = new_recorder();
    read_mebibytes(recorder, 10, 0);
    written_per_block = 100 * MP_MIB;
    mp_recorder_allocated(recorder, devices, 64, (mp_amount){1, MP_GIB}, 0, stack_at(1), 0);
    EXPECT(!read_mebibytes(recorder, 110, 1024));
    EXPECT(read_mebibytes(recorder, 310, 1024));
    mp_recorder_caught(recorder, stack_at(2), MP_GIB);
    EXPECT(held_by(recorder, 1).written == 100 * MP_MIB);
    EXPECT(is_about(held_by(recorder, 2).estimated, 200));
    /* What the pool keeps is nobody's growth. */
    mp_recorder_freed(recorder, 64, &(size_t){0});
    read_mebibytes(recorder, 311, 1024);
    EXPECT(recorder->remainder.at_highest.kept == 100 * MP_MIB);
    EXPECT(is_about(recorder->remainder.waiting, 0));
    mp_recorder_destroy(recorder);
}

static void test_growth_that_nobody_was_seen_to_cause_goes_to_nobody(void) {
    mp_recorder *recorder = new_recorder();
    read_mebibytes(recorder, 10, 0);
    read_mebibytes(recorder, 110, 0);
    clock_ns += 60000000000;
    read_mebibytes(recorder, 110, 0);
    mp_recorder_caught(recorder, stack_at(1), MP_GIB);
    EXPECT(is_about(held_by(recorder, MP_NO_INDEX).estimated, 100));
    EXPECT(is_about(held_by(recorder, 1).estimated, 0));
    mp_recorder_destroy(recorder);
}

/* The clock goes up by one step for each block, so every moment tells what it should hold. */
static void test_a_thinned_history_is_right_at_every_moment(void) {
    enum { BLOCK = 32 << 10, STEP_NS = 7000000, LINES = 3 };
    mp_recorder *recorder = new_recorder();
    for (unsigned step = 1; step <= 5000; step++) {
        clock_ns += STEP_NS;
        mp_recorder_allocated(recorder, devices, 64 * step, (mp_amount){1, BLOCK}, 0,
                              stack_at(step % LINES), 0);
        mp_recorder_note_moment(recorder, read_clock, false);
    }
    const mp_history *history = &recorder->history;
    size_t levels[1 + LINES] = {0};
    EXPECT(history->halvings > 2 && history->count <= LINES * history->moment_count);
    for (uint32_t at = 0, change = 0; at < history->moment_count; at++) {
        for (; change < history->moments[at].end; change++)
            levels[history->changes[change].site] = history->changes[change].bytes;
        EXPECT(levels[1] + levels[2] + levels[3] == history->moments[at].time_ns / STEP_NS * BLOCK);
    }
    mp_recorder_destroy(recorder);
}

int main(void) {
    test_growth_is_charged_and_the_charge_of_its_size_undone();
    test_a_block_that_is_not_written_hides_no_other_growth();
    test_growth_that_nobody_was_seen_to_cause_goes_to_nobody();
    test_a_thinned_history_is_right_at_every_moment();
    test_sampling_keeps_totals_and_shares();
    test_random_program(1, 1000);
    test_random_program(2, 0); /* Every event at one instant: no peak may be netted away. */
    test_totals_stay_exact_when_sites_run_out();
    return 0;
}
