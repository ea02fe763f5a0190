#include "plan/reorder.h"

#include <stdlib.h>
#include <string.h>

#include "plan/excerpt.h"
#include "plan/first_fit.h"
#include "plan/skyline.h"

/* An order, as weights on an item's size, its lifetime and the load at its busiest time. */
typedef struct {
    bool first_fit;
    double size, life, pressure;
} recipe;

/* Tiny weights break ties, and huge ones sort first. The first recipe makes the first plan. */
static const recipe RECIPES[] = {
    {false, 0.001, 1, 0},    {true, 1, 0.001, 0},    {false, 1, 1, 0},     {true, 1, 1, 0},
    {false, 0.001, 1, 1000}, {true, 0.001, 1, 1000}, {false, 1, 0.001, 0}, {true, 0.001, 1, 0},
    {false, 0.3, 1, 10},     {true, 1, 0.3, 10},
};
#define RECIPE_COUNT ((int)(sizeof RECIPES / sizeof *RECIPES))

/* A recipe and what has been learnt on top of it. */
typedef struct {
    float *place; /* each item's position in the order; NULL until first used */
    int64_t best_height, work;
    int passes;
} lineage;

struct mp_reorder {
    const mp_part *part;
    const mp_plan_buffer *buffers;
    int thread;
    bool hints_tried;
    int cores_tried;
    bool *stuck_out; /* items that did not fit around a core, and so join the next ones */
    mp_skyline *skyline;
    mp_first_fit *first_fit;
    mp_keyed *order;
    int64_t *busiest; /* for each item */
    lineage lineages[RECIPE_COUNT];
    mp_scratch scratch;
};

mp_reorder *mp_reorder_create(const mp_part *part, const mp_plan_buffer *buffers, int thread) {
    mp_reorder *reorder = calloc(1, sizeof *reorder);
    if (!reorder) return NULL;
    *reorder = (mp_reorder){.part = part, .buffers = buffers, .thread = thread};
    reorder->skyline = mp_skyline_create(part, &reorder->scratch);
    if (reorder->skyline && MP_TAKE(&reorder->scratch, reorder->order, 2 * part->item_count))
        return reorder;
    mp_reorder_destroy(reorder);
    return NULL;
}

void mp_reorder_destroy(mp_reorder *reorder) {
    if (!reorder) return;
    mp_first_fit_destroy(reorder->first_fit);
    mp_scratch_free(&reorder->scratch);
    free(reorder);
}

/* Finds each item's highest load, with a tree of maxima over the sections. */
static bool measure_pressure(mp_reorder *reorder) {
    const mp_part *part = reorder->part;
    int leaves = part->section_count;
    mp_scratch temporary = {0};
    int64_t *tree;
    if (!MP_TAKE(&temporary, tree, 2 * leaves)) return false;
    memcpy(tree + leaves, part->load, (size_t)leaves * sizeof *tree);
    for (int at = leaves - 1; at > 0; at--)
        tree[at] = mp_max(tree[2 * at], tree[2 * at + 1]);
    MP_TAKE(&reorder->scratch, reorder->busiest, part->item_count);
    for (int i = 0; reorder->busiest && i < part->item_count; i++) {
        int64_t most = 0;
        for (int lo = leaves + part->items[i].lo, hi = leaves + part->items[i].hi; lo < hi;
             lo /= 2, hi /= 2) {
            if (lo & 1) most = mp_max(most, tree[lo++]);
            if (hi & 1) most = mp_max(most, tree[--hi]);
        }
        reorder->busiest[i] = most;
    }
    mp_scratch_free(&temporary);
    return reorder->busiest;
}

static void order_by_recipe(mp_reorder *reorder, recipe by) {
    const mp_part *part = reorder->part;
    for (int i = 0; i < part->item_count; i++) {
        const mp_item *item = &part->items[i];
        double score =
            by.size * mp_rough_log2(item->size) + by.life * mp_rough_log2(item->hi - item->lo);
        if (by.pressure) score += by.pressure * (double)reorder->busiest[i] / (double)part->peak;
        reorder->order[i] = (mp_keyed){(int64_t)(-score * 0x1p22), i};
    }
    mp_sort(reorder->order, part->item_count);
}

/* First fit by rising hint is never worse than the hints, if they form a plan. */
static bool order_by_hints(mp_reorder *reorder) {
    bool any = false;
    for (int i = 0; i < reorder->part->item_count; i++) {
        int64_t hint = reorder->buffers[reorder->part->items[i].buffer].hint;
        reorder->order[i] = (mp_keyed){hint < 0 ? INT64_MAX : hint, i};
        any |= hint >= 0;
    }
    if (any) mp_sort(reorder->order, reorder->part->item_count);
    return any;
}

