#include "host/promotion.h"

#include <pthread.h>

#include "core/backend.h"
#include "host/claim.h"
#include "os/os.h"

#define SMALL_PAGES_NS 1000000L /* for a granule of them, until that has been timed */
#define DELAY_NS 100000000L     /* in which the program can come to write its block */
#define STINT_NS 2000000L
#define LEAST_COPY_NS 30000L /* a quicker promotion found a huge page in place */

enum { MOST_WAITING = 512, REST_PER_WORK = 10 };

/* For a granule. These are estimates, which order nothing. */
static _Atomic int64_t huge_ns, small_ns = SMALL_PAGES_NS;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the queue */
static struct {
    mp_range granules;
    int64_t due;
} queue[MOST_WAITING];
static size_t first, end; /* which only rise */
static mp_claim in_hand;

/* Small pages run out too, and are then no quicker. In time they are given another chance. */
void mp_fault_in_timed(mp_range pages, bool is_huge) {
    int64_t started = mp_os_thread_time_ns();
    mp_os_fault_in(pages);
    int64_t took = mp_os_thread_time_ns() - started;
    if (is_huge) huge_ns = took;
    small_ns += is_huge ? (SMALL_PAGES_NS - small_ns) / 32 : (took - small_ns) / 4;
}

/* A huge page that has just been freed is quick, so for memory that comes and goes they soon pay. */
bool mp_huge_pages_are_slow(void) {
    int64_t small = small_ns;
    return huge_ns > 2 * (small > SMALL_PAGES_NS ? small : SMALL_PAGES_NS) && mp_os_can_promote() &&
           !mp_os_is_refaulting();
}

mp_pages mp_promotion_request(mp_range granules) {
    if (!mp_length(granules)) return MP_SMALL_PAGES;
    pthread_mutex_lock(&lock);
    bool waits = mp_huge_pages_are_slow() && end - first < MOST_WAITING;
    if (waits) {
        queue[end % MOST_WAITING].granules = granules;
        queue[end++ % MOST_WAITING].due = mp_os_now_ns() + DELAY_NS;
    }
    pthread_mutex_unlock(&lock);
    mp_os_advise_huge(granules, !waits);
    return waits ? MP_HUGE_PAGES_LATER : MP_HUGE_PAGES;
}

/* A request that is cut in two keeps its longer part. */
void mp_promotion_cancel(mp_range range) {
    range = mp_outer(range, MP_GRANULE);
    pthread_mutex_lock(&lock);
    for (size_t at = first; at < end; at++) {
        mp_range *granules = &queue[at % MOST_WAITING].granules;
        if (!mp_length(mp_overlap(*granules, range))) continue;
        mp_range below = {granules->start, range.start}, above = {range.end, granules->end};
        *granules = mp_length(below) > mp_length(above) ? below : above;
    }
    mp_await_claim(&in_hand, range);
    pthread_mutex_unlock(&lock);
}

/* With the lock held. The oldest request, if it is due. */
static mp_range *next_due(void) {
    while (first < end && !mp_length(queue[first % MOST_WAITING].granules)) first++;
    return first < end && queue[first % MOST_WAITING].due <= mp_os_now_ns() ? &queue[first % MOST_WAITING].granules : NULL;
}

/* The kernel stops the program while it copies into a huge page. It takes the one that was freed
 * last, so we wait for a slow one beforehand. */
static void warm_a_huge_page(bool learns) {
    mp_range scratch = mp_range_at((uintptr_t)mp_os_map(MP_GRANULE, MP_GRANULE), MP_GRANULE);
    if (!scratch.start) return;
    mp_os_advise_huge(scratch, true);
    if (learns) mp_fault_in_timed(scratch, true);
    else mp_os_fault_in(scratch);
    mp_os_unmap(scratch);
}

/* With the lock held, which it drops meanwhile. A granule that is not full would gain memory, so it
 * gets only the advice. Returns false if it must wait. */
static bool promote(mp_range *granules, bool (*must_wait)(mp_range granule)) {
    static bool has_spare; /* The last page that was warmed went unused, so the next will seem quick. */
    mp_range granule = mp_range_at(granules->start, MP_GRANULE);
    pthread_mutex_unlock(&lock);
    bool is_full = mp_os_is_all_written(granule);
    if (is_full) warm_a_huge_page(!has_spare);
    has_spare |= is_full;
    bool waits = is_full && must_wait(granule);
    pthread_mutex_lock(&lock);
    if (waits || !mp_length(*granules) || granules->start != granule.start) return !waits;
    granules->start = granule.end;
    mp_claim_and_unlock(&in_hand, granule, &lock);
    mp_os_advise_huge(granule, true);
    int64_t started = mp_os_thread_time_ns();
    if (is_full && mp_os_is_all_written(granule) && mp_os_promote(granule))
        has_spare = mp_os_thread_time_ns() - started < LEAST_COPY_NS;
    mp_unclaim_and_lock(&in_hand, &lock);
    return true;
}

void mp_promote_some(bool (*must_wait)(mp_range granule)) {
    static int64_t resting_until;
    int64_t started = mp_os_now_ns();
    if (started < resting_until) return;
    pthread_mutex_lock(&lock);
    for (mp_range *granules; mp_os_now_ns() - started < STINT_NS && (granules = next_due());)
        if (!promote(granules, must_wait)) break;
    pthread_mutex_unlock(&lock);
    resting_until = started + REST_PER_WORK * (mp_os_now_ns() - started);
}

bool mp_promotions_are_waiting(void) {
    pthread_mutex_lock(&lock);
    bool any = first < end;
    pthread_mutex_unlock(&lock);
    return any;
}

void mp_promotion_reset(void) {
    pthread_mutex_init(&lock, NULL);
    mp_claim_reset(&in_hand);
    first = end = 0;
}
