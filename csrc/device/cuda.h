/* The memory of CUDA devices, and page-locked host memory. */
#ifndef MP_CUDA_H
#define MP_CUDA_H

#include "core/backend.h"
#include "device/cuda_driver.h"

enum { MP_CUDA_MOST_DEVICES = 64, MP_CUDA_MOST_PEERS = 8 /* as the hardware allows */ };

typedef struct {
    mp_backend backend;
    const mp_cuda_driver *driver;
    mp_cuda_context context; /* the primary one, which CuPy uses too */
    int ordinal;
    bool can_map;
    mp_cuda_physical_properties properties;
    size_t access_count;
    mp_cuda_access access[1 + MP_CUDA_MOST_PEERS]; /* to mapped memory: every device */
} mp_cuda;

/* Each is made once and lasts for good. On failure they return NULL, and `*reason` says why.
 * Pinned memory serves every device, but its first use needs the context of one. */
const mp_backend *mp_cuda_backend(int ordinal, const char **reason);
const mp_backend *mp_pinned_backend(int ordinal, const char **reason);

/* Leaves the thread with a current context, as cudaMalloc does and other libraries expect. */
void mp_cuda_bind_context(const mp_cuda *device);

/* Notes a failure for this thread. Running out of memory never hides another error. */
bool mp_cuda_succeeded(mp_cuda_result result);
mp_cuda_result mp_cuda_error(void);
void mp_cuda_clear_error(void);

/* Driver calls go between these. They make the context current, and let us allocate while a stream
 * is being captured. Entering fails after fork and at exit. */
bool mp_cuda_enter(const mp_cuda *device, mp_cuda_capture_mode *saved);
void mp_cuda_leave(const mp_cuda *device, mp_cuda_capture_mode saved);

/* A condition, evaluated in the device's context. False if that cannot be entered. */
#define MP_CUDA_IN_CONTEXT(device, condition)         \
    ({                                                \
        mp_cuda_capture_mode saved_;                  \
        bool holds_ = mp_cuda_enter(device, &saved_); \
        if (holds_) {                                 \
            holds_ = (condition);                     \
            mp_cuda_leave(device, saved_);            \
        }                                             \
        holds_;                                       \
    })
#define MP_CUDA_CALL(device, call) \
    MP_CUDA_IN_CONTEXT(device, mp_cuda_succeeded((device)->driver->call))

/* The legacy stream counts as capturing while a blocking stream is. */
bool mp_cuda_is_capturing(const mp_cuda *device, mp_cuda_stream handle);

#endif
