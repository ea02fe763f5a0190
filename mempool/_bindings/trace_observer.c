#include "trace_observer.h"

#include <pthread.h>
#include <time.h>

#include "pool/pool.h"
#include "trace_stack.h"

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

typedef struct {
    mp_recorder *recorder;
    PyObject *current_span;
} running_trace;

/* Guards `running` and its recorders, and so orders all events. It is taken after the GIL and
 * before the pools' locks, and its holder runs no Python. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static running_trace running[MP_MAX_RUNNING_TRACES];
static unsigned running_count;

static uint32_t current_span(const running_trace *trace) {
    PyObject *number = NULL;
    if (PyContextVar_Get(trace->current_span, NULL, &number) < 0 || !number) return 0;
    uint32_t span = (uint32_t)PyLong_AsUnsignedLongMask(number);
    Py_DECREF(number);
    return span;
}

/* A NULL block is a refusal. NumPy can resize without the GIL, and then it is taken here, as
 * tracemalloc takes it in the same call. A thread unknown to Python has no stack and no span. */
static void on_request(const mp_backend *backend, void *block, size_t size) {
    PyThreadState *thread = PyGILState_GetThisThreadState();
    bool detached = thread && thread != PyThreadState_GetUnchecked();
    if (detached) PyEval_RestoreThread(thread);
    mp_frame frames[MP_MAX_STACK_DEPTH];
    mp_call_stack stack = thread ? mp_read_python_stack(thread, frames) : (mp_call_stack){0};

    pthread_mutex_lock(&lock);
    for (running_trace *trace = running; trace < running + running_count; trace++) {
        if (block) {
            bool in_span = thread && trace->recorder->spans.count > 1;
            uint32_t span = in_span ? current_span(trace) : 0;
            if (span != MP_NO_INDEX)
                mp_recorder_allocated(trace->recorder, backend, (uintptr_t)block, size, &stack, span);
        } else {
            mp_recorder_refused(trace->recorder, backend, size, &stack);
        }
    }
    pthread_mutex_unlock(&lock);
    if (detached) PyEval_SaveThread();
}

static void on_refusal(const mp_backend *backend, size_t size) { on_request(backend, NULL, size); }

static void on_free(const mp_backend *backend, void *block) {
    pthread_mutex_lock(&lock);
    for (unsigned at = 0; at < running_count; at++)
        mp_recorder_freed(running[at].recorder, (uintptr_t)block);
    pthread_mutex_unlock(&lock);
}

static const mp_observer observer = {
    .allocated = on_request, .freed = on_free, .refused = on_refusal};

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void after_fork_in_parent(void) { pthread_mutex_unlock(&lock); }

static void after_fork_in_child(void) {
    running_count = 0;
    mp_observe(NULL);
    pthread_mutex_unlock(&lock);
}

/* Registered after the pools' handlers, so that ours takes its lock first. */
static void handle_forks(void) {
    mp_initialize();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* The clock of Python's time.monotonic_ns, which times the spans. */
static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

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
    pthread_mutex_lock(&lock);
    bool has_room = running_count < MP_MAX_RUNNING_TRACES;
    if (has_room) running[running_count++] = (running_trace){recorder, span_variable};
    mp_observe(&observer);
    pthread_mutex_unlock(&lock);
    return has_room;
}

static void remove_running(const mp_recorder *recorder) {
    pthread_mutex_lock(&lock);
    running_trace *trace = find_running(recorder);
    if (trace) *trace = running[--running_count];
    if (!running_count) mp_observe(NULL);
    pthread_mutex_unlock(&lock);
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
    pthread_mutex_lock(&lock);
    uint32_t span = find_running(recorder) ? mp_spans_open(&recorder->spans, parent) : MP_NO_INDEX;
    pthread_mutex_unlock(&lock);
    return span;
}

void mp_trace_close_span(mp_recorder *recorder, uint32_t span) {
    pthread_mutex_lock(&lock);
    if (find_running(recorder)) mp_spans_close(&recorder->spans, span);
    pthread_mutex_unlock(&lock);
}

uint32_t mp_trace_allocating_span(mp_recorder *recorder, uintptr_t address) {
    pthread_mutex_lock(&lock);
    const mp_live_block *block = mp_live_blocks_find(&recorder->blocks, address);
    uint32_t span = block ? block->span : MP_NO_INDEX;
    pthread_mutex_unlock(&lock);
    return span;
}
