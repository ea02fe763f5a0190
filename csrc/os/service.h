/* A background thread that exists only while it has work, and can be stopped before a fork. */
#ifndef MP_SERVICE_H
#define MP_SERVICE_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *name;
    pthread_mutex_t *lock; /* held around `work`, and for every call below */
    void (*work)(void);    /* the thread ends when this returns */

    pthread_cond_t changed;
    bool running;
    unsigned stop_requests;
    int thread_id;
} mp_service;

void mp_service_reset(mp_service *service); /* at start-up, and in a forked child */
/* Does nothing if it is running. If no thread can be had, the next call tries again. */
void mp_service_start(mp_service *service);
/* Returns once the kernel no longer counts the thread. The lock is dropped while waiting. */
void mp_service_stop(mp_service *service);
/* For `work`: drops the lock until `changed` or the time is up. False means that it must return. */
bool mp_service_sleep(mp_service *service, int64_t nanoseconds);

#endif
