/* The state is a skyline: each section has a floor, and every waiting item goes above the
 * floors of its sections. A valley is a level stretch whose neighbours are higher, or not
 * joined to it by a waiting item. Each step takes an item within a valley, and either puts it
 * on the floor or, when that has failed, bans it: something else must go beneath it. A valley
 * whose items are all banned is filled up to its lower neighbour.
 *
 * A failure comes with a conflict: a stretch of time that cannot be completed, whatever happens
 * outside. Steps that do not touch it are undone without trying their alternatives, which also
 * keeps apart the stretches that no waiting item joins. */
#include "plan/valley_search.h"

#include <stdlib.h>
#include <string.h>

#define WALL INT64_MAX
#define NO_COVER 1e30f
#define NOT_BANNED (-1)
/* The urgency of a valley that leaves no choice. */
#define FORCED 1e200
/* Many short attempts beat few long ones; this is the unit of their lengths. */
#define FAILURES_PER_ATTEMPT 50
/* What is left of the blame after each attempt. */
#define BLAME_KEPT 0.95
/* With more items, looking at every valley for each step costs more than it saves. */
#define MAX_ITEMS_TO_COMPARE_VALLEYS 2000

typedef struct {
    int lo, hi;
} stretch;

typedef struct {
    int lo, hi;
    int64_t size;
    int64_t banned_at; /* the floor that it may not rest on */
    double priority;
    bool placed;
} entry;

typedef struct {
    enum { PLACE, FORCE, BAN, FILL } kind;
    int item;
    stretch touched;
    stretch reason; /* what the step follows from, unless it is a PLACE */
    int64_t floor;  /* before the step */
    int ban_mark;
} step;

typedef struct {
    int item;
    int64_t banned_at;
} old_ban;

typedef struct {
    stretch at;
    int64_t floor, left, right; /* its own level and its neighbours' */
    int section;                /* the one to cover next, or -1 if nothing can be placed */
    double urgency;
} valley;

struct mp_valley_search {
    const mp_part *part;
    bool can_swap; /* no alignment or fixed offset stops items trading places */
    /* Sizes and `height` are padded to the common alignment, which tightens every bound. */
    int64_t height, exact_height;
    int64_t *offsets;
    entry *items;
    int *first_from;          /* the first item whose lo is at least this section */
    int *by_hi, *first_until; /* the same by hi, as places in by_hi */
    int64_t *floor, *waiting_bytes;
    int *crossing; /* waiting items that live on both sides of a section's start */
    int waiting;
    int *fixed, fixed_count;

    step *steps;
    int depth, max_depth;
    old_ban *old_bans;
    int ban_count, max_bans;
    stretch conflict;

    /* What attempts pass on: where failures happen, and which items were placed too late. */
    double *section_blame, *item_blame;
    int64_t attempts;

    /* The strategy of this attempt. Thrift is the share of the room above any level that is held
     * back, so that the slack is not all spent near the bottom. With it, failure proves nothing. */
    double thrift;
    double fit_bonus, hole_penalty;
    enum { NEAREST, LOWEST, MOST_URGENT } valley_rule;

    /* Working space. */
    int64_t *byte_changes, *ceiling;
    int *candidates, *cover_changes;
    /* The least cost of holes between a valley's ends and each boundary; NO_COVER if too deep. */
    float *holes_before, *holes_after, *hole_cost;
    int64_t work;
};

