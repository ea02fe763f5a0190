/* What the two readers of stacks share. They read the interpreter's records and call none of its
 * functions, since they run without the GIL. Include this first. */
#ifndef MP_TRACE_FRAMES_H
#define MP_TRACE_FRAMES_H

#include "python_frames.h"

#include "trace/labels.h"
#include "trace/sites.h"
#include "trace/system.h"
#include "trace_places.h"

static inline uint64_t mp_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * MP_HASH_FACTOR;
    return hash ^ hash >> 32;
}

/* Whether the frame only marks a call from C, and may have no code. */
static inline bool mp_is_entry_frame(const python_frame *frame) {
#if PY_VERSION_HEX >= 0x030E0000
    return frame->owner >= FRAME_OWNED_BY_INTERPRETER;
#elif PY_VERSION_HEX >= 0x030C0000
    return frame->owner == FRAME_OWNED_BY_CSTACK;
#else
    return false;
#endif
}

/* The frame's instruction, or a negative number if it has not begun. `code` is its code, or a copy
 * of that. */
static inline int mp_instruction_of(python_frame *frame, const PyCodeObject *code) {
#if PY_VERSION_HEX >= 0x030B0000
    uintptr_t first = (uintptr_t)CODE(frame) + offsetof(PyCodeObject, co_code_adaptive);
#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
    /* A thread has its own copy of the instructions, in a list that others replace and free. */
    if (frame->tlbc_index &&
        !mp_peek(&first, &code->co_tlbc->entries[frame->tlbc_index], sizeof first))
        return -1;
#endif
    int instruction = (int)((intptr_t)(PLACE(frame) - first) / (intptr_t)sizeof(_Py_CODEUNIT));
    bool has_begun =
        frame->owner == FRAME_OWNED_BY_GENERATOR || instruction >= code->_co_firsttraceable;
    return has_begun ? instruction : -1;
#else
    return frame->f_lasti;
#endif
}

/* Adds a caller to the stack, whose places from `first` on are frames. False once it is full. */
static inline bool mp_push_place(mp_call_stack *stack, unsigned first, uint32_t place) {
    if (stack->depth == MP_MAX_STACK_DEPTH) {
        stack->shortened = true;
        return false;
    }
    if (place != MP_NO_INDEX) {
        stack->places[stack->depth++] = place;
    } else { /* Its callers take the charge. */
        stack->depth = first;
        stack->shortened = true;
    }
    return true;
}

#endif
