/* Giving back memory that has no pool left to cache it. That waits for the device, which a free
 * must never do, so a thread is started for it. The thread ends when nothing is left to do. */
#ifndef MP_DISPOSAL_H
#define MP_DISPOSAL_H

#include "device/cuda.h"

/* An action that returns false is tried again with the next. */
typedef bool (*mp_cuda_action)(const mp_cuda *, void *argument);
void mp_cuda_dispose(mp_cuda_action action, const mp_cuda *device, void *argument);
/* For a block from the back end's `allocate`, which may still be in use. */
void mp_cuda_deallocate_when_idle(const mp_backend *backend, void *block);

/* Returns once every action so far has been tried. */
void mp_cuda_finish_disposals(void);
/* For when the process is about to exit: no thread is in the driver afterwards. */
void mp_cuda_stop_disposals(void);

#endif
