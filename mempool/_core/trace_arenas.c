#include "trace_observer.h"

#include "trace_arenas.h"

/* The interpreter's frames come from the same allocator, in smaller pieces. */
#define SMALLEST_ARENA (256 * MP_KIB)

static PyObjectArenaAllocator next;

static void *allocate(void *context, size_t size) {
    void *arena = next.alloc(context, size);
    if (arena && size >= SMALLEST_ARENA) mp_trace_estimated(arena, size);
    return arena;
}

static void release(void *context, void *arena, size_t size) {
    if (size >= SMALLEST_ARENA) mp_trace_estimate_freed(arena);
    next.free(context, arena, size);
}

/* Free-threaded Python has no arenas. */
void mp_watch_arenas(void) {
    if (next.alloc) return;
    PyObject_GetArenaAllocator(&next);
#ifndef Py_GIL_DISABLED
    PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){next.ctx, allocate, release});
#else
    (void)allocate, (void)release;
#endif
}
