#include "plan/excerpt.h"

/* A window that must be wider than this to hold the highest item is left alone. */
#define MAX_WINDOW_ITEMS 2000
/* A few descents' worth: another excerpt is a better bet than a long search of this one. */
#define WORK_PER_ITEM 2500

typedef struct {
    mp_plan_buffer *buffers;
    mp_plan_use *uses;
    int *origins; /* each buffer's item in the part */
    int64_t *offsets;
    int count;
    mp_scratch scratch;
} excerpt;

static bool reserve(excerpt *few, int room) {
    MP_TAKE(&few->scratch, few->buffers, room);
    MP_TAKE(&few->scratch, few->uses, room);
    MP_TAKE(&few->scratch, few->origins, room);
    MP_TAKE(&few->scratch, few->offsets, room);
    return !few->scratch.failed;
}

static void add(excerpt *few, int origin, mp_item item) {
    few->origins[few->count] = origin;
    few->buffers[few->count] =
        (mp_plan_buffer){item.size, item.alignment, item.fixed, MP_PLAN_NONE};
    few->uses[few->count] = (mp_plan_use){few->count, item.lo, item.hi, 0, item.size};
    few->count++;
}

/* `offsets` are those of the whole part. */
static mp_verdict solve(excerpt *few, int64_t height, int64_t *offsets, mp_budget *budget) {
    mp_plan_request request = {.buffers = few->buffers,
                               .buffer_count = few->count,
                               .uses = few->uses,
                               .use_count = few->count};
    mp_problem problem;
    if (!mp_problem_build(&problem, &request, false, &few->scratch)) return MP_UNDECIDED;
    mp_valley_search *search = mp_valley_search_create(problem.parts, &few->scratch);
    if (!search || mp_spend(budget, 100 * few->count)) return MP_UNDECIDED;
    mp_verdict verdict = MP_UNDECIDED;
    for (int64_t until = budget->work + WORK_PER_ITEM * (int64_t)few->count;
         verdict == MP_UNDECIDED && budget->work < until && !budget->stopped;)
        verdict = mp_valley_search_try(search, height, NULL, few->offsets, budget);
    for (int i = 0; verdict == MP_FOUND && i < few->count; i++)
        offsets[few->origins[problem.items[i].buffer]] = few->offsets[i];
    return verdict;
}

mp_verdict mp_pack_core(const mp_part *part, const mp_keyed *order, int count, int64_t height,
                        int64_t *offsets, mp_budget *budget) {
    excerpt few = {0};
    mp_verdict verdict = MP_UNDECIDED;
    if (reserve(&few, count)) {
        for (int k = 0; k < count; k++)
            add(&few, order[k].index, part->items[order[k].index]);
        verdict = solve(&few, height, offsets, budget);
    }
    mp_scratch_free(&few.scratch);
    return verdict;
}

/* One of the items that reach `height`, each as likely as another. */
static int pick_highest(const mp_part *part, const int64_t *offsets, int64_t height,
                        uint64_t *random) {
    int choice = 0;
    for (int i = 0, seen = 0; i < part->item_count; i++)
        if (offsets[i] + part->items[i].size == height && mp_random_below(random, ++seen) == 0)
            choice = i;
    return choice;
}

bool mp_repack_window(const mp_part *part, int64_t goal, int64_t *offsets, mp_budget *budget) {
    const mp_item *items = part->items;
    uint64_t *random = &budget->random;
    int64_t height = mp_part_height(part, offsets);
    int highest = pick_highest(part, offsets, height, random);
    /* The window is measured in items, since they set the cost of the search. */
    int reach = 24 << mp_random_below(random, 4);
    int before = (int)mp_max(highest - reach / 2 - mp_random_below(random, reach), 0);
    int after =
        (int)mp_min(highest + reach / 2 + mp_random_below(random, reach), part->item_count - 1);
    int lo = items[before].lo;
    int hi = (int)mp_max(items[after].lo + 1, items[highest].hi);
    /* Some moves keep the height, to shake up a window that cannot be lowered as it stands. */
    if (mp_random_unit(random) >= 0.1) height = mp_height_to_try(goal, height, random);

    int count = 0;
    for (int i = 0; i < part->item_count && items[i].lo < hi; i++)
        count += items[i].hi > lo;
    excerpt few = {0};
    bool changed = false;
    if (!mp_spend(budget, 2 * part->item_count) && count <= MAX_WINDOW_ITEMS &&
        reserve(&few, count)) {
        for (int i = 0; i < part->item_count && items[i].lo < hi; i++) {
            mp_item item = items[i];
            if (item.hi <= lo) continue;
            if (item.lo < lo || item.hi > hi) {
                item = (mp_item){.lo = (int)mp_max(item.lo, lo),
                                 .hi = (int)mp_min(item.hi, hi),
                                 .size = mp_min(item.size, height - offsets[i]),
                                 .alignment = item.alignment,
                                 .fixed = offsets[i]};
            }
            if (item.size > 0) add(&few, i, item);
        }
        changed = solve(&few, height, offsets, budget) == MP_FOUND;
    }
    mp_scratch_free(&few.scratch);
    return changed;
}
