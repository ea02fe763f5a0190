#include "plan/skyline.h"

#include <limits.h>

/* Sums up the waiting items beneath it. */
typedef struct {
    int rank, lo, hi; /* the earliest in the order, and its sections */
    int max_lo, min_hi;
} node;

static const node NO_ITEM = {INT_MAX, -1, INT_MAX, -1, INT_MAX};

typedef struct {
    int lo, hi;
    int64_t level;
} ledge;

struct mp_skyline {
    const mp_part *part;
    /* A binary tree over the items in Z-order of (lo, hi), so that a subtree holds similar
     * lifetimes, and mostly lies within a valley altogether or not at all. */
    node *tree;
    int leaf_count;
    int *leaf_of;
    /* Items within sections [a, b) are among the leaves from diagonal[a] up to diagonal[b]. */
    int *diagonal;
    /* The skyline as two stacks that meet at the ledge being filled. The left one descends. */
    ledge *left, *right;
    int64_t visits;
};

static int64_t spread_bits(int64_t x) {
    x = (x | x << 16) & 0x0000ffff0000ffff;
    x = (x | x << 8) & 0x00ff00ff00ff00ff;
    x = (x | x << 4) & 0x0f0f0f0f0f0f0f0f;
    x = (x | x << 2) & 0x3333333333333333;
    return (x | x << 1) & 0x5555555555555555;
}

mp_skyline *mp_skyline_create(const mp_part *part, mp_scratch *scratch) {
    mp_skyline *skyline;
    if (!MP_TAKE(scratch, skyline, 1)) return NULL;
    int count = part->item_count;
    skyline->part = part;
    for (skyline->leaf_count = 1; skyline->leaf_count < count;)
        skyline->leaf_count *= 2;
    MP_TAKE(scratch, skyline->tree, 2 * skyline->leaf_count);
    MP_TAKE(scratch, skyline->leaf_of, count);
    MP_TAKE(scratch, skyline->diagonal, part->section_count + 1);
    MP_TAKE(scratch, skyline->left, part->section_count);
    MP_TAKE(scratch, skyline->right, part->section_count);
    mp_scratch temporary = {0};
    mp_keyed *curve;
    if (scratch->failed || !MP_TAKE(&temporary, curve, 2 * count)) return NULL;
    for (int i = 0; i < count; i++)
        curve[i] =
            (mp_keyed){spread_bits(part->items[i].lo) * 2 + spread_bits(part->items[i].hi), i};
    mp_sort(curve, count);
    for (int i = 0; i < count; i++)
        skyline->leaf_of[curve[i].index] = skyline->leaf_count + i;
    for (int s = 0, i = 0; s <= part->section_count; s++) {
        while (i < count && curve[i].key < 3 * spread_bits(s))
            i++;
        skyline->diagonal[s] = skyline->leaf_count + i;
    }
    mp_scratch_free(&temporary);
    return skyline;
}

/* Returns whether the node changed. */
static bool refresh(node *tree, int at) {
    const node *a = &tree[2 * at];
    const node *b = a + 1;
    node old = tree[at];
    node new = *(a->rank < b->rank ? a : b);
    new.max_lo = (int)mp_max(a->max_lo, b->max_lo);
    new.min_hi = (int)mp_min(a->min_hi, b->min_hi);
    tree[at] = new;
    return new.rank != old.rank || new.max_lo != old.max_lo || new.min_hi != old.min_hi;
}

/* The earliest rank within the valley, if it is before `best`. */
static int first_within(mp_skyline *skyline, int at, const ledge *valley, int best) {
    const node *here = &skyline->tree[at];
    skyline->visits++;
    if (here->rank >= best || here->max_lo < valley->lo || here->min_hi > valley->hi) return best;
    if (here->lo >= valley->lo && here->hi <= valley->hi) return here->rank;
    int child = 2 * at + (skyline->tree[2 * at].rank != here->rank);
    return first_within(skyline, child ^ 1, valley, first_within(skyline, child, valley, best));
}

/* Starts from the lowest node above all the leaves that may lie within the valley. */
static int first_in_valley(mp_skyline *skyline, const ledge *valley) {
    int first = skyline->diagonal[valley->lo];
    int last = skyline->diagonal[valley->hi] - 1;
    if (last < first) return INT_MAX;
    int levels = first == last ? 0 : 32 - __builtin_clz((unsigned)(first ^ last));
    return first_within(skyline, first >> levels, valley, INT_MAX);
}

/* Enters the free items in the tree, and returns the top of the fixed ones. */
static int64_t load_items(mp_skyline *skyline, const mp_keyed *order, int64_t *offsets) {
    int64_t base = 0;
    for (int i = 0; i < skyline->leaf_count; i++)
        skyline->tree[skyline->leaf_count + i] = NO_ITEM;
    for (int rank = 0; rank < skyline->part->item_count; rank++) {
        int i = order[rank].index;
        const mp_item *item = &skyline->part->items[i];
        if (item->fixed == MP_PLAN_NONE) {
            skyline->tree[skyline->leaf_of[i]] =
                (node){rank, item->lo, item->hi, item->lo, item->hi};
        } else {
            offsets[i] = item->fixed;
            base = mp_max(base, item->fixed + item->size);
        }
    }
    for (int at = skyline->leaf_count - 1; at > 0; at--)
        refresh(skyline->tree, at);
    return base;
}

bool mp_skyline_pack(mp_skyline *skyline, const mp_keyed *order, int64_t *offsets,
                     mp_budget *budget, bool must_finish) {
    ledge here = {0, skyline->part->section_count, load_items(skyline, order, offsets)};
    ledge *left = skyline->left;
    ledge *right = skyline->right;
    int lefts = 0;
    int rights = 0;
    while (skyline->tree[1].rank != INT_MAX) {
        int64_t left_level = lefts ? left[lefts - 1].level : INT64_MAX;
        int64_t right_level = rights ? right[rights - 1].level : INT64_MAX;
        if (left_level == here.level) {
            here.lo = left[--lefts].lo;
        } else if (right_level == here.level) {
            here.hi = right[--rights].hi;
        } else if (left_level < here.level) {
            right[rights++] = here;
            here = left[--lefts];
        } else if (right_level < here.level) {
            left[lefts++] = here;
            here = right[--rights];
        } else {
            skyline->visits = 20;
            int rank = first_in_valley(skyline, &here);
            if (mp_spend(budget, 2 * skyline->visits) &&
                (!must_finish || budget->timer->interrupted))
                return false;
            if (rank == INT_MAX) {
                here.level = mp_min(left_level, right_level);
                continue;
            }
            int i = order[rank].index;
            int at = skyline->leaf_of[i];
            const mp_item *item = &skyline->part->items[i];
            skyline->tree[at] = NO_ITEM;
            while ((at /= 2) && refresh(skyline->tree, at))
                continue;
            offsets[i] = mp_round_up(here.level, item->alignment);
            if (here.lo < item->lo) left[lefts++] = (ledge){here.lo, item->lo, here.level};
            if (item->hi < here.hi) right[rights++] = (ledge){item->hi, here.hi, here.level};
            here = (ledge){item->lo, item->hi, offsets[i] + item->size};
        }
    }
    return true;
}
