#include "trace_observer.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "attached_thread.h"
#include "core/pool.h"
#include "host/host.h"
#include "malloc/serve.h"
#include "os/compiler.h"
#include "os/os.h"
#include "trace/sampler.h"
#include "trace/snapshot.h"
#include "trace_arenas.h"
#include "trace_stack.h"
#include "trace_threads.h"

/* Relaxed is enough. A thread finds itself in `holder` only if it stored that. A block is counted
 * in `recorded` before it is handed out, so whoever frees it sees that count or a later one. */
#define LOAD(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define STORE(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)

enum { REMEMBERED_THREADS = 64 };
#define LONGEST_WAIT_NS 2000000000L
#define LONGEST_ESTIMATE_WAIT_NS 100000000L
/* A look at the other threads holds good for a multiple of the time that it took. */
enum { WORK_PER_LOOK = 20, LONGEST_LOOK_NS = 5000000 };

typedef struct {
    mp_recorder *recorder;
    PyObject *current_span;
    bool may_sample;
    /* Each thread's latest span, for its events without the GIL, which cannot read the variable. */
    struct {
        uint64_t thread_id;
        uint32_t span;
    } latest[REMEMBERED_THREADS];
} running_trace;

/* Guards all that follows and the recorders, and so orders all events. Its holder runs no Python.
 */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(pthread_t) holder;
static running_trace running[MP_MAX_RUNNING_TRACES];
static unsigned running_count;
static atomic_bool is_any_running; /* may be read without the lock */
static bool reads_stacks = true;
static const mp_backend *host;
static mp_sampler sampler;
/* At least as many as the recorded blocks with each hash, so most other frees need no lock. A count
 * that reaches its highest value stays there. */
static atomic_uchar recorded[MP_FILTER_SIZE];

static atomic_uchar *recorded_like(const void *block) {
    return &recorded[mp_filter_index(block)];
}

static void count_recorded(const void *block, int change) {
    unsigned char count = LOAD(*recorded_like(block));
    if (count != UCHAR_MAX) STORE(*recorded_like(block), (unsigned char)(count + change));
}

static void lock(void) {
    pthread_mutex_lock(&mutex);
    STORE(holder, pthread_self());
}

static void unlock(void) {
    STORE(holder, (pthread_t)0);
    pthread_mutex_unlock(&mutex);
}

/* False for the recorders' own blocks. Also after a long wait: malloc's caller may have a lock,
 * such as the loader's, that the holder's own malloc needs. Losing an event is better than a
 * deadlock. */
static bool lock_inside_malloc(int64_t longest_wait_ns) {
    if (pthread_equal(LOAD(holder), pthread_self())) return false;
    for (int64_t deadline = 0; pthread_mutex_trylock(&mutex) != 0;) {
        if (!deadline)
            deadline = mp_os_now_ns() + longest_wait_ns;
        else if (mp_os_now_ns() > deadline)
            return false;
        nanosleep(&(struct timespec){0, 1000}, NULL);
    }
    STORE(holder, pthread_self());
    return true;
}

static uint32_t remember_span(running_trace *trace, PyThreadState *thread, uint32_t span) {
    if (span != MP_NO_INDEX) {
        trace->latest[thread->id % REMEMBERED_THREADS].thread_id = thread->id;
        trace->latest[thread->id % REMEMBERED_THREADS].span = span;
    }
    return span;
}

static uint32_t current_span(running_trace *trace, PyThreadState *thread) {
    if (!thread || trace->recorder->spans.count == 1) return 0;
    if (!mp_attached_thread() || thread->interp != PyInterpreterState_Main()) {
        unsigned at = thread->id % REMEMBERED_THREADS;
        return trace->latest[at].thread_id == thread->id ? trace->latest[at].span : 0;
    }
    PyObject *number = NULL;
    PyContextVar_Get(trace->current_span, NULL, &number);
    uint32_t span = number ? (uint32_t)PyLong_AsUnsignedLongMask(number) : 0;
    Py_XDECREF(number);
    return remember_span(trace, thread, span);
}

