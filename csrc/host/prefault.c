#include "host/prefault.h"

#include <pthread.h>

#include "host/advice.h"
#include "host/fault_cost.h"
#include "os/os.h"

#define SHORTEST_NAP_NS 50000L
#define LONGEST_NAP_NS 2000000L
#define PATIENCE_NS 100000000L /* a slower writer loses next to nothing to faults */
#define REST_NS 5000000L

enum {
    LEAD = 3, /* from a written granule to the one that is then faulted in */
    MOST_JOBS = 4,
    MOST_DISTRUST = 16,
};

typedef struct {
    mp_range granules; /* empty if there is no job */
    bool downward;     /* as memmove often goes */
    bool is_eager, may_turn_huge, has_second_core;
    size_t watched; /* the granule that the program should write next, counted from its start */
    int64_t progressed_at;
} job;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static job jobs[MOST_JOBS];
static mp_range in_hand;     /* the granule being faulted in, with `lock` dropped and `busy` held */
static pthread_mutex_t busy; /* not a condition, since malloc must be no cancellation point */
static unsigned distrust, offers_to_decline;
static int64_t resting_until;

/* The granules from `first` up to `end`, in the order that the program writes them. */
static mp_range granules_of(const job *followed, size_t first, size_t end) {
    mp_range all = followed->granules;
    mp_range part =
        followed->downward
            ? (mp_range){mp_excess(all.end, end * MP_GRANULE), all.end - first * MP_GRANULE}
            : (mp_range){all.start + first * MP_GRANULE, all.start + end * MP_GRANULE};
    return mp_overlap(part, all);
}

/* If memory was wasted, offers are declined for ever longer, so that thousands of half-written
 * blocks waste no more than a few do. Otherwise a rest keeps the cost of looking small. */
static void abandon(job *followed) {
    if (followed->watched > 1) {
        distrust = (unsigned)mp_min(distrust + 3, MOST_DISTRUST);
        offers_to_decline = (1u << distrust) / 4;
    } else if (!followed->is_eager) {
        resting_until = mp_os_now_ns() + REST_NS;
    }
    *followed = (job){0};
}

static void fault_in(mp_range granule) {
    in_hand = granule;
    pthread_mutex_lock(&busy);
    pthread_mutex_unlock(&lock);
    mp_fault_in_timed(granule);
    pthread_mutex_unlock(&busy);
    pthread_mutex_lock(&lock);
    in_hand = (mp_range){0, 0};
}

/* Returns whether there may be more to do at once. */
static bool follow(job *followed) {
    if (followed->is_eager) {
        followed->granules.end -= MP_GRANULE;
        fault_in(mp_range_at(followed->granules.end, MP_GRANULE));
        return true;
    }
    size_t watched = followed->watched;
    size_t count = mp_length(followed->granules) / MP_GRANULE;
    if (!watched) followed->downward = !followed->downward;
    if (mp_os_written_bytes(granules_of(followed, watched, watched + 1), false) < MP_GRANULE) {
        if (mp_os_now_ns() - followed->progressed_at > PATIENCE_NS) abandon(followed);
        return false;
    }
    followed->progressed_at = mp_os_now_ns();
    if (followed->may_turn_huge && mp_huge_granules_pay())
        mp_advise(granules_of(followed, watched, 2 * watched + LEAD + 2), true);
    if (!watched) { /* One granule proves too little for faulting. */
        followed->watched = 1;
        return true;
    }
    mp_range target = granules_of(followed, watched + LEAD, watched + LEAD + 1);
    bool helps = followed->has_second_core && watched + LEAD + 1 < count;
    /* A job is followed to its end, which alone shows that nothing was wasted. */
    followed->watched += 2;
    if (followed->watched >= count) {
        distrust -= distrust > 0;
        *followed = (job){0};
    }
    if (helps) fault_in(target);
    return true;
}

int64_t mp_prefault_step(void) {
    int64_t nap = INT64_MAX;
    pthread_mutex_lock(&lock);
    for (job *each = jobs; each < jobs + MOST_JOBS; each++) {
        if (!mp_length(each->granules)) continue;
        if (follow(each)) nap = 0;
        if (!mp_length(each->granules)) continue;
        /* The longer a writer has kept us waiting, the less often we look. */
        size_t wait = SHORTEST_NAP_NS + (size_t)(mp_os_now_ns() - each->progressed_at) / 4;
        nap = (int64_t)mp_min((size_t)nap, mp_min(wait, LONGEST_NAP_NS));
    }
    pthread_mutex_unlock(&lock);
    return nap;
}

void mp_prefault_reset(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_mutex_init(&busy, NULL);
    in_hand = (mp_range){0, 0};
    for (job *each = jobs; each < jobs + MOST_JOBS; each++)
        *each = (job){0};
}

static void add(job new_job) {
    job *stalest = jobs;
    for (job *each = jobs; each < jobs + MOST_JOBS && mp_length(stalest->granules); each++)
        if (!mp_length(each->granules) || each->progressed_at < stalest->progressed_at)
            stalest = each;
    if (mp_length(stalest->granules)) abandon(stalest);
    *stalest = new_job;
    stalest->progressed_at = mp_os_now_ns();
}

bool mp_prefault_eagerly(mp_range granules) {
    if (!mp_length(granules) || !mp_os_has_second_core_nearby()) return false;
    pthread_mutex_lock(&lock);
    add((job){granules, .is_eager = true});
    pthread_mutex_unlock(&lock);
    return true;
}

bool mp_prefault_offer(mp_range fresh, bool may_turn_huge) {
    job offered = {mp_inner(fresh, MP_GRANULE), .may_turn_huge = may_turn_huge};
    if (!MP_OS_LINUX || mp_length(offered.granules) / MP_GRANULE <= 2 + LEAD) return false;
    offered.has_second_core = mp_os_has_second_core_nearby();
    bool accepted = false;
    pthread_mutex_lock(&lock);
    if (offers_to_decline) {
        offers_to_decline--;
    } else if (mp_os_now_ns() >= resting_until &&
               (offered.has_second_core || (may_turn_huge && mp_huge_granules_pay()))) {
        add(offered);
        accepted = true;
    }
    pthread_mutex_unlock(&lock);
    return accepted;
}

void mp_prefault_cancel(mp_range range) {
    pthread_mutex_lock(&lock);
    for (job *each = jobs; each < jobs + MOST_JOBS; each++)
        if (mp_length(mp_overlap(each->granules, range))) abandon(each);
    if (mp_length(mp_overlap(in_hand, range))) {
        pthread_mutex_lock(&busy);
        pthread_mutex_unlock(&busy);
    }
    pthread_mutex_unlock(&lock);
}
