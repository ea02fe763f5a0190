/* Events: a remembered point in a stream, which outlives the stream. */
#include "model.h"

#define MAX_EVENTS (1 << 20)

typedef struct Event {
    Device *device; /* NULL while the slot is free. */
    bool timed;
    Mark mark;        /* Has no stream until the event is recorded. */
    Capture *capture; /* Set if last recorded in a capture; `mark` then counts captured work. */
    unsigned polls;
    struct Event *next_free;
} Event;

static Event events[MAX_EVENTS];
static Event *first_free;
static size_t slots_used;

static mp_cuda_result event_find(mp_cuda_event handle, Event **event) {
    size_t offset = (uintptr_t)handle - (uintptr_t)events;
    *event = (Event *)handle;
    REQUIRE(offset < sizeof events && offset % sizeof *events == 0 && (*event)->device,
            INVALID_HANDLE, "the event was destroyed, or never created");
    return OK;
}

static mp_cuda_result event_for_host(mp_cuda_event handle, Event **event) {
    TRY(event_find(handle, event));
    if ((*event)->capture)
        return capture_conflict((*event)->capture, MP_CUDA_ERROR_CAPTURED_EVENT,
                                "the event was last recorded during a capture");
    return capture_check_unsafe_call();
}

mp_cuda_result cuEventCreate(mp_cuda_event *handle, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags < 8, INVALID_VALUE, "unknown flags %#x", flags);
    Event *event = first_free;
    if (event)
        first_free = event->next_free;
    else if (slots_used < MAX_EVENTS)
        event = &events[slots_used++];
    else
        return MP_CUDA_ERROR_OUT_OF_MEMORY;
    *event = (Event){.device = current_device(), .timed = !(flags & MP_CU_EVENT_DISABLE_TIMING)};
    *handle = (mp_cuda_event)event;
    return OK;
}

mp_cuda_result cuEventDestroy_v2(mp_cuda_event handle) {
    ENTER(NEEDS_INIT);
    Event *event;
    TRY(event_find(handle, &event));
    *event = (Event){.next_free = first_free};
    first_free = event;
    return OK;
}

mp_cuda_result cuEventRecord(mp_cuda_event handle, mp_cuda_stream stream_handle) {
    ENTER(NEEDS_INIT);
    Event *event;
    Stream *stream;
    TRY(event_find(handle, &event));
    TRY(stream_for_work(stream_handle, &stream));
    REQUIRE(event->device == stream->device, INVALID_HANDLE,
            "the event and the stream belong to different contexts");
    event->capture = stream->capture;
    event->mark = stream->capture ? (Mark){stream, stream->captured, 0} : queue_mark(stream);
    event->polls = 0;
    return OK;
}

mp_cuda_result cuCtxRecordEvent(mp_cuda_context context, mp_cuda_event handle) {
    ENTER(NEEDS_INIT);
    Event *event;
    TRY(event_find(handle, &event));
    REQUIRE(settings.version >= MP_CUDA_NEWER_VERSION, NOT_SUPPORTED, "the driver is too old");
    REQUIRE(event->device == (Device *)context, INVALID_HANDLE, "the event has another context");
    TRY(capture_check_device_idle(event->device));
    event->capture = NULL;
    event->mark = queue_mark_device(event->device);
    event->polls = 0;
    return OK;
}

mp_cuda_result cuStreamWaitEvent(mp_cuda_stream stream_handle, mp_cuda_event handle,
                                 unsigned flags) {
    ENTER(NEEDS_INIT);
    Event *event;
    Stream *stream;
    TRY(event_find(handle, &event));
    TRY(stream_for_work(stream_handle, &stream));
    REQUIRE(flags == 0, NOT_SUPPORTED, "the double lacks external event nodes");
    if (!event->mark.stream) return OK;
    if (stream->capture || event->capture) return capture_wait(stream, event->capture, event->mark);
    queue_submit(stream, (Operation){.kind = WAIT, .awaited = event->mark});
    return OK;
}

mp_cuda_result cuEventQuery(mp_cuda_event handle) {
    ENTER(NEEDS_INIT);
    Event *event;
    TRY(event_for_host(handle, &event));
    return queue_poll(event->mark, &event->polls) ? OK : MP_CUDA_ERROR_NOT_READY;
}

mp_cuda_result cuEventSynchronize(mp_cuda_event handle) {
    ENTER(NEEDS_INIT);
    Event *event;
    TRY(event_for_host(handle, &event));
    queue_run_to(event->mark);
    return OK;
}

mp_cuda_result cuEventElapsedTime(float *milliseconds, mp_cuda_event start_handle,
                                  mp_cuda_event end_handle) {
    ENTER(NEEDS_INIT);
    Event *start, *end;
    TRY(event_for_host(start_handle, &start));
    TRY(event_for_host(end_handle, &end));
    REQUIRE(start->timed && end->timed, INVALID_HANDLE, "an event has timing disabled");
    REQUIRE(start->mark.stream && end->mark.stream, INVALID_HANDLE, "an event was never recorded");
    REQUIRE(start->device == end->device, INVALID_HANDLE, "the events' contexts differ");
    if (!queue_poll(start->mark, &start->polls) || !queue_poll(end->mark, &end->polls))
        return MP_CUDA_ERROR_NOT_READY;
    *milliseconds = (float)(end->mark.time - start->mark.time);
    return OK;
}