static bool pack(mp_reorder *reorder, bool first_fit, int64_t *offsets, mp_budget *budget) {
    if (mp_spend(budget, 20 * (int64_t)reorder->part->item_count)) return false;
    if (!first_fit)
        return mp_skyline_pack(reorder->skyline, reorder->order, offsets, budget, false);
    if (!reorder->first_fit) reorder->first_fit = mp_first_fit_create(reorder->part, false);
    return reorder->first_fit &&
           mp_first_fit_pack(reorder->first_fit, reorder->order, offsets, budget);
}

bool mp_reorder_first(mp_reorder *reorder, int64_t *offsets, mp_budget *budget) {
    order_by_recipe(reorder, RECIPES[0]);
    return mp_skyline_pack(reorder->skyline, reorder->order, offsets, budget, true);
}

/* Every recipe gets a turn; then work goes mostly to those that have come closest. */
static int choose_lineage(const mp_reorder *reorder) {
    int choice = 0;
    double least = 0;
    for (int k = 0; k < RECIPE_COUNT; k++) {
        int r = (k + 1 + reorder->thread * 3) % RECIPE_COUNT;
        const lineage *line = &reorder->lineages[r];
        if (!line->passes) return r;
        int better = 0;
        for (int other = 0; other < RECIPE_COUNT; other++)
            better += reorder->lineages[other].best_height < line->best_height;
        double cost = (double)line->work * (1 + better);
        if (k == 0 || cost < least) choice = r, least = cost;
    }
    return choice;
}

bool mp_reorder_next(mp_reorder *reorder, int64_t goal, int64_t *offsets, mp_budget *budget) {
    const mp_part *part = reorder->part;
    int count = part->item_count;
    if (!reorder->hints_tried) {
        reorder->hints_tried = true;
        if (order_by_hints(reorder)) return pack(reorder, true, offsets, budget);
    }
    if (!reorder->busiest && !measure_pressure(reorder)) return false;
    int r = choose_lineage(reorder);
    lineage *line = &reorder->lineages[r];
    if (!line->place) {
        if (!MP_TAKE(&reorder->scratch, line->place, count)) return false;
        line->best_height = INT64_MAX;
        order_by_recipe(reorder, RECIPES[r]);
    } else {
        for (int i = 0; i < count; i++)
            reorder->order[i] = (mp_keyed){(int64_t)(line->place[i] * 4), i};
        mp_sort(reorder->order, count);
    }
    int64_t work_before = budget->work;
    if (!pack(reorder, RECIPES[r].first_fit, offsets, budget)) return false;
    int64_t height = mp_part_height(part, offsets);
    line->work += budget->work - work_before;
    line->passes++;
    line->best_height = mp_min(line->best_height, height);
    /* Aim halfway, so that few items move at once. */
    int64_t line_goal = goal + (line->best_height - goal) / 2;
    for (int rank = 0; rank < count; rank++) {
        int i = reorder->order[rank].index;
        line->place[i] = (float)rank;
        if (offsets[i] + part->items[i].size > line_goal)
            line->place[i] *= (float)(1 - mp_random_unit(&budget->random) / 2);
    }
    return true;
}

mp_verdict mp_reorder_around_core(mp_reorder *reorder, int64_t height, int64_t *offsets,
                                  mp_budget *budget) {
    const mp_part *part = reorder->part;
    mp_keyed *order = reorder->order;
    int count = part->item_count;
    int core = 0;
    if (!reorder->busiest && !measure_pressure(reorder)) return MP_UNDECIDED;
    if (!reorder->stuck_out && !MP_TAKE(&reorder->scratch, reorder->stuck_out, count))
        return MP_UNDECIDED;
    for (int i = 0; i < count; i++) {
        bool required = part->items[i].fixed != MP_PLAN_NONE || reorder->stuck_out[i];
        int64_t pressure = required ? part->peak : reorder->busiest[i];
        order[i] = (mp_keyed){-pressure, i};
        core += pressure == part->peak;
    }
    mp_sort(order, count);
    core = (int)mp_min(count, core + 16 * mp_luby(++reorder->cores_tried));
    mp_spend(budget, 20 * (int64_t)count);
    for (int i = 0; i < count; i++)
        offsets[i] = MP_PLAN_NONE;
    mp_verdict verdict = mp_pack_core(part, order, core, height, offsets, budget);
    if (verdict != MP_FOUND) {
        memset(reorder->stuck_out, 0, (size_t)count * sizeof *reorder->stuck_out);
        return verdict;
    }

    /* The core goes first, by offset, which first fit reproduces or betters. */
    double life = mp_random_unit(&budget->random);
    order_by_recipe(reorder, (recipe){true, 1, life * life, 0});
    for (int rank = 0; rank < count; rank++) {
        int64_t offset = offsets[order[rank].index];
        order[rank].key = offset == MP_PLAN_NONE ? height : offset;
    }
    mp_sort(order, count);
    if (!pack(reorder, true, offsets, budget)) return MP_UNDECIDED;
    for (int i = 0; i < count; i++)
        if (offsets[i] + part->items[i].size > height) reorder->stuck_out[i] = true;
    return MP_FOUND;
}
