/* The part of the CUDA driver that the pools use, opened at run time.
 *
 * Declaring it here means that building needs no toolkit. A constant is NVIDIA's name after MP_,
 * and tests/cuda/test_driver_declarations.py holds every declaration to NVIDIA's header. */
#ifndef MP_CUDA_DRIVER_H
#define MP_CUDA_DRIVER_H

#include <stddef.h>
#include <stdint.h>

typedef int mp_cuda_result;
typedef int mp_cuda_device;
typedef unsigned long long mp_cuda_address;
typedef unsigned long long mp_cuda_physical; /* Memory from cuMemCreate, with no address yet. */
typedef struct mp_cuda_opaque_context *mp_cuda_context;
typedef struct mp_cuda_opaque_stream *mp_cuda_stream;
typedef struct mp_cuda_opaque_event *mp_cuda_event;
typedef struct mp_cuda_opaque_graph *mp_cuda_graph;
typedef struct mp_cuda_opaque_node *mp_cuda_node;
typedef struct mp_cuda_opaque_user_object *mp_cuda_user_object;
typedef uint64_t mp_cuda_capture_id;

/* Both belong to the current context, and NULL means the first. The second is a different stream
 * in each thread. */
#define MP_CU_STREAM_LEGACY ((mp_cuda_stream)1)
#define MP_CU_STREAM_PER_THREAD ((mp_cuda_stream)2)

enum {
    MP_CUDA_SUCCESS = 0,
    MP_CUDA_ERROR_INVALID_VALUE = 1,
    MP_CUDA_ERROR_OUT_OF_MEMORY = 2,
    MP_CUDA_ERROR_NOT_INITIALIZED = 3,
    MP_CUDA_ERROR_DEINITIALIZED = 4,
    MP_CUDA_ERROR_NO_DEVICE = 100,
    MP_CUDA_ERROR_INVALID_DEVICE = 101,
    MP_CUDA_ERROR_INVALID_CONTEXT = 201,
    MP_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED = 217,
    MP_CUDA_ERROR_INVALID_HANDLE = 400,
    MP_CUDA_ERROR_ILLEGAL_STATE = 401,
    MP_CUDA_ERROR_NOT_READY = 600,
    MP_CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    MP_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
    MP_CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
    MP_CUDA_ERROR_TOO_MANY_PEERS = 711,
    MP_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712,
    MP_CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED = 713,
    MP_CUDA_ERROR_NOT_PERMITTED = 800,
    MP_CUDA_ERROR_NOT_SUPPORTED = 801,
    MP_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
    MP_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901,
    MP_CUDA_ERROR_STREAM_CAPTURE_MERGE = 902,
    MP_CUDA_ERROR_STREAM_CAPTURE_UNMATCHED = 903,
    MP_CUDA_ERROR_STREAM_CAPTURE_UNJOINED = 904,
    MP_CUDA_ERROR_STREAM_CAPTURE_ISOLATION = 905,
    MP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    MP_CUDA_ERROR_CAPTURED_EVENT = 907,
    MP_CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD = 908,
};

typedef enum {
    MP_CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING = 41,
    MP_CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED = 99,
    MP_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102,
    MP_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 110,
} mp_cuda_device_attribute;

typedef enum {
    MP_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    MP_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
} mp_cuda_pointer_attribute;

typedef enum {
    MP_CU_MEM_ALLOC_GRANULARITY_MINIMUM = 0,
    MP_CU_MEM_ALLOC_GRANULARITY_RECOMMENDED = 1,
} mp_cuda_granularity;

typedef enum {
    MP_CU_STREAM_CAPTURE_STATUS_NONE = 0,
    MP_CU_STREAM_CAPTURE_STATUS_ACTIVE = 1,
    MP_CU_STREAM_CAPTURE_STATUS_INVALIDATED = 2,
} mp_cuda_capture_status;

typedef enum {
    MP_CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
    MP_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
    MP_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
} mp_cuda_capture_mode;

