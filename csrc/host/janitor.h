/* The work of the one background thread: it gives idle memory back, and shares page faults. */
#ifndef MP_JANITOR_H
#define MP_JANITOR_H

/* Returns when there is nothing left to give back. */
void mp_janitor_work(void);

#endif
