/* Feeds every pool's events, with their Python stacks and spans, to the running recorders.
 * Call these with the GIL. A forked child starts with no recorder running. */
#ifndef MP_TRACE_OBSERVER_H
#define MP_TRACE_OBSERVER_H

#include <Python.h>

#include "trace/recorder.h"

enum { MP_MAX_RUNNING_TRACES = 16 };

/* Its devices are back ends, and it owns a reference to the code object of each site. */
mp_recorder *mp_trace_create(void);
void mp_trace_destroy(mp_recorder *recorder);

/* `current_span` is a context variable holding a span's number, and must outlive the run.
 * Where it holds MP_NO_INDEX, allocations go unrecorded. False if too many are running. */
bool mp_trace_start(mp_recorder *recorder, PyObject *current_span);
/* Afterwards the recorder is finished, and may be read freely. */
void mp_trace_stop(mp_recorder *recorder);

/* The first two change nothing once the recorder has stopped. MP_NO_INDEX means no span. */
uint32_t mp_trace_open_span(mp_recorder *recorder, uint32_t parent);
void mp_trace_close_span(mp_recorder *recorder, uint32_t span);
uint32_t mp_trace_allocating_span(mp_recorder *recorder, uintptr_t address);

#endif
