/* Whether the caller holds the GIL. PyGILState_Check always says so once a subinterpreter exists.
 */
#ifndef MP_ATTACHED_THREAD_H
#define MP_ATTACHED_THREAD_H

#include <Python.h>
#include <stdbool.h>

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

/* Before 3.12 the "current" thread state is that of whichever thread holds the GIL. */
static inline PyThreadState *mp_attached_thread(void) {
    PyThreadState *thread = PyThreadState_GetUnchecked();
    bool is_ours = PY_VERSION_HEX >= 0x030C0000 || thread == PyGILState_GetThisThreadState();
    return is_ours ? thread : NULL;
}

#endif