/* Neither call needs an attached thread. A detached one's state is its own until finalisation. */
static PyThreadState *own_thread(void) {
    if (!reads_stacks) return NULL;
    PyThreadState *attached = mp_attached_thread();
    return attached ? attached : PyGILState_GetThisThreadState();
}

static void begin_stack(mp_call_stack *stack, bool is_native) {
    stack->places[0] = MP_NATIVE_PLACE;
    stack->depth = is_native;
    stack->shortened = false;
}

/* A library's own thread works for the Python line that is waiting for it. */
static void read_stack(mp_recorder *recorder, PyThreadState *thread, bool is_native,
                       mp_call_stack *stack) {
    static int64_t next_look_ns;
    begin_stack(stack, is_native);
    if (thread) mp_read_python_stack(thread, &recorder->places, stack);
    if (thread || !reads_stacks) return;
    int64_t start_ns = mp_os_now_ns();
    bool is_due = start_ns >= next_look_ns;
    if (is_due) mp_threads_look(false);
    mp_threads_read_stack(&recorder->places, stack);
    if (is_due)
        next_look_ns =
            start_ns +
            (int64_t)mp_min(WORK_PER_LOOK * (size_t)(mp_os_now_ns() - start_ns), LONGEST_LOOK_NS);
}

/* With the lock held. A NULL block is a refusal. */
static void record(const mp_backend *backend, void *block, mp_amount amount, size_t old_size,
                   bool is_native) {
    PyThreadState *thread = own_thread();
    for (running_trace *trace = running; trace < running + running_count; trace++) {
        mp_recorder *recorder = trace->recorder;
        uint32_t span = current_span(trace, thread);
        if (span == MP_NO_INDEX) continue;
        mp_call_stack stack;
        read_stack(recorder, thread, is_native, &stack);
        if (block) {
            count_recorded(block, 1);
            mp_recorder_allocated(recorder, backend, (uintptr_t)block, amount, old_size, &stack,
                                  span);
        } else {
            mp_recorder_refused(recorder, backend, amount.bytes, &stack);
        }
    }
}

/* Returns the size with which the block was recorded, or 0. */
static size_t forget(void *block) {
    size_t size = 0;
    for (unsigned at = 0; at < running_count; at++)
        if (mp_recorder_freed(running[at].recorder, (uintptr_t)block, &size))
            count_recorded(block, -1);
    return size;
}

static MP_NEVER_INLINE void record_array(const mp_backend *backend, void *block, size_t size,
                                         size_t old_size, bool is_tiny) {
    lock();
    bool samples = is_tiny && running_count == 1 && running->may_sample;
    record(backend, block, samples ? mp_sampler_take(&sampler, size) : (mp_amount){1, size},
           old_size, false);
    unlock();
}

static void on_array(const mp_backend *backend, void *block, size_t size, size_t old_size) {
    bool is_tiny = size < MP_TINY_BLOCK && !old_size && backend == host;
    if (!is_tiny || !mp_sampler_skips(&sampler, size))
        record_array(backend, block, size, old_size, is_tiny);
}

static void on_refusal(const mp_backend *backend, size_t size) {
    lock();
    record(backend, NULL, (mp_amount){1, size}, 0, false);
    unlock();
}

static void on_array_freed(const mp_backend *backend, void *block) {
    if (!LOAD(*recorded_like(block))) return;
    lock();
    forget(block);
    unlock();
}

/* Slight growth goes unreported, so a resize is measured from the size that was last recorded. */
static MP_THREAD_LOCAL size_t last_freed_size;

static void on_native(void *block, size_t size, size_t old_size) {
    int error = errno;
    if (old_size && last_freed_size) old_size = last_freed_size;
    if (lock_inside_malloc(LONGEST_WAIT_NS)) {
        record(host, block, (mp_amount){1, size}, old_size, true);
        unlock();
    }
    errno = error;
}