mp_valley_search *mp_valley_search_create(const mp_part *part, mp_scratch *scratch) {
    mp_valley_search *search;
    if (!MP_TAKE(scratch, search, 1)) return NULL;
    int count = part->item_count;
    int bounds = part->section_count + 2;
    search->part = part;
    search->can_swap = !part->has_alignment && !part->has_fixed;
    /* Deep enough for every ban in a small part; a large one gives up an attempt instead. */
    search->max_depth = search->max_bans =
        8 * count + (int)mp_min(2 * (int64_t)count * count, 10000);
    MP_TAKE(scratch, search->items, count);
    MP_TAKE(scratch, search->by_hi, count);
    MP_TAKE(scratch, search->item_blame, count);
    MP_TAKE(scratch, search->candidates, count);
    MP_TAKE(scratch, search->steps, search->max_depth);
    MP_TAKE(scratch, search->old_bans, search->max_bans + count);
    MP_TAKE(scratch, search->first_from, bounds);
    MP_TAKE(scratch, search->first_until, bounds);
    MP_TAKE(scratch, search->fixed, count);
    MP_TAKE(scratch, search->ceiling, bounds);
    MP_TAKE(scratch, search->floor, bounds);
    MP_TAKE(scratch, search->waiting_bytes, bounds);
    MP_TAKE(scratch, search->crossing, bounds);
    MP_TAKE(scratch, search->section_blame, bounds);
    MP_TAKE(scratch, search->byte_changes, bounds);
    MP_TAKE(scratch, search->cover_changes, bounds);
    MP_TAKE(scratch, search->holes_before, bounds);
    MP_TAKE(scratch, search->holes_after, bounds);
    MP_TAKE(scratch, search->hole_cost, bounds);
    if (scratch->failed) return NULL;
    for (int i = 0; i < count; i++) {
        search->first_from[part->items[i].lo + 1]++;
        search->first_until[part->items[i].hi]++;
        if (part->items[i].fixed != MP_PLAN_NONE) search->fixed[search->fixed_count++] = i;
    }
    for (int s = 1; s < bounds; s++) {
        search->first_from[s] += search->first_from[s - 1];
        search->first_until[s] += search->first_until[s - 1];
    }
    for (int i = 0; i < count; i++)
        search->by_hi[--search->first_until[part->items[i].hi]] = i;
    return search;
}

/* Records a conflict. If it is in one section, blames that, and the items that reach out of the
 * stretch from there, which should have gone lower. Returns false, for the caller to pass on. */
static bool fail(mp_valley_search *search, stretch within, int section) {
    search->conflict = (stretch){within.lo - (search->crossing[within.lo] > 0),
                                 within.hi + (search->crossing[within.hi] > 0)};
    if (section < 0) return false;
    search->section_blame[section] += 1;
    int end = search->first_from[section + 1];
    for (int i = 0; i < end; i++) {
        const entry *item = &search->items[i];
        if (!item->placed && item->hi > section && (item->lo < within.lo || item->hi > within.hi))
            search->item_blame[i] += 1;
    }
    search->work += end;
    return false;
}

/* ---- Bounds ---- */

/* The most bytes that may still wait above a level. */
static int64_t room_above(const mp_valley_search *search, int64_t level) {
    int64_t room = search->height - level;
    return room - (int64_t)((double)room * search->thrift);
}

/* Items that leave a basin must lie above its rim. `byte_changes` describes those that stay. */
static bool basin_holds(mp_valley_search *search, stretch basin, int64_t rim) {
    int64_t staying = 0;
    int64_t room = room_above(search, rim);
    search->work += basin.hi - basin.lo;
    for (int s = basin.lo; s < basin.hi; s++) {
        staying += search->byte_changes[s];
        if (search->waiting_bytes[s] - staying > room) return fail(search, basin, s);
    }
    return true;
}

static void count_as_staying(mp_valley_search *search, const entry *item) {
    search->byte_changes[item->lo] += item->size;
    search->byte_changes[item->hi] -= item->size;
}

/* Checks each of the nested basins that end at a new wall, `top` high, starting at `edge`. */
static bool basins_before_hold(mp_valley_search *search, int edge, int64_t top) {
    int64_t deepest_rim = 0;
    for (int s = edge - 1; search->crossing[s + 1] && search->floor[s] < top; s--) {
        deepest_rim = mp_max(deepest_rim, search->floor[s]);
        search->byte_changes[s] = 0;
        for (int i = search->first_from[s]; i < search->first_from[s + 1]; i++)
            if (!search->items[i].placed && search->items[i].hi <= edge)
                count_as_staying(search, &search->items[i]);
        search->work += 4;
        int64_t rim = search->crossing[s] ? mp_min(search->floor[s - 1], top) : top;
        if (rim > deepest_rim && !basin_holds(search, (stretch){s, edge}, rim)) return false;
    }
    return true;
}

