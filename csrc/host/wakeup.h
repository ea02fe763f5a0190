/* Decides when the janitor's thread exists, and tells it what has happened since it last looked.
 *
 * A process that never grows has no thread. In one that has grown, any traffic through an allocator
 * calls for the thread, which ends once it has given back what that left idle. Everything here is
 * safe inside malloc and under a pool's lock, unless it says otherwise. */
#ifndef MP_WAKEUP_H
#define MP_WAKEUP_H

#include <stdbool.h>

#include "os/sizes.h"

/* For a pool that has dealt in about this many bytes. */
void mp_wakeup_note_traffic(size_t bytes);
/* For a pool that has taken new pages, and now has `committed` bytes. */
void mp_wakeup_note_growth(size_t committed, bool is_urgent);
/* With no lock held: starts the thread if it is wanted, or inside malloc asks for that. */
void mp_wakeup_follow_up(bool is_inside_malloc);

/* ---- For the janitor ---- */

/* At start-up, and in a forked child. The thread runs `work`. */
void mp_wakeup_reset(void (*work)(void));
/* Waits until it is woken or the time is up. False means that the thread must end now. */
bool mp_wakeup_sleep(int64_t nanoseconds);
/* Whether there has been traffic since the last call. */
bool mp_wakeup_take_activity(void);
/* Whether a pool has grown well past the mark. */
bool mp_wakeup_has_passed_mark(void);
void mp_wakeup_set_mark(size_t committed);

/* ---- Around a fork. The first returns once the thread is gone. ---- */

void mp_wakeup_suspend(void);
void mp_wakeup_resume(void);

#endif
