/* Dynamic programming over the sets of nodes that have run, a step at a time.
 *
 * The live bytes depend on the set alone, so of all ways to reach one, only that with the lowest
 * peak is kept. If there are never more sets than the beam is wide, the search is exact. */
#include <stdlib.h>
#include <string.h>

#include "plan/schedule.h"

/* Nodes are known here by their bit: their step in the schedule, less the request's first. */
typedef struct {
    int parent, bit;
} beam_move;

typedef struct {
    uint64_t hash; /* of the set; a collision could lose an order, but not make an invalid one */
    int64_t live, peak;
    int64_t bit_sum; /* least for the schedule's own order */
    int64_t rank;
    beam_move move;
} beam_state;

typedef struct {
    int stamp, state;
} beam_slot;

typedef struct {
    mp_schedule *schedule;
    mp_beam_request request;
    mp_budget *budget;
    int words;
    beam_state *states, *offers; /* this step's, and up to twice the width for the next */
    int state_count, offer_count;
    uint64_t *sets, *next_sets; /* for each state: the nodes that have run, then those ready to */
    beam_slot *slots;           /* finds an offer by its hash; a new stamp empties it */
    int slot_mask, stamp;
    beam_move *trail;
    bool narrowed;
} beam;

static int compare(const void *left, const void *right) {
    const beam_state *a = left;
    const beam_state *b = right;
    if (a->rank != b->rank) return a->rank < b->rank ? -1 : 1;
    if (a->peak != b->peak) return a->peak < b->peak ? -1 : 1;
    if (a->bit_sum != b->bit_sum) return a->bit_sum < b->bit_sum ? -1 : 1;
    return (a->hash > b->hash) - (a->hash < b->hash);
}

static beam_slot *find(beam *b, uint64_t hash) {
    for (uint64_t i = hash;; i++) {
        beam_slot *slot = &b->slots[i & (uint64_t)b->slot_mask];
        if (slot->stamp != b->stamp || b->offers[slot->state].hash == hash) return slot;
    }
}

static void narrow(beam *b) {
    if (b->offer_count <= b->request.width) return;
    qsort(b->offers, (size_t)b->offer_count, sizeof *b->offers, compare);
    b->budget->work += 4 * b->offer_count * (int64_t)mp_rough_log2(b->offer_count);
    b->offer_count = b->request.width;
    b->narrowed = true;
    b->stamp++;
    for (int i = 0; i < b->offer_count; i++)
        *find(b, b->offers[i].hash) = (beam_slot){b->stamp, i};
}

static void offer(beam *b, beam_state state) {
    beam_slot *slot = find(b, state.hash);
    if (slot->stamp == b->stamp) {
        if (compare(&state, &b->offers[slot->state]) < 0) b->offers[slot->state] = state;
        return;
    }
    *slot = (beam_slot){b->stamp, b->offer_count};
    b->offers[b->offer_count++] = state;
    if (b->offer_count == 2 * b->request.width) narrow(b);
}

static mp_progress progress_of(const beam *b, const uint64_t *set) {
    return (mp_progress){b->request.first, b->request.count, set};
}

static int next_bit(const uint64_t *words, int word_count, int from) {
    for (int word = from / 64; word < word_count; word++) {
        uint64_t rest = word == from / 64 ? words[word] & ~(uint64_t)0 << from % 64 : words[word];
        if (rest) return word * 64 + __builtin_ctzll(rest);
    }
    return -1;
}

/* `moves` has room for every node. */
static void expand(beam *b, int parent, int step, beam_state *moves) {
    const mp_schedule *schedule = b->schedule;
    const beam_state *from = &b->states[parent];
    const uint64_t *set = b->sets + (size_t)parent * 2 * b->words;
    const uint64_t *ready = set + b->words;
    bool opens = b->request.first + step == 0 && schedule->unread_input_bytes;
    int count = 0;
    for (int bit = -1; (bit = next_bit(ready, b->words, bit + 1)) >= 0;) {
        int node = schedule->order[b->request.first + bit];
        mp_step_bytes bytes = mp_schedule_step(schedule, progress_of(b, set), node, b->budget);
        int64_t during = from->live + bytes.during + (opens ? schedule->unread_input_bytes : 0);
        if (during >= b->request.ceiling) continue;
        uint64_t seed = (uint64_t)bit;
        beam_state to = {
            .hash = from->hash ^ mp_random(&seed),
            .live = from->live + bytes.after,
            .peak = mp_max(from->peak, during),
            .bit_sum = from->bit_sum + bit,
            .move = {parent, bit},
        };
        to.rank = b->request.ranking == MP_BEAM_LEAST_LIVE ? to.live : to.bit_sum;
        /* A node that raises neither the peak nor the live bytes is best run at once. */
        if (!opens && during <= from->peak && bytes.after <= 0) {
            offer(b, to);
            return;
        }
        moves[count++] = to;
    }
    for (int i = 0; i < count; i++)
        offer(b, moves[i]);
}

