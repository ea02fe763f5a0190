/* Reads the calling thread's Python stack. */
#ifndef MP_TRACE_STACK_H
#define MP_TRACE_STACK_H

#include <Python.h>

#include "trace/labels.h"
#include "trace/sites.h"

/* Adds the thread's frames to the stack, as numbers of `places`, whose labels are [file, line,
 * function]. `thread` is the caller's own, and need not hold the GIL: its frames cannot change
 * while it is here, they keep their code alive, and nothing of Python's is written. */
void mp_read_python_stack(PyThreadState *thread, mp_labels *places, mp_call_stack *stack);

#endif
