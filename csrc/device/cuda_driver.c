#include "cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

#define LIBRARY "libcuda.so.1"
#define OLDEST_VERSION 12000 /* as for the CuPy wheels that we support */

static pthread_once_t once = PTHREAD_ONCE_INIT;
static mp_cuda_driver table;
static char failure[512]; /* Empty if the table is usable. */
static bool forked;       /* Written only while the child has a single thread. */

__attribute__((format(printf, 1, 2))) static bool fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    return false;
}

static bool resolve_calls(void *library) {
    const char *missing = NULL;
#define RESOLVE(name, suffix, parameters)                                     \
    table.name = (mp_cuda_result(*) parameters)dlsym(library, #name #suffix); \
    if (!table.name && !missing) missing = #name #suffix;
    MP_CUDA_CALLS(RESOLVE)

    /* An old driver lacks symbols too, but its version is the more useful thing to report. */
    if (table.cuDriverGetVersion && table.cuDriverGetVersion(&table.version) == MP_CUDA_SUCCESS &&
        table.version < OLDEST_VERSION)
        return fail("the NVIDIA driver supports CUDA %d.%d, but %d.0 or later is needed",
                    table.version / 1000, table.version % 1000 / 10, OLDEST_VERSION / 1000);
    if (table.version >= MP_CUDA_NEWER_VERSION) {
        MP_CUDA_NEWER_CALLS(RESOLVE)
    }
#undef RESOLVE
    if (missing) return fail("the NVIDIA driver (" LIBRARY ") lacks %s", missing);
    return true;
}

static void find_devices(void) {
    mp_cuda_result result = table.cuInit(0);
    if (result == MP_CUDA_SUCCESS) result = table.cuDeviceGetCount(&table.device_count);

    if (result != MP_CUDA_SUCCESS && result != MP_CUDA_ERROR_NO_DEVICE)
        fail("the NVIDIA driver could not start: %s (%d)%s", mp_cuda_error_name(&table, result),
             result,
             result == MP_CUDA_ERROR_NOT_INITIALIZED
                 ? "; was this process forked from one that had used CUDA?"
                 : "");
    else if (table.device_count == 0)
        fail("the NVIDIA driver found no CUDA device; if there is one, check CUDA_VISIBLE_DEVICES");
}

static void note_fork(void) {
    forked = true;
}

/* The library is never closed: memory is still freed while the process exits. */
static void load(void) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        fail("the NVIDIA driver is not installed, or cannot be loaded: %s", dlerror());
    else if (pthread_atfork(NULL, NULL, note_fork) != 0)
        fail("there was no memory to open the NVIDIA driver");
    else if (resolve_calls(library))
        find_devices();
}

const mp_cuda_driver *mp_cuda_driver_open(const char **reason) {
    pthread_once(&once, load);
    const char *why = NULL;
    if (failure[0])
        why = failure;
    else if (forked)
        why = "CUDA cannot be used in a process forked from one that had used it; "
              "start workers with the 'spawn' method";
    if (reason) *reason = why;
    return why ? NULL : &table;
}

int mp_cuda_driver_lost_to_fork(void) {
    return forked;
}

const char *mp_cuda_error_name(const mp_cuda_driver *driver, mp_cuda_result error) {
    const char *name = NULL;
    if (driver->cuGetErrorName(error, &name) != MP_CUDA_SUCCESS || !name)
        return "an unknown CUDA error";
    return name;
}
