#include "trace_frames.h"

#include "trace_threads.h"

#include "os/os.h"

enum { MOST_THREADS = 256, FRAMES_COMPARED = 16, MOST_FRAMES = 2 * MP_MAX_STACK_DEPTH };
enum { BRIEF_RUN_NS = 800000 };

typedef struct {
    PyThreadState *state;
    unsigned long id; /* the kernel's, or 0 */
    uint64_t cpu_ns, position, moved_at;
    bool is_waiting;
    /* These are as of close looks. */
    uint64_t close_cpu_ns, ran_ns, stayed_since;
    size_t faults;
} watched_thread;

typedef struct {
    uint32_t file[MP_LONGEST_NAME], function[MP_LONGEST_NAME];
    uint8_t *line_table;
} code_copy;

static PyInterpreterState *interpreter;
static watched_thread threads[MOST_THREADS], *at_work;
static unsigned thread_count;
static uint64_t look_count;
static size_t process_faults;
static code_copy copy;

/* The frames of the stay `described_stay`, as labels that each end in a zero byte. */
static mp_text described;
static uint64_t described_stay, failed_look;

#define PEEK(to, from) ((from) && mp_peek(&(to), from, sizeof(to)))
#define IS_OF_TYPE(object, type) (((PyObject *)&(object))->ob_type == &(type))

void mp_threads_initialize(void) {
    if (!interpreter) interpreter = PyInterpreterState_Main();
    thread_count = 0;
    at_work = NULL;
    described_stay = 0;
}

/* ---- Copies ---- */

static python_frame *innermost_frame(const PyThreadState *state) {
#if PY_VERSION_HEX >= 0x030B0000 && PY_VERSION_HEX < 0x030D0000
    _PyCFrame call;
    return PEEK(call, state->cframe) ? call.current_frame : NULL;
#else
    return INNERMOST(state);
#endif
}

static bool copy_name(PyObject *string, uint32_t *points, mp_name *name) {
    PyASCIIObject head;
    if (!PEEK(head, string) || !IS_OF_TYPE(head, PyUnicode_Type) || !head.state.compact)
        return false;
    *name = (mp_name){points, mp_min((size_t)head.length, MP_LONGEST_NAME), head.state.kind};
    size_t start = head.state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
    return (name->width == 1 || name->width == 2 || name->width == 4) &&
           mp_peek(points, (char *)string + start, name->length * name->width);
}

static bool copy_code(python_frame *frame, PyCodeObject *code) {
    PyCodeObject *original = CODE(frame);
    return PEEK(*code, original) && IS_OF_TYPE(*code, PyCode_Type);
}

static bool copy_place(const PyCodeObject *code, mp_place *place) {
    PyVarObject head;
    if (!PEEK(head, code->co_linetable) || !IS_OF_TYPE(head, PyBytes_Type)) return false;
    /* An instruction's entry is short, so the start of a huge table is enough. */
    size_t length = mp_min((size_t)head.ob_size, mp_min(32 * (place->instruction + 1ul), MP_MIB));
    uint8_t *table = mp_trace_grow(copy.line_table, length);
    if (!table) return false;
    copy.line_table = table;
    place->line_table = table;
    place->table_length = length;
    place->first_line = code->co_firstlineno;
    return mp_peek(table, (char *)code->co_linetable + offsetof(PyBytesObject, ob_sval), length) &&
           copy_name(code->co_filename, copy.file, &place->file) &&
           copy_name(code->co_name, copy.function, &place->function);
}

/* ---- Who is at work ---- */

/* A hash of the innermost frames; 0 if there are none. */
static uint64_t position_of(python_frame *next) {
    uint64_t hash = 0;
    python_frame frame;
    for (int depth = 0; depth < FRAMES_COMPARED && PEEK(frame, next); depth++) {
        hash = mp_mix(hash, PLACE(&frame)) | 1;
        next = CALLER(&frame);
    }
    return hash;
}

static bool is_waiting(python_frame *innermost) {
    static const char *const files[] = {"/threading.py", "/queue.py",       "/selectors.py",
                                        "/socket.py",    "/connection.py",  "/futures/thread.py",
                                        "/heartbeat.py", "/parentpoller.py"};
    python_frame frame;
    PyCodeObject code;
    mp_name file;
    if (!PEEK(frame, innermost) || mp_is_entry_frame(&frame) || !copy_code(&frame, &code) ||
        !copy_name(code.co_filename, copy.file, &file))
        return true;
    for (size_t at = 0; file.width == 1 && at < sizeof files / sizeof *files; at++) {
        size_t length = strlen(files[at]);
        const char *end = (const char *)file.points + file.length;
        if (length <= file.length && memcmp(end - length, files[at], length) == 0) return true;
    }
    return false;
}

static void follow(watched_thread *thread, const PyThreadState *state) {
    uint64_t cpu_ns = mp_thread_cpu_ns(thread->id);
    if (cpu_ns && cpu_ns == thread->cpu_ns) return;
    thread->cpu_ns = cpu_ns;
    python_frame *innermost = innermost_frame(state);
    uint64_t position = position_of(innermost);
    if (position == thread->position) return;
    thread->position = position;
    thread->moved_at = look_count;
    thread->stayed_since = look_count;
    thread->is_waiting = is_waiting(innermost);
}

