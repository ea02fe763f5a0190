#include "python_frames.h"

#include "call_site.h"

#include <pthread.h>

#include "attached_thread.h"
#include "core/table.h"
#include "host/host.h"

enum { FRAMES = 16 };

/* A thread's frames cannot change while it is here. But without the GIL its state may have been
 * freed, as a daemon's is at exit. The main thread frees its own. */
static PyThreadState *main_state;
static pthread_t main_thread;

static uint64_t python_call_site(void) {
    PyThreadState *thread = mp_attached_thread();
    if (!thread && pthread_equal(pthread_self(), main_thread) &&
        PyGILState_GetThisThreadState() == main_state)
        thread = main_state;
    uint64_t site = 0;
    python_frame *frame = thread ? INNERMOST(thread) : NULL;
    for (int depth = 0; frame && depth < FRAMES; depth++, frame = CALLER(frame))
        site = (site + PLACE(frame)) * MP_HASH_FACTOR;
    return site;
}

void mp_report_python_call_sites(void) {
    /* The oldest state is the main thread's. */
    if (!PyThreadState_Next(PyThreadState_Get())) main_state = PyThreadState_Get();
    main_thread = pthread_self();
    mp_host_set_call_site_reader(python_call_site);
}
