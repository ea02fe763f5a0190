/* The planner without Python: each exact search against brute force, and threaded runs. */
#include <stdio.h>
#include <stdlib.h>

#include "plan/order.h"
#include "plan/pair_search.h"
#include "plan/validate.h"

#define MAX 3000
#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static mp_plan_buffer buffers[MAX];
static mp_plan_use uses[2 * MAX];
static int64_t offsets[MAX], blobs[MAX], blob_sizes[MAX];
static uint64_t state = 1;

enum { ALIGNED = 1, FIXED = 2, GAPS = 4 };

static int draw(int bound) {
    return mp_random_below(&state, bound);
}

static mp_plan_request random_request(int count, int times, int sizes, int features) {
    int use_count = 0, common = 1 + draw(2);
    for (int i = 0; i < count; i++) {
        int64_t size = 1 + draw(sizes), alignment = features & ALIGNED ? common * (1 + draw(3)) : 1;
        int64_t lower = draw(times), upper = lower + 1 + draw(times / 2);
        bool fixed = features & FIXED && i == 0;
        buffers[i] = (mp_plan_buffer){size, alignment, fixed ? alignment * draw(4) : -1, -1};
        uses[use_count++] = (mp_plan_use){i, lower, upper, 0, size};
        if (features & GAPS && draw(2))
            uses[use_count++] = (mp_plan_use){i, upper + draw(2), upper + 2, draw((int)size), size};
    }
    return (mp_plan_request){buffers, count, uses, use_count, MP_PLAN_NONE, 600, 1, 0, NULL, NULL};
}

static bool clashes_with_earlier(const mp_plan_request *request, int buffer) {
    for (const mp_plan_use *a = uses; a < uses + request->use_count; a++)
        for (const mp_plan_use *b = uses; a->buffer == buffer && b->buffer < buffer; b++)
            if (a->lower < b->upper && b->lower < a->upper &&
                offsets[buffer] + a->begin < offsets[b->buffer] + b->end &&
                offsets[b->buffer] + b->begin < offsets[buffer] + a->end)
                return true;
    return false;
}

static bool fits_by_brute_force(const mp_plan_request *request, int i, int64_t height) {
    if (i == request->buffer_count) return true;
    for (offsets[i] = 0; offsets[i] + buffers[i].size <= height; offsets[i] += buffers[i].alignment)
        if ((buffers[i].offset < 0 || buffers[i].offset == offsets[i]) &&
            !clashes_with_earlier(request, i) && fits_by_brute_force(request, i + 1, height))
            return true;
    return false;
}

static mp_verdict decide(mp_valley_search *search, int64_t height, mp_budget *budget) {
    mp_verdict verdict;
    do
        verdict = mp_valley_search_try(search, height, NULL, offsets, budget);
    while (verdict == MP_UNDECIDED);
    return verdict;
}

/* The heuristics solve most small cases, so the searches are called directly. Brute force
 * vouches for the pair search on tiny ones, and that for the valley search on larger ones. */
static void test_searches_agree(int count, int features, bool with_brute_force) {
    mp_plan_request request = random_request(count, count, 5, features);
    mp_scratch scratch = {0};
    mp_problem problem;
    mp_timer timer;
    mp_timer_start(&timer, &request);
    mp_budget budget = mp_budget_for(&timer, 0);
    CHECK(mp_problem_build(&problem, &request, false, &scratch));
    mp_valley_search *search = mp_valley_search_create(problem.parts, &scratch);
    mp_verdict verdict = MP_IMPOSSIBLE;
    for (int64_t height = problem.peak; verdict == MP_IMPOSSIBLE; height++) {
        verdict = mp_pair_search(problem.parts, height, offsets, 3000000, &budget);
        if (with_brute_force)
            CHECK(verdict == (fits_by_brute_force(&request, 0, height) ? MP_FOUND : MP_IMPOSSIBLE));
        if (features & GAPS || verdict == MP_UNDECIDED) continue;
        CHECK(decide(search, height, &budget) == verdict);
        CHECK(verdict != MP_FOUND || mp_part_height(problem.parts, offsets) <= height);
    }
    mp_scratch_free(&scratch);
}