/* Puts the thread's record at `at`. Those from there up to `*end` are yet to be seen. */
static watched_thread *find_thread(unsigned at, unsigned *end, PyThreadState *address,
                                   unsigned long id) {
    unsigned found = at;
    while (found < *end && (threads[found].state != address || threads[found].id != id))
        found++;
    if (found == *end) {
        found = (unsigned)mp_min(found, MOST_THREADS - 1);
        *end = found + 1;
        threads[found] = (watched_thread){address, id, .is_waiting = true};
    }
    watched_thread thread = threads[found];
    threads[found] = threads[at];
    threads[at] = thread;
    return &threads[at];
}

static void follow_all(void) {
    unsigned end = thread_count;
    PyThreadState state;
    PyThreadState *next = PyInterpreterState_ThreadHead(interpreter); /* reads one field */
    for (thread_count = 0; thread_count < MOST_THREADS; thread_count++, next = state.next) {
        if (!PEEK(state, next) || state.interp != interpreter) break;
#if PY_VERSION_HEX >= 0x030B0000
        unsigned long id = state.native_thread_id;
#else
        unsigned long id = 0;
#endif
        follow(find_thread(thread_count, &end, next, id), &state);
    }
}

/* Returns the thread's new faults. One that ran and then slept may be in another call by now. */
static size_t look_closely(watched_thread *thread) {
    thread->ran_ns = thread->cpu_ns - thread->close_cpu_ns;
    thread->close_cpu_ns = thread->cpu_ns;
    if (!thread->ran_ns) return 0;
    size_t before = thread->faults;
    mp_thread_status status = mp_read_thread_status(thread->id);
    thread->faults = status.faults;
    if (!status.is_runnable) thread->stayed_since = look_count;
    return mp_excess(status.faults, before);
}

static watched_thread *most_faulting(void) {
    size_t all = mp_os_process_faults();
    size_t most = (all - process_faults) / 4;
    watched_thread *found = NULL;
    process_faults = all;
    for (watched_thread *thread = threads; thread < threads + thread_count; thread++) {
        size_t faults = look_closely(thread);
        if (faults <= most) continue;
        most = faults;
        found = thread;
    }
    return found;
}

/* Of those that moved at the same look, the oldest thread comes last in the list, and wins. */
static watched_thread *last_moved(void) {
    watched_thread *found = NULL;
    for (watched_thread *thread = threads; thread < threads + thread_count; thread++)
        if (!thread->is_waiting && (!found || thread->moved_at >= found->moved_at)) found = thread;
    return found;
}

bool mp_threads_look(bool is_close) {
    static uint64_t last_close_look;
    uint64_t previous = last_close_look;
    look_count++;
    if (is_close) last_close_look = look_count;
    follow_all();
    at_work = is_close ? most_faulting() : NULL;
    if (!at_work) at_work = last_moved();
    return at_work && at_work->stayed_since <= previous && at_work->ran_ns <= BRIEF_RUN_NS;
}

uint64_t mp_threads_stay(void) {
    return at_work ? mp_mix(at_work->stayed_since, (uintptr_t)at_work->state) | 1 : 0;
}

/* ---- Its stack ---- */

static bool describe_frames(python_frame *next) {
    python_frame frame;
    for (int depth = 0; next && depth < MOST_FRAMES; depth++, next = CALLER(&frame)) {
        PyCodeObject code;
        if (!PEEK(frame, next)) return false;
        if (mp_is_entry_frame(&frame)) continue;
        if (!copy_code(&frame, &code)) return false;
        mp_place place = {.instruction = mp_instruction_of(&frame, &code)};
        if (place.instruction < 0) continue;
        if (!copy_place(&code, &place)) return false;
        mp_write_place(&described, &place);
        mp_text_add(&described, "", 1);
    }
    return !described.failed;
}

/* A stack that changed while it was read may be a mixture of two. */
static bool describe_stay(void) {
    PyThreadState state;
    described.length = 0;
    described.failed = false;
    return PEEK(state, at_work->state) && describe_frames(innermost_frame(&state)) &&
           PEEK(state, at_work->state) && position_of(innermost_frame(&state)) == at_work->position;
}

static void copy_label(mp_text *text, const void *label) {
    mp_text_put(text, label);
}

bool mp_threads_read_stack(mp_labels *places, mp_call_stack *stack) {
    if (!at_work) return false;
    if (described_stay != mp_threads_stay() && failed_look != look_count) {
        described_stay = describe_stay() ? mp_threads_stay() : 0;
        if (!described_stay) failed_look = look_count;
    }
    if (described_stay != mp_threads_stay()) return false;
    unsigned first = stack->depth;
    for (size_t at = 0; at < described.length; at++) {
        const char *label = described.bytes + at;
        uint64_t key = 0;
        for (; described.bytes[at]; at++)
            key = mp_mix(key, (uint8_t)described.bytes[at]);
        if (!mp_push_place(stack, first, mp_labels_number(places, key, copy_label, label))) break;
    }
    return true;
}
