/* First blob plans. They take gaps for used. */
#include "plan/blob_plan.h"
#include "plan/rankset.h"
#include "plan/slots.h"

#define MAX_OVERSIZE 4

/* Idle blobs, ordered by falling size. A blob's key is twice the rank of the item that gave it
 * its size, plus one if it is of the starting set, so no two blobs have the same key. */
typedef struct {
    mp_rankset keys;
    int *blob_at, *key_of;
    int *rank_of, *last_equal; /* each item's rank by size, and the last rank of that size */
} shelf;

static void shelve(shelf *idle, int blob) {
    idle->blob_at[idle->key_of[blob]] = blob;
    mp_rankset_add(&idle->keys, idle->key_of[blob]);
}

/* Starts from blobs of the least sizes, and gives each item the smallest idle one that holds
 * it, or else grows the largest. */
static void reuse_best_fitting(const mp_blob_plan *plan, const mp_keyed *events, shelf *idle,
                               int64_t *blob_of) {
    const mp_keyed *by_size = plan->by_size;
    int count = plan->part->item_count;
    int opened = 0;
    for (int rank = count - 1, last = rank; rank >= 0; rank--) {
        if (by_size[rank].key != by_size[last].key) last = rank;
        idle->rank_of[by_size[rank].index] = rank;
        idle->last_equal[by_size[rank].index] = last;
    }
    for (int rank = 0; opened < plan->least_count; rank++) {
        if (-by_size[rank].key != plan->least_sizes[opened]) continue;
        idle->key_of[opened] = 2 * rank + 1;
        shelve(idle, opened++);
    }
    for (int e = 0; e < 2 * count; e++) {
        int i = events[e].index;
        if (i < 0) {
            shelve(idle, (int)blob_of[~i]);
            continue;
        }
        int too_small = 2 * idle->last_equal[i] + 2;
        int key = mp_rankset_below(&idle->keys, too_small);
        /* A new blob is cheaper than tying up a far larger one that others will need. */
        bool fits =
            key >= 0 && (opened == count || -by_size[key / 2].key / MAX_OVERSIZE <= plan->sizes[i]);
        if (!fits) key = mp_rankset_above(&idle->keys, too_small - 1);
        if (key >= 0) mp_rankset_remove(&idle->keys, key);
        blob_of[i] = key < 0 ? opened++ : idle->blob_at[key];
        if (!fits) idle->key_of[blob_of[i]] = 2 * idle->rank_of[i];
    }
}

bool mp_blob_sweep(mp_blob_plan *plan, const mp_problem *problem, const mp_plan_request *request) {
    mp_scratch scratch = {0};
    shelf idle;
    mp_rankset_init(&idle.keys, 2 * problem->item_count, &scratch);
    MP_TAKE(&scratch, idle.blob_at, 2 * problem->item_count);
    MP_TAKE(&scratch, idle.key_of, problem->item_count);
    MP_TAKE(&scratch, idle.rank_of, problem->item_count);
    MP_TAKE(&scratch, idle.last_equal, problem->item_count);
    mp_keyed *events = mp_list_events(problem, request, &scratch);
    int64_t *blob_of = events ? mp_reuse_last_freed(events, problem->item_count, &scratch) : NULL;
    bool ready = blob_of;
    if (ready) {
        mp_blob_plan_offer(plan, blob_of);
        reuse_best_fitting(plan, events, &idle, blob_of);
        mp_blob_plan_offer(plan, blob_of);
    }
    mp_scratch_free(&scratch);
    return ready;
}
