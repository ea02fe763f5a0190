#include "device/disposal.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "device/cuda_waits.h"

typedef struct task {
    mp_cuda_action action;
    const mp_cuda *device;
    void *argument;
    struct task *next;
} task;

/* Pushing releases a task, and taking the whole list acquires it. None is popped alone, so an
 * address that comes round again cannot fool the exchange. */
static _Atomic(task *) tasks;
static pthread_mutex_t working = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_thread_coming; /* one has been started, and has yet to take the list */
static atomic_bool is_stopped;

static void push(task *item) {
    item->next = tasks;
    while (!atomic_compare_exchange_weak(&tasks, &item->next, item)) {
    }
}

static void work(bool is_own_thread) {
    pthread_mutex_lock(&working);
    if (is_own_thread) is_thread_coming = false;
    task *item = is_stopped ? NULL : atomic_exchange(&tasks, NULL);
    for (task *next; item; item = next) {
        next = item->next;
        if (item->action(item->device, item->argument)) {
            free(item);
        } else {
            push(item);
        }
    }
    pthread_mutex_unlock(&working);
}

static void *work_on_own_thread(void *unused) {
    work(true);
    return NULL;
}

void mp_cuda_dispose(mp_cuda_action action, const mp_cuda *device, void *argument) {
    task *item = is_stopped || mp_cuda_driver_lost_to_fork() ? NULL : malloc(sizeof *item);
    if (!item) return; /* A leak is the safe course. */
    *item = (task){action, device, argument, NULL};
    push(item);
    if (atomic_exchange(&is_thread_coming, true)) return;
    pthread_t thread;
    if (pthread_create(&thread, NULL, work_on_own_thread, NULL) == 0) {
        pthread_detach(thread);
    } else {
        is_thread_coming = false; /* The task is left for the next trim. */
    }
}

static bool deallocate(const mp_cuda *device, void *block) {
    if (!mp_cuda_wait_for_devices()) return false;
    device->backend.deallocate(&device->backend, block);
    return true;
}

void mp_cuda_deallocate_when_idle(const mp_backend *backend, void *block) {
    mp_cuda_dispose(deallocate, (const mp_cuda *)backend, block);
}

void mp_cuda_finish_disposals(void) {
    if (!mp_cuda_driver_lost_to_fork()) work(false); /* A thread that is gone may hold the lock. */
}

void mp_cuda_stop_disposals(void) {
    is_stopped = true;
    mp_cuda_finish_disposals();
}