static void mark_if_ready(beam *b, uint64_t *set, int node) {
    const mp_schedule *schedule = b->schedule;
    int bit = schedule->position[node] - b->request.first;
    if (bit >= b->request.count) return;
    MP_EACH(earlier, schedule->predecessors, node) {
        b->budget->work++;
        if (!mp_has_run(schedule, progress_of(b, set), *earlier)) return;
    }
    set[b->words + bit / 64] |= (uint64_t)1 << bit % 64;
}

/* The best offers become the states. */
static void advance(beam *b, int step) {
    narrow(b);
    size_t stride = 2 * (size_t)b->words;
    for (int i = 0; i < b->offer_count; i++) {
        beam_move move = b->offers[i].move;
        uint64_t *set = b->next_sets + i * stride;
        memcpy(set, b->sets + move.parent * stride, stride * sizeof *set);
        set[move.bit / 64] ^= (uint64_t)1 << move.bit % 64;
        set[b->words + move.bit / 64] ^= (uint64_t)1 << move.bit % 64;
        int node = b->schedule->order[b->request.first + move.bit];
        MP_EACH(later, b->schedule->successors, node) mark_if_ready(b, set, *later);
        b->trail[(size_t)step * b->request.width + i] = move;
        b->states[i] = b->offers[i];
    }
    uint64_t *spare = b->sets;
    b->sets = b->next_sets, b->next_sets = spare;
    b->state_count = b->offer_count, b->offer_count = 0;
    b->stamp++;
}

static void adopt(beam *b, int *nodes) {
    int *steps = b->schedule->order + b->request.first;
    for (int step = b->request.count, state = 0; step--;) {
        beam_move move = b->trail[(size_t)step * b->request.width + state];
        nodes[step] = steps[move.bit];
        state = move.parent;
    }
    memcpy(steps, nodes, (size_t)b->request.count * sizeof *nodes);
    mp_schedule_measure(b->schedule, b->budget);
}

mp_beam_result mp_beam_search(mp_schedule *schedule, mp_beam_request request, mp_budget *budget) {
    beam b = {.schedule = schedule, .request = request, .budget = budget, .stamp = 1};
    b.words = request.count / 64 + 1;
    for (b.slot_mask = 1; b.slot_mask < 4 * request.width - 1;)
        b.slot_mask = 2 * b.slot_mask + 1;
    mp_scratch scratch = {0};
    beam_state *moves;
    int *nodes;
    MP_TAKE(&scratch, b.states, request.width);
    MP_TAKE(&scratch, b.offers, 2 * request.width);
    MP_TAKE(&scratch, b.sets, (size_t)request.width * 2 * b.words);
    MP_TAKE(&scratch, b.next_sets, (size_t)request.width * 2 * b.words);
    MP_TAKE(&scratch, b.slots, b.slot_mask + 1);
    MP_TAKE(&scratch, b.trail, (size_t)request.width * request.count);
    MP_TAKE(&scratch, moves, request.count);
    MP_TAKE(&scratch, nodes, request.count);
    mp_beam_result result = {.no_memory = scratch.failed};
    if (!scratch.failed) {
        b.states[0] = (beam_state){.live = schedule->live[request.first], .peak = request.floor};
        b.state_count = 1;
        for (int bit = 0; bit < request.count; bit++)
            mark_if_ready(&b, b.sets, schedule->order[request.first + bit]);
        for (int step = 0; step < request.count && b.state_count && !budget->stopped; step++) {
            for (int i = 0; i < b.state_count && !mp_spend(budget, 8 + b.words); i++)
                expand(&b, i, step, moves);
            advance(&b, step);
        }
        result.found = b.state_count && !budget->stopped;
        result.exhaustive = !b.narrowed && !budget->stopped;
        if (result.found) adopt(&b, nodes);
    }
    mp_scratch_free(&scratch);
    return result;
}
