#include "replay/arena.h"

/* Added to `holds` while the arena is open, so that the leader can count without atomics. */
#define BIAS ((int64_t)1 << 40)

bool mp_arena_is_pinned(mp_arena *arena) {
    return arena->holds != 0;
}

void mp_arena_set_layout(mp_arena *arena, mp_layout layout) {
    mp_layout_destroy(&arena->layout);
    arena->layout = layout;
    arena->start = 0; /* whoever ended the last lease may not have come to it yet */
    arena->generation++;
    arena->size = layout.cuts[layout.piece_count];
}

void mp_arena_drop_holds(mp_arena *arena, int64_t count) {
    /* Read first: once the holds are gone, the leader may begin another lease. */
    uintptr_t start = arena->start;
    uintptr_t expected = start;
    void (*give_back)(void *, void *) = arena->source.give_back;
    void *receipt = arena->receipt;
    if (atomic_fetch_sub(&arena->holds, count) != count) return;
    /* Another lease cannot have this address until it has been given back. */
    atomic_compare_exchange_strong(&arena->start, &expected, 0);
    give_back(receipt, (void *)start);
}

bool mp_arena_open(mp_arena *arena, const mp_source *source) {
    for (int64_t holds = arena->holds; holds;) {
        if (arena->source.context != source->context) return false;
        if (atomic_compare_exchange_weak(&arena->holds, &holds, holds + BIAS)) {
            arena->open = true;
            return arena->open;
        }
    }
    void *start = source->lease(source->context, arena->size, &arena->receipt);
    if (!start) return false;
    arena->source = *source;
    /* Released, so that a thread that sees this start also sees the size that goes with it. */
    atomic_store_explicit(&arena->holds, BIAS, memory_order_release);
    atomic_store_explicit(&arena->start, (uintptr_t)start, memory_order_release);
    arena->open = true;
    return arena->open;
}

/* What outlives the call keeps the whole lease, but need not keep all of its memory. */
static void shed_free_pieces(mp_arena *arena) {
    const mp_layout *layout = &arena->layout;
    for (uint32_t piece = 0, first_free = 0; piece <= layout->piece_count; piece++) {
        const mp_piece_bits *bits = &layout->words[piece / 64];
        if (piece < layout->piece_count && !((bits->taken & ~bits->returned) >> piece % 64 & 1))
            continue;
        if (first_free < piece)
            arena->source.shed((mp_range){arena->start + layout->cuts[first_free],
                                          arena->start + layout->cuts[piece]});
        first_free = piece + 1;
    }
}

void mp_arena_close(mp_arena *arena) {
    if (!arena->open) return;
    int64_t balance = arena->balance;
    if (arena->source.shed && arena->holds - BIAS + balance) shed_free_pieces(arena);
    arena->open = false;
    arena->balance = 0;
    mp_arena_drop_holds(arena, BIAS - balance);
}
