/* Stands in for the functions of cupy_backends.cuda.api.runtime, forwarding them to the double.
 *
 * CuPy links the CUDA runtime statically, and that runtime starts only on a real driver. Each
 * function here has the C signature of the Cython function it replaces, which the installer in
 * startup/ checks. They are called with the GIL, and fail as Cython's do: with an exception set. */
#include <Python.h>

#include "driver/exports.h"

/* The signature is exported as text beside the function. `skip` is Cython's skip_dispatch. */
#define REPLACE(type, name, ...)                                       \
    EXPORT const char signature_##name[] = #type "(" #__VA_ARGS__ ")"; \
    EXPORT type replace_##name(__VA_ARGS__)

/* How Cython passes one optional argument; the pointer is NULL if it was left out. */
typedef struct {
    int count, value;
} Optional;

#define STREAM(handle) ((mp_cuda_stream)(handle))
#define EVENT(handle) ((mp_cuda_event)(handle))

static PyObject *error_type, *attributes_type;
static mp_cuda_context contexts[MAX_DEVICES];

EXPORT void bind_types(PyObject *runtime_error, PyObject *pointer_attributes) {
    error_type = Py_NewRef(runtime_error);
    attributes_type = Py_NewRef(pointer_attributes);
}

/* The runtime gives its errors the same numbers as the driver. */
static bool succeeded(mp_cuda_result result) {
    if (result == MP_CUDA_SUCCESS) return true;
    PyObject *error = PyObject_CallFunction(error_type, "i", result);
    if (error) PyErr_SetObject(error_type, error);
    Py_XDECREF(error);
    return false;
}

static bool start(void) {
    static bool started;
    if (!started || double_forked()) started = succeeded(cuInit(0));
    return started;
}

static bool retain(int device) {
    if (device < 0 || device >= MAX_DEVICES) return succeeded(MP_CUDA_ERROR_INVALID_DEVICE);
    return contexts[device] || succeeded(cuDevicePrimaryCtxRetain(&contexts[device], device));
}

static bool make_current(int device) {
    return start() && retain(device) && succeeded(cuCtxSetCurrent(contexts[device]));
}

/* Like the runtime, adopts the thread's context, and without one binds the first device's. */
static bool bind_context(void) {
    int device = double_current_device();
    return device < 0 ? make_current(0) : start() && retain(device);
}

/* Releases the GIL, as CuPy does, so that threads interleave where they really would. */
#define CALL(call)                                    \
    (bind_context() && ({                             \
         PyThreadState *thread = PyEval_SaveThread(); \
         mp_cuda_result result = (call);              \
         PyEval_RestoreThread(thread);                \
         succeeded(result);                           \
     }))

/* For a query, which may have to let a callback run. */
#define STATUS_OF(call)                              \
    (!bind_context() ? NULL : ({                     \
        PyThreadState *thread = PyEval_SaveThread(); \
        mp_cuda_result result = (call);              \
        PyEval_RestoreThread(thread);                \
        PyLong_FromLong(result);                     \
    }))

static PyObject *none_if(bool success) {
    return success ? Py_NewRef(Py_None) : NULL;
}

/* Devices */

REPLACE(PyObject *, _ensure_context, void) {
    return none_if(bind_context());
}

REPLACE(int, driverGetVersion, int skip) {
    int version;
    return succeeded(cuDriverGetVersion(&version)) ? version : -1;
}

/* Creates no context, so a thread may allocate before it has one. */
REPLACE(int, getDevice, int skip) {
    int device = double_current_device();
    return !start() ? -1 : device < 0 ? 0 : device;
}

REPLACE(int, getDeviceCount, int skip) {
    int count;
    return start() && succeeded(cuDeviceGetCount(&count)) ? count : -1;
}

REPLACE(PyObject *, setDevice, int device, int skip) {
    return none_if(make_current(device));
}

REPLACE(int, deviceGetAttribute, int attrib, int device, int skip) {
    int value;
    return start() && succeeded(cuDeviceGetAttribute(&value, attrib, device)) ? value : -1;
}

REPLACE(PyObject *, deviceSynchronize, int skip) {
    return none_if(CALL(cuCtxSynchronize()));
}

REPLACE(int, deviceCanAccessPeer, int device, int peerDevice, int skip) {
    int can;
    return start() && succeeded(cuDeviceCanAccessPeer(&can, device, peerDevice)) ? can : -1;
}

REPLACE(PyObject *, deviceEnablePeerAccess, int peerDevice, int skip) {
    return none_if(start() && retain(peerDevice) &&
                   CALL(cuCtxEnablePeerAccess(contexts[peerDevice], 0)));
}

REPLACE(PyObject *, _deviceEnsurePeerAccess, int peerDevice, int skip) {
    if (!bind_context() || !retain(peerDevice)) return NULL;
    mp_cuda_result result = cuCtxEnablePeerAccess(contexts[peerDevice], 0);
    return none_if(result == MP_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED || succeeded(result));
}

/* Memory */

