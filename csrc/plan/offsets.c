/* Offset plans: a first plan for every part, then threads that race on the highest one. */
#include <pthread.h>
#include <string.h>

#include "plan/excerpt.h"
#include "plan/pair_search.h"
#include "plan/reorder.h"
#include "plan/slots.h"
#include "plan/validate.h"

/* About a millisecond: most small problems end sooner, and never pay for threads. */
#define WORK_BEFORE_THREADS 300000
/* With more items than this, searching excerpts beats searching the whole part. */
#define LARGE_PART 1000

typedef struct {
    int64_t *offsets; /* the best plan */
    int64_t height;
} standing;

typedef struct {
    const mp_plan_request *request;
    mp_problem problem;
    mp_timer timer;
    pthread_mutex_t lock; /* guards the rest */
    standing *standings;
    int *heap; /* of parts, the highest first */
    int64_t proved_bound;
} race;

typedef enum {
    REORDER,        /* the heuristics, in another order */
    AIM_AT_GOAL,    /* a tight height prunes so well that it is often the easiest to meet */
    AIM_BELOW_BEST, /* a step down from the best plan */
    CORE,           /* search the busiest times, and fit the rest around them */
    WINDOW,         /* repack the stretch where the plan is highest */
    PAIRS,          /* the only proofs for parts with gaps */
    METHOD_COUNT,
} method;

typedef struct {
    race *race;
    int thread;
    pthread_t handle;
    mp_budget budget;
    /* The rest belongs to the part being worked on. */
    int part;
    mp_scratch scratch;
    mp_reorder *reorder;
    mp_valley_search *searches[METHOD_COUNT];
    int64_t *offsets, *guide;
    int64_t work[METHOD_COUNT];
} worker;

static int64_t height_at(const race *shared, int place) {
    return place < shared->problem.part_count ? shared->standings[shared->heap[place]].height : 0;
}

static void sift_down(race *shared, int place) {
    for (;;) {
        int child = 2 * place + 1;
        child += height_at(shared, child + 1) > height_at(shared, child);
        if (height_at(shared, child) <= height_at(shared, place)) return;
        int part = shared->heap[place];
        shared->heap[place] = shared->heap[child];
        shared->heap[child] = part;
        place = child;
    }
}

/* The height at which a part needs no more work. */
static int64_t goal_of(const race *shared) {
    return mp_max(shared->request->capacity, shared->proved_bound);
}

static bool is_decided(const race *shared) {
    int64_t capacity = shared->request->capacity;
    return height_at(shared, 0) <= goal_of(shared) ||
           (capacity != MP_PLAN_NONE && shared->proved_bound > capacity);
}

static void leave_part(worker *self) {
    mp_reorder_destroy(self->reorder);
    mp_scratch_free(&self->scratch);
    self->reorder = NULL;
    memset(self->searches, 0, sizeof self->searches);
    memset(self->work, 0, sizeof self->work);
}

static bool enter_part(worker *self, int index) {
    if (self->reorder && self->part == index) return true;
    leave_part(self);
    const mp_part *part = &self->race->problem.parts[index];
    self->part = index;
    /* One attempt at the whole part costs about this, so it waits until it has earned it. */
    self->work[AIM_AT_GOAL] = self->work[AIM_BELOW_BEST] =
        (int64_t)part->item_count * part->item_count / 4;
    self->work[CORE] = self->work[WINDOW] = 300 * (int64_t)part->item_count;
    self->reorder = mp_reorder_create(part, self->race->request->buffers, self->thread);
    MP_TAKE(&self->scratch, self->offsets, part->item_count);
    MP_TAKE(&self->scratch, self->guide, part->item_count);
    return self->reorder && !self->scratch.failed;
}

/* The method that is furthest behind on its share of the work. */
static method choose_method(const worker *self, const mp_part *part) {
    bool is_large = part->item_count > LARGE_PART;
    double shares[METHOD_COUNT] = {
        [REORDER] = is_large || part->has_gaps ? 2 : 0.1,
        [AIM_AT_GOAL] = self->race->request->capacity == MP_PLAN_NONE ? 0.7 : 3,
        [AIM_BELOW_BEST] = self->race->request->capacity == MP_PLAN_NONE ? 1 : 0.3,
        [CORE] = is_large ? 2 : 0,
        [WINDOW] = part->has_gaps ? 0
                   : is_large     ? 3
                                  : 0.5,
        [PAIRS] = part->has_gaps && part->item_count <= MP_PAIR_SEARCH_MAX_PIECES ? 1 : 0,
    };
    method choice = REORDER;
    for (method m = 0; m < METHOD_COUNT; m++)
        if ((double)self->work[m] * shares[choice] < (double)self->work[choice] * shares[m])
            choice = m;
    return choice;
}

static mp_verdict search_whole_part(worker *self, method chosen, int64_t height) {
    mp_valley_search **search = &self->searches[chosen];
    if (!*search)
        *search = mp_valley_search_create(&self->race->problem.parts[self->part], &self->scratch);
    if (!*search) return MP_UNDECIDED;
    bool guided = chosen == AIM_BELOW_BEST && mp_random_unit(&self->budget.random) < 0.3;
    return mp_valley_search_try(*search, height, guided ? self->guide : NULL, self->offsets,
                                &self->budget);
}

