/* Decides when resident memory is read, and which line answers for growth that is in no block.
 *
 * The line that runs when growth is noticed is often innocent: a service is nearly always found
 * asleep. So while growth waits to be charged, memory is read twice in quick succession. A line is
 * charged only if it was running at both readings, and the process grew between them. */
#ifndef MP_TRACE_SAMPLING_H
#define MP_TRACE_SAMPLING_H

#include <stdint.h>

/* For the monitor's thread. Returns how long to wait before the next call. */
int64_t mp_sample_process(void);

#endif
