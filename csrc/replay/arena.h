/* An arena: one leased block, lent out in ranges. This file alone keeps live ranges apart, whatever
 * the plan says and in whatever order they are asked for. It never touches the memory.
 *
 * One thread at a time, the leader, lays out, opens, takes from and closes an arena. Any thread may
 * give a range back. There are no locks, so a fork leaves none held. */
#ifndef MP_ARENA_H
#define MP_ARENA_H

#include <stdatomic.h>
#include <stdbool.h>

#include "backend/sizes.h"

/* Where arenas come from. Sources with equal contexts are interchangeable: the same pool and, on a
 * GPU, the same stream. A context must stay valid until its leases are given back. */
typedef struct {
    void *(*lease)(void *context, size_t size, void **receipt); /* NULL on failure */
    void (*give_back)(void *receipt, void *start);              /* called on any thread */
    void *context;
} mp_source;

/* The arena is cut wherever a range starts or ends, so each range is a run of whole pieces. */
typedef struct {
    uint32_t first, end;
} mp_pieces;

typedef struct {
    size_t *cuts; /* piece i lies between cuts[i] and cuts[i + 1] */
    uint32_t piece_count;
    _Atomic bool *busy; /* by piece; only the leader sets one */
    uint32_t *ends;     /* by piece; valid where a live range starts */
} mp_layout;

/* All zeros is an arena with no layout. While it is open, live ranges = holds - bias + balance;
 * otherwise live ranges = holds. The lease ends when `holds` reaches zero. */
typedef struct {
    _Atomic uintptr_t start; /* 0 without a lease */
    _Atomic size_t size;
    _Atomic size_t generation; /* of the layout */
    _Atomic int64_t holds;
    int64_t balance;
    bool open;
    mp_source source;
    void *receipt;
    mp_layout layout;
} mp_arena;

/* Empty ranges are left out. False if there is no memory. */
bool mp_layout_init(mp_layout *layout, const mp_range *ranges, size_t count);
void mp_layout_destroy(mp_layout *layout);
mp_pieces mp_layout_pieces(const mp_layout *layout, mp_range range);

/* Whether a closed arena is kept leased by ranges that are still live. */
bool mp_arena_is_pinned(mp_arena *arena);
/* Takes over `layout`. The arena must be closed and not pinned. */
void mp_arena_set_layout(mp_arena *arena, mp_layout layout);

/* Leases memory, or goes on with the lease that pins the arena if that is from the same source. */
bool mp_arena_open(mp_arena *arena, const mp_source *source);
void mp_arena_close(mp_arena *arena);
/* From an open arena. NULL if any of the pieces is in use. */
void *mp_arena_take(mp_arena *arena, mp_pieces pieces);

/* These two need a live range of the arena. */
void mp_arena_give(mp_arena *arena, void *block, bool by_leader);
size_t mp_arena_capacity(mp_arena *arena, const void *block);

/* `block` must be live, here or elsewhere. If it is here, the lease and the layout cannot change;
 * so a change of generation, which could pair one lease's start with another's size, means no. */
static inline bool mp_arena_contains(mp_arena *arena, const void *block) {
    size_t generation = arena->generation;
    uintptr_t start = arena->start;
    return start && (uintptr_t)block - start < arena->size && generation == arena->generation;
}

#endif
