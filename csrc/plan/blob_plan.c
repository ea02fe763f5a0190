#include "plan/blob_plan.h"

#include <string.h>

/* A segment tree that counts live items: `most` is the highest count beneath a node, of which
 * `added` comes from items that span all of it. */
typedef struct {
    int most, added;
} tally;

static void count_once_more(tally *node) {
    node->most++;
    node->added++;
}

static void count_piece(tally *tree, int first, int last) {
    for (int lo = first, hi = last + 1; lo < hi; lo /= 2, hi /= 2) {
        if (lo & 1) count_once_more(&tree[lo++]);
        if (hi & 1) count_once_more(&tree[--hi]);
    }
    for (int a = first / 2, b = last / 2; a; a /= 2, b /= 2) {
        tree[a].most = tree[a].added + (int)mp_max(tree[2 * a].most, tree[2 * a + 1].most);
        tree[b].most = tree[b].added + (int)mp_max(tree[2 * b].most, tree[2 * b + 1].most);
    }
}

/* Taking items by falling size, each one that raises the highest count needs another blob. */
static bool find_least_sizes(mp_blob_plan *plan) {
    const mp_part *part = plan->part;
    int leaves = 1;
    while (leaves < part->section_count)
        leaves *= 2;
    mp_scratch temporary = {0};
    tally *tree;
    if (!MP_TAKE(&temporary, tree, 2 * leaves)) return false;
    for (int rank = 0; rank < part->item_count; rank++) {
        int i = plan->by_size[rank].index;
        const mp_item *item = &part->items[i];
        for (int p = 0; p < item->piece_count; p++)
            count_piece(tree, leaves + item->pieces[p].lo, leaves + item->pieces[p].hi - 1);
        if (tree[1].most == plan->least_count) continue;
        plan->least_sizes[plan->least_count++] = plan->sizes[i];
        plan->least_total += plan->sizes[i];
    }
    mp_scratch_free(&temporary);
    plan->proved_bound = plan->least_total;
    return true;
}

bool mp_blob_plan_init(mp_blob_plan *plan, const mp_part *part, int64_t padding,
                       mp_scratch *scratch) {
    int count = part->item_count;
    *plan = (mp_blob_plan){.part = part, .total = INT64_MAX};
    MP_TAKE(scratch, plan->sizes, count);
    MP_TAKE(scratch, plan->by_size, 2 * count);
    MP_TAKE(scratch, plan->least_sizes, count + 1);
    MP_TAKE(scratch, plan->blob_of, count);
    MP_TAKE(scratch, plan->blob_sizes, count);
    if (scratch->failed) return false;
    for (int i = 0; i < count; i++) {
        plan->sizes[i] = mp_round_up(part->items[i].size, padding);
        plan->by_size[i] = (mp_keyed){-plan->sizes[i], i};
    }
    mp_sort(plan->by_size, count);
    return find_least_sizes(plan);
}

void mp_blob_plan_offer(mp_blob_plan *plan, const int64_t *blob_of) {
    int count = plan->part->item_count;
    memset(plan->blob_sizes, 0, (size_t)count * sizeof *plan->blob_sizes);
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        int64_t growth = mp_max(plan->sizes[i] - plan->blob_sizes[blob_of[i]], 0);
        plan->blob_sizes[blob_of[i]] += growth;
        total += growth;
    }
    if (total > plan->total) return;
    plan->total = total;
    memcpy(plan->blob_of, blob_of, (size_t)count * sizeof *blob_of);
}