REPLACE(PyObject *, memGetInfo, int skip) {
    size_t available, total;
    if (!CALL(cuMemGetInfo_v2(&available, &total))) return NULL;
    return Py_BuildValue("nn", (Py_ssize_t)available, (Py_ssize_t)total);
}

REPLACE(intptr_t, malloc, size_t size, int skip) {
    mp_cuda_address address = 0;
    return size && CALL(cuMemAlloc_v2(&address, size)) ? (intptr_t)address : 0;
}

REPLACE(PyObject *, free, intptr_t ptr, int skip) {
    return none_if(!ptr || CALL(cuMemFree_v2(ptr)));
}

REPLACE(PyObject *, freeHost, intptr_t ptr, int skip) {
    return none_if(!ptr || CALL(cuMemFreeHost((void *)ptr)));
}

/* Stream-ordered allocation is plain allocation, from a pool that keeps nothing. */
REPLACE(intptr_t, mallocAsync, size_t size, intptr_t stream, int skip) {
    return replace_malloc(size, skip);
}

REPLACE(PyObject *, freeAsync, intptr_t ptr, intptr_t stream, int skip) {
    return replace_free(ptr, skip);
}

REPLACE(intptr_t, deviceGetDefaultMemPool, int device, int skip) {
    return 1 + device;
}

REPLACE(PyObject *, memPoolGetAttribute, intptr_t pool, int attr, int skip) {
    return PyLong_FromLong(0);
}

REPLACE(PyObject *, memPoolSetAttribute, intptr_t pool, int attr, PyObject *value, int skip) {
    return none_if(true);
}

REPLACE(PyObject *, memPoolTrimTo, intptr_t pool, size_t size, int skip) {
    return none_if(true);
}

REPLACE(intptr_t, hostAlloc, size_t size, unsigned int flags, int skip) {
    void *pointer = NULL;
    return size && CALL(cuMemHostAlloc(&pointer, size, flags)) ? (intptr_t)pointer : 0;
}

REPLACE(PyObject *, hostRegister, intptr_t ptr, size_t size, unsigned int flags, int skip) {
    return none_if(CALL(cuMemHostRegister_v2((void *)ptr, size, flags)));
}

REPLACE(PyObject *, hostUnregister, intptr_t ptr, int skip) {
    return none_if(CALL(cuMemHostUnregister((void *)ptr)));
}

/* Zero, for unregistered memory, is what the runtime makes of the driver's refusal. */
REPLACE(int, pointerGetMemoryType, intptr_t ptr, int skip) {
    int type = 0;
    if (!start()) return -1;
    mp_cuda_result result = cuPointerGetAttribute(&type, MP_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, ptr);
    return result == MP_CUDA_ERROR_INVALID_VALUE || succeeded(result) ? type : -1;
}

REPLACE(PyObject *, pointerGetAttributes, intptr_t ptr, int skip) {
    int type = replace_pointerGetMemoryType(ptr, skip), device = -2;
    if (type < 0) return NULL;
    if (type &&
        !succeeded(cuPointerGetAttribute(&device, MP_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ptr)))
        return NULL;
    return PyObject_CallFunction(attributes_type, "inni", device, type ? ptr : 0,
                                 type == MP_CU_MEMORYTYPE_DEVICE ? 0 : ptr, type);
}

REPLACE(PyObject *, memcpy, intptr_t dst, intptr_t src, size_t size, int kind, int skip) {
    return none_if(CALL(cuMemcpy(dst, src, size)));
}

REPLACE(PyObject *, memcpyAsync, intptr_t dst, intptr_t src, size_t size, int kind, intptr_t stream,
        int skip) {
    return none_if(CALL(cuMemcpyAsync(dst, src, size, STREAM(stream))));
}

REPLACE(PyObject *, memcpyPeer, intptr_t dst, int dstDevice, intptr_t src, int srcDevice,
        size_t size, int skip) {
    return none_if(CALL(cuMemcpy(dst, src, size)));
}

REPLACE(PyObject *, memcpyPeerAsync, intptr_t dst, int dstDevice, intptr_t src, int srcDevice,
        size_t size, intptr_t stream, int skip) {
    return none_if(CALL(cuMemcpyAsync(dst, src, size, STREAM(stream))));
}

REPLACE(PyObject *, memset, intptr_t ptr, int value, size_t size, int skip) {
    return none_if(CALL(cuMemsetD8_v2(ptr, (unsigned char)value, size)));
}

REPLACE(PyObject *, memsetAsync, intptr_t ptr, int value, size_t size, intptr_t stream, int skip) {
    return none_if(CALL(cuMemsetD8Async(ptr, (unsigned char)value, size, STREAM(stream))));
}

/* Streams */

REPLACE(intptr_t, streamCreateWithFlags, unsigned int flags, int skip) {
    mp_cuda_stream stream;
    return CALL(cuStreamCreate(&stream, flags)) ? (intptr_t)stream : 0;
}