/* Runs one method for a short while. `*height` is the best so far, and becomes the one tried. */
static mp_verdict run_method(worker *self, method chosen, int64_t goal, int64_t *height) {
    const mp_part *part = &self->race->problem.parts[self->part];
    mp_budget *budget = &self->budget;
    if (chosen == REORDER)
        return mp_reorder_next(self->reorder, goal, self->offsets, budget) ? MP_FOUND
                                                                           : MP_UNDECIDED;
    if (chosen == WINDOW) {
        memcpy(self->offsets, self->guide, (size_t)part->item_count * sizeof *self->offsets);
        return mp_repack_window(part, goal, self->offsets, budget) ? MP_FOUND : MP_UNDECIDED;
    }
    if (chosen == PAIRS) {
        *height = self->race->request->capacity == MP_PLAN_NONE ? *height - 1 : goal;
        return mp_pair_search(part, *height, self->offsets, self->work[PAIRS] + 10000, budget);
    }
    bool at_goal = chosen == AIM_AT_GOAL || (chosen == CORE && mp_random(&budget->random) & 1);
    *height = at_goal ? goal : mp_height_to_try(goal, *height, &budget->random);
    *height -= *height % part->grain;
    mp_verdict verdict = chosen == CORE
                             ? mp_reorder_around_core(self->reorder, *height, self->offsets, budget)
                             : search_whole_part(self, chosen, *height);
    return verdict == MP_IMPOSSIBLE && part->has_gaps ? MP_UNDECIDED : verdict;
}

static void keep_unless_higher(standing *best, const mp_part *part, const int64_t *offsets) {
    int64_t height = mp_part_height(part, offsets);
    if (height > best->height) return;
    best->height = height;
    memcpy(best->offsets, offsets, (size_t)part->item_count * sizeof *offsets);
}

/* Needs the lock. */
static void record(worker *self, mp_verdict verdict, int64_t height_tried) {
    race *shared = self->race;
    const mp_part *part = &shared->problem.parts[self->part];
    if (verdict == MP_IMPOSSIBLE)
        shared->proved_bound =
            mp_max(shared->proved_bound, mp_round_up(height_tried + 1, part->grain));
    /* Only the highest part may change, or the heap would lose its order. */
    if (verdict != MP_FOUND || shared->heap[0] != self->part) return;
    keep_unless_higher(&shared->standings[self->part], part, self->offsets);
    sift_down(shared, 0);
    shared->timer.size = mp_max(height_at(shared, 0), shared->proved_bound);
}

/* Works on the highest part for a short while. Returns false when the race is over. */
static bool take_turn(worker *self) {
    race *shared = self->race;
    pthread_mutex_lock(&shared->lock);
    bool over = is_decided(shared) || shared->timer.stopped;
    int index = over ? 0 : shared->heap[0];
    pthread_mutex_unlock(&shared->lock);
    if (over) {
        shared->timer.stopped = true;
        return false;
    }
    const mp_part *part = &shared->problem.parts[index];
    bool ready = enter_part(self, index);

    pthread_mutex_lock(&shared->lock);
    int64_t goal = goal_of(shared);
    int64_t height = shared->standings[index].height;
    if (ready)
        memcpy(self->guide, shared->standings[index].offsets,
               (size_t)part->item_count * sizeof goal);
    pthread_mutex_unlock(&shared->lock);
    /* Short of memory, a thread retires: there is a plan already. */
    if (!ready) return false;
    if (height <= goal) return true;

    method chosen = choose_method(self, part);
    int64_t work_before = self->budget.work;
    mp_verdict verdict = run_method(self, chosen, goal, &height);
    mp_spend(&self->budget, 100 + part->item_count);
    self->work[chosen] += self->budget.work - work_before;

    pthread_mutex_lock(&shared->lock);
    record(self, verdict, height);
    pthread_mutex_unlock(&shared->lock);
    return true;
}

static void *work_until_over(void *argument) {
    worker *self = argument;
    while (take_turn(self))
        continue;
    leave_part(self);
    return NULL;
}

static void run_race(worker *caller) {
    race *shared = caller->race;
    bool going = true;
    while (going && caller->budget.work < WORK_BEFORE_THREADS)
        going = take_turn(caller);
    mp_budget_check(&caller->budget);
    if (!going || caller->budget.stopped || is_decided(shared)) return;
    worker helpers[MP_PLAN_MAX_THREADS];
    int count = 0;
    for (; count + 1 < mp_min(shared->request->threads, MP_PLAN_MAX_THREADS); count++) {
        worker *helper = &helpers[count];
        *helper = (worker){.race = shared,
                           .thread = count + 1,
                           .budget = mp_budget_for(&shared->timer, count + 1)};
        if (pthread_create(&helper->handle, NULL, work_until_over, helper)) break;
    }
    work_until_over(caller);
    shared->timer.stopped = true;
    while (count--)
        pthread_join(helpers[count].handle, NULL);
}

