#include "host/prefault.h"

#include "core/backend.h"
#include "os/os.h"
#include "os/service.h"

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
    size_t watched;    /* the granule that the program should write next, counted from its start */
    int64_t progressed_at;
} job;

static void work(void);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mp_service service = {.name = "mempool-faults", .lock = &lock, .work = work};
static job jobs[MOST_JOBS];
static mp_range in_hand; /* the granule being faulted in, with the lock dropped */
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
    } else {
        resting_until = mp_os_now_ns() + REST_NS;
    }
    *followed = (job){0};
}

/* Returns whether the program has moved on. */
static bool follow(job *followed) {
    if (!followed->watched) followed->downward = !followed->downward;
    if (!mp_os_is_all_written(granule(followed, followed->watched), MP_GRANULE)) {
        if (mp_os_now_ns() - followed->progressed_at > PATIENCE_NS) abandon(followed);
        return false;
    }
    followed->progressed_at = mp_os_now_ns();
    if (!followed->watched) { /* One granule proves too little. */
        followed->watched = 1;
        return true;
    }
    uintptr_t target = granule(followed, followed->watched + LEAD);
    followed->watched += 2;
    if (followed->watched + LEAD >= mp_length(followed->granules) / MP_GRANULE) {
        distrust -= distrust > 0;
        *followed = (job){0};
    }
    in_hand = (mp_range){target, target + MP_GRANULE};
    pthread_mutex_unlock(&lock);
    mp_os_fault_in(target, MP_GRANULE);
    pthread_mutex_lock(&lock);
    in_hand = (mp_range){0, 0};
    pthread_cond_broadcast(&service.changed);
    return true;
}

static bool has_jobs(void) {
    for (job *each = jobs; each < jobs + MOST_JOBS; each++)
        if (mp_length(each->granules)) return true;
    return false;
}

static void work(void) {
    mp_os_leave_shared_files();
    for (int64_t nap = SHORTEST_NAP_NS; !service.stop_requests;) {
        bool progressed = false;
        for (job *each = jobs; each < jobs + MOST_JOBS; each++)
            if (mp_length(each->granules)) progressed |= follow(each);
        if (progressed) {
            nap = SHORTEST_NAP_NS;
        } else if (has_jobs()) {
            mp_service_sleep(&service, nap);
            nap = (int64_t)mp_min((size_t)(nap + nap / 4), LONGEST_NAP_NS);
        } else {
            mp_service_sleep(&service, LINGER_NS);
            if (!has_jobs()) return;
            nap = SHORTEST_NAP_NS;
        }
    }
}

void mp_prefault_follow(mp_range fresh) {
    mp_range granules = mp_inner(fresh, MP_GRANULE);
    if (mp_length(granules) / MP_GRANULE <= 1 + LEAD) return;
    pthread_mutex_lock(&lock);
    if (offers_to_decline) {
        offers_to_decline--;
    } else if (mp_os_now_ns() >= resting_until && mp_os_has_second_core_nearby()) {
        job *stalest = jobs;
        for (job *each = jobs; each < jobs + MOST_JOBS; each++)
            if (each->progressed_at < stalest->progressed_at) stalest = each;
        if (mp_length(stalest->granules)) abandon(stalest);
        *stalest = (job){.granules = granules, .progressed_at = mp_os_now_ns()};
        mp_service_start(&service);
        pthread_cond_broadcast(&service.changed);
    }
    pthread_mutex_unlock(&lock);
}

void mp_prefault_cancel(mp_range range) {
    pthread_mutex_lock(&lock);
    for (job *each = jobs; each < jobs + MOST_JOBS; each++)
        if (mp_length(mp_overlap(each->granules, range))) abandon(each);
    while (mp_length(mp_overlap(in_hand, range))) pthread_cond_wait(&service.changed, &lock);
    pthread_mutex_unlock(&lock);
}

void mp_prefault_initialize(void) { mp_service_reset(&service); }

void mp_prefault_before_fork(void) {
    pthread_mutex_lock(&lock);
    mp_service_stop(&service);
    for (job *each = jobs; each < jobs + MOST_JOBS; each++) *each = (job){0};
}

void mp_prefault_after_fork(bool in_child) {
    if (in_child) mp_service_reset(&service);
    pthread_mutex_unlock(&lock);
}
