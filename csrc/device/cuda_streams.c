#include "device/cuda_streams.h"

#include <pthread.h>
#include <stdatomic.h>

#include "core/table.h"
#include "device/cuda_waits.h"

/* The ids that we make up lie apart from the driver's. */
#define LEGACY_ID ((uint64_t)1 << 61)

enum { REMEMBERED_BRANCHES = 8 };

/* A graph that can still be launched. A stream that is forgotten here gets a new id, which costs
 * only the reuse of its blocks. */
typedef struct {
    uint64_t graph;
    struct {
        uint64_t name, id;
    } branches[REMEMBERED_BRANCHES];
    uint64_t branch_count;
} live_graph;

static pthread_mutex_t graphs_lock = PTHREAD_MUTEX_INITIALIZER; /* never held in a driver call */
static mp_table graphs;

static uint64_t per_thread_id(void) {
    static atomic_ullong threads; /* only its being unique matters, not its order */
    static _Thread_local uint64_t id;
    return id ? id : (id = LEGACY_ID + ++threads);
}

bool mp_cuda_stream_is_capturing(const mp_backend *backend, void *handle) {
    const mp_cuda *device = (const mp_cuda *)backend;
    /* Only the default streams are found through the current context. */
    if ((uintptr_t)handle > (uintptr_t)MP_CU_STREAM_PER_THREAD)
        return !mp_cuda_driver_lost_to_fork() && mp_cuda_is_capturing(device, handle);
    return MP_CUDA_IN_CONTEXT(device, mp_cuda_is_capturing(device, handle));
}

bool mp_cuda_graph_is_alive(uint64_t graph) {
    pthread_mutex_lock(&graphs_lock);
    bool alive = mp_table_find(&graphs, sizeof(live_graph), graph);
    pthread_mutex_unlock(&graphs_lock);
    return alive;
}

/* The driver calls this on a thread of its own. */
static void forget_graph(void *graph) {
    pthread_mutex_lock(&graphs_lock);
    live_graph *known = mp_table_find(&graphs, sizeof *known, (uintptr_t)graph);
    if (known) mp_table_remove(&graphs, sizeof *known, known);
    pthread_mutex_unlock(&graphs_lock);
}

/* The id of one of a capture's streams, or 0 if there is no memory. */
static uint64_t branch_id(uint64_t graph, uint64_t name, bool *is_new_graph) {
    uint64_t id = 0;
    pthread_mutex_lock(&graphs_lock);
    live_graph *known = mp_table_find(&graphs, sizeof *known, graph);
    *is_new_graph = !known;
    if (!known && mp_table_reserve(&graphs, sizeof *known, 1))
        *(known = mp_table_insert(&graphs, sizeof *known, graph)) = (live_graph){.graph = graph};
    for (int i = 0; known && i < REMEMBERED_BRANCHES; i++)
        if (known->branches[i].name == name) id = known->branches[i].id;
    if (known && !id) {
        unsigned place = known->branch_count % REMEMBERED_BRANCHES;
        bool has_number = ++known->branch_count < 1 << MP_BRANCH_BITS;
        known->branches[place].name = name;
        known->branches[place].id = id = has_number ? graph + known->branch_count : graph;
    }
    pthread_mutex_unlock(&graphs_lock);
    return id;
}

/* A user object dies with the last of the graph, its copies and their executables. */
static bool watch_graph(const mp_cuda_driver *driver, mp_cuda_graph handle, uint64_t graph) {
    mp_cuda_user_object object;
    if (!mp_cuda_succeeded(driver->cuUserObjectCreate(&object, (void *)graph, forget_graph, 1,
                                                      MP_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))) {
        forget_graph((void *)graph);
        return false;
    }
    bool retained = mp_cuda_succeeded(driver->cuGraphRetainUserObject(handle, object, 1, 0));
    driver->cuUserObjectRelease(object, 1);
    return retained;
}

static bool describe_capture(const mp_cuda_driver *driver, void *handle, mp_stream *stream) {
    mp_cuda_capture_status status;
    mp_cuda_capture_id capture;
    mp_cuda_graph made;
    if (!mp_cuda_succeeded(
            driver->cuStreamGetCaptureInfo(handle, &status, &capture, &made, NULL, NULL)))
        return false;
    *stream = (mp_stream){MP_NOBODY, NULL, MP_STREAM_CAPTURED};
    if (status != MP_CU_STREAM_CAPTURE_STATUS_ACTIVE) return true; /* It will make no graph. */
    bool is_new;
    uint64_t graph = MP_GRAPH_BIT | (capture << MP_BRANCH_BITS & (MP_GRAPH_BIT - 1));
    uint64_t name = handle == MP_CU_STREAM_PER_THREAD ? per_thread_id() : (uintptr_t)handle;
    stream->id = branch_id(graph, name, &is_new);
    return stream->id && (!is_new || watch_graph(driver, made, graph));
}

bool mp_cuda_describe_stream(const mp_backend *backend, void *handle, bool capturing, bool held,
                             mp_stream *stream) {
    const mp_cuda *device = (const mp_cuda *)backend;
    if (capturing)
        return MP_CUDA_IN_CONTEXT(device, describe_capture(device->driver, handle, stream));
    unsigned long long id;
    if (handle == MP_CU_STREAM_PER_THREAD)
        *stream = (mp_stream){per_thread_id(), handle, MP_STREAM_DEFAULT};
    else if (!handle || handle == MP_CU_STREAM_LEGACY)
        *stream = (mp_stream){LEGACY_ID, MP_CU_STREAM_LEGACY, MP_STREAM_DEFAULT};
    else if (!mp_cuda_driver_lost_to_fork() &&
             mp_cuda_succeeded(device->driver->cuStreamGetId(handle, &id)))
        *stream = (mp_stream){MP_FIRST_STREAM_ID + id, handle,
                              held ? MP_STREAM_HELD : MP_STREAM_BORROWED};
    else
        return false;
    return true;
}

/* The legacy stream waits for every per-thread stream, and they for it, so it can stand for those
 * of other threads, which we have no way to name. */
static mp_cuda_stream lasting_handle(const mp_stream *stream) {
    return stream->kind == MP_STREAM_DEFAULT ? MP_CU_STREAM_LEGACY : stream->handle;
}

static bool order_by_event(const mp_cuda *device, mp_cuda_stream waiter, mp_cuda_stream producer) {
    const mp_cuda_driver *driver = device->driver;
    mp_cuda_event event;
    if (mp_cuda_is_capturing(device, waiter) || mp_cuda_is_capturing(device, producer) ||
        driver->cuEventCreate(&event, MP_CU_EVENT_DISABLE_TIMING))
        return false;
    bool ordered =
        !driver->cuEventRecord(event, producer) && !driver->cuStreamWaitEvent(waiter, event, 0);
    driver->cuEventDestroy(event);
    return ordered;
}

bool mp_cuda_order(const mp_backend *backend, const mp_stream *waiter, const mp_stream *producer) {
    const mp_cuda *device = (const mp_cuda *)backend;
    if (waiter->kind == MP_STREAM_CAPTURED || mp_cuda_driver_lost_to_fork()) return false;
    if (waiter->kind == MP_STREAM_BORROWED || producer->kind == MP_STREAM_BORROWED ||
        producer->kind == MP_STREAM_CAPTURED)
        return mp_cuda_barrier(device) || mp_cuda_wait_for_devices();
    mp_cuda_hold_off_captures();
    bool ordered = MP_CUDA_IN_CONTEXT(
        device, order_by_event(device, lasting_handle(waiter), lasting_handle(producer)));
    mp_cuda_allow_captures();
    return ordered;
}