/* Replaces the first plans that stacked slots beat. Returns false if memory ran out. */
static bool try_slots(race *shared) {
    mp_scratch scratch = {0};
    const int64_t *offsets = mp_stack_slots(&shared->problem, shared->request, &scratch);
    bool ready = offsets;
    for (int p = 0; ready && p < shared->problem.part_count; p++) {
        const mp_part *part = &shared->problem.parts[p];
        if (!part->has_fixed) keep_unless_higher(&shared->standings[p], part, offsets);
        offsets += part->item_count;
    }
    mp_scratch_free(&scratch);
    return ready;
}

static mp_plan_status make_first_plans(worker *caller, mp_scratch *scratch) {
    race *shared = caller->race;
    const mp_problem *problem = &shared->problem;
    int64_t *offsets;
    MP_TAKE(scratch, offsets, problem->item_count);
    MP_TAKE(scratch, shared->standings, problem->part_count);
    MP_TAKE(scratch, shared->heap, problem->part_count);
    if (scratch->failed) return MP_PLAN_NO_MEMORY;
    for (int p = 0; p < problem->part_count; p++) {
        const mp_part *part = &problem->parts[p];
        if (!enter_part(caller, p)) return MP_PLAN_NO_MEMORY;
        if (!mp_reorder_first(caller->reorder, offsets, &caller->budget))
            return MP_PLAN_INTERRUPTED;
        shared->standings[p] = (standing){offsets, mp_part_height(part, offsets)};
        shared->heap[p] = p;
        shared->proved_bound = mp_max(shared->proved_bound, mp_padded_peak(part));
        offsets += part->item_count;
    }
    if (!try_slots(shared)) return MP_PLAN_NO_MEMORY;
    for (int place = problem->part_count / 2; place >= 0; place--)
        sift_down(shared, place);
    shared->timer.size = mp_max(height_at(shared, 0), shared->proved_bound);
    return MP_PLAN_OK;
}

static void write_result(const race *shared, mp_plan_result *result) {
    const mp_plan_request *request = shared->request;
    for (int64_t i = 0; i < request->buffer_count; i++)
        result->offsets[i] = mp_max(request->buffers[i].offset, 0);
    for (int p = 0; p < shared->problem.part_count; p++) {
        const mp_part *part = &shared->problem.parts[p];
        for (int i = 0; i < part->item_count; i++)
            result->offsets[part->items[i].buffer] = shared->standings[p].offsets[i];
    }
    for (int64_t i = 0; i < request->buffer_count; i++)
        result->size = mp_max(result->size, result->offsets[i] + request->buffers[i].size);
    result->lower_bound = shared->problem.peak;
    result->proved_bound = shared->proved_bound;
}

static mp_plan_status solve(race *shared, mp_plan_result *result, mp_scratch *scratch) {
    const mp_plan_request *request = shared->request;
    bool any_fixed = false;
    for (int64_t i = 0; i < request->buffer_count; i++) {
        const mp_plan_buffer *buffer = &request->buffers[i];
        result->offsets[i] = buffer->offset;
        any_fixed |= buffer->offset != MP_PLAN_NONE;
        shared->proved_bound =
            mp_max(shared->proved_bound, mp_max(buffer->offset, 0) + buffer->size);
    }
    mp_plan_status status =
        any_fixed ? mp_find_clash(request, result->offsets, false, result->culprits) : MP_PLAN_OK;
    if (status != MP_PLAN_OK) return status;
    if (!mp_problem_build(&shared->problem, request, true, scratch)) return MP_PLAN_NO_MEMORY;
    shared->timer.lower_bound = shared->problem.peak;
    shared->proved_bound = mp_max(shared->proved_bound, shared->problem.peak);

    worker caller = {.race = shared, .budget = mp_budget_for(&shared->timer, 0)};
    status = make_first_plans(&caller, scratch);
    if (status == MP_PLAN_OK) {
        mp_timer_reserve(&shared->timer, 0.3);
        run_race(&caller);
        write_result(shared, result);
    }
    leave_part(&caller);
    return shared->timer.interrupted ? MP_PLAN_INTERRUPTED : status;
}

mp_plan_status mp_plan_offsets(const mp_plan_request *request, mp_plan_result *result) {
    race shared = {.request = request, .lock = PTHREAD_MUTEX_INITIALIZER};
    mp_timer_start(&shared.timer, request);
    result->size = 0;
    result->blob_count = 0;
    result->culprits[0] = MP_PLAN_NONE;
    result->culprits[1] = MP_PLAN_NONE;
    mp_scratch scratch = {0};
    mp_plan_status status = mp_validate_request(request, 1, result->culprits);
    if (status == MP_PLAN_OK) status = solve(&shared, result, &scratch);
    mp_scratch_free(&scratch);
    pthread_mutex_destroy(&shared.lock);
    return status == MP_PLAN_OK ? mp_validate_plan(request, result, false) : status;
}
