/* NumPy data handlers (NEP 49) that allocate from a pool. Call these with the GIL. */
#ifndef MP_NUMPY_HANDLER_H
#define MP_NUMPY_HANDLER_H

#include <Python.h>

#include "core/pool.h"

/* Imports NumPy and its C API, which the rest need. Returns -1 with an exception set. */
int mp_numpy_load(void);

/* A handler capsule that keeps `pool` alive for as long as any array made through it. */
PyObject *mp_numpy_new_handler(mp_pool *pool, bool pinned);
/* Sets this context's handler, and returns the previous one. */
PyObject *mp_numpy_set_handler(PyObject *handler);

/* Routes NumPy's default handler to `pool`, which is kept for good and must be the same on every
 * call. Callers take turns. Returns -1 with an exception set. */
int mp_numpy_install(mp_pool *pool);
int mp_numpy_uninstall(void);
/* Whether this context's arrays would come from the installed pool, or -1. */
int mp_numpy_is_installed(void);

#endif