static void on_native_freed(void *block) {
    int error = errno;
    last_freed_size = 0;
    if (LOAD(*recorded_like(block)) && lock_inside_malloc(LONGEST_WAIT_NS)) {
        last_freed_size = forget(block);
        unlock();
    }
    errno = error;
}

static const mp_observer observer = {.allocated = on_array,
                                     .freed = on_array_freed,
                                     .refused = on_refusal,
                                     .native_allocated = on_native,
                                     .native_freed = on_native_freed};

void mp_trace_estimated(void *block, size_t size) {
    int error = errno;
    if (LOAD(is_any_running) && !mp_malloc_is_inside_pool() &&
        lock_inside_malloc(LONGEST_ESTIMATE_WAIT_NS)) {
        for (running_trace *trace = running; trace < running + running_count; trace++) {
            mp_call_stack stack;
            read_stack(trace->recorder, own_thread(), false, &stack);
            count_recorded(block, 1);
            mp_recorder_estimated(trace->recorder, (uintptr_t)block, size, &stack);
        }
        unlock();
    }
    errno = error;
}

static MP_NEVER_INLINE void forget_estimate(void *block) {
    int error = errno;
    if (LOAD(is_any_running) && !mp_malloc_is_inside_pool() &&
        lock_inside_malloc(LONGEST_ESTIMATE_WAIT_NS)) {
        forget(block);
        unlock();
    }
    errno = error;
}

void mp_trace_estimate_freed(void *block) {
    if (!MP_LIKELY(!LOAD(*recorded_like(block)))) forget_estimate(block);
}

/* The gaps are random, so that no loop falls in step with them. */
static size_t on_small_picked(void *block) {
    static atomic_size_t picks;
    if (block) mp_trace_estimated(block, MP_SMALL_SAMPLE_BYTES);
    uint64_t random = ++picks * MP_HASH_FACTOR;
    random = (random ^ random >> 32) * MP_HASH_FACTOR >> 32;
    return MP_SMALL_SAMPLE_BYTES / 2 + random % MP_SMALL_SAMPLE_BYTES;
}

static const mp_malloc_watcher small_blocks = {on_small_picked, forget_estimate, recorded};

static void after_fork_in_child(void) {
    mp_threads_initialize();
    STORE(is_any_running, false);
    running_count = 0;
    sampler = (mp_sampler){0};
    mp_observe(NULL);
    unlock();
}

/* Registered after the pools' handlers, so that our lock is taken before theirs, as in events. */
void mp_trace_initialize(void) {
    if (host) return;
    mp_initialize();
    host = mp_host_backend();
    mp_threads_initialize();
    pthread_atfork(lock, unlock, after_fork_in_child);
}

void mp_trace_stop_reading_stacks(void) {
    lock();
    reads_stacks = false;
    unlock();
}

static uint64_t now_ns(void) {
    return (uint64_t)mp_os_now_ns();
}
static size_t reserved_bytes(const void *backend) {
    return mp_device_reserved_bytes(backend);
}

mp_recorder *mp_trace_create(void) {
    return mp_recorder_create((mp_recorder_hooks){now_ns, reserved_bytes, host});
}

static running_trace *find_running(const mp_recorder *recorder) {
    for (unsigned at = 0; at < running_count; at++)
        if (running[at].recorder == recorder) return &running[at];
    return NULL;
}

/* Only a trace that runs alone samples. This comes before any other starts, and before it stops. */
static void stop_sampling(void) {
    mp_amount skipped = mp_sampler_pause(&sampler);
    if (skipped.count && running_count == 1) mp_recorder_count(running->recorder, host, skipped);
}

