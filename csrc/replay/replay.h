/* Replay: serves the requests of a function's calls from plans made of earlier calls, on any
 * device. It makes no plans, and leaves whatever it does not serve to the caller's pool.
 *
 * One call at a time leads: it follows a plan and may be recorded. Calls inside it, or on other
 * threads, are only counted. Functions are safe on any thread unless marked for the leader. */
#ifndef MP_REPLAY_H
#define MP_REPLAY_H

#include "replay/arena.h"
#include "replay/recording.h"

#define MP_REPLAY_PLANS 4
#define MP_REPLAY_REQUESTS 100000 /* of one call; later ones go to the pool */

typedef struct mp_replay mp_replay;

typedef enum { MP_CALL_LEADS, MP_CALL_INSIDE, MP_CALL_BESIDE } mp_call_role;

typedef struct {
    uint64_t fingerprint; /* of the sizes requested, in order */
    size_t request_count;
    bool as_planned;               /* a plan has just these requests, and none was turned away */
    const mp_recording *recording; /* NULL if there is none; valid until the leader leaves */
} mp_call_outcome;

/* A block that was expected to outlive its call is neither a hit nor a fallback. */
typedef struct {
    size_t hits, hit_bytes, fallbacks, fallback_bytes;
} mp_replay_counts;

/* It starts with one reference, and whoever holds one of its blocks must hold another. */
mp_replay *mp_replay_create(void);
void mp_replay_retain(mp_replay *replay);
void mp_replay_release(mp_replay *replay);

/* A call is `enter`, its requests, `finish` if it leads, and `leave`, all on one thread. */
mp_call_role mp_replay_enter(mp_replay *replay);
mp_call_outcome mp_replay_finish(mp_replay *replay);
void mp_replay_leave(mp_replay *replay, mp_call_role role);

/* For the leader, after `finish`: whether later calls are recorded, as they are at first. */
void mp_replay_set_recording(mp_replay *replay, bool wanted);
/* For the leader, after `finish`: whether `adopt` would find a place that no live block pins. */
bool mp_replay_has_room(mp_replay *replay);
/* For the leader, after `finish`: makes a plan of the recording, given a range of offsets for each
 * request, empty for those left to the pool. Returns its place, below MP_REPLAY_PLANS, or -1. */
int mp_replay_adopt(mp_replay *replay, const mp_range *ranges);

/* A block from an arena, or NULL: then allocate elsewhere and, unless `*ticket` is MP_NO_TICKET,
 * pass the block to `note`. A request without a source is never planned. */
void *mp_replay_take(mp_replay *replay, const mp_source *source, size_t size, size_t *ticket);
void mp_replay_note(mp_replay *replay, size_t ticket, const void *block);
/* The record of a live block, if this thread leads a call that is recorded, or else NULL. */
mp_request *mp_replay_request_of(mp_replay *replay, const void *block);
/* Hears of a block's death, and returns false if it is the caller's to free. */
bool mp_replay_give(mp_replay *replay, void *block);
/* Hears that a block is about to be resized, which plans do not provide for. Returns its capacity
 * if it is in an arena, and otherwise 0. The new block is to be noted, as after `take`. */
size_t mp_replay_resizing(mp_replay *replay, void *block, size_t *ticket);

mp_replay_counts mp_replay_count(mp_replay *replay);
/* The place of the plan that the next call starts with, or -1. */
int mp_replay_current(mp_replay *replay);

#endif
