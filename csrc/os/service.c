#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "os/service.h"

#include <signal.h>
#include <time.h>

#include "os/os.h"
#include "os/sizes.h"

#define STACK_SIZE (256 * MP_KIB)

static void *run(void *argument) {
    mp_service *service = argument;
    pthread_setname_np(pthread_self(), service->name);
    pthread_mutex_lock(service->lock);
    service->thread_id = mp_os_thread_id();
    service->work();
    service->running = false;
    pthread_cond_broadcast(&service->changed);
    pthread_mutex_unlock(service->lock);
    return NULL;
}

void mp_service_start(mp_service *service) {
    if (service->running || service->stop_requests) return;
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, previous;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    /* Signals belong to the program's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    /* A small stack spares addresses under a limit, but large thread-locals may not fit in it. */
    for (size_t stack = STACK_SIZE; !service->running && stack <= 64 * STACK_SIZE; stack *= 4) {
        pthread_attr_setstacksize(&attributes, stack);
        service->running = pthread_create(&thread, &attributes, run, service) == 0;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
}

void mp_service_stop(mp_service *service) {
    service->stop_requests++;
    pthread_cond_broadcast(&service->changed);
    while (service->running) pthread_cond_wait(&service->changed, service->lock);
    service->stop_requests--;
    if (service->thread_id) mp_os_await_thread_exit(service->thread_id);
    service->thread_id = 0;
}

bool mp_service_sleep(mp_service *service, int64_t nanoseconds) {
    int64_t wake = mp_os_now_ns() + nanoseconds;
    struct timespec deadline = {wake / 1000000000L, wake % 1000000000L};
    if (!service->stop_requests) pthread_cond_timedwait(&service->changed, service->lock, &deadline);
    return !service->stop_requests;
}

void mp_service_reset(mp_service *service) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&service->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    service->stop_requests = 0;
}
