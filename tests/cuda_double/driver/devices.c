/* Devices, their primary contexts, and each thread's stack of current contexts. */
#include <stdio.h>

#include "model.h"

#define MAX_DEPTH 64 /* Deeper than this can only be a push without its pop. */

/* Attributes that CuPy asks for before it compiles a kernel. */
enum { COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };
enum { MEMORY_POOLS_SUPPORTED = 115 };

Device devices[MAX_DEVICES];

static __thread Device *stack[MAX_DEPTH];
static __thread int depth;

Device *current_device(void) {
    return depth ? stack[depth - 1] : NULL;
}

int double_current_device(void) {
    return depth ? stack[depth - 1]->ordinal : -1;
}

mp_cuda_result check_ordinal(int ordinal) {
    return ordinal >= 0 && ordinal < settings.device_count ? OK : MP_CUDA_ERROR_INVALID_DEVICE;
}

static mp_cuda_result check_context(mp_cuda_context context) {
    for (int ordinal = 0; ordinal < settings.device_count; ordinal++)
        if ((Device *)context == &devices[ordinal] && devices[ordinal].retained) return OK;
    return violation(MP_CUDA_ERROR_INVALID_CONTEXT, "not a retained context");
}

mp_cuda_result cuInit(unsigned flags) {
    ENTER(NEEDS_NOTHING);
    REQUIRE(flags == 0, INVALID_VALUE, "flags must be zero");
    if (double_forked()) /* No violation: this is how a child finds out. */
        return MP_CUDA_ERROR_NOT_INITIALIZED;
    if (settings.device_count == 0) return MP_CUDA_ERROR_NO_DEVICE;
    mark_initialised();
    return OK;
}

mp_cuda_result cuDriverGetVersion(int *version) {
    ENTER(NEEDS_NOTHING);
    *version = settings.version;
    return OK;
}

mp_cuda_result cuDeviceGetCount(int *count) {
    ENTER(NEEDS_INIT);
    *count = settings.device_count;
    return OK;
}

mp_cuda_result cuDeviceGet(mp_cuda_device *device, int ordinal) {
    ENTER(NEEDS_INIT);
    TRY(check_ordinal(ordinal));
    *device = ordinal;
    return OK;
}

mp_cuda_result cuDeviceGetName(char *name, int capacity, mp_cuda_device device) {
    ENTER(NEEDS_INIT);
    TRY(check_ordinal(device));
    snprintf(name, (size_t)capacity, "CUDA double %d", device);
    return OK;
}

mp_cuda_result cuDeviceGetAttribute(int *value, mp_cuda_device_attribute which,
                                    mp_cuda_device device) {
    ENTER(NEEDS_INIT);
    TRY(check_ordinal(device));
    switch ((int)which) {
    case MP_CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case MEMORY_POOLS_SUPPORTED:
    case MP_CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
        *value = 1;
        return OK;
    case MP_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case MP_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        *value = settings.mapping;
        return OK;
    case COMPUTE_CAPABILITY_MAJOR:
        *value = 8;
        return OK;
    case COMPUTE_CAPABILITY_MINOR:
        *value = 0;
        return OK;
    default: /* What a driver says of attributes newer than itself. */
        return MP_CUDA_ERROR_INVALID_VALUE;
    }
}

mp_cuda_result cuDeviceTotalMem_v2(size_t *bytes, mp_cuda_device device) {
    ENTER(NEEDS_INIT);
    TRY(check_ordinal(device));
    *bytes = settings.device_bytes;
    return OK;
}

mp_cuda_result cuDeviceCanAccessPeer(int *can, mp_cuda_device device, mp_cuda_device peer) {
    ENTER(NEEDS_INIT);
    TRY(check_ordinal(device));
    TRY(check_ordinal(peer));
    *can = settings.peers && device != peer;
    return OK;
}

mp_cuda_result cuDevicePrimaryCtxRetain(mp_cuda_context *context, mp_cuda_device device) {
    ENTER(NEEDS_INIT);
    TRY(check_ordinal(device));
    devices[device].retained++;
    *context = (mp_cuda_context)&devices[device];
    return OK;
}

mp_cuda_result cuDevicePrimaryCtxGetState(mp_cuda_device device, unsigned *flags, int *active) {
    ENTER(NEEDS_INIT);
    TRY(check_ordinal(device));
    *flags = 0;
    *active = devices[device].retained > 0;
    return OK;
}

mp_cuda_result cuDevicePrimaryCtxRelease_v2(mp_cuda_device device) {
    ENTER(NEEDS_INIT);
    TRY(check_ordinal(device));
    REQUIRE(devices[device].retained, INVALID_CONTEXT, "released more often than retained");
    devices[device].retained--;
    return OK;
}

mp_cuda_result cuCtxGetCurrent(mp_cuda_context *context) {
    ENTER(NEEDS_INIT);
    *context = (mp_cuda_context)current_device();
    return OK;
}

mp_cuda_result cuCtxGetDevice(mp_cuda_device *device) {
    ENTER(NEEDS_INIT);
    if (!depth) /* No violation: asking is harmless. */
        return MP_CUDA_ERROR_INVALID_CONTEXT;
    *device = current_device()->ordinal;
    return OK;
}

mp_cuda_result cuCtxSetCurrent(mp_cuda_context context) {
    ENTER(NEEDS_INIT);
    if (context) TRY(check_context(context));
    if (depth) depth--;
    if (context) stack[depth++] = (Device *)context;
    return OK;
}

mp_cuda_result cuCtxPushCurrent_v2(mp_cuda_context context) {
    ENTER(NEEDS_INIT);
    TRY(check_context(context));
    REQUIRE(depth < MAX_DEPTH, INVALID_VALUE, "contexts are pushed but not popped");
    stack[depth++] = (Device *)context;
    return OK;
}

mp_cuda_result cuCtxPopCurrent_v2(mp_cuda_context *context) {
    ENTER(NEEDS_INIT);
    REQUIRE(depth, INVALID_CONTEXT, "there is no context to pop");
    if (context) *context = (mp_cuda_context)current_device();
    depth--;
    return OK;
}

mp_cuda_result cuCtxSynchronize(void) {
    ENTER(NEEDS_CONTEXT);
    TRY(capture_check_device_idle(current_device()));
    queue_run_all(current_device());
    return OK;
}

mp_cuda_result cuCtxEnablePeerAccess(mp_cuda_context peer, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(check_context(peer));
    REQUIRE(flags == 0, INVALID_VALUE, "flags must be zero");
    if (!settings.peers || (Device *)peer == current_device())
        return MP_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    bool *enabled = &current_device()->peer_enabled[((Device *)peer)->ordinal];
    if (*enabled) return MP_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    *enabled = true;
    return OK;
}
