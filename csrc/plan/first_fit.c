#include "plan/first_fit.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    int64_t begin, end;
} range;

/* Sorted, with ranges that touch merged: a tight stack of items is skipped in one step. */
typedef struct {
    range *ranges;
    int count, room;
} range_set;

/* A place in one of the sets that a piece must avoid. */
typedef struct {
    const range *next, *stop;
    int64_t begin, end;
} cursor;

/* A segment tree over the sections. A piece is entered in `whole` at the nodes that tile its
 * lifetime, and in `starting` at every node above its first section. Another piece overlaps
 * it if it is live in that first section, or starts later within the lifetime. */
struct mp_first_fit {
    const mp_part *part;
    bool as_slots;
    int leaf_count;
    range_set *whole, *starting;
    cursor *cursors;
    int64_t steps;
    mp_scratch scratch;
};

mp_first_fit *mp_first_fit_create(const mp_part *part, bool as_slots) {
    mp_first_fit *fit = calloc(1, sizeof *fit);
    if (!fit) return NULL;
    *fit = (mp_first_fit){.part = part, .as_slots = as_slots, .leaf_count = 1};
    int64_t depth = 1;
    int64_t most_pieces = 1;
    for (; fit->leaf_count < part->section_count; depth++)
        fit->leaf_count *= 2;
    for (int i = 0; i < part->item_count; i++)
        most_pieces = mp_max(most_pieces, part->items[i].piece_count);
    MP_TAKE(&fit->scratch, fit->whole, 2 * fit->leaf_count);
    MP_TAKE(&fit->scratch, fit->starting, 2 * fit->leaf_count);
    MP_TAKE(&fit->scratch, fit->cursors, 3 * depth * most_pieces);
    if (!fit->scratch.failed) return fit;
    mp_first_fit_destroy(fit);
    return NULL;
}

void mp_first_fit_destroy(mp_first_fit *fit) {
    if (!fit) return;
    for (int at = 0; at < 2 * fit->leaf_count && !fit->scratch.failed; at++) {
        free(fit->whole[at].ranges);
        free(fit->starting[at].ranges);
    }
    mp_scratch_free(&fit->scratch);
    free(fit);
}

/* Sets `*covered` if the set held all of the range already. */
static bool insert(mp_first_fit *fit, range_set *set, range new, bool *covered) {
    int first = 0;
    for (int after = set->count; first < after; fit->steps++) {
        int middle = (first + after) / 2;
        if (set->ranges[middle].end < new.begin)
            first = middle + 1;
        else
            after = middle;
    }
    *covered = first < set->count && set->ranges[first].begin <= new.begin &&
               new.end <= set->ranges[first].end;
    int last = first;
    for (; last < set->count && set->ranges[last].begin <= new.end; last++)
        new = (range){mp_min(new.begin, set->ranges[last].begin),
                      mp_max(new.end, set->ranges[last].end)};
    if (last == first && set->count == set->room) {
        range *grown = realloc(set->ranges, (size_t)(2 * set->room + 1) * sizeof *grown);
        if (!grown) return false;
        set->ranges = grown;
        set->room = 2 * set->room + 1;
    }
    if (last != first + 1) {
        memmove(set->ranges + first + 1, set->ranges + last,
                (size_t)(set->count - last) * sizeof new);
        fit->steps += (set->count - last) / 8;
        set->count += first + 1 - last;
    }
    set->ranges[first] = new;
    fit->steps += 4;
    return true;
}

static range bytes_of(const mp_first_fit *fit, const mp_piece *piece) {
    return fit->as_slots ? (range){0, 1} : (range){piece->begin, piece->end};
}

static bool occupy(mp_first_fit *fit, const mp_item *item, int64_t offset) {
    for (const mp_piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++) {
        range bytes = bytes_of(fit, piece);
        bytes = (range){bytes.begin + offset, bytes.end + offset};
        int lo = fit->leaf_count + piece->lo;
        int hi = fit->leaf_count + piece->hi;
        bool covered = false;
        for (int at = lo; at && !covered; at /= 2)
            if (!insert(fit, &fit->starting[at], bytes, &covered)) return false;
        for (; lo < hi; lo /= 2, hi /= 2) {
            if (lo & 1 && !insert(fit, &fit->whole[lo++], bytes, &covered)) return false;
            if (hi & 1 && !insert(fit, &fit->whole[--hi], bytes, &covered)) return false;
        }
    }
    return true;
}

static cursor *watch(cursor *next, const range_set *set, range bytes) {
    if (set->count)
        *next++ = (cursor){set->ranges, set->ranges + set->count, bytes.begin, bytes.end};
    return next;
}

static int64_t lowest_free(mp_first_fit *fit, const mp_item *item) {
    cursor *end = fit->cursors;
    for (const mp_piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++) {
        range bytes = bytes_of(fit, piece);
        int lo = fit->leaf_count + piece->lo;
        int hi = fit->leaf_count + piece->hi;
        for (int at = lo++; at; at /= 2)
            end = watch(end, &fit->whole[at], bytes);
        for (; lo < hi; lo /= 2, hi /= 2) {
            if (lo & 1) end = watch(end, &fit->starting[lo++], bytes);
            if (hi & 1) end = watch(end, &fit->starting[--hi], bytes);
        }
    }
    int64_t offset = 0;
    int64_t alignment = fit->as_slots ? 1 : item->alignment;
    int64_t steps = 0;
    for (int64_t before = -1; before != offset;) {
        before = offset;
        for (cursor *at = fit->cursors; at < end; at++, steps++) {
            for (; at->next < at->stop && at->next->begin < offset + at->end; at->next++, steps++)
                if (at->next->end > offset + at->begin)
                    offset = mp_round_up(at->next->end - at->begin, alignment);
        }
    }
    fit->steps += steps / 2;
    return offset;
}

bool mp_first_fit_pack(mp_first_fit *fit, const mp_keyed *order, int64_t *offsets,
                       mp_budget *budget) {
    const mp_part *part = fit->part;
    for (int at = 0; at < 2 * fit->leaf_count; at++) {
        fit->whole[at].count = 0;
        fit->starting[at].count = 0;
    }
    for (int fixed_turn = part->has_fixed; fixed_turn >= 0; fixed_turn--) {
        for (int rank = 0; rank < part->item_count; rank++) {
            int i = order[rank].index;
            const mp_item *item = &part->items[i];
            if ((item->fixed != MP_PLAN_NONE) != fixed_turn) continue;
            fit->steps = 20;
            offsets[i] = fixed_turn ? item->fixed : lowest_free(fit, item);
            if (!occupy(fit, item, offsets[i]) || mp_spend(budget, fit->steps)) return false;
        }
    }
    return true;
}
