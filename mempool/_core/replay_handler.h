/* The NumPy data handler of a planned function. Call these with the GIL. */
#ifndef MP_REPLAY_HANDLER_H
#define MP_REPLAY_HANDLER_H

#include <Python.h>

#include "core/pool.h"
#include "replay/replay.h"

/* Imports NumPy and its C API, which the rest need. Returns -1 with an exception set. */
int mp_replay_handler_load(void);

/* A handler capsule that serves arrays from `replay`, and otherwise from `pool`. It keeps both
 * alive for as long as any array made through it. */
PyObject *mp_replay_handler_new(mp_replay *replay, mp_pool *pool);

/* The pool behind this context's handler, or `otherwise` if that handler is not one of ours.
 * NULL with an exception set. */
mp_pool *mp_replay_handler_pool_in_use(mp_pool *otherwise);

#endif