REPLACE(intptr_t, streamCreate, int skip) {
    return replace_streamCreateWithFlags(0, skip);
}

REPLACE(intptr_t, streamCreateWithPriority, unsigned int flags, int priority, int skip) {
    return replace_streamCreateWithFlags(flags, skip);
}

REPLACE(unsigned int, streamGetFlags, intptr_t stream, int skip) {
    unsigned flags;
    return CALL(cuStreamGetFlags(STREAM(stream), &flags)) ? flags : 0;
}

REPLACE(PyObject *, streamDestroy, intptr_t stream, int skip) {
    return none_if(CALL(cuStreamDestroy_v2(STREAM(stream))));
}

REPLACE(PyObject *, streamSynchronize, intptr_t stream, int skip) {
    return none_if(CALL(cuStreamSynchronize(STREAM(stream))));
}

REPLACE(PyObject *, streamQuery, intptr_t stream, int skip) {
    return STATUS_OF(cuStreamQuery(STREAM(stream)));
}

REPLACE(PyObject *, streamWaitEvent, intptr_t stream, intptr_t event, int skip, Optional *flags) {
    return none_if(CALL(cuStreamWaitEvent(STREAM(stream), EVENT(event), flags ? flags->value : 0)));
}

static void call_python(void *callback_and_argument) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *pair = callback_and_argument;
    PyObject *result = PyObject_CallOneArg(PyTuple_GET_ITEM(pair, 0), PyTuple_GET_ITEM(pair, 1));
    if (!result) PyErr_WriteUnraisable(pair);
    Py_XDECREF(result);
    Py_DECREF(pair);
    PyGILState_Release(state);
}

REPLACE(PyObject *, launchHostFunc, intptr_t stream, PyObject *callback, intptr_t arg, int skip) {
    PyObject *pair = Py_BuildValue("On", callback, (Py_ssize_t)arg);
    return none_if(pair && CALL(cuLaunchHostFunc(STREAM(stream), call_python, pair)));
}

/* Events */

REPLACE(intptr_t, eventCreateWithFlags, unsigned int flags, int skip) {
    mp_cuda_event event;
    return CALL(cuEventCreate(&event, flags)) ? (intptr_t)event : 0;
}

REPLACE(intptr_t, eventCreate, int skip) {
    return replace_eventCreateWithFlags(0, skip);
}

REPLACE(PyObject *, eventDestroy, intptr_t event, int skip) {
    return none_if(CALL(cuEventDestroy_v2(EVENT(event))));
}

REPLACE(PyObject *, eventRecord, intptr_t event, intptr_t stream, int skip) {
    return none_if(CALL(cuEventRecord(EVENT(event), STREAM(stream))));
}

REPLACE(PyObject *, eventQuery, intptr_t event, int skip) {
    return STATUS_OF(cuEventQuery(EVENT(event)));
}

REPLACE(PyObject *, eventSynchronize, intptr_t event, int skip) {
    return none_if(CALL(cuEventSynchronize(EVENT(event))));
}

REPLACE(float, eventElapsedTime, intptr_t start, intptr_t end, int skip) {
    float milliseconds;
    return CALL(cuEventElapsedTime(&milliseconds, EVENT(start), EVENT(end))) ? milliseconds : 0;
}

/* Graphs */

REPLACE(PyObject *, streamBeginCapture, intptr_t stream, int skip, Optional *mode) {
    return none_if(CALL(cuStreamBeginCapture_v2(
        STREAM(stream), mode ? mode->value : MP_CU_STREAM_CAPTURE_MODE_RELAXED)));
}

REPLACE(intptr_t, streamEndCapture, intptr_t stream, int skip) {
    mp_cuda_graph graph;
    return CALL(cuStreamEndCapture(STREAM(stream), &graph)) ? (intptr_t)graph : 0;
}

REPLACE(int, streamIsCapturing, intptr_t stream, int skip) {
    mp_cuda_capture_status status;
    if (!CALL(cuStreamIsCapturing(STREAM(stream), &status))) return -1;
    if (status == MP_CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
        PyErr_SetString(PyExc_RuntimeError, "the stream's capture has been invalidated");
        return -1;
    }
    return status;
}

REPLACE(intptr_t, graphInstantiate, intptr_t graph, int skip) {
    executable_handle executable;
    if (!CALL(cuGraphInstantiateWithFlags(&executable, (mp_cuda_graph)graph, 0))) return 0;
    return (intptr_t)executable;
}

REPLACE(PyObject *, graphLaunch, intptr_t graphExec, intptr_t stream, int skip) {
    return none_if(CALL(cuGraphLaunch((executable_handle)graphExec, STREAM(stream))));
}

REPLACE(PyObject *, graphDestroy, intptr_t graph, int skip) {
    return none_if(CALL(cuGraphDestroy((mp_cuda_graph)graph)));
}

REPLACE(PyObject *, graphExecDestroy, intptr_t graphExec, int skip) {
    return none_if(CALL(cuGraphExecDestroy((executable_handle)graphExec)));
}