static bool basins_after_hold(mp_valley_search *search, int edge, int64_t top) {
    int64_t deepest_rim = 0;
    search->byte_changes[edge] = 0;
    for (int s = edge; search->crossing[s] && search->floor[s] < top; s++) {
        deepest_rim = mp_max(deepest_rim, search->floor[s]);
        search->byte_changes[s + 1] = 0;
        for (int k = search->first_until[s + 1]; k < search->first_until[s + 2]; k++) {
            const entry *item = &search->items[search->by_hi[k]];
            if (!item->placed && item->lo >= edge) count_as_staying(search, item);
        }
        search->work += 4;
        int64_t rim = search->crossing[s + 1] ? mp_min(search->floor[s + 1], top) : top;
        if (rim > deepest_rim && !basin_holds(search, (stretch){edge, s + 1}, rim)) return false;
    }
    return true;
}

/* ---- Steps ---- */

/* Where the item would rest on this floor; below it if the item is fixed there. */
static int64_t resting_offset(const mp_valley_search *search, int i, int64_t floor) {
    if (search->can_swap) return floor;
    const mp_item *item = &search->part->items[i];
    return item->fixed != MP_PLAN_NONE ? item->fixed : mp_round_up(floor, item->alignment);
}

static void set_ban(mp_valley_search *search, int i, int64_t floor) {
    search->old_bans[search->ban_count++] = (old_ban){i, search->items[i].banned_at};
    search->items[i].banned_at = floor;
}

static void push(mp_valley_search *search, step new) {
    new.ban_mark = search->ban_count;
    search->steps[search->depth++] = new;
}

static void set_placed(mp_valley_search *search, entry *item, bool placed, int64_t floor) {
    int change = placed ? -1 : 1;
    int lo = item->lo;
    int hi = item->hi;
    int64_t bytes = change * item->size;
    item->placed = placed;
    search->waiting += change;
    for (int s = lo; s < hi; s++)
        search->floor[s] = floor;
    for (int s = lo; s < hi; s++)
        search->waiting_bytes[s] += bytes;
    for (int s = lo + 1; s < hi; s++)
        search->crossing[s] += change;
    search->work += (hi - lo) / 2;
}

/* A fixed item that is still waiting must not be buried. */
static bool fixed_items_clear(mp_valley_search *search, stretch at, int64_t level) {
    for (int k = 0; k < search->fixed_count; k++) {
        int i = search->fixed[k];
        const mp_item *item = &search->part->items[i];
        if (item->fixed < level && item->lo < at.hi && item->hi > at.lo &&
            !search->items[i].placed) {
            search->item_blame[i] += 1;
            return fail(search, at, -1);
        }
    }
    return true;
}

static bool place(mp_valley_search *search, int i, int64_t floor, bool forced) {
    entry *item = &search->items[i];
    stretch at = {item->lo, item->hi};
    int64_t offset = resting_offset(search, i, floor);
    search->offsets[i] = offset;
    int64_t top = offset + item->size;
    push(search, (step){forced ? FORCE : PLACE, i, at, at, floor, 0});
    set_placed(search, item, true, top);
    if (offset + search->part->items[i].size > search->exact_height) return fail(search, at, at.lo);
    if (search->can_swap) {
        /* Two items with one lifetime can trade places, so a ban outlasts such a neighbour. */
        for (int j = search->first_from[at.lo]; j < search->first_from[at.lo + 1]; j++)
            if (search->items[j].hi == at.hi && search->items[j].banned_at == floor)
                set_ban(search, j, top);
    } else {
        for (int s = at.lo; s < at.hi; s++)
            if (search->waiting_bytes[s] > search->height - top) return fail(search, at, s);
    }
    return basins_before_hold(search, at.lo, top) && basins_after_hold(search, at.hi, top);
}

