/* Streams and their handles. */
#include "model.h"

#define MAX_STREAMS 65536

/* A handle is the address of a slot. The lowest free slot is taken, so a destroyed stream's handle
 * soon names another stream, as it does in the driver. */
static Stream *slots[MAX_STREAMS];
static Stream *legacy_streams[MAX_DEVICES];
static __thread Stream *per_thread_streams[MAX_DEVICES];

static Stream *new_stream(Device *device, bool blocking) {
    static unsigned long long last_id;
    Stream *stream = zeroed(sizeof *stream);
    *stream = (Stream){.device = device, .id = ++last_id, .blocking = blocking};
    return stream;
}

Stream *legacy_stream(Device *device) {
    Stream **stream = &legacy_streams[device->ordinal];
    if (!*stream) {
        *stream = new_stream(device, false);
        (*stream)->legacy = true;
    }
    return *stream;
}

static Stream *per_thread_stream(Device *device) {
    Stream **stream = &per_thread_streams[device->ordinal];
    if (!*stream) *stream = new_stream(device, true);
    return *stream;
}

static bool is_default(mp_cuda_stream handle) {
    return !handle || handle == MP_CU_STREAM_LEGACY || handle == MP_CU_STREAM_PER_THREAD;
}

mp_cuda_result stream_find(mp_cuda_stream handle, Stream **stream) {
    if (is_default(handle)) {
        Device *device = current_device();
        REQUIRE(device, INVALID_CONTEXT, "a default stream needs a current context");
        *stream =
            handle == MP_CU_STREAM_PER_THREAD ? per_thread_stream(device) : legacy_stream(device);
        return OK;
    }
    size_t offset = (uintptr_t)handle - (uintptr_t)slots;
    *stream = offset < sizeof slots && offset % sizeof *slots == 0 ? *(Stream **)handle : NULL;
    REQUIRE(*stream, INVALID_HANDLE, "the stream was destroyed, or never created");
    return OK;
}

mp_cuda_result stream_for_work(mp_cuda_stream handle, Stream **stream) {
    TRY(stream_find(handle, stream));
    return capture_check_work(*stream);
}

void stream_submit(Stream *stream, Operation operation) {
    if (stream->capture)
        capture_append(stream, operation);
    else
        queue_submit(stream, operation);
}

mp_cuda_result cuStreamCreate(mp_cuda_stream *handle, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags <= MP_CU_STREAM_NON_BLOCKING, INVALID_VALUE, "unknown flags %#x", flags);
    for (Stream **slot = slots; slot < slots + MAX_STREAMS; slot++) {
        if (!*slot) {
            *slot = new_stream(current_device(), flags != MP_CU_STREAM_NON_BLOCKING);
            *handle = (mp_cuda_stream)slot;
            return OK;
        }
    }
    return MP_CUDA_ERROR_OUT_OF_MEMORY;
}

/* The stream's work stays pending. */
mp_cuda_result cuStreamDestroy_v2(mp_cuda_stream handle) {
    ENTER(NEEDS_INIT);
    REQUIRE(!is_default(handle), INVALID_HANDLE, "a default stream cannot be destroyed");
    Stream *stream;
    TRY(stream_find(handle, &stream));
    *(Stream **)handle = NULL;
    return OK;
}

mp_cuda_result cuStreamGetId(mp_cuda_stream handle, unsigned long long *id) {
    ENTER(NEEDS_INIT);
    Stream *stream;
    TRY(stream_find(handle, &stream));
    if (stream->capture) /* Nothing promises that this is allowed. */
        return capture_conflict(stream->capture, MP_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                "the stream is being captured");
    *id = stream->id;
    return OK;
}

mp_cuda_result cuStreamGetCtx(mp_cuda_stream handle, mp_cuda_context *context) {
    ENTER(NEEDS_INIT);
    Stream *stream;
    TRY(stream_find(handle, &stream));
    *context = (mp_cuda_context)stream->device;
    return OK;
}

mp_cuda_result cuStreamGetFlags(mp_cuda_stream handle, unsigned *flags) {
    ENTER(NEEDS_INIT);
    Stream *stream;
    TRY(stream_find(handle, &stream));
    *flags = stream->blocking || stream->legacy ? 0 : MP_CU_STREAM_NON_BLOCKING;
    return OK;
}

mp_cuda_result cuLaunchHostFunc(mp_cuda_stream handle, void (*function)(void *), void *argument) {
    ENTER(NEEDS_CONTEXT);
    Stream *stream;
    TRY(stream_for_work(handle, &stream));
    REQUIRE(!stream->capture, NOT_SUPPORTED, "the double lacks host nodes");
    queue_submit(stream, (Operation){.kind = CALLBACK, .function = function, .argument = argument});
    return OK;
}

static mp_cuda_result mark_for_host(mp_cuda_stream handle, Mark *mark) {
    Stream *stream;
    TRY(stream_for_work(handle, &stream));
    if (stream->capture)
        return capture_conflict(stream->capture, MP_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                "the stream is being captured");
    TRY(capture_check_unsafe_call());
    /* An idle blocking stream is done, whatever the legacy stream has yet to do. */
    *mark = stream->legacy ? queue_mark(stream) : (Mark){stream, stream->submitted, 0};
    return OK;
}

mp_cuda_result cuStreamQuery(mp_cuda_stream handle) {
    ENTER(NEEDS_INIT);
    Mark mark;
    TRY(mark_for_host(handle, &mark));
    return queue_poll(mark, &mark.stream->polls) ? OK : MP_CUDA_ERROR_NOT_READY;
}

mp_cuda_result cuStreamSynchronize(mp_cuda_stream handle) {
    ENTER(NEEDS_INIT);
    Mark mark;
    TRY(mark_for_host(handle, &mark));
    queue_run_to(mark);
    return OK;
}