enum {
    MP_CU_MEMORYTYPE_HOST = 1,
    MP_CU_MEMORYTYPE_DEVICE = 2,
    MP_CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    MP_CU_MEM_LOCATION_TYPE_DEVICE = 1,
    MP_CU_MEM_ACCESS_FLAGS_PROT_NONE = 0,
    MP_CU_MEM_ACCESS_FLAGS_PROT_READ = 1,
    MP_CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
    MP_CU_MEMHOSTALLOC_PORTABLE = 1,
    MP_CU_MEMHOSTREGISTER_PORTABLE = 1,
    MP_CU_STREAM_NON_BLOCKING = 1,
    MP_CU_EVENT_BLOCKING_SYNC = 1,
    MP_CU_EVENT_DISABLE_TIMING = 2,
    MP_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1,
};

typedef struct {
    int type; /* MP_CU_MEM_LOCATION_TYPE_DEVICE */
    int id;   /* The device's ordinal. */
} mp_cuda_location;

/* Fields that are not used must be zero. */
typedef struct {
    int type; /* MP_CU_MEM_ALLOCATION_TYPE_PINNED */
    int shareable_handle_types;
    mp_cuda_location location;
    void *windows_metadata;
    unsigned char compression;
    unsigned char rdma_capable;
    unsigned short usage;
    unsigned char reserved[4];
} mp_cuda_physical_properties;

typedef struct {
    mp_cuda_location location;
    int flags; /* One of the MP_CU_MEM_ACCESS_FLAGS values. */
} mp_cuda_access;

/* X(name, suffix of the exported symbol, parameters); each returns an mp_cuda_result.
 *
 * The suffix matters: the bare cuMemAlloc, for one, is a relic with 32-bit sizes. Every symbol is
 * exported by all drivers from CUDA 12.0. */