/* Bans the item, and any that cannot be told from it. */
static void ban(mp_valley_search *search, int i, int64_t floor, stretch reason) {
    const mp_item *items = search->part->items;
    const mp_item *item = &items[i];
    push(search, (step){BAN, i, {item->lo, item->hi}, reason, floor, 0});
    for (int j = search->first_from[item->lo]; j < search->first_from[item->lo + 1]; j++)
        if (items[j].hi == item->hi && items[j].size == item->size && !search->items[j].placed &&
            items[j].alignment == item->alignment && items[j].fixed == item->fixed)
            set_ban(search, j, floor);
}

static bool fill(mp_valley_search *search, const valley *low) {
    stretch at = low->at;
    int64_t rim = mp_min(low->left, low->right);
    for (int s = at.lo; s < at.hi; s++)
        if (search->waiting_bytes[s] > room_above(search, rim)) return fail(search, at, s);
    if (!fixed_items_clear(search, at, rim)) return false;
    push(search, (step){FILL,
                        -1,
                        at,
                        {at.lo - (low->left != WALL), at.hi + (low->right != WALL)},
                        low->floor,
                        0});
    for (int s = at.lo; s < at.hi; s++)
        search->floor[s] = rim;
    for (int i = search->first_from[at.lo]; i < search->first_from[at.hi]; i++) {
        const entry *item = &search->items[i];
        if (item->placed || item->hi > at.hi || item->banned_at != low->floor) continue;
        /* An item that fits in the hole could move there, which its ban has ruled out. */
        if (resting_offset(search, i, low->floor) + item->size <= rim) return fail(search, at, -1);
        set_ban(search, i, rim);
    }
    return true;
}

/* Undoes steps up to the last choice that the conflict depends on, and takes its alternative.
 * Returns false if there is none. */
static bool back_up(mp_valley_search *search) {
    stretch *conflict = &search->conflict;
    while (search->depth) {
        step last = search->steps[--search->depth];
        while (search->ban_count > last.ban_mark) {
            old_ban old = search->old_bans[--search->ban_count];
            search->items[old.item].banned_at = old.banned_at;
        }
        if (last.kind == FILL)
            for (int s = last.touched.lo; s < last.touched.hi; s++)
                search->floor[s] = last.floor;
        else if (last.kind != BAN)
            set_placed(search, &search->items[last.item], false, last.floor);
        if (last.touched.hi <= conflict->lo || conflict->hi <= last.touched.lo) continue;
        conflict->lo = (int)mp_min(conflict->lo, last.reason.lo);
        conflict->hi = (int)mp_max(conflict->hi, last.reason.hi);
        if (last.kind == PLACE) {
            ban(search, last.item, last.floor, *conflict);
            return true;
        }
    }
    return false;
}

/* ---- Choices ---- */

/* Finds the lowest fixed item that waits in each section of a valley. */
static void find_ceilings(mp_valley_search *search, stretch at) {
    for (int s = at.lo; s < at.hi; s++)
        search->ceiling[s] = search->height;
    for (int k = 0; k < search->fixed_count; k++) {
        const mp_item *item = &search->part->items[search->fixed[k]];
        if (search->items[search->fixed[k]].placed) continue;
        int lo = (int)mp_max(item->lo, at.lo);
        int hi = (int)mp_min(item->hi, at.hi);
        for (int s = lo; s < hi; s++)
            search->ceiling[s] = mp_min(search->ceiling[s], item->fixed);
        search->work += 2 + mp_max(hi - lo, 0);
    }
}

/* The room between the item, resting in the valley, and the fixed items above it. Negative if
 * it cannot rest there, or is itself fixed so high that it can wait for the valley to fill. */
