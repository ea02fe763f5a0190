/* Driver calls that CuPy needs and the pools do not, in the form of MP_CUDA_CALLS. */
#ifndef CUDA_DOUBLE_CUPY_CALLS_H
#define CUDA_DOUBLE_CUPY_CALLS_H

#include "device/cuda_driver.h"

typedef mp_cuda_graph executable_handle;

#define CUPY_ONLY_CALLS(X)                                                                        \
    X(cuLaunchHostFunc, , (mp_cuda_stream stream, void (*function)(void *), void *argument))      \
    X(cuMemGetAddressRange, _v2, (mp_cuda_address * base, size_t *size, mp_cuda_address address)) \
    X(cuStreamBeginCapture, _v2, (mp_cuda_stream stream, mp_cuda_capture_mode mode))              \
    X(cuStreamEndCapture, , (mp_cuda_stream stream, mp_cuda_graph * graph))                       \
    X(cuGraphInstantiateWithFlags, ,                                                              \
      (executable_handle * executable, mp_cuda_graph graph, unsigned long long flags))            \
    X(cuGraphLaunch, , (executable_handle executable, mp_cuda_stream stream))                     \
    X(cuGraphDestroy, , (mp_cuda_graph graph))                                                    \
    X(cuGraphExecDestroy, , (executable_handle executable))

#endif
