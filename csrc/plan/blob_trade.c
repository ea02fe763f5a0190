/* The items of two blobs fall into chains that overlap in time, and each chain can change
 * sides by itself. Sending each chain's largest item to the larger blob is the best split of
 * the pair. Chains that fit either way go at random, which opens up later trades. */
#include "plan/blob_plan.h"

#include <limits.h>

#define END INT_MAX

typedef struct {
    const mp_blob_plan *plan;
    int *first, *next; /* each blob's items, in order of time */
    int64_t *sizes;
    int *merged;
    bool *side;
    uint64_t *random;
} market;

/* Returns the end of the chain at `start`, and its largest size on each side. */
static int measure_chain(const market *m, int start, int count, int64_t largest[2]) {
    const mp_item *items = m->plan->part->items;
    largest[0] = 0;
    largest[1] = 0;
    int k = start;
    for (int hi = items[m->merged[k]].hi; k < count && items[m->merged[k]].lo < hi; k++) {
        hi = (int)mp_max(hi, items[m->merged[k]].hi);
        largest[m->side[k]] = mp_max(largest[m->side[k]], m->plan->sizes[m->merged[k]]);
    }
    return k;
}

/* Leaves `small` as small as the pair allows. Returns the number of items involved. */
static int trade(market *m, int large, int small) {
    int count = 0;
    int heads[2] = {m->first[large], m->first[small]};
    while (heads[0] != END || heads[1] != END) {
        bool side = heads[1] < heads[0];
        m->side[count] = side;
        m->merged[count++] = heads[side];
        heads[side] = m->next[heads[side]];
    }
    int64_t largest[2];
    int64_t small_size = 0;
    for (int k = 0; k < count;) {
        k = measure_chain(m, k, count, largest);
        small_size = mp_max(small_size, mp_min(largest[0], largest[1]));
    }
    int *tails[2] = {&m->first[large], &m->first[small]};
    for (int k = 0; k < count;) {
        int end = measure_chain(m, k, count, largest);
        bool flip =
            largest[1] > small_size || (largest[0] <= small_size && mp_random(m->random) & 1);
        for (; k < end; k++) {
            bool side = m->side[k] ^ flip;
            *tails[side] = m->merged[k];
            tails[side] = &m->next[m->merged[k]];
        }
    }
    *tails[0] = END;
    *tails[1] = END;
    m->sizes[large] = mp_max(m->sizes[large], m->sizes[small]);
    m->sizes[small] = small_size;
    return count;
}

void mp_blob_trade(const mp_blob_plan *plan, int64_t *blob_of, int64_t work, mp_budget *budget) {
    int count = plan->part->item_count;
    int blobs = 0;
    market m = {.plan = plan, .random = &budget->random};
    mp_scratch scratch = {0};
    MP_TAKE(&scratch, m.first, count);
    MP_TAKE(&scratch, m.next, count);
    MP_TAKE(&scratch, m.sizes, count);
    MP_TAKE(&scratch, m.merged, count);
    MP_TAKE(&scratch, m.side, count);
    if (!scratch.failed) {
        for (int i = 0; i < count; i++)
            m.first[i] = END;
        for (int i = count - 1; i >= 0; i--) {
            int blob = (int)blob_of[i];
            blobs = (int)mp_max(blobs, blob + 1);
            m.next[i] = m.first[blob];
            m.first[blob] = i;
            m.sizes[blob] = mp_max(m.sizes[blob], plan->sizes[i]);
        }
        /* Low numbers go to large blobs, so near numbers mean similar sizes: prefer those. */
        for (int64_t until = budget->work + work; blobs > 1 && budget->work < until;) {
            int large = mp_random_below(m.random, blobs - 1);
            int beyond = blobs - 1 - large;
            int reach = beyond >> mp_random_below(m.random, 1 + (int)mp_rough_log2(beyond));
            int small = large + 1 + mp_random_below(m.random, reach);
            if (mp_spend(budget, 20 + 8 * trade(&m, large, small))) break;
        }
        for (int blob = 0; blob < blobs; blob++)
            for (int i = m.first[blob]; i != END; i = m.next[i])
                blob_of[i] = blob;
    }
    mp_scratch_free(&scratch);
}
