/* What the double's libcuda.so.1 exports. Declaring the calls from the product's own list makes
 * the compiler hold the two to the same signatures. */
#ifndef CUDA_DOUBLE_EXPORTS_H
#define CUDA_DOUBLE_EXPORTS_H

#include <stdbool.h>

#include "cupy_calls.h"

#define MAX_DEVICES 16

#define EXPORT __attribute__((visibility("default")))

#define DECLARE(name, suffix, parameters) EXPORT mp_cuda_result name##suffix parameters;
MP_CUDA_CALLS(DECLARE)
MP_CUDA_NEWER_CALLS(DECLARE)
CUPY_ONLY_CALLS(DECLARE)
#undef DECLARE

/* For the stand-in for CuPy's runtime. None of these counts as a driver call. */
EXPORT int double_current_device(void); /* -1 without a current context */
EXPORT bool double_forked(void);

#endif
