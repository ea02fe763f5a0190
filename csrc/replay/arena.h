/* An arena: one leased block, lent out in ranges. It alone keeps live ranges apart, whatever
 * the plan says and in whatever order they are asked for. It never touches the memory.
 *
 * One thread at a time, the leader, lays out, opens, takes from and closes an arena. Any thread may
 * give a range back. There are no locks, so a fork leaves none held. */
#ifndef MP_ARENA_H
#define MP_ARENA_H

#include "replay/layout.h"

/* Where arenas come from. Sources with equal contexts are interchangeable: the same pool and, on a
 * GPU, the same stream. A context must stay valid until its leases are given back. */
typedef struct {
    void *(*lease)(void *context, size_t size, void **receipt); /* NULL on failure */
    void (*give_back)(void *receipt, void *start);              /* called on any thread */
    void *context;
    void (*shed)(mp_range unused); /* may be NULL; gives up memory, and keeps the addresses */
} mp_source;

/* All zeros is an arena with no layout. While it is open, live ranges = holds - bias + balance;
 * otherwise live ranges = holds. The lease ends when `holds` reaches zero. Every drop
 * releases and acquires, so whoever ends the lease, or sees it ended, comes after all use of it. */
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

/* Whether a closed arena is kept leased by ranges that are still live. */
bool mp_arena_is_pinned(mp_arena *arena);
/* Takes over `layout`. The arena must be closed and not pinned. */
void mp_arena_set_layout(mp_arena *arena, mp_layout layout);

/* Leases memory, or goes on with the lease that pins the arena if that is from the same source. */
bool mp_arena_open(mp_arena *arena, const mp_source *source);
void mp_arena_close(mp_arena *arena);
void mp_arena_drop_holds(mp_arena *arena, int64_t count);

/* From an open arena. NULL if any of the pieces is in use. */
static inline void *mp_arena_take(mp_arena *arena, mp_pieces pieces) {
    mp_piece_bits *words = arena->layout.words;
    MP_FOR_EACH_WORD(i, pieces) {
        uint64_t wanted = mp_pieces_in_word(pieces, i);
        if (words[i].taken & wanted) words[i].taken &= ~atomic_exchange(&words[i].returned, 0);
        if (words[i].taken & wanted) return NULL;
    }
    MP_FOR_EACH_WORD(i, pieces)
        words[i].taken |= mp_pieces_in_word(pieces, i);
    arena->layout.ends[pieces.first] = pieces.end;
    arena->balance++;
    return (void *)(arena->start + arena->layout.cuts[pieces.first]);
}

/* This and the next two need a live range of the arena. */
static inline mp_pieces mp_arena_pieces_of(mp_arena *arena, const void *block) {
    uint32_t first = mp_layout_cut_at(&arena->layout, (uintptr_t)block - arena->start);
    return (mp_pieces){first, arena->layout.ends[first]};
}

static inline void mp_arena_give(mp_arena *arena, void *block, bool by_leader) {
    mp_pieces pieces = mp_arena_pieces_of(arena, block);
    mp_piece_bits *words = arena->layout.words;
    MP_FOR_EACH_WORD(i, pieces) {
        if (by_leader)
            words[i].taken &= ~mp_pieces_in_word(pieces, i);
        else
            words[i].returned |= mp_pieces_in_word(pieces, i);
    }
    if (by_leader && arena->open)
        arena->balance--;
    else
        mp_arena_drop_holds(arena, 1);
}

static inline size_t mp_arena_capacity(mp_arena *arena, const void *block) {
    mp_pieces pieces = mp_arena_pieces_of(arena, block);
    return arena->layout.cuts[pieces.end] - arena->layout.cuts[pieces.first];
}

/* `block` must be live, here or elsewhere. If it is here, the lease and the layout cannot change;
 * so a change of generation, which could pair one lease's start with another's size, means no.
 * Each load acquires, which keeps the four in order. */
static inline bool mp_arena_contains(mp_arena *arena, const void *block) {
    size_t generation = arena->generation;
    uintptr_t start = arena->start;
    return start && (uintptr_t)block - start < arena->size && generation == arena->generation;
}

#endif