static int64_t headroom(mp_valley_search *search, const valley *low, int i) {
    const mp_item *item = &search->part->items[i];
    int64_t offset = resting_offset(search, i, low->floor);
    int64_t ceiling = WALL;
    search->work += item->hi - item->lo;
    for (int s = item->lo; s < item->hi; s++) {
        if (search->waiting_bytes[s] > search->height - offset) return -1;
        ceiling = mp_min(ceiling, search->ceiling[s]);
    }
    if (item->fixed == MP_PLAN_NONE) return ceiling - offset - search->items[i].size;
    return offset < mp_min(low->left, low->right) ? ceiling - offset : -1;
}

static void lower(float *least, float value) {
    *least = value < *least ? value : *least;
}

/* Lists the items that can rest on the valley's floor while every section that cannot afford
 * a hole is covered too, and finds the section with the fewest ways to go on. Returns the
 * number of items, or -1 on a conflict. */
static int survey(mp_valley_search *search, valley *low) {
    int lo = low->at.lo;
    int hi = low->at.hi;
    int count = 0;
    int *candidates = search->candidates;
    const entry *items = search->items;
    /* Whatever covers a hole rests on a neighbour, or on one of these items. */
    int64_t hole_top = mp_min(low->left, low->right);
    bool has_fixed = search->fixed_count;
    if (has_fixed) find_ceilings(search, low->at);
    for (int i = search->first_from[lo]; i < search->first_from[hi]; i++) {
        if (items[i].placed || items[i].hi > hi || items[i].banned_at == low->floor) continue;
        if (has_fixed && headroom(search, low, i) < 0) continue;
        candidates[count++] = i;
        hole_top = mp_min(hole_top, resting_offset(search, i, low->floor) + items[i].size);
    }
    search->work += 10 + search->first_from[hi] - search->first_from[lo] + 3 * (hi - lo + count);
    low->section = -1;
    low->urgency = FORCED;
    if (!count) return 0;

    int64_t room = room_above(search, hole_top);
    float *before = search->holes_before;
    float *after = search->holes_after;
    float *cost = search->hole_cost;
    float depth = (float)(hole_top - low->floor);
    for (int s = lo; s < hi; s++) {
        int64_t spare = room - search->waiting_bytes[s];
        cost[s] = spare < 0 ? NO_COVER : depth / (depth + (float)spare);
        before[s + 1] = NO_COVER;
        search->cover_changes[s] = 0;
    }
    before[lo] = 0;
    after[hi] = 0;
    search->cover_changes[hi] = 0;
    int furthest = lo;
    for (int s = lo, k = 0; s < hi; s++) {
        if (before[s] < NO_COVER) furthest = s;
        lower(&before[s + 1], before[s] + cost[s]);
        for (; k < count && items[candidates[k]].lo == s; k++)
            lower(&before[items[candidates[k]].hi], before[s]);
    }
    if (before[hi] >= NO_COVER) {
        fail(search, low->at, furthest);
        return -1;
    }
    for (int s = hi - 1, k = count - 1; s >= lo; s--) {
        after[s] = NO_COVER;
        lower(&after[s], after[s + 1] + cost[s]);
        for (; k >= 0 && items[candidates[k]].lo == s; k--)
            lower(&after[s], after[items[candidates[k]].hi]);
    }

    int viable = 0;
    for (int k = 0; k < count; k++) {
        const entry *item = &items[candidates[k]];
        if (before[item->lo] + after[item->hi] >= NO_COVER) continue;
        candidates[viable++] = candidates[k];
        search->cover_changes[item->lo]++;
        search->cover_changes[item->hi]--;
    }
    low->urgency = -1;
    for (int s = lo, covers = 0; s < hi; s++) {
        covers += search->cover_changes[s];
        if (!covers) continue;
        int64_t slack = search->height - low->floor - search->waiting_bytes[s];
        double ways = covers + (search->waiting_bytes[s] <= room);
        double tightness = 1 / (1 + 50 * (double)slack / (double)search->height);
        double urgency = ways == 1 ? FORCED : (search->section_blame[s] + tightness) / ways;
        if (urgency > low->urgency) {
            low->urgency = urgency;
            low->section = s;
        }
    }
    return viable;
}

