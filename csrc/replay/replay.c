/* Matching requests to plans. A wrong match here costs memory; the arena keeps the data safe. */
#include "replay/replay.h"

#include <pthread.h>
#include <stdlib.h>

#define NEVER_INLINE __attribute__((noinline))

/* How many skipped or extra requests a call can have in a row, and still find its way back. */
enum { REJOIN_WINDOW = 8 };

typedef struct {
    size_t size;
    uint64_t fingerprint; /* of the requests up to and including this one */
    mp_pieces pieces;     /* empty if it is left to the pool */
    bool outlives;
} step;

typedef struct {
    step *steps;
    size_t step_count; /* 0 if there is no plan, though an old one's arena may still be pinned */
    uint64_t last_used;
    mp_arena arena;
} plan;

typedef struct {
    _Atomic size_t requests, bytes;
} tally;

typedef struct {
    plan *plan; /* NULL if there is none to follow */
    size_t cursor, request_count;
    size_t unmatched; /* requests since the last that matched a step */
    size_t served_bytes, missed_bytes;
    uint64_t fingerprint;
    bool missed, gave_up, recorded;
    /* An arena's source may run any code, such as finalisers, whose requests are not the call's. */
    bool in_source;
} call;

/* `claimed` is a lock: taking it acquires what the last leader wrote, and clearing it releases.
 * `leader` may be relaxed, since a thread finds its own id there only if it stored that itself.
 * So may `current` and the tallies, which other threads only report. Dropping a reference is
 * sequentially consistent, so the last holder sees all others' writes. */
struct mp_replay {
    _Atomic size_t references;
    _Atomic bool claimed;     /* from the leader's `enter` to its `leave` */
    _Atomic uintptr_t leader; /* its thread, from `enter` to `finish` */
    _Atomic int inner_calls;  /* on the leader's thread */
    _Atomic int current;
    tally hits, fallbacks; /* written by the leader alone */
    tally fallbacks_of_others;
    /* The rest is the leader's, but for what arenas allow. */
    call call;
    uint64_t call_count;
    bool wants_recording;
    mp_recording recording;
    plan plans[MP_REPLAY_PLANS];
};

#define FOR_EACH_PLAN(each, replay) \
    for (plan *each = (replay)->plans; each < (replay)->plans + MP_REPLAY_PLANS; each++)

mp_replay *mp_replay_create(void) {
    mp_replay *replay = calloc(1, sizeof *replay);
    if (!replay) return NULL;
    replay->references = 1;
    replay->current = -1;
    replay->wants_recording = true;
    return replay;
}

void mp_replay_retain(mp_replay *replay) {
    replay->references++;
}

void mp_replay_release(mp_replay *replay) {
    if (--replay->references) return;
    FOR_EACH_PLAN(each, replay) {
        free(each->steps);
        mp_layout_destroy(&each->arena.layout);
    }
    free(replay);
}

static inline bool is_leader(mp_replay *replay) {
    return atomic_load_explicit(&replay->leader, memory_order_relaxed) == (uintptr_t)pthread_self();
}

