/* Just enough for CuPy's array operations to make their allocations. A kernel takes its place in
 * its stream, but no device code can run here, so it computes nothing. */
#include <dlfcn.h>
#include <stdio.h>

#include "model.h"

static char placeholder;

EXPORT mp_cuda_result cuModuleLoadData(void **module, const void *image) {
    *module = &placeholder;
    return image ? OK : MP_CUDA_ERROR_INVALID_VALUE;
}

EXPORT mp_cuda_result cuModuleGetFunction(void **function, void *module, const char *name) {
    *function = module;
    return module && name ? OK : MP_CUDA_ERROR_INVALID_VALUE;
}

EXPORT mp_cuda_result cuModuleUnload(void *module) {
    return module ? OK : MP_CUDA_ERROR_INVALID_VALUE;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

EXPORT mp_cuda_result cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y,
                                     unsigned grid_z, unsigned block_x, unsigned block_y,
                                     unsigned block_z, unsigned shared_bytes, mp_cuda_stream handle,
                                     void **arguments, void **extra) {
    ENTER(NEEDS_CONTEXT);
    Stream *stream;
    TRY(stream_for_work(handle, &stream));
    REQUIRE(stream->device == current_device(), INVALID_HANDLE, "the stream is another device's");
    stream_submit(stream, (Operation){.kind = KERNEL});
    return OK;
}

/* How CuPy 14 finds the calls above. Each call has one version here, whichever is asked for. */
EXPORT mp_cuda_result cuGetProcAddress_v2(const char *name, void **function, int version,
                                          uint64_t flags, int *not_found) {
    char versioned[128];
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(self, versioned);
    if (!*function) *function = dlsym(self, name);
    dlclose(self);
    if (not_found) *not_found = !*function;
    return OK;
}

/* NVRTC calls this without checking that it exists, but can do without the private tables. */
EXPORT mp_cuda_result cuGetExportTable(const void **table, const void *id) {
    *table = NULL;
    return MP_CUDA_ERROR_NOT_SUPPORTED;
}
