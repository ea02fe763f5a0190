#include "os/service.h"

#include <signal.h>
#include <time.h>

#include "os/common.h"

#define STACK_SIZE (256 * MP_KIB)
#define RETRY_NS 100000000L
#define SECOND_NS 1000000000L

/* With the lock held, which it drops. */
static void stop_running(mp_service *service) {
    service->running = false;
    pthread_cond_broadcast(&service->changed);
    pthread_mutex_unlock(&service->lock);
}

static void *run(void *argument) {
    mp_service *service = argument;
    mp_os_leave_shared_files();
    pthread_mutex_lock(&service->lock);
    service->thread_id = mp_os_name_thread(service->name);
    while (service->called_for && !service->suspensions) {
        service->called_for = false;
        pthread_mutex_unlock(&service->lock);
        service->work();
        pthread_mutex_lock(&service->lock);
    }
    stop_running(service);
    return NULL;
}

static bool start_thread(mp_service *service) {
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all, previous;
    bool started = false;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    /* Signals belong to the program's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    /* A small stack spares addresses under a limit, but large thread-locals may not fit in it. */
    for (size_t stack = STACK_SIZE; !started && stack <= 64 * STACK_SIZE; stack *= 4) {
        pthread_attr_setstacksize(&attributes, stack);
        started = pthread_create(&thread, &attributes, run, service) == 0;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

bool mp_service_wake(mp_service *service) {
    pthread_mutex_lock(&service->lock);
    bool served = service->running && !service->suspensions;
    service->called_for = true;
    pthread_mutex_unlock(&service->lock);
    pthread_cond_broadcast(&service->changed);
    return served;
}

bool mp_service_start(mp_service *service) {
    pthread_mutex_lock(&service->lock);
    bool starts = !service->running && !service->suspensions && mp_os_now_ns() >= service->retry_at;
    service->running |= starts;
    bool served = service->running && !service->suspensions;
    service->called_for = true;
    pthread_cond_broadcast(&service->changed);
    pthread_mutex_unlock(&service->lock);
    if (!starts || start_thread(service)) return served;
    pthread_mutex_lock(&service->lock);
    service->retry_at = mp_os_now_ns() + RETRY_NS;
    stop_running(service);
    return false;
}

void mp_service_suspend(mp_service *service) {
    MP_UNCANCELLABLE;
    pthread_mutex_lock(&service->lock);
    service->suspensions++;
    pthread_cond_broadcast(&service->changed);
    while (service->running)
        pthread_cond_wait(&service->changed, &service->lock);
    if (service->thread_id) mp_os_await_thread_exit(service->thread_id);
    service->thread_id = 0;
    pthread_mutex_unlock(&service->lock);
}

void mp_service_resume(mp_service *service) {
    pthread_mutex_lock(&service->lock);
    service->suspensions--;
    pthread_mutex_unlock(&service->lock);
}

/* Setting the date must not stretch the wait, and macOS has its own call for that. */
static void wait_for_change(mp_service *service, int64_t nanoseconds) {
#ifdef __APPLE__
    struct timespec span = {nanoseconds / SECOND_NS, nanoseconds % SECOND_NS};
    pthread_cond_timedwait_relative_np(&service->changed, &service->lock, &span);
#else
    int64_t wake = mp_os_now_ns() + nanoseconds;
    struct timespec deadline = {wake / SECOND_NS, wake % SECOND_NS};
    pthread_cond_timedwait(&service->changed, &service->lock, &deadline);
#endif
}

bool mp_service_sleep(mp_service *service, int64_t nanoseconds) {
    pthread_mutex_lock(&service->lock);
    if (nanoseconds > 0 && !service->suspensions && !service->called_for)
        wait_for_change(service, nanoseconds);
    service->called_for = false;
    bool may_go_on = !service->suspensions;
    pthread_mutex_unlock(&service->lock);
    return may_go_on;
}

void mp_service_reset(mp_service *service) {
    *service = (mp_service){.name = service->name, .work = service->work};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
#ifndef __APPLE__
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
#endif
    pthread_cond_init(&service->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&service->lock, NULL);
}