#define MP_CUDA_CALLS(X)                                                                           \
    X(cuInit, , (unsigned flags))                                                                  \
    X(cuDriverGetVersion, , (int *version))                                                        \
    X(cuGetErrorName, , (mp_cuda_result error, const char **name))                                 \
                                                                                                   \
    X(cuDeviceGetCount, , (int *count))                                                            \
    X(cuDeviceGet, , (mp_cuda_device * device, int ordinal))                                       \
    X(cuDeviceGetAttribute, , (int *value, mp_cuda_device_attribute which, mp_cuda_device device)) \
    X(cuDeviceTotalMem, _v2, (size_t *bytes, mp_cuda_device device))                               \
    X(cuDeviceCanAccessPeer, , (int *can, mp_cuda_device device, mp_cuda_device peer))             \
                                                                                                   \
    X(cuDevicePrimaryCtxRetain, , (mp_cuda_context * context, mp_cuda_device device))              \
    X(cuDevicePrimaryCtxGetState, , (mp_cuda_device device, unsigned *flags, int *active))         \
    X(cuCtxGetCurrent, , (mp_cuda_context * context))                                              \
    X(cuCtxSetCurrent, , (mp_cuda_context context))                                                \
    X(cuCtxPushCurrent, _v2, (mp_cuda_context context))                                            \
    X(cuCtxPopCurrent, _v2, (mp_cuda_context * context))                                           \
    X(cuCtxSynchronize, , (void))                                                                  \
                                                                                                   \
    X(cuMemGetInfo, _v2, (size_t *free_bytes, size_t *total_bytes))                                \
    X(cuMemAlloc, _v2, (mp_cuda_address * address, size_t size))                                   \
    X(cuMemFree, _v2, (mp_cuda_address address))                                                   \
                                                                                                   \
    X(cuMemGetAllocationGranularity, ,                                                             \
      (size_t *granule, const mp_cuda_physical_properties *properties, mp_cuda_granularity which)) \
    X(cuMemAddressReserve, ,                                                                       \
      (mp_cuda_address * address, size_t size, size_t alignment, mp_cuda_address hint,             \
       unsigned long long flags))                                                                  \
    X(cuMemAddressFree, , (mp_cuda_address address, size_t size))                                  \
    X(cuMemCreate, ,                                                                               \
      (mp_cuda_physical * physical, size_t size, const mp_cuda_physical_properties *properties,    \
       unsigned long long flags))                                                                  \
    X(cuMemRelease, , (mp_cuda_physical physical))                                                 \
    X(cuMemMap, ,                                                                                  \
      (mp_cuda_address address, size_t size, size_t offset, mp_cuda_physical physical,             \
       unsigned long long flags))                                                                  \
    X(cuMemUnmap, , (mp_cuda_address address, size_t size))                                        \
    X(cuMemSetAccess, ,                                                                            \
      (mp_cuda_address address, size_t size, const mp_cuda_access *access, size_t count))          \
                                                                                                   \
    X(cuMemHostAlloc, , (void **pointer, size_t size, unsigned flags))                             \
    X(cuMemFreeHost, , (void *pointer))                                                            \
                                                                                                   \
    X(cuStreamWaitEvent, , (mp_cuda_stream stream, mp_cuda_event event, unsigned flags))           \
    X(cuStreamIsCapturing, , (mp_cuda_stream stream, mp_cuda_capture_status * status))             \
    X(cuThreadExchangeStreamCaptureMode, , (mp_cuda_capture_mode * mode))                          \
                                                                                                   \
    X(cuStreamGetCaptureInfo, _v2,                                                                 \
      (mp_cuda_stream stream, mp_cuda_capture_status * status, mp_cuda_capture_id * id,            \
       mp_cuda_graph * graph, const mp_cuda_node **dependencies, size_t *dependency_count))        \
    X(cuUserObjectCreate, ,                                                                        \
      (mp_cuda_user_object * object, void *argument, void (*destroy)(void *), unsigned references, \
       unsigned flags))                                                                            \
    X(cuUserObjectRelease, , (mp_cuda_user_object object, unsigned count))                         \
    X(cuGraphRetainUserObject, ,                                                                   \
      (mp_cuda_graph graph, mp_cuda_user_object object, unsigned count, unsigned flags))           \
                                                                                                   \
    X(cuEventCreate, , (mp_cuda_event * event, unsigned flags))                                    \
    X(cuEventDestroy, _v2, (mp_cuda_event event))                                                  \
    X(cuEventRecord, , (mp_cuda_event event, mp_cuda_stream stream))                               \
    X(cuEventQuery, , (mp_cuda_event event))

/* This came with CUDA 12.5, and is NULL in the table of an older driver. */
#define MP_CUDA_NEWER_VERSION 12050
#define MP_CUDA_NEWER_CALLS(X) X(cuCtxRecordEvent, , (mp_cuda_context context, mp_cuda_event event))

typedef struct {
    int version;      /* 1000 * major + 10 * minor */
    int device_count; /* At least one. */
#define MP_CUDA_FIELD(name, suffix, parameters) mp_cuda_result(*name) parameters;
    MP_CUDA_CALLS(MP_CUDA_FIELD)
    MP_CUDA_NEWER_CALLS(MP_CUDA_FIELD)
#undef MP_CUDA_FIELD
} mp_cuda_driver;

/* Returns the initialised driver, or NULL. `*reason`, if asked for, is then a sentence that says
 * what is missing, and otherwise NULL. Both last as long as the process.
 *
 * Any thread may call it. Only the first call does any work, and it creates no context. Call it
 * no sooner than needed: the children of a process that has initialised CUDA cannot use it. */
const mp_cuda_driver *mp_cuda_driver_open(const char **reason);

/* Whether this process was forked after the driver was opened. If so, no call may go through a
 * table obtained earlier, not even to free: the device's state belongs to the parent. */
int mp_cuda_driver_lost_to_fork(void);

/* A name such as "CUDA_ERROR_OUT_OF_MEMORY". Never NULL. */
const char *mp_cuda_error_name(const mp_cuda_driver *driver, mp_cuda_result error);

#endif