bool mp_trace_start(mp_recorder *recorder, PyObject *span_variable, bool may_sample) {
    mp_watch_arenas();
    mp_malloc_watch(&small_blocks);
    lock();
    stop_sampling();
    bool has_room = running_count < MP_MAX_RUNNING_TRACES;
    if (has_room)
        running[running_count++] = (running_trace){
            .recorder = recorder, .current_span = span_variable, .may_sample = may_sample};
    STORE(is_any_running, true);
    mp_observe(&observer);
    unlock();
    return has_room;
}

void mp_trace_stop(mp_recorder *recorder) {
    lock();
    running_trace *trace = find_running(recorder);
    if (trace) {
        stop_sampling();
        *trace = running[--running_count];
        mp_recorder_finish(recorder);
    }
    STORE(is_any_running, running_count > 0);
    if (trace && !running_count) memset(recorded, 0, sizeof recorded);
    if (!running_count) mp_observe(NULL);
    unlock();
}

void mp_trace_destroy(mp_recorder *recorder) {
    mp_trace_stop(recorder);
    mp_recorder_destroy(recorder);
}

static void copy_label(mp_text *text, const void *label) {
    mp_text_put(text, label);
}

uint32_t mp_trace_open_span(mp_recorder *recorder, uint32_t parent, uint64_t key,
                            const char *label) {
    lock();
    running_trace *trace = find_running(recorder);
    uint32_t span = trace ? mp_spans_open(&recorder->spans, parent) : MP_NO_INDEX;
    if (span != MP_NO_INDEX) remember_span(trace, PyThreadState_Get(), span);
    if (span != MP_NO_INDEX && label) {
        mp_span *opened = &recorder->spans.items[span];
        opened->label = mp_labels_number(&recorder->span_labels, key << 1, copy_label, label);
        opened->start_ns = now_ns() - recorder->start_ns;
    }
    unlock();
    return span;
}

void mp_trace_close_span(mp_recorder *recorder, uint32_t span) {
    lock();
    if (find_running(recorder) && span < recorder->spans.count) {
        mp_spans_close(&recorder->spans, span);
        recorder->spans.items[span].end_ns = now_ns() - recorder->start_ns;
    }
    unlock();
}

uint32_t mp_trace_allocating_span(mp_recorder *recorder, uintptr_t address) {
    lock();
    const mp_live_block *block = mp_table_find(&recorder->blocks, sizeof *block, address);
    uint32_t span = block ? block->span : MP_NO_INDEX;
    unlock();
    return span;
}

bool mp_trace_is_running(void) {
    return is_any_running;
}

void mp_trace_visit(void (*visit)(const mp_running *)) {
    lock();
    mp_running traces = {.count = running_count, .reads_stacks = reads_stacks};
    for (unsigned at = 0; at < running_count; at++)
        traces.recorders[at] = running[at].recorder;
    visit(&traces);
    unlock();
}

void mp_trace_note_peak_resident(mp_recorder *recorder, size_t bytes) {
    lock();
    if (!recorder->earlier_peak_resident) recorder->earlier_peak_resident = bytes;
    if (bytes > recorder->earlier_peak_resident && find_running(recorder))
        recorder->peak_resident = mp_max(recorder->peak_resident, bytes);
    unlock();
}

mp_progress mp_trace_progress(mp_recorder *recorder) {
    lock();
    mp_progress progress = {recorder->spans.count + recorder->resident_now.sequence, 0};
    for (uint32_t id = 0; id < recorder->device_count; id++) {
        progress.events += recorder->devices[id]->now.sequence;
        progress.peak_bytes += recorder->devices[id]->peak.live;
    }
    progress.events += recorder->holdings.peak_number;
    progress.peak_bytes = mp_max(progress.peak_bytes, recorder->holdings.peak_bytes);
    unlock();
    return progress;
}

void mp_trace_snapshot(mp_recorder *recorder, mp_text *text) {
    lock();
    mp_write_snapshot(recorder, text);
    unlock();
}