/* Finds the first valley that starts at or after `from`, which begins a level stretch. */
static bool next_valley(mp_valley_search *search, int from, valley *low) {
    const int64_t *floor = search->floor;
    for (int lo = from, hi; lo < search->part->section_count; lo = hi) {
        for (hi = lo + 1; search->crossing[hi] && floor[hi] == floor[lo];)
            hi++;
        search->work += hi - lo;
        if (!search->waiting_bytes[lo]) continue;
        int64_t left = search->crossing[lo] ? floor[lo - 1] : WALL;
        int64_t right = search->crossing[hi] ? floor[hi] : WALL;
        if (left < floor[lo] || right < floor[lo]) continue;
        *low = (valley){.at = {lo, hi}, .floor = floor[lo], .left = left, .right = right};
        return true;
    }
    return false;
}

/* Where the level stretch starts that is reached by going down and back from the last step. */
static int near_last_step(mp_valley_search *search) {
    int start = search->depth ? search->steps[search->depth - 1].touched.lo : 0;
    int s = start;
    while (search->crossing[s] && (s == start || search->floor[s - 1] <= search->floor[s]))
        s--;
    search->work += start - s;
    return s;
}

/* Picks a valley by the attempt's rule, and returns its survey. */
static int choose_valley(mp_valley_search *search, valley *best) {
    if (search->valley_rule == NEAREST) {
        if (!next_valley(search, near_last_step(search), best)) next_valley(search, 0, best);
        return survey(search, best);
    }
    *best = (valley){.floor = WALL, .urgency = -1};
    valley low;
    for (int from = 0; next_valley(search, from, &low); from = low.at.hi) {
        if (search->valley_rule == LOWEST) {
            if (low.floor < best->floor) *best = low;
            continue;
        }
        int count = survey(search, &low);
        if (low.urgency > best->urgency) *best = low;
        if (count < 0 || low.urgency == FORCED) return count;
    }
    return survey(search, best);
}

/* Favours items that leave the skyline smooth, and force no holes beside or beneath them. */
static double merit(mp_valley_search *search, const valley *low, int i) {
    const entry *item = &search->items[i];
    int64_t offset = resting_offset(search, i, low->floor);
    int64_t top = offset + item->size;
    int fits = (item->lo == low->at.lo) * (1 + (top == low->left)) +
               (item->hi == low->at.hi) * (1 + (top == low->right));
    if (search->fixed_count && headroom(search, low, i) == 0) fits += 2;
    double beside = search->holes_before[item->lo] + search->holes_after[item->hi] -
                    search->holes_before[low->at.hi];
    double beneath = (double)(offset - low->floor) / (double)(top - low->floor);
    return item->priority + search->fit_bonus * fits -
           search->hole_penalty * beside / (beside + 0.1) - 100 * beneath;
}

/* Takes one step. Returns false on a conflict. */
static bool advance(mp_valley_search *search) {
    valley low;
    int count = choose_valley(search, &low);
    int choice = -1;
    if (count < 0) return false;
    if (count == 0) return fill(search, &low);
    bool is_walled = low.left == WALL && low.right == WALL;
    double best_merit = 0;
    for (int k = 0; k < count; k++) {
        int i = search->candidates[k];
        const entry *item = &search->items[i];
        if (item->lo > low.section || item->hi <= low.section) continue;
        /* An item that outlives all that it meets may as well go beneath them. */
        if (search->can_swap && is_walled && item->lo == low.at.lo && item->hi == low.at.hi)
            return place(search, i, low.floor, true);
        double value = merit(search, &low, i);
        if (choice < 0 || value > best_merit) {
            choice = i;
            best_merit = value;
        }
    }
    return place(search, choice, low.floor, false);
}

/* ---- Attempts ---- */

