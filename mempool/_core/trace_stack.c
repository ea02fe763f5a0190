/* The only file that knows the interpreter's private frames. From 3.11 the public calls build an
 * object for each frame, which is slow, and can start a garbage collection inside an allocator. */
#define Py_BUILD_CORE_MODULE
#include "trace_stack.h"

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define INNERMOST(thread) ((thread)->current_frame)
#define CODE(frame) _PyFrame_GetCode(frame)
#elif PY_VERSION_HEX >= 0x030B0000
#define INNERMOST(thread) ((thread)->cframe->current_frame)
#define CODE(frame) ((frame)->f_code)
#else
#define INNERMOST(thread) ((thread)->frame)
#define CODE(frame) ((frame)->f_code)
#endif

#if PY_VERSION_HEX >= 0x030B0000
typedef _PyInterpreterFrame python_frame;
#define CALLER(frame) ((frame)->previous)
#define INSTRUCTION(frame) _PyInterpreterFrame_LASTI(frame)
#define IS_HIDDEN(frame) _PyFrame_IsIncomplete(frame)
#else
typedef PyFrameObject python_frame;
#define CALLER(frame) ((frame)->f_back)
#define INSTRUCTION(frame) ((frame)->f_lasti)
#define IS_HIDDEN(frame) false
#endif

#define OFFSET(frame) (INSTRUCTION(frame) * (int)sizeof(_Py_CODEUNIT))

mp_call_stack mp_read_python_stack(PyThreadState *thread, mp_frame frames[MP_MAX_STACK_DEPTH]) {
    unsigned depth = 0;
    python_frame *frame = INNERMOST(thread);
    for (; frame && depth < MP_MAX_STACK_DEPTH; frame = CALLER(frame))
        if (!IS_HIDDEN(frame))
            frames[depth++] = (mp_frame){CODE(frame), OFFSET(frame)};
    while (frame && IS_HIDDEN(frame)) frame = CALLER(frame);
    return (mp_call_stack){frames, depth, frame != NULL};
}
