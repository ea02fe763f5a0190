/* The memory of CUDA devices, and page-locked host memory. */
#ifndef MP_CUDA_H
#define MP_CUDA_H

#include "core/backend.h"
#include "device/cuda_driver.h"

typedef struct {
    mp_backend backend;
    const mp_cuda_driver *driver;
    mp_cuda_context context; /* the primary one, which CuPy uses too */
    mp_cuda_physical_properties properties;
    size_t access_count;
    mp_cuda_access access[]; /* the device itself, and the peers that can reach it */
} mp_cuda;

/* Each is made once and lasts for good. On failure they return NULL, and `*reason` says why.
 * Pinned memory serves every device, but its first use needs the context of one. */
const mp_backend *mp_cuda_backend(int ordinal, const char **reason);
const mp_backend *mp_pinned_backend(int ordinal, const char **reason);

/* Driver calls go between these. They make the context current, and keep our calls from
 * spoiling another stream's graph capture. Entering fails after fork and at exit. */
typedef struct {
    mp_cuda_capture_mode capture_mode;
} mp_cuda_scope;
bool mp_cuda_enter(const mp_cuda *device, mp_cuda_scope *scope);
void mp_cuda_leave(const mp_cuda *device, mp_cuda_scope *scope);
bool mp_cuda_synchronize(const mp_cuda *device);

#endif
