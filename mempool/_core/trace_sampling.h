/* Decides when resident memory is read, and which line answers for growth that is in no block.
 *
 * The line that runs when growth is noticed is often innocent: a service is nearly always found
 * asleep. So while growth waits to be charged, each tick is followed by a short watch. A line is
 * charged only if the process grew between two looks, and it cannot have stopped running between
 * them. It takes as much as its rate of growth suggests. */
#ifndef MP_TRACE_SAMPLING_H
#define MP_TRACE_SAMPLING_H

#include <stdint.h>

/* For the monitor's thread. Returns how long to wait before the next call. */
int64_t mp_sample_process(void);
/* For any thread, as a trace starts or ends. */
void mp_sample_boundary(void);

#endif
