#include "trace_observer.h"

#include <pthread.h>

#include "attached_thread.h"
#include "os/os.h"
#include "core/pool.h"
#include "trace_stack.h"

typedef struct {
    mp_recorder *recorder;
    PyObject *current_span;
} running_trace;

static running_trace running[MP_MAX_RUNNING_TRACES];
static unsigned running_count;

/* Guards `running` and its recorders, and so orders all events. Its holder is attached to the
 * interpreter and runs no Python, so the GIL is enough where there is one. */
#ifdef Py_GIL_DISABLED
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
#else
static void lock(void) {}
static void unlock(void) {}
#endif

static uint32_t current_span(const running_trace *trace) {
    PyObject *number = NULL;
    if (PyContextVar_Get(trace->current_span, NULL, &number) < 0 || !number) return 0;
    uint32_t span = (uint32_t)PyLong_AsUnsignedLongMask(number);
    Py_DECREF(number);
    return span;
}

/* Events can arrive without the GIL, as from NumPy's text parser. It is taken then, just as
 * tracemalloc takes it in the same calls. A NULL block is a refusal. */
static void on_request(const mp_backend *backend, void *block, size_t size) {
    PyThreadState *thread = mp_attached_thread();
    PyGILState_STATE before = thread ? PyGILState_LOCKED : PyGILState_Ensure();
    mp_frame frames[MP_MAX_STACK_DEPTH];
    mp_call_stack stack = mp_read_python_stack(thread ? thread : PyThreadState_Get(), frames);
    lock();
    for (running_trace *trace = running; trace < running + running_count; trace++) {
        mp_recorder *recorder = trace->recorder;
        uint32_t span = recorder->spans.count > 1 ? current_span(trace) : 0;
        if (span == MP_NO_INDEX) continue;
        if (block) mp_recorder_allocated(recorder, backend, (uintptr_t)block, size, &stack, span);
        else mp_recorder_refused(recorder, backend, size, &stack);
    }
    unlock();
    if (!thread) PyGILState_Release(before);
}

static void on_refusal(const mp_backend *backend, size_t size) { on_request(backend, NULL, size); }

static void on_free(const mp_backend *backend, void *block) {
    PyThreadState *thread = mp_attached_thread();
    PyGILState_STATE before = thread ? PyGILState_LOCKED : PyGILState_Ensure();
    lock();
    for (unsigned at = 0; at < running_count; at++)
        mp_recorder_freed(running[at].recorder, (uintptr_t)block);
    unlock();
    if (!thread) PyGILState_Release(before);
}

static const mp_observer observer = {
    .allocated = on_request, .freed = on_free, .refused = on_refusal};

static void after_fork_in_child(void) {
    running_count = 0;
    mp_observe(NULL);
    unlock();
}

/* Registered after the pools' handlers, so that our lock is taken before theirs, as in events. */
static void handle_forks(void) {
    mp_initialize();
    pthread_atfork(lock, unlock, after_fork_in_child);
}

static uint64_t now_ns(void) { return (uint64_t)mp_os_now_ns(); }

static size_t reserved_bytes(const void *backend) { return mp_device_reserved_bytes(backend); }
static void keep_code(void *code) { Py_INCREF((PyObject *)code); }

mp_recorder *mp_trace_create(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_forks);
    return mp_recorder_create((mp_recorder_hooks){now_ns, reserved_bytes, keep_code});
}

static running_trace *find_running(const mp_recorder *recorder) {
    for (unsigned at = 0; at < running_count; at++)
        if (running[at].recorder == recorder) return &running[at];
    return NULL;
}

bool mp_trace_start(mp_recorder *recorder, PyObject *span_variable) {
    lock();
    bool has_room = running_count < MP_MAX_RUNNING_TRACES;
    if (has_room) running[running_count++] = (running_trace){recorder, span_variable};
    mp_observe(&observer);
    unlock();
    return has_room;
}

static void remove_running(const mp_recorder *recorder) {
    lock();
    running_trace *trace = find_running(recorder);
    if (trace) *trace = running[--running_count];
    if (!running_count) mp_observe(NULL);
    unlock();
}

void mp_trace_stop(mp_recorder *recorder) {
    remove_running(recorder);
    mp_recorder_finish(recorder);
}

void mp_trace_destroy(mp_recorder *recorder) {
    remove_running(recorder);
    for (uint32_t id = 0; id < recorder->sites.count; id++)
        Py_XDECREF((PyObject *)recorder->sites.items[id].frame.code);
    mp_recorder_destroy(recorder);
}

uint32_t mp_trace_open_span(mp_recorder *recorder, uint32_t parent) {
    lock();
    uint32_t span = find_running(recorder) ? mp_spans_open(&recorder->spans, parent) : MP_NO_INDEX;
    unlock();
    return span;
}

void mp_trace_close_span(mp_recorder *recorder, uint32_t span) {
    lock();
    if (find_running(recorder)) mp_spans_close(&recorder->spans, span);
    unlock();
}

uint32_t mp_trace_allocating_span(mp_recorder *recorder, uintptr_t address) {
    lock();
    const mp_live_block *block = mp_table_find(&recorder->blocks, sizeof *block, address);
    uint32_t span = block ? block->span : MP_NO_INDEX;
    unlock();
    return span;
}
