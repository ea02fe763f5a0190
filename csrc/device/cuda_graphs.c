#include "device/cuda_graphs.h"

#include <pthread.h>

#include "core/table.h"

typedef struct {
    uint64_t stream;
    size_t count;
    mp_cuda_capture_id latest;
} live_graphs;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held in a driver call */
static mp_table streams;

bool mp_cuda_has_live_graph(uint64_t owner) {
    pthread_mutex_lock(&lock);
    bool found = mp_table_find(&streams, sizeof(live_graphs), mp_stream_of(owner));
    pthread_mutex_unlock(&lock);
    return found;
}

/* False if there is no memory. */
static bool count_graph(mp_stream stream, mp_cuda_capture_id capture, bool *is_new) {
    pthread_mutex_lock(&lock);
    live_graphs *known = mp_table_find(&streams, sizeof *known, stream);
    *is_new = !known || known->latest != capture;
    if (!known && mp_table_reserve(&streams, sizeof *known, 1)) {
        known = mp_table_insert(&streams, sizeof *known, stream);
        known->count = 0;
    }
    if (known) {
        known->count += *is_new;
        known->latest = capture;
    }
    pthread_mutex_unlock(&lock);
    return known;
}

/* The driver calls this on a thread of its own. */
static void forget_graph(void *stream) {
    pthread_mutex_lock(&lock);
    live_graphs *known = mp_table_find(&streams, sizeof *known, (uintptr_t)stream);
    if (--known->count == 0) mp_table_remove(&streams, sizeof *known, known);
    pthread_mutex_unlock(&lock);
}

/* A user object dies with the last of the graph, its copies and their executables. Should the
 * driver refuse one, the graph counts as alive for good. */
bool mp_cuda_watch_capture(const mp_cuda_driver *driver, mp_cuda_stream handle, mp_stream stream) {
    mp_cuda_capture_status status;
    mp_cuda_capture_id capture;
    mp_cuda_graph graph;
    mp_cuda_user_object object;
    bool is_new;
    if (!mp_cuda_succeeded(
            driver->cuStreamGetCaptureInfo(handle, &status, &capture, &graph, NULL, NULL)))
        return false;
    if (status != MP_CU_STREAM_CAPTURE_STATUS_ACTIVE) return true; /* It will make no graph. */
    if (!count_graph(stream, capture, &is_new)) return false;
    if (is_new &&
        !driver->cuUserObjectCreate(&object, (void *)stream, forget_graph, 1,
                                    MP_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) &&
        !driver->cuGraphRetainUserObject(graph, object, 1, 0))
        driver->cuUserObjectRelease(object, 1);
    return true;
}