static inline void add_alone(_Atomic size_t *counter, size_t amount) {
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static inline void count(tally *leaders, size_t size) {
    add_alone(&leaders->requests, 1);
    add_alone(&leaders->bytes, size);
}

static inline uint64_t extend_fingerprint(uint64_t fingerprint, size_t size) {
    fingerprint = (fingerprint + size + 1) * 0x9e3779b97f4a7c15u;
    return fingerprint ^ fingerprint >> 29;
}

/* Whether a plan starts with the very requests that the call has made. */
static inline bool starts_like(const plan *candidate, const call *now) {
    return now->request_count && now->request_count <= candidate->step_count &&
           candidate->steps[now->request_count - 1].fingerprint == now->fingerprint;
}

static plan *plan_of_whole_call(mp_replay *replay) {
    FOR_EACH_PLAN(each, replay)
    if (each->step_count == replay->call.request_count && starts_like(each, &replay->call))
        return each;
    return NULL;
}

static void make_current(mp_replay *replay, plan *chosen) {
    chosen->last_used = replay->call_count;
    atomic_store_explicit(&replay->current, (int)(chosen - replay->plans), memory_order_relaxed);
}

/* ---- Calls ---- */

mp_call_role mp_replay_enter(mp_replay *replay) {
    if (is_leader(replay)) {
        replay->inner_calls++;
        return MP_CALL_INSIDE;
    }
    if (atomic_exchange(&replay->claimed, true)) return MP_CALL_BESIDE;
    int current = replay->current;
    replay->call = (call){.plan = current < 0 ? NULL : &replay->plans[current],
                          .recorded = replay->wants_recording};
    replay->call_count++;
    atomic_store_explicit(&replay->leader, (uintptr_t)pthread_self(), memory_order_relaxed);
    return MP_CALL_LEADS;
}

mp_call_outcome mp_replay_finish(mp_replay *replay) {
    call *now = &replay->call;
    atomic_store_explicit(&replay->leader, 0, memory_order_relaxed);
    if (now->plan) mp_arena_close(&now->plan->arena);
    plan *exact = plan_of_whole_call(replay);
    if (exact) make_current(replay, exact);
    bool complete = now->recorded && !replay->recording.failed;
    return (mp_call_outcome){now->fingerprint, now->request_count, exact && !now->missed,
                             complete ? &replay->recording : NULL};
}

void mp_replay_leave(mp_replay *replay, mp_call_role role) {
    if (role == MP_CALL_INSIDE) replay->inner_calls--;
    if (role != MP_CALL_LEADS) return;
    if (replay->call.recorded) mp_recording_clear(&replay->recording);
    atomic_store_explicit(&replay->claimed, false, memory_order_release);
}

/* ---- Plans ---- */

void mp_replay_set_recording(mp_replay *replay, bool wanted) {
    replay->wants_recording = wanted;
}

/* The plan that a new one would supersede, an empty place, or the one unused for longest. */
static plan *place_for_new_plan(mp_replay *replay) {
    plan *best = plan_of_whole_call(replay);
    if (best && !mp_arena_is_pinned(&best->arena)) return best;
    best = NULL;
    FOR_EACH_PLAN(each, replay)
    if (!mp_arena_is_pinned(&each->arena) && (!best || each->last_used < best->last_used))
        best = each;
    return best;
}

bool mp_replay_has_room(mp_replay *replay) {
    return place_for_new_plan(replay);
}

static void forget(plan *old) {
    free(old->steps);
    old->steps = NULL;
    old->step_count = 0;
    old->last_used = 0;
}

int mp_replay_adopt(mp_replay *replay, const mp_range *ranges) {
    const mp_recording *recording = &replay->recording;
    plan *place = place_for_new_plan(replay);
    plan *superseded = plan_of_whole_call(replay);
    step *steps = place && recording->count ? malloc(recording->count * sizeof *steps) : NULL;
    mp_layout layout;
    if (!steps || !mp_layout_init(&layout, ranges, recording->count)) {
        free(steps);
        return -1;
    }
    uint64_t fingerprint = 0;
    for (size_t i = 0; i < recording->count; i++) {
        mp_request request = recording->requests[i];
        fingerprint = extend_fingerprint(fingerprint, request.size);
        mp_range range = mp_length(ranges[i]) >= request.size ? ranges[i] : (mp_range){0, 0};
        mp_pieces pieces = mp_layout_pieces(&layout, range);
        steps[i] = (step){request.size, fingerprint, pieces, !request.died};
    }
    if (superseded) forget(superseded);
    forget(place);
    place->steps = steps;
    place->step_count = recording->count;
    mp_arena_set_layout(&place->arena, layout);
    make_current(replay, place);
    return (int)(place - replay->plans);
}

int mp_replay_current(mp_replay *replay) {
    return replay->current;
}

/* ---- Requests ---- */

static void follow(mp_replay *replay, plan *next) {
    plan *previous = replay->call.plan;
    replay->call.plan = next;
    replay->call.in_source = true;
    if (previous) mp_arena_close(&previous->arena);
    replay->call.in_source = false;
}

static void give_up(mp_replay *replay) {
    replay->call.gave_up = true;
    follow(replay, NULL);
}

static NEVER_INLINE bool open_arena(mp_replay *replay, mp_arena *arena, const mp_source *source) {
    replay->call.in_source = true;
    bool opened = mp_arena_open(arena, source);
    replay->call.in_source = false;
    if (!opened) give_up(replay);
    return opened;
}

static inline bool has_size_at(const plan *followed, size_t index, size_t size) {
    return index < followed->step_count && followed->steps[index].size == size;
}

/* For a request that is not the one expected: the index of its step, or SIZE_MAX. */
static NEVER_INLINE size_t find_step(mp_replay *replay, size_t size) {
    call *now = &replay->call;
    if (now->gave_up) return SIZE_MAX;
    plan *best = NULL;
    FOR_EACH_PLAN(each, replay)
    if (starts_like(each, now) && (!best || each->last_used > best->last_used)) best = each;
    if (best) {
        if (best != now->plan) follow(replay, best);
        return now->request_count - 1;
    }
    if (!now->plan) return SIZE_MAX;
    /* Sizes that depend on data vary a little. One that has halved is probably something else. */
    size_t expected = now->cursor < now->plan->step_count ? now->plan->steps[now->cursor].size : 0;
    if (size <= expected && size > expected / 2) return now->cursor;
    for (size_t away = 1; away <= REJOIN_WINDOW; away++) {
        if (away <= now->unmatched && has_size_at(now->plan, now->cursor - away, size))
            return now->cursor - away;
        if (has_size_at(now->plan, now->cursor + away, size)) return now->cursor + away;
    }
    return SIZE_MAX;
}

static const step *next_step(mp_replay *replay, size_t size) {
    call *now = &replay->call;
    now->request_count++;
    now->fingerprint = extend_fingerprint(now->fingerprint, size);
    bool is_expected = now->plan && has_size_at(now->plan, now->cursor, size);
    size_t index = is_expected ? now->cursor : find_step(replay, size);
    if (index == SIZE_MAX) {
        now->cursor++;
        now->unmatched++;
        return NULL;
    }
    now->cursor = index + 1;
    now->unmatched = 0;
    return &now->plan->steps[index];
}

/* A call that has little to do with its plan gives it up, so as not to pay for an arena too. */
static NEVER_INLINE void miss(mp_replay *replay, size_t size) {
    call *now = &replay->call;
    now->missed = true;
    now->missed_bytes += size;
    if (now->plan && now->missed_bytes > now->served_bytes + now->plan->arena.size / 2)
        give_up(replay);
}

static void *serve(mp_replay *replay, const mp_source *source, size_t size, bool *plannable) {
    const step *matched = next_step(replay, size);
    if (matched && matched->pieces.first == matched->pieces.end) {
        if (matched->outlives) return NULL;
        count(&replay->fallbacks, size);
        *plannable = false; /* Why it was left out may not show a second time. */
        return NULL;
    }
    void *block = NULL;
    if (matched && source) {
        mp_arena *arena = &replay->call.plan->arena;
        if (arena->open ? arena->source.context == source->context
                        : open_arena(replay, arena, source))
            block = mp_arena_take(arena, matched->pieces);
    }
    count(block ? &replay->hits : &replay->fallbacks, size);
    if (block)
        replay->call.served_bytes += size;
    else
        miss(replay, size);
    return block;
}

void *mp_replay_take(mp_replay *replay, const mp_source *source, size_t size, size_t *ticket) {
    *ticket = MP_NO_TICKET;
    if (!is_leader(replay) || replay->inner_calls || replay->call.in_source ||
        replay->call.request_count == MP_REPLAY_REQUESTS) {
        replay->fallbacks_of_others.requests++;
        replay->fallbacks_of_others.bytes += size;
        return NULL;
    }
    bool plannable = source;
    void *block = serve(replay, source, size, &plannable);
    if (replay->call.recorded) {
        *ticket = mp_recording_add(&replay->recording, size, plannable);
        if (block) mp_recording_place(&replay->recording, *ticket, block);
    }
    return block;
}

void mp_replay_note(mp_replay *replay, size_t ticket, const void *block) {
    if (is_leader(replay)) mp_recording_place(&replay->recording, ticket, block);
}

static inline mp_arena *arena_of(mp_replay *replay, const void *block, bool by_leader) {
    plan *followed = by_leader ? replay->call.plan : NULL;
    if (followed && mp_arena_contains(&followed->arena, block)) return &followed->arena;
    FOR_EACH_PLAN(each, replay)
    if (mp_arena_contains(&each->arena, block)) return &each->arena;
    return NULL;
}

mp_request *mp_replay_request_of(mp_replay *replay, const void *block) {
    size_t ticket = is_leader(replay) ? mp_recording_find(&replay->recording, block) : MP_NO_TICKET;
    return ticket == MP_NO_TICKET ? NULL : &replay->recording.requests[ticket];
}

bool mp_replay_give(mp_replay *replay, void *block) {
    bool by_leader = is_leader(replay);
    if (by_leader && replay->call.recorded) {
        mp_recording *recording = &replay->recording;
        size_t ticket = mp_recording_find(recording, block);
        if (ticket != MP_NO_TICKET) recording->requests[ticket].died = (uint32_t)recording->count;
    }
    mp_arena *arena = arena_of(replay, block, by_leader);
    if (arena) mp_arena_give(arena, block, by_leader);
    return arena;
}

size_t mp_replay_resizing(mp_replay *replay, void *block, size_t *ticket) {
    mp_arena *arena = arena_of(replay, block, false);
    *ticket = MP_NO_TICKET;
    if (is_leader(replay)) {
        if (arena) replay->call.missed = true;
        *ticket = mp_recording_find(&replay->recording, block);
        if (*ticket != MP_NO_TICKET) replay->recording.requests[*ticket].plannable = false;
    }
    return arena ? mp_arena_capacity(arena, block) : 0;
}

mp_replay_counts mp_replay_count(mp_replay *replay) {
    tally *others = &replay->fallbacks_of_others;
    return (mp_replay_counts){replay->hits.requests, replay->hits.bytes,
                              replay->fallbacks.requests + others->requests,
                              replay->fallbacks.bytes + others->bytes};
}
