/* Exact search. Items are taken by falling size, so a blob's first item settles its size. */
#include "plan/blob_plan.h"

#define WORDS 8
#define MAX_ITEMS (64 * WORDS)

typedef struct {
    uint64_t words[WORDS];
} item_set;

typedef struct {
    mp_blob_plan *plan;
    int64_t limit, work_limit;
    mp_budget *budget;
    item_set overlapping[MAX_ITEMS], members[MAX_ITEMS];
    int64_t blob_of[MAX_ITEMS];
} blob_search;

static bool live_together(const mp_item *a, const mp_item *b) {
    for (int i = 0, j = 0; i < a->piece_count && j < b->piece_count;) {
        if (a->pieces[i].hi <= b->pieces[j].lo)
            i++;
        else if (b->pieces[j].hi <= a->pieces[i].lo)
            j++;
        else
            return true;
    }
    return false;
}

static bool intersect(const item_set *a, const item_set *b) {
    uint64_t common = 0;
    for (int w = 0; w < WORDS; w++)
        common |= a->words[w] & b->words[w];
    return common;
}

static void toggle(item_set *set, int i) {
    set->words[i / 64] ^= (uint64_t)1 << i % 64;
}

/* `bound` counts the open blobs at their size, and the rest at their least. Returns false if
 * the search was cut short. */
static bool assign_from(blob_search *search, int rank, int open, int64_t bound) {
    mp_blob_plan *plan = search->plan;
    if (mp_spend(search->budget, 10 + 2 * open) || search->budget->work > search->work_limit)
        return false;
    if (bound > search->limit) return true;
    if (rank == plan->part->item_count) {
        mp_blob_plan_offer(plan, search->blob_of);
        search->limit = bound - 1;
        return true;
    }
    int i = plan->by_size[rank].index;
    for (int blob = 0; blob <= open && bound <= search->limit; blob++) {
        if (intersect(&search->members[blob], &search->overlapping[i])) continue;
        int64_t excess = blob == open ? plan->sizes[i] - plan->least_sizes[open] : 0;
        search->blob_of[i] = blob;
        toggle(&search->members[blob], i);
        if (!assign_from(search, rank + 1, open + (blob == open), bound + excess)) return false;
        toggle(&search->members[blob], i);
    }
    return true;
}

void mp_blob_search(mp_blob_plan *plan, int64_t limit, int64_t work, mp_budget *budget) {
    const mp_item *items = plan->part->items;
    int count = plan->part->item_count;
    mp_scratch scratch = {0};
    blob_search *search;
    if (count > MAX_ITEMS || !MP_TAKE(&scratch, search, 1)) return;
    search->plan = plan;
    search->limit = limit;
    search->budget = budget;
    for (int i = 0; i < count && !mp_spend(budget, count); i++)
        for (int j = 0; j < count; j++)
            if (live_together(&items[i], &items[j])) toggle(&search->overlapping[i], j);
    search->work_limit = budget->work + work;
    if (assign_from(search, 0, 0, plan->least_total)) plan->proved_bound = search->limit + 1;
    mp_scratch_free(&scratch);
}
