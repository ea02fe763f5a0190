#include "plan/pair_search.h"

#include <string.h>

/* Bounds the recursion and the saved offsets. */
#define MAX_RULES 2000

/* offsets[upper] >= offsets[lower] + distance */
typedef struct {
    int lower, upper;
    int64_t distance;
} rule;

typedef struct {
    const mp_part *part;
    int64_t height, work_limit;
    int64_t period; /* a multiple of every alignment */
    int64_t *offsets, *saved;
    rule *rules;
    mp_budget *budget;
} pair_search;

static bool out_of_time(pair_search *search, int64_t work) {
    return mp_spend(search->budget, work) || search->budget->work > search->work_limit;
}

/* Raises the offsets to the least that obey the first `count` rules. */
static mp_verdict settle(pair_search *search, int count) {
    int64_t *offsets = search->offsets;
    int support = search->rules[count - 1].lower;
    int64_t support_before = offsets[support];
    for (bool moved = true; moved;) {
        moved = false;
        for (const rule *at = search->rules; at < search->rules + count; at++) {
            int64_t least = offsets[at->lower] + at->distance;
            if (offsets[at->upper] >= least) continue;
            const mp_item *item = &search->part->items[at->upper];
            int64_t highest = search->height - item->size;
            if (item->fixed != MP_PLAN_NONE || least > highest - highest % item->alignment)
                return MP_IMPOSSIBLE;
            offsets[at->upper] = mp_round_up(least, item->alignment);
            moved = true;
        }
        /* The new rule has lifted its own support by a whole period, and would for ever. */
        if (offsets[support] - support_before >= search->period) return MP_IMPOSSIBLE;
        if (out_of_time(search, count)) return MP_UNDECIDED;
    }
    return MP_FOUND;
}

/* Finds the overlap that is costliest to undo, and its two remedies, the cheaper first. */
static bool find_overlap(const pair_search *search, rule remedies[2]) {
    const mp_item *items = search->part->items;
    const int64_t *offsets = search->offsets;
    int64_t worst = 0;
    for (int i = 0; i < search->part->item_count; i++) {
        for (int j = i + 1; j < search->part->item_count && items[j].lo < items[i].hi; j++) {
            for (int k = 0; k < items[i].piece_count * items[j].piece_count; k++) {
                const mp_piece *a = &items[i].pieces[k / items[j].piece_count];
                const mp_piece *b = &items[j].pieces[k % items[j].piece_count];
                if (a->hi <= b->lo || b->hi <= a->lo) continue;
                int64_t lift_j = offsets[i] + a->end - (offsets[j] + b->begin);
                int64_t lift_i = offsets[j] + b->end - (offsets[i] + a->begin);
                if (mp_min(lift_i, lift_j) <= worst) continue;
                worst = mp_min(lift_i, lift_j);
                remedies[lift_j > lift_i] = (rule){i, j, a->end - b->begin};
                remedies[lift_j <= lift_i] = (rule){j, i, b->end - a->begin};
            }
        }
    }
    return worst > 0;
}

static mp_verdict separate(pair_search *search, int depth) {
    int count = search->part->item_count;
    rule remedies[2];
    if (!find_overlap(search, remedies)) return MP_FOUND;
    if (depth == MAX_RULES || out_of_time(search, 2 * count * count)) return MP_UNDECIDED;
    int64_t *saved = search->saved + depth * count;
    memcpy(saved, search->offsets, (size_t)count * sizeof *saved);
    for (int side = 0; side < 2; side++) {
        search->rules[depth] = remedies[side];
        mp_verdict verdict = settle(search, depth + 1);
        if (verdict == MP_FOUND) verdict = separate(search, depth + 1);
        if (verdict != MP_IMPOSSIBLE) return verdict;
        memcpy(search->offsets, saved, (size_t)count * sizeof *saved);
    }
    return MP_IMPOSSIBLE;
}

mp_verdict mp_pair_search(const mp_part *part, int64_t height, int64_t *offsets, int64_t work_limit,
                          mp_budget *budget) {
    pair_search search = {part, height, budget->work + work_limit, 1, offsets, NULL, NULL, budget};
    int pieces = 0;
    for (int i = 0; i < part->item_count; i++) {
        if ((pieces += part->items[i].piece_count) > MP_PAIR_SEARCH_MAX_PIECES) return MP_UNDECIDED;
        search.period = mp_lcm(search.period, part->items[i].alignment);
        offsets[i] = mp_max(part->items[i].fixed, 0);
    }
    if (mp_part_height(part, offsets) > height) return MP_IMPOSSIBLE;
    /* Each pair of pieces needs one rule at most. */
    int64_t most_rules = mp_min(MAX_RULES, pieces * pieces / 2 + 1);
    mp_scratch scratch = {0};
    MP_TAKE(&scratch, search.rules, most_rules);
    MP_TAKE(&scratch, search.saved, most_rules * part->item_count);
    mp_verdict verdict = scratch.failed ? MP_UNDECIDED : separate(&search, 0);
    mp_scratch_free(&scratch);
    return verdict;
}
