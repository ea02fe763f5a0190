/* Stream capture and graphs. A graph is its operations in the order captured, which respects every
 * dependency among them, and it replays the addresses that it captured. */
#include <pthread.h>

#include "model.h"

#define MAX_OBJECTS 16

struct mp_cuda_opaque_user_object {
    void (*destroy)(void *);
    void *argument;
    unsigned references;
};

typedef struct mp_cuda_opaque_graph {
    Operation *operations;
    size_t count;
    mp_cuda_user_object objects[MAX_OBJECTS]; /* One reference to each. */
    size_t object_count;
} Graph;

/* Never freed, because events recorded in it outlive it. */
struct Capture {
    Stream *origin, *members; /* `members` is NULL once the capture has ended. */
    mp_cuda_capture_mode mode;
    mp_cuda_capture_id id;
    pthread_t thread;
    bool invalidated;
    Graph graph;
    Capture *next;
};

static Capture *active;
static __thread mp_cuda_capture_mode thread_mode = MP_CU_STREAM_CAPTURE_MODE_GLOBAL;

static void graph_append(Graph *graph, Operation operation) {
    graph->operations = realloc(graph->operations, (graph->count + 1) * sizeof operation);
    if (!graph->operations) abort();
    graph->operations[graph->count++] = operation;
}

static mp_cuda_graph graph_clone(const Graph *graph) {
    mp_cuda_graph clone = zeroed(sizeof *clone);
    for (size_t i = 0; i < graph->count; i++)
        graph_append(clone, graph->operations[i]);
    for (; clone->object_count < graph->object_count; clone->object_count++)
        (clone->objects[clone->object_count] = graph->objects[clone->object_count])->references++;
    return clone;
}

static void object_release(mp_cuda_user_object object, unsigned count) {
    if ((object->references -= count)) return;
    object->destroy(object->argument);
    free(object);
}

/* Unlike the driver, this does not keep user objects until pending launches are done. */
static void graph_clear(Graph *graph) {
    free(graph->operations);
    while (graph->object_count)
        object_release(graph->objects[--graph->object_count], 1);
}

static void add_member(Capture *capture, Stream *stream) {
    stream->capture = capture;
    stream->captured = stream->joined = 0;
    stream->next_captured = capture->members;
    capture->members = stream;
}

/* The capture that work on the legacy stream would implicitly depend on, if any. */
static Capture *capture_blocking(const Stream *legacy) {
    for (Capture *capture = active; capture; capture = capture->next)
        for (Stream *member = capture->members; member; member = member->next_captured)
            if (member->blocking && member->device == legacy->device) return capture;
    return NULL;
}

void capture_append(Stream *stream, Operation operation) {
    graph_append(&stream->capture->graph, operation);
    stream->captured++;
}

mp_cuda_result capture_conflict(Capture *capture, mp_cuda_result error, const char *what) {
    capture->invalidated = true;
    return violation(error, "%s", what);
}

mp_cuda_result capture_check_work(Stream *stream) {
    Capture *blocking = stream->legacy ? capture_blocking(stream) : NULL;
    if (blocking)
        return capture_conflict(blocking, MP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                                "the legacy stream is used while a blocking stream is captured");
    if (stream->capture && stream->capture->invalidated)
        return MP_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return OK;
}

mp_cuda_result capture_check_unsafe_call(void) {
    if (thread_mode == MP_CU_STREAM_CAPTURE_MODE_RELAXED) return OK;
    for (Capture *capture = active; capture; capture = capture->next) {
        bool forbidden = pthread_equal(capture->thread, pthread_self())
                             ? capture->mode != MP_CU_STREAM_CAPTURE_MODE_RELAXED
                             : capture->mode == MP_CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                   thread_mode == MP_CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbidden)
            return capture_conflict(capture, MP_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                    "not allowed during a capture that is not relaxed");
    }
    return OK;
}

mp_cuda_result capture_check_device_idle(const Device *device) {
    for (Capture *capture = active; capture; capture = capture->next)
        if (capture->origin->device == device)
            return capture_conflict(capture, MP_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                                    "a stream of this context is being captured");
    return OK;
}

/* A wait where the waiter, the event (recorded in `capture`) or both are captured. */
mp_cuda_result capture_wait(Stream *waiter, Capture *capture, Mark recorded) {
    if (!capture)
        return capture_conflict(waiter->capture, MP_CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                                "a captured stream waits for an event from outside its capture");
    REQUIRE(capture->members, INVALID_VALUE, "the event belongs to a capture that has ended");
    if (waiter->legacy)
        return capture_conflict(capture, MP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                                "the legacy stream cannot join a capture");
    if (waiter->capture && waiter->capture != capture)
        return capture_conflict(waiter->capture, MP_CUDA_ERROR_STREAM_CAPTURE_MERGE,
                                "the event belongs to another capture");
    if (!waiter->capture) add_member(capture, waiter);
    if (recorded.stream != waiter && recorded.stream->joined < recorded.position) {
        recorded.stream->joined = recorded.position;
        waiter->captured++; /* The waiter now carries that work, and must be joined in turn. */
    }
    return OK;
}