static void test_threads_make_valid_plans(int count, int features) {
    mp_plan_request request = random_request(count, 60, 100000, features);
    request.threads = 3;
    request.time_limit = 0.08;
    mp_plan_result result = {.offsets = offsets, .blobs = blobs, .blob_sizes = blob_sizes};
    for (int as_blobs = 0; as_blobs <= !(features & FIXED); as_blobs++) {
        CHECK((as_blobs ? mp_plan_blobs : mp_plan_offsets)(&request, &result) == MP_PLAN_OK);
        for (int i = 0; i < count; i += 1 + count / 300)
            CHECK(!clashes_with_earlier(&request, i));
    }
}

static bool give_up(void *context, int64_t size, int64_t lower_bound) {
    (void)context;
    return size >= lower_bound;
}

static void test_poll_interrupts(void) {
    mp_plan_request request = random_request(MAX, 600, 100000, ALIGNED);
    request.threads = 2;
    request.poll = give_up;
    mp_plan_result result = {.offsets = offsets};
    CHECK(mp_plan_offsets(&request, &result) == MP_PLAN_INTERRUPTED);
}

static void test_validator_finds_every_clash(void) {
    mp_plan_request request = random_request(4, 6, 4, GAPS);
    bool clash = false;
    for (int i = 0; i < 4; i++) {
        offsets[i] = draw(8);
        clash |= clashes_with_earlier(&request, i);
    }
    int64_t culprits[2];
    CHECK(mp_find_clash(&request, offsets, false, culprits) ==
          (clash ? MP_PLAN_CLASH : MP_PLAN_OK));
}

/* Node i writes buffer i, and reads those of up to two earlier nodes. */
static void test_orders_are_valid(int count) {
    static mp_order_edge edges[6 * MAX];
    static int64_t sizes[MAX];
    static int order[MAX], position[MAX];
    int edge_count = 0;
    for (int node = 0; node < count; node++) {
        sizes[node] = 1 + draw(1000);
        position[node] = -1;
        edges[edge_count++] = (mp_order_edge){node, MP_ORDER_WRITES, node};
        for (int i = 0, operand = node; i < 2 && (operand -= 1 + draw(9)) >= 0; i++) {
            edges[edge_count++] = (mp_order_edge){node, MP_ORDER_FOLLOWS, operand};
            edges[edge_count++] = (mp_order_edge){node, MP_ORDER_READS, operand};
            if (sizes[operand] == sizes[node])
                edges[edge_count++] = (mp_order_edge){node, MP_ORDER_OVERWRITES, operand};
        }
    }
    mp_order_request request = {count, count, edge_count, sizes, edges};
    mp_plan_request limits = {.time_limit = count > 12 ? 0.05 : 600};
    bool proved;
    CHECK(mp_plan_order(&request, &limits, order, &proved) == MP_PLAN_OK);
    CHECK(proved || count > 12);
    for (int step = 0; step < count; step++)
        position[order[step]] = step;
    for (const mp_order_edge *edge = edges; edge < edges + edge_count; edge++) {
        CHECK(position[edge->node] >= 0);
        if (edge->relation == MP_ORDER_FOLLOWS)
            CHECK(position[edge->target] < position[edge->node]);
    }
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 400;
    for (int round = 0; round < rounds; round++) {
        test_validator_finds_every_clash();
        test_searches_agree(2 + draw(5), round % 8, true);
        test_searches_agree(7 + draw(8), round % 4, false);
    }
    for (int features = 0; features < 8; features++)
        test_threads_make_valid_plans(features % 3 ? 100 : MAX, features);
    for (int count = 0; count < MAX; count += 1 + count / 3)
        test_orders_are_valid(count);
    test_poll_interrupts();
    return 0;
}
