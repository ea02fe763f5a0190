/* A recorder's state as JSON, which is how Python reads it and how it outlives a kill.
 * mempool/_tracing/checkpoint.py names the fields. */
#ifndef MP_TRACE_SNAPSHOT_H
#define MP_TRACE_SNAPSHOT_H

#include "trace/recorder.h"

/* Gives a device its name in snapshots. The name needs no escapes. Callers take turns. */
void mp_name_traced_device(const void *device, const char *name);

void mp_write_snapshot(const mp_recorder *recorder, mp_text *text);

#endif
