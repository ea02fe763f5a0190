/* A background thread that exists only while it has work, and is absent during a fork. */
#ifndef MP_SERVICE_H
#define MP_SERVICE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *name;
    void (*work)(void); /* the thread ends when this returns, unless it was called for meanwhile */

    pthread_mutex_t lock; /* guards the rest; no other lock is taken under it */
    pthread_cond_t changed;
    bool running, called_for;
    unsigned suspensions;
    int thread_id;
    int64_t retry_at;
} mp_service;

void mp_service_reset(mp_service *service); /* at start-up, and in a forked child */
/* Wakes the thread. False if there is none. It waits for no lock but the service's own. */
bool mp_service_wake(mp_service *service);
/* Starts the thread, or wakes it. Call it with no lock held: starting a thread takes the loader's
 * locks. False if there is no thread for now; a later call tries again. */
bool mp_service_start(mp_service *service);
/* Returns once the kernel no longer counts the thread. */
void mp_service_suspend(mp_service *service);
void mp_service_resume(mp_service *service);
/* For `work`: waits until it is called for or the time is up. False means that it must return. */
bool mp_service_sleep(mp_service *service, int64_t nanoseconds);

#endif
