/* Finds the Python line that is at work, from a thread that runs no Python: ours, or a library's.
 *
 * The other threads go on running, so all that is theirs is copied by the kernel, which makes a
 * stale pointer an error and not a crash, and is checked before it is believed. No signal is sent,
 * and the GIL is not taken. Callers take turns, and the interpreter is not being finalised. */
#ifndef MP_TRACE_THREADS_H
#define MP_TRACE_THREADS_H

#include "trace/labels.h"
#include "trace/sites.h"

void mp_threads_initialize(void); /* with the GIL, and again in a forked child */

/* Sees where every thread is. The one at work is then the one that has moved last, leaving out any
 * that waits for another thread or for a connection.
 *
 * A look that `is_close` puts first a thread that has taken a good part of the process's page
 * faults. It returns whether the one at work has stayed where it is since the previous close look:
 * either it has not run at all, or it has run too briefly to have gone elsewhere and come back. */
bool mp_threads_look(bool is_close);
/* Changes whenever the thread at work moves, or another takes over. 0 if there is none. */
uint64_t mp_threads_stay(void);
/* Adds the frames of the thread at work to the stack. False if they could not be read. */
bool mp_threads_read_stack(mp_labels *places, mp_call_stack *stack);

#endif
