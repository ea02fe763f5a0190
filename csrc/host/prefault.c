#include "host/prefault.h"

#include "core/backend.h"
#include "host/paging.h"
#include "os/os.h"

#define SHORTEST_NAP_NS 50000L
#define LONGEST_NAP_NS 2000000L
#define PATIENCE_NS 100000000L /* a slower writer loses next to nothing to faults */
#define LINGER_NS 500000000L
#define REST_NS 5000000L

enum {
    LEAD = 3, /* from a written granule to the one that is then faulted in */
    MOST_JOBS = 4,
    MOST_DISTRUST = 16,
};

typedef struct {
    mp_range granules; /* empty if there is no job */
    bool downward;     /* as memmove often goes */
    bool is_huge, is_eager, may_choose, has_second_core;
    size_t watched; /* the granule that the program should write next, counted from its start */
    int64_t progressed_at;
} job;

static void work(void);

mp_service mp_prefault_service = {.name = "mempool-faults", .work = work};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static job jobs[MOST_JOBS];
static mp_range in_hand;     /* the granule being faulted in, with `lock` dropped and `busy` held */
static pthread_mutex_t busy; /* not a condition, since malloc must be no cancellation point */
static unsigned distrust, offers_to_decline;
static int64_t resting_until;

static uintptr_t granule(const job *followed, size_t number) {
    return followed->downward ? followed->granules.end - (number + 1) * MP_GRANULE
                              : followed->granules.start + number * MP_GRANULE;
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

static void fault_in(uintptr_t target, bool is_huge) {
    in_hand = mp_range_at(target, MP_GRANULE);
    pthread_mutex_lock(&busy);
    pthread_mutex_unlock(&lock);
    /* If we are late, the pages may be another block's by now, and faulting them would undo its
     * loan. */
    if (!mp_os_is_all_written(in_hand)) (is_huge ? mp_time_huge_fault : mp_os_fault_in)(in_hand);
    pthread_mutex_unlock(&busy);
    pthread_mutex_lock(&lock);
    in_hand = (mp_range){0, 0};
}

/* The granules that the program has yet to come to. */
static mp_range remainder_of(const job *followed) {
    mp_range granules = followed->granules;
    size_t passed = followed->watched * MP_GRANULE;
    return followed->downward ? (mp_range){granules.start, granules.end - passed}
                              : (mp_range){granules.start + passed, granules.end};
}

/* Returns whether there may be more to do at once. */
static bool follow(job *followed) {
    if (followed->is_eager) {
        fault_in(followed->granules.end -= MP_GRANULE, followed->is_huge);
        return true;
    }
    if (!followed->watched) followed->downward = !followed->downward;
    if (!mp_os_is_all_written(mp_range_at(granule(followed, followed->watched), MP_GRANULE))) {
        if (mp_os_now_ns() - followed->progressed_at > PATIENCE_NS) abandon(followed);
        return false;
    }
    followed->progressed_at = mp_os_now_ns();
    if (followed->may_choose && followed->is_huge == mp_huge_pages_are_slow())
        mp_paging_set(remainder_of(followed), followed->is_huge = !followed->is_huge);
    if (!followed->watched) { /* One granule proves too little for faulting. */
        followed->watched = 1;
        return true;
    }
    size_t count = mp_length(followed->granules) / MP_GRANULE, ahead = followed->watched + LEAD;
    uintptr_t target = granule(followed, ahead);
    bool is_huge = followed->is_huge, helps = followed->has_second_core;
    /* A job is followed to its end, which alone shows that nothing was wasted. */
    if ((followed->watched += 2) >= count) {
        distrust -= distrust > 0;
        *followed = (job){0};
    }
    if (helps && ahead + 1 < count) fault_in(target, is_huge);
    return true;
}

static void work(void) {
    for (int64_t nap = SHORTEST_NAP_NS, idle_since = 0;;) {
        bool progressed = false, any = false;
        pthread_mutex_lock(&lock);
        for (job *each = jobs; each < jobs + MOST_JOBS; each++) {
            if (mp_length(each->granules)) progressed |= follow(each);
            any |= mp_length(each->granules) > 0;
        }
        pthread_mutex_unlock(&lock);
        int64_t now = mp_os_now_ns();
        if (any || !idle_since) idle_since = now;
        if (now - idle_since >= LINGER_NS) return;
        nap = progressed || !any ? SHORTEST_NAP_NS
                                 : (int64_t)mp_min((size_t)(nap + nap / 4), LONGEST_NAP_NS);
        if (!mp_service_sleep(&mp_prefault_service, progressed ? 0 : any ? nap : LINGER_NS)) return;
    }
}

void mp_prefault_reset(void) {
    pthread_mutex_init(&lock, NULL);
    pthread_mutex_init(&busy, NULL);
    in_hand = (mp_range){0, 0};
    for (job *each = jobs; each < jobs + MOST_JOBS; each++)
        *each = (job){0};
    mp_service_reset(&mp_prefault_service);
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

bool mp_prefault_eagerly(mp_range granules, bool is_huge) {
    if (!mp_length(granules) || !mp_os_has_second_core_nearby()) return false;
    pthread_mutex_lock(&lock);
    add((job){granules, .is_huge = is_huge, .is_eager = true});
    pthread_mutex_unlock(&lock);
    return true;
}

bool mp_prefault_offer(mp_range fresh, bool is_huge, bool may_choose) {
    mp_range granules = mp_inner(fresh, MP_GRANULE);
    if (mp_length(granules) / MP_GRANULE <= 2 + LEAD) return false;
    bool has_second_core = mp_os_has_second_core_nearby(), accepted = false;
    pthread_mutex_lock(&lock);
    if (offers_to_decline) {
        offers_to_decline--;
    } else if (mp_os_now_ns() >= resting_until && (has_second_core || (may_choose && !is_huge))) {
        add((job){granules, .is_huge = is_huge, .may_choose = may_choose,
                  .has_second_core = has_second_core});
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
