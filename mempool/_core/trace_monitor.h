/* A thread that samples resident memory for running traces, and keeps two files up to date, so that
 * they outlive a kill. It never needs the GIL, so a long call in C does not hold it up. */
#ifndef MP_TRACE_MONITOR_H
#define MP_TRACE_MONITOR_H

#include "trace_observer.h"

void mp_monitor_initialize(void);
/* Call these once a recorder has started, and before it stops. Its file, if it keeps one, is
 * written a last time unless `ending` is NULL. */
void mp_monitor_begin(mp_recorder *recorder);
void mp_monitor_end(mp_recorder *recorder, const char *ending);
/* Around a fork, for which Python wants no other threads. A child keeps no files. */
void mp_monitor_suspend(void);
void mp_monitor_resume(void);

/* The file is `opening`, which starts a JSON object, with the keys "write_error", "ending" and
 * "snapshot". The first is the errno of a later write that failed, or 0. */
void mp_monitor_keep_trace(mp_recorder *recorder, const char *path, const char *opening);
/* The file is what mp_describe_usage gives. `label` is JSON. */
void mp_monitor_keep_usage(const char *path, const char *label);
/* `ending` is JSON. False if there is no file to write, or one could not be written. */
bool mp_monitor_write_now(const char *ending);

/* On SIGTERM, once the files are written, the process executes this command, unless it is NULL. Its
 * last argument becomes what mp_describe_usage gives. The array holds the arguments, NULL, the
 * environment and NULL, and must never be freed. A child does not inherit it. */
void mp_monitor_set_epilogue(char **arguments);
/* Takes SIGTERM, if its action is the default and there is anything to do on it. */
void mp_monitor_catch_sigterm(void);

/* A JSON array, whose items mempool/_run_stats.py names. */
void mp_describe_usage(mp_text *text, const char *label);

#endif