/* Clears the skyline, and returns the most bytes waiting in one section. */
static int64_t reset(mp_valley_search *search) {
    const mp_part *part = search->part;
    size_t bounds = (size_t)part->section_count + 1;
    memset(search->floor, 0, bounds * sizeof *search->floor);
    memset(search->waiting_bytes, 0, bounds * sizeof *search->waiting_bytes);
    memset(search->crossing, 0, bounds * sizeof *search->crossing);
    for (int i = 0; i < part->item_count; i++) {
        const mp_item *item = &part->items[i];
        int64_t size = mp_round_up(item->size, part->common_alignment);
        search->items[i] = (entry){item->lo, item->hi, size, NOT_BANNED, 0, false};
        search->waiting_bytes[item->lo] += size;
        search->waiting_bytes[item->hi] -= size;
        search->crossing[item->lo + 1]++;
        search->crossing[item->hi]--;
    }
    int64_t peak = 0;
    for (int s = 0; s < part->section_count; s++) {
        peak = mp_max(peak, search->waiting_bytes[s]);
        search->waiting_bytes[s + 1] += search->waiting_bytes[s];
        search->crossing[s + 1] += search->crossing[s];
        search->section_blame[s] *= BLAME_KEPT;
    }
    search->waiting = part->item_count;
    search->depth = 0;
    search->ban_count = 0;
    search->work = 10 * part->item_count;
    return peak;
}

/* No one strategy suits all problems, so each attempt draws its own. Only the ratios of the
 * weights matter, and the search changes little if any one is tripled. */
static void draw_strategy(mp_valley_search *search, int64_t peak, const int64_t *guide,
                          uint64_t *random) {
    double size_weight = 2 * mp_random_unit(random);
    double life_weight = 4 * mp_random_unit(random);
    double noise = 2 * mp_random_unit(random);
    double blame_weight = 4 * mp_random_unit(random);
    search->fit_bonus = 20 * mp_random_unit(random);
    search->hole_penalty = 20 * mp_random_unit(random);
    double slack = (double)(search->height - peak) / (double)search->height;
    search->thrift = mp_random_unit(random) < 0.6 ? slack * mp_random_unit(random) : 0;
    double rule =
        search->part->item_count > MAX_ITEMS_TO_COMPARE_VALLEYS ? 0 : mp_random_unit(random);
    search->valley_rule = rule < 0.6 ? NEAREST : rule < 0.7 ? LOWEST : MOST_URGENT;
    for (int i = 0; i < search->part->item_count; i++) {
        entry *item = &search->items[i];
        search->item_blame[i] *= BLAME_KEPT;
        item->priority = size_weight * mp_rough_log2(item->size) +
                         life_weight * mp_rough_log2(item->hi - item->lo) +
                         blame_weight * mp_rough_log2(1 + (int64_t)search->item_blame[i]) +
                         noise * mp_random_unit(random);
        if (guide) item->priority -= 50 * (double)guide[i] / (double)search->height;
    }
}

mp_verdict mp_valley_search_try(mp_valley_search *search, int64_t height, const int64_t *guide,
                                int64_t *offsets, mp_budget *budget) {
    search->exact_height = height;
    search->height = mp_round_up(height, search->part->common_alignment);
    search->offsets = offsets;
    int64_t peak = reset(search);
    mp_spend(budget, search->work);
    if (peak > search->height) return MP_IMPOSSIBLE;
    draw_strategy(search, peak, guide, &budget->random);
    int64_t failures_left = FAILURES_PER_ATTEMPT * mp_luby(++search->attempts);
    while (search->waiting) {
        if (search->depth == search->max_depth || search->ban_count >= search->max_bans)
            return MP_UNDECIDED;
        search->work = 10;
        if (!advance(search)) {
            if (!back_up(search)) return search->thrift > 0 ? MP_UNDECIDED : MP_IMPOSSIBLE;
            if (!--failures_left) return MP_UNDECIDED;
        }
        if (mp_spend(budget, search->work)) return MP_UNDECIDED;
    }
    return MP_FOUND;
}