mp_cuda_result cuStreamBeginCapture_v2(mp_cuda_stream handle, mp_cuda_capture_mode mode) {
    ENTER(NEEDS_INIT);
    Stream *stream;
    TRY(stream_find(handle, &stream));
    REQUIRE(!stream->legacy, STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    REQUIRE(!stream->capture, ILLEGAL_STATE, "the stream is already being captured");
    Capture *capture = zeroed(sizeof *capture);
    *capture = (Capture){.origin = stream, .mode = mode, .thread = pthread_self(), .next = active};
    static mp_cuda_capture_id last_id;
    capture->id = last_id++;
    active = capture;
    add_member(capture, stream);
    return OK;
}

mp_cuda_result cuStreamEndCapture(mp_cuda_stream handle, mp_cuda_graph *graph) {
    ENTER(NEEDS_INIT);
    Stream *stream;
    TRY(stream_find(handle, &stream));
    Capture *capture = stream->capture;
    REQUIRE(capture, ILLEGAL_STATE, "the stream is not being captured");
    REQUIRE(capture->origin == stream, STREAM_CAPTURE_UNMATCHED, "the capture began elsewhere");
    REQUIRE(capture->mode == MP_CU_STREAM_CAPTURE_MODE_RELAXED ||
                pthread_equal(capture->thread, pthread_self()),
            STREAM_CAPTURE_WRONG_THREAD, "the capture began in another thread");

    bool joined = true;
    for (Stream *member = capture->members; member; member = member->next_captured) {
        joined &= member == stream || member->joined == member->captured;
        member->capture = NULL;
    }
    capture->members = NULL;
    Capture **link = &active;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;

    *graph = joined && !capture->invalidated ? graph_clone(&capture->graph) : NULL;
    graph_clear(&capture->graph);
    if (capture->invalidated) return MP_CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    REQUIRE(joined, STREAM_CAPTURE_UNJOINED, "a forked stream was not joined");
    return OK;
}

static mp_cuda_result capture_status(const Stream *stream, mp_cuda_capture_status *status) {
    if (stream->legacy && capture_blocking(stream)) /* Asking leaves the capture valid. */
        return MP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = !stream->capture               ? MP_CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? MP_CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : MP_CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return OK;
}

mp_cuda_result cuStreamIsCapturing(mp_cuda_stream handle, mp_cuda_capture_status *status) {
    ENTER(NEEDS_INIT);
    Stream *stream;
    TRY(stream_find(handle, &stream));
    return capture_status(stream, status);
}

mp_cuda_result cuStreamGetCaptureInfo_v2(mp_cuda_stream handle, mp_cuda_capture_status *status,
                                         mp_cuda_capture_id *id, mp_cuda_graph *graph,
                                         const mp_cuda_node **dependencies, size_t *count) {
    ENTER(NEEDS_INIT);
    Stream *stream;
    TRY(stream_find(handle, &stream));
    REQUIRE(id && graph && !dependencies && !count, NOT_SUPPORTED, "the double lacks graph nodes");
    TRY(capture_status(stream, status));
    if (*status == MP_CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        *id = stream->capture->id;
        *graph = &stream->capture->graph;
    }
    return OK;
}

mp_cuda_result cuUserObjectCreate(mp_cuda_user_object *object, void *argument,
                                  void (*destroy)(void *), unsigned references, unsigned flags) {
    ENTER(NEEDS_INIT);
    REQUIRE(references && flags == MP_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, INVALID_VALUE,
            "a user object needs a reference, and the one flag that there is");
    *object = zeroed(sizeof **object);
    **object = (struct mp_cuda_opaque_user_object){destroy, argument, references};
    return OK;
}

mp_cuda_result cuUserObjectRelease(mp_cuda_user_object object, unsigned count) {
    ENTER(NEEDS_INIT);
    REQUIRE(count && count <= object->references, INVALID_VALUE, "more released than held");
    object_release(object, count);
    return OK;
}

mp_cuda_result cuGraphRetainUserObject(mp_cuda_graph graph, mp_cuda_user_object object,
                                       unsigned count, unsigned flags) {
    ENTER(NEEDS_INIT);
    REQUIRE(count == 1 && !flags && graph->object_count < MAX_OBJECTS, NOT_SUPPORTED,
            "the double's graphs take one new reference to each of a few objects");
    (graph->objects[graph->object_count++] = object)->references++;
    return OK;
}

mp_cuda_result cuThreadExchangeStreamCaptureMode(mp_cuda_capture_mode *mode) {
    ENTER(NEEDS_INIT);
    REQUIRE(*mode <= MP_CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE, "unknown mode");
    mp_cuda_capture_mode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return OK;
}

mp_cuda_result cuGraphInstantiateWithFlags(executable_handle *executable, mp_cuda_graph graph,
                                           unsigned long long flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags == 0, NOT_SUPPORTED, "the double lacks instantiation flags");
    *executable = graph_clone(graph);
    return OK;
}

mp_cuda_result cuGraphLaunch(executable_handle executable, mp_cuda_stream handle) {
    ENTER(NEEDS_CONTEXT);
    Stream *stream;
    TRY(stream_for_work(handle, &stream));
    for (size_t i = 0; i < executable->count; i++)
        TRY(transfer_check(&executable->operations[i], stream->device));
    for (size_t i = 0; i < executable->count; i++)
        stream_submit(stream, executable->operations[i]);
    return OK;
}

mp_cuda_result cuGraphDestroy(mp_cuda_graph graph) {
    ENTER(NEEDS_INIT);
    graph_clear(graph);
    free(graph);
    return OK;
}

mp_cuda_result cuGraphExecDestroy(executable_handle executable) {
    ENTER(NEEDS_INIT);
    graph_clear(executable);
    free(executable);
    return OK;
}
