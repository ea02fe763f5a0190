/* Reads the calling thread's Python stack. */
#ifndef MP_TRACE_STACK_H
#define MP_TRACE_STACK_H

#include <Python.h>

#include "trace/sites.h"

/* Fills `frames` with borrowed code objects, and byte offsets as PyCode_Addr2Line takes them.
 * `thread` is the caller's own, and attached. Allocates nothing and runs no Python. */
mp_call_stack mp_read_python_stack(PyThreadState *thread, mp_frame frames[MP_MAX_STACK_DEPTH]);

#endif
