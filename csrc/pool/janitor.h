/* A thread that gives idle memory back. It exists only while some pool is watched. */
#ifndef MP_JANITOR_H
#define MP_JANITOR_H

/* All with the registry's lock held. */
void mp_janitor_reset(void); /* at start-up, and in a forked child */
void mp_janitor_start_locked(void);
/* Returns once the kernel no longer counts the thread. The lock is dropped while waiting. */
void mp_janitor_stop_locked(void);

#endif
