/* Feeds the pools' and malloc's events, with their Python stacks and spans, to the running
 * recorders. Events never take the GIL. A forked child starts with no recorder running. */
#ifndef MP_TRACE_OBSERVER_H
#define MP_TRACE_OBSERVER_H

#include <Python.h>

#include "trace/recorder.h"

enum { MP_MAX_RUNNING_TRACES = 16 };

void mp_trace_initialize(void);
/* For the end of the interpreter, which frees the frames of threads that are still running. */
void mp_trace_stop_reading_stacks(void);

/* Its devices are back ends. Native blocks count as the host's. */
mp_recorder *mp_trace_create(void);
void mp_trace_destroy(mp_recorder *recorder);

/* `current_span` is a context variable holding a span's number, and must outlive the run.
 * Where it holds MP_NO_INDEX, allocations go unrecorded. False if too many are running. */
bool mp_trace_start(mp_recorder *recorder, PyObject *current_span, bool may_sample);
void mp_trace_stop(mp_recorder *recorder);

/* The first two change nothing once the recorder has stopped. MP_NO_INDEX means no span.
 * `label` is JSON, or NULL, and `key` tells it from other labels. */
uint32_t mp_trace_open_span(mp_recorder *recorder, uint32_t parent, uint64_t key,
                            const char *label);
void mp_trace_close_span(mp_recorder *recorder, uint32_t span);
uint32_t mp_trace_allocating_span(mp_recorder *recorder, uintptr_t address);

/* The rest need no thread of Python's. */

bool mp_trace_is_running(void);

/* For a block from no pool that stands for `size` resident bytes. Both are safe inside malloc. */
void mp_trace_estimated(void *block, size_t size);
void mp_trace_estimate_freed(void *block);

typedef struct {
    mp_recorder *recorders[MP_MAX_RUNNING_TRACES];
    unsigned count;
    bool reads_stacks;
} mp_running;

/* Calls `visit` with the lock that guards the recorders, and trace_threads.h, held. */
void mp_trace_visit(void (*visit)(const mp_running *));

/* The system's own peak is exact, and falls within the trace if it has risen since the first call.
 */
void mp_trace_note_peak_resident(mp_recorder *recorder, size_t bytes);

typedef struct {
    uint64_t events;
    size_t peak_bytes; /* summed over devices */
} mp_progress;

mp_progress mp_trace_progress(mp_recorder *recorder);
void mp_trace_snapshot(mp_recorder *recorder, mp_text *text);

#endif
