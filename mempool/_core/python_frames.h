/* The interpreter's private frames. From 3.11 the public calls build an object for each frame,
 * which is slow, and can start a garbage collection inside an allocator. Include this first. */
#ifndef MP_PYTHON_FRAMES_H
#define MP_PYTHON_FRAMES_H

#define Py_BUILD_CORE_MODULE
#include <Python.h>

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

/* CODE reads only the frame, which may be a copy. */
#if PY_VERSION_HEX >= 0x030E0000
#define CODE(frame) ((PyCodeObject *)((frame)->f_executable.bits & ~(uintptr_t)3))
#elif PY_VERSION_HEX >= 0x030D0000
#define CODE(frame) ((PyCodeObject *)(frame)->f_executable)
#else
#define CODE(frame) ((frame)->f_code)
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define INNERMOST(thread) ((thread)->current_frame)
#define PLACE(frame) \
    ((uintptr_t)(frame)->instr_ptr) /* one for each instruction; reads only the frame */
#elif PY_VERSION_HEX >= 0x030B0000
#define INNERMOST(thread) ((thread)->cframe->current_frame)
#define PLACE(frame) ((uintptr_t)(frame)->prev_instr)
#else
#define INNERMOST(thread) ((thread)->frame)
#define PLACE(frame) ((uintptr_t)(frame)->f_code + ((uintptr_t)(frame)->f_lasti << 32))
#endif

#if PY_VERSION_HEX >= 0x030B0000
typedef _PyInterpreterFrame python_frame;
#define CALLER(frame) ((frame)->previous)
#else
typedef PyFrameObject python_frame;
#define CALLER(frame) ((frame)->f_back)
#endif

#endif
