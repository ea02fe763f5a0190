/* Driver calls that CuPy or the tests need and the pools do not, in the form of MP_CUDA_CALLS. */
#ifndef CUDA_DOUBLE_CUPY_CALLS_H
#define CUDA_DOUBLE_CUPY_CALLS_H

#include "device/cuda_driver.h"

typedef mp_cuda_graph executable_handle;

#define CUPY_ONLY_CALLS(X)                                                                        \
    X(cuGetErrorString, , (mp_cuda_result error, const char **description))                       \
    X(cuDeviceGetName, , (char *name, int capacity, mp_cuda_device device))                       \
    X(cuDevicePrimaryCtxRelease, _v2, (mp_cuda_device device))                                    \
    X(cuCtxGetDevice, , (mp_cuda_device * device))                                                \
    X(cuCtxEnablePeerAccess, , (mp_cuda_context peer, unsigned flags))                            \
    X(cuPointerGetAttribute, ,                                                                    \
      (void *value, mp_cuda_pointer_attribute which, mp_cuda_address address))                    \
    X(cuMemHostRegister, _v2, (void *pointer, size_t size, unsigned flags))                       \
    X(cuMemHostUnregister, , (void *pointer))                                                     \
    X(cuMemcpy, , (mp_cuda_address target, mp_cuda_address source, size_t size))                  \
    X(cuMemcpyAsync, ,                                                                            \
      (mp_cuda_address target, mp_cuda_address source, size_t size, mp_cuda_stream stream))       \
    X(cuMemsetD8, _v2, (mp_cuda_address target, unsigned char byte, size_t size))                 \
    X(cuMemsetD8Async, ,                                                                          \
      (mp_cuda_address target, unsigned char byte, size_t size, mp_cuda_stream stream))           \
    X(cuStreamCreate, , (mp_cuda_stream * stream, unsigned flags))                                \
    X(cuStreamDestroy, _v2, (mp_cuda_stream stream))                                              \
    X(cuStreamGetId, , (mp_cuda_stream stream, unsigned long long *id))                           \
    X(cuStreamGetCtx, , (mp_cuda_stream stream, mp_cuda_context * context))                       \
    X(cuStreamGetFlags, , (mp_cuda_stream stream, unsigned *flags))                               \
    X(cuStreamQuery, , (mp_cuda_stream stream))                                                   \
    X(cuStreamSynchronize, , (mp_cuda_stream stream))                                             \
    X(cuEventSynchronize, , (mp_cuda_event event))                                                \
    X(cuEventElapsedTime, , (float *milliseconds, mp_cuda_event start, mp_cuda_event end))        \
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
