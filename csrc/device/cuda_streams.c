#include "device/cuda_streams.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "device/cuda.h"

/* The ids that we make up for default streams, apart from the driver's. */
#define LEGACY_ID (1ull << 63)

/* Beyond this many streams with pending frees, waiting for the device is cheaper than searching. */
enum { MOST_STREAMS = 256 };

struct mp_pending {
    uint64_t stream_id;
    bool is_default;     /* covered by an event on the legacy stream, recorded when needed */
    mp_cuda_event event; /* otherwise, after its last free; NULL if only the device can tell */
    mp_pending *next;
};

/* Stands for everything on the device, when there is no room to say more. */
static mp_pending everything;

bool mp_cuda_describe_stream(const mp_backend *backend, void *handle, bool held, mp_stream *stream) {
    static atomic_ullong threads;
    static _Thread_local uint64_t thread_stream_id;
    if (handle == MP_CU_STREAM_PER_THREAD) {
        if (!thread_stream_id) thread_stream_id = LEGACY_ID + ++threads;
        *stream = (mp_stream){thread_stream_id, handle, MP_STREAM_DEFAULT};
        return true;
    }
    if (!handle || handle == MP_CU_STREAM_LEGACY) {
        *stream = (mp_stream){LEGACY_ID, MP_CU_STREAM_LEGACY, MP_STREAM_DEFAULT};
        return true;
    }
    const mp_cuda *device = (const mp_cuda *)backend;
    unsigned long long id = 0;
    mp_cuda_scope scope;
    if (!mp_cuda_enter(device, &scope)) return false;
    bool known = !device->driver->cuStreamGetId(handle, &id);
    mp_cuda_leave(device, &scope);
    *stream = (mp_stream){id, handle, held ? MP_STREAM_HELD : MP_STREAM_BORROWED};
    return known;
}

/* The legacy stream never captures, but reports an error while a blocking stream does. */
static bool is_capturing(const mp_cuda *device, mp_cuda_stream handle) {
    mp_cuda_capture_status status = MP_CU_STREAM_CAPTURE_STATUS_NONE;
    mp_cuda_result error = device->driver->cuStreamIsCapturing(handle, &status);
    return error ? error == MP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
                 : status != MP_CU_STREAM_CAPTURE_STATUS_NONE;
}

bool mp_cuda_is_capturing(const mp_backend *backend, const mp_stream *stream) {
    const mp_cuda *device = (const mp_cuda *)backend;
    /* Only the default streams are found through the current context. */
    if (stream->kind != MP_STREAM_DEFAULT)
        return !mp_cuda_driver_lost_to_fork() && is_capturing(device, stream->handle);
    mp_cuda_scope scope;
    if (!mp_cuda_enter(device, &scope)) return false;
    bool capturing = is_capturing(device, stream->handle);
    mp_cuda_leave(device, &scope);
    return capturing;
}

/* On failure `*event` is NULL. */
static void record(const mp_cuda *device, mp_cuda_event *event, mp_cuda_stream handle) {
    const mp_cuda_driver *driver = device->driver;
    if (!*event && driver->cuEventCreate(event, MP_CU_EVENT_DISABLE_TIMING)) *event = NULL;
    if (*event && (is_capturing(device, handle) || driver->cuEventRecord(*event, handle))) {
        driver->cuEventDestroy(*event);
        *event = NULL;
    }
}

static void forget(const mp_cuda *device, mp_pending **pending) {
    mp_cuda_scope scope;
    bool entered = mp_cuda_enter(device, &scope);
    for (mp_pending *work = *pending, *next; work && work != &everything; work = next) {
        next = work->next;
        if (entered && work->event) device->driver->cuEventDestroy(work->event);
        free(work);
    }
    if (entered) mp_cuda_leave(device, &scope);
    *pending = NULL;
}

void mp_cuda_note_free(const mp_backend *backend, mp_pending **pending, const mp_stream *stream) {
    const mp_cuda *device = (const mp_cuda *)backend;
    if (*pending == &everything) return;
    int passed = 0;
    mp_pending *work = *pending;
    for (; work && work->stream_id != stream->id; work = work->next) passed++;
    if (!work) {
        if (passed == MOST_STREAMS || !(work = malloc(sizeof *work))) {
            forget(device, pending);
            *pending = &everything;
            return;
        }
        *work = (mp_pending){stream->id, stream->kind == MP_STREAM_DEFAULT, NULL, *pending};
        *pending = work;
    }
    mp_cuda_scope scope;
    if (work->is_default || (stream->kind == MP_STREAM_BORROWED && !work->event) ||
        !mp_cuda_enter(device, &scope))
        return;
    if (stream->kind == MP_STREAM_HELD) {
        record(device, &work->event, stream->handle);
    } else { /* The same stream was held earlier, and that event is now too early. */
        device->driver->cuEventDestroy(work->event);
        work->event = NULL;
    }
    mp_cuda_leave(device, &scope);
}

/* The legacy stream waits for every per-thread stream, so it can speak for those of other
 * threads, which we have no way to name. */
static bool wait_for(const mp_cuda *device, mp_pending *work, const mp_stream *stream) {
    if (work->is_default) {
        if (is_capturing(device, MP_CU_STREAM_LEGACY)) return false;
        record(device, &work->event, MP_CU_STREAM_LEGACY);
    }
    if (work->event && !device->driver->cuStreamWaitEvent(stream->handle, work->event, 0))
        return true;
    return !device->driver->cuCtxSynchronize();
}

bool mp_cuda_await(const mp_backend *backend, mp_pending **pending, const mp_stream *stream) {
    const mp_cuda *device = (const mp_cuda *)backend;
    if (!*pending) return true;
    bool ordered;
    mp_cuda_scope scope;
    if (!stream || *pending == &everything) {
        ordered = mp_cuda_synchronize(device);
    } else if ((ordered = mp_cuda_enter(device, &scope))) {
        for (mp_pending *work = *pending; work && ordered; work = work->next)
            ordered = work->stream_id == stream->id || wait_for(device, work, stream);
        mp_cuda_leave(device, &scope);
    }
    if (ordered) forget(device, pending);
    return ordered;
}

bool mp_cuda_order(const mp_backend *backend, const mp_stream *waiter, const mp_stream *producer) {
    mp_pending *pending = NULL;
    mp_stream named = *waiter;
    if (named.kind == MP_STREAM_DEFAULT) named.handle = MP_CU_STREAM_LEGACY;
    mp_cuda_note_free(backend, &pending, producer);
    bool ordered = mp_cuda_await(backend, &pending, named.kind == MP_STREAM_BORROWED ? NULL : &named);
    if (!ordered) forget((const mp_cuda *)backend, &pending);
    return ordered;
}
