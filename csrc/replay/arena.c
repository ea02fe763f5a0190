#include "replay/arena.h"

#include <stdlib.h>

/* Added to `holds` while the arena is open, so that the leader can count without atomics. */
#define BIAS ((int64_t)1 << 40)

static int compare_offsets(const void *a, const void *b) {
    size_t left = *(const size_t *)a, right = *(const size_t *)b;
    return (left > right) - (left < right);
}

bool mp_layout_init(mp_layout *layout, const mp_range *ranges, size_t count) {
    size_t *cuts = malloc((2 * count + 1) * sizeof *cuts), cut_count = 0;
    if (!cuts) return false;
    cuts[cut_count++] = 0;
    for (size_t i = 0; i < count; i++) {
        if (!mp_length(ranges[i])) continue;
        cuts[cut_count++] = ranges[i].start;
        cuts[cut_count++] = ranges[i].end;
    }
    qsort(cuts, cut_count, sizeof *cuts, compare_offsets);
    uint32_t last = 0;
    for (size_t i = 1; i < cut_count; i++)
        if (cuts[i] != cuts[last]) cuts[++last] = cuts[i];
    *layout = (mp_layout){cuts, last, calloc(last + 1, sizeof *layout->busy),
                          calloc(last + 1, sizeof *layout->ends)};
    if (layout->busy && layout->ends) return true;
    mp_layout_destroy(layout);
    return false;
}

void mp_layout_destroy(mp_layout *layout) {
    free(layout->cuts);
    free((void *)layout->busy);
    free(layout->ends);
}

static inline uint32_t cut_at(const mp_layout *layout, size_t offset) {
    uint32_t low = 0;
    for (uint32_t left = layout->piece_count + 1; left > 1; left -= left / 2)
        if (layout->cuts[low + left / 2] <= offset) low += left / 2;
    return low;
}

mp_pieces mp_layout_pieces(const mp_layout *layout, mp_range range) {
    if (!mp_length(range)) return (mp_pieces){0, 0};
    return (mp_pieces){cut_at(layout, range.start), cut_at(layout, range.end)};
}

bool mp_arena_is_pinned(mp_arena *arena) { return arena->holds != 0; }

void mp_arena_set_layout(mp_arena *arena, mp_layout layout) {
    mp_layout_destroy(&arena->layout);
    arena->layout = layout;
    arena->start = 0; /* whoever ended the last lease may not have come to it yet */
    arena->generation++;
    arena->size = layout.cuts[layout.piece_count];
}

static void drop_holds(mp_arena *arena, int64_t count) {
    /* Read first: once the holds are gone, the leader may begin another lease. */
    uintptr_t start = arena->start, expected = start;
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
        if (atomic_compare_exchange_weak(&arena->holds, &holds, holds + BIAS))
            return arena->open = true;
    }
    void *start = source->lease(source->context, arena->size, &arena->receipt);
    if (!start) return false;
    arena->source = *source;
    atomic_store_explicit(&arena->holds, BIAS, memory_order_release);
    atomic_store_explicit(&arena->start, (uintptr_t)start, memory_order_release);
    return arena->open = true;
}

void mp_arena_close(mp_arena *arena) {
    if (!arena->open) return;
    int64_t balance = arena->balance;
    arena->open = false;
    arena->balance = 0;
    drop_holds(arena, BIAS - balance);
}

void *mp_arena_take(mp_arena *arena, mp_pieces pieces) {
    _Atomic bool *busy = arena->layout.busy;
    for (uint32_t i = pieces.first; i < pieces.end; i++)
        if (atomic_load_explicit(&busy[i], memory_order_acquire)) return NULL;
    for (uint32_t i = pieces.first; i < pieces.end; i++)
        atomic_store_explicit(&busy[i], true, memory_order_relaxed);
    arena->layout.ends[pieces.first] = pieces.end;
    arena->balance++;
    return (void *)(arena->start + arena->layout.cuts[pieces.first]);
}

static inline mp_pieces pieces_of(mp_arena *arena, const void *block) {
    uint32_t first = cut_at(&arena->layout, (uintptr_t)block - arena->start);
    return (mp_pieces){first, arena->layout.ends[first]};
}

void mp_arena_give(mp_arena *arena, void *block, bool by_leader) {
    mp_pieces pieces = pieces_of(arena, block);
    _Atomic bool *busy = arena->layout.busy;
    for (uint32_t i = pieces.first; i < pieces.end; i++)
        atomic_store_explicit(&busy[i], false, memory_order_release);
    if (by_leader && arena->open) arena->balance--;
    else drop_holds(arena, 1);
}

size_t mp_arena_capacity(mp_arena *arena, const void *block) {
    mp_pieces pieces = pieces_of(arena, block);
    return arena->layout.cuts[pieces.end] - arena->layout.cuts[pieces.first];
}
