#include "python_frames.h"

#include "interpreter.h"

#include <pthread.h>

#include "attached_thread.h"
#include "core/table.h"
#include "host/host.h"

enum { FRAMES = 16 };

#if PY_VERSION_HEX >> 16 == 0x030B
#define NEED_OPCODE_TABLES
#include <internal/pycore_opcode.h>

/* Once a call has been specialised, it is made by the instruction before. It is the same site. */
static uintptr_t place_of(const python_frame *frame) {
    const _Py_CODEUNIT *instruction = frame->prev_instr;
    bool is_early = _PyOpcode_Deopt[_Py_OPCODE(*instruction)] == PRECALL;
    return (uintptr_t)(instruction + is_early * (1 + _PyOpcode_Caches[PRECALL]));
}
#else
#define place_of PLACE
#endif

/* A thread's frames cannot change while it is here. But without the GIL its state may have been
 * freed, as a daemon's is at exit. The main thread frees its own. */
static PyThreadState *main_state;
static pthread_t main_thread;
static bool has_pending_call; /* only the main thread uses it */

static bool is_main_thread(void) {
    return pthread_equal(pthread_self(), main_thread) && main_state &&
           PyGILState_GetThisThreadState() == main_state;
}

static bool is_among(const void *function, const void **functions, int count) {
    for (int at = 0; at < count; at++)
        if (functions[at] == function) return true;
    return false;
}

/* Only a function's innermost frame counts. Otherwise every path through a recursion would be a new
 * site, and none would ever have credit. */
static uint64_t hash_of_stack(void) {
    PyThreadState *thread = mp_attached_thread();
    if (!thread && is_main_thread()) thread = main_state;
    uint64_t hash = 0;
    python_frame *frame = thread ? INNERMOST(thread) : NULL;
    const void *functions[FRAMES];
    for (int depth = 0; frame && depth < FRAMES; depth++, frame = CALLER(frame)) {
        functions[depth] = CODE(frame);
        if (!is_among(functions[depth], functions, depth))
            hash = (hash + place_of(frame)) * MP_HASH_FACTOR;
    }
    return hash;
}

static int start_janitor(void *unused) {
    has_pending_call = false;
    mp_host_start_janitor();
    return 0;
}

/* Only the main thread can be sure that the interpreter is not finalised under it. */
static void ask_for_janitor(void) {
    if (is_main_thread() && !has_pending_call && Py_IsInitialized())
        has_pending_call = Py_AddPendingCall(start_janitor, NULL) == 0;
}

void mp_introduce_interpreter(void) {
    /* The oldest state is the main thread's. */
    main_state = PyThreadState_Next(PyThreadState_Get()) ? NULL : PyThreadState_Get();
    main_thread = pthread_self();
    has_pending_call = false;
    mp_host_set_stack_reader(hash_of_stack);
    mp_host_set_messenger(ask_for_janitor);
}
