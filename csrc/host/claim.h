/* The pages that a thread of ours is working on, with its queue's lock dropped. Waiting for them takes
 * a mutex and not a condition, since malloc must be no cancellation point. */
#ifndef MP_CLAIM_H
#define MP_CLAIM_H

#include <pthread.h>

#include "os/sizes.h"

typedef struct {
    mp_range pages; /* guarded by the queue's lock */
    pthread_mutex_t busy;
} mp_claim;

static inline void mp_claim_reset(mp_claim *claim) {
    claim->pages = (mp_range){0, 0};
    pthread_mutex_init(&claim->busy, NULL);
}

static inline void mp_claim_and_unlock(mp_claim *claim, mp_range pages, pthread_mutex_t *queue_lock) {
    claim->pages = pages;
    pthread_mutex_lock(&claim->busy);
    pthread_mutex_unlock(queue_lock);
}

static inline void mp_unclaim_and_lock(mp_claim *claim, pthread_mutex_t *queue_lock) {
    pthread_mutex_unlock(&claim->busy);
    pthread_mutex_lock(queue_lock);
    claim->pages = (mp_range){0, 0};
}

/* With the queue's lock held. Returns once no work on `range` is under way. */
static inline void mp_await_claim(mp_claim *claim, mp_range range) {
    if (!mp_length(mp_overlap(claim->pages, range))) return;
    pthread_mutex_lock(&claim->busy);
    pthread_mutex_unlock(&claim->busy);
}

#endif
