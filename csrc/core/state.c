#include "core/state.h"

enum { LOCK_SPINS = 100 };

MP_THREAD_LOCAL mp_thread mp_this_thread;
pthread_mutex_t mp_registry_lock = PTHREAD_MUTEX_INITIALIZER;
mp_list mp_pools;
_Atomic(const mp_observer *) mp_current_observer;

void mp_observe(const mp_observer *observer) {
    mp_current_observer = observer;
}

/* The lock is mostly held for less time than it takes to fall asleep. */
void mp_wait_for_lock(mp_pool *pool) {
    for (int spin = 0; spin < LOCK_SPINS; spin++) {
        for (volatile int delay = 0; delay < 50; delay++) {
        }
        if (mp_try_lock(pool)) return;
    }
    pthread_mutex_lock(&pool->lock);
    mp_step_inside();
}
