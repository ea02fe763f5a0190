#include "replay_handler.h"

#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

#include "replay/pages.h"

#define CAPSULE_NAME "mem_handler"
#define POOL_HANDLER_NAME "mempool"
#define HANDLER_NAME "mempool.planned"

/* Zeros from here up are often barely touched. The pool can leave them unbacked, where an arena
 * would have to fill them. */
#define SMALLEST_LAZY_ZEROS (32 * MP_MIB)

typedef struct {
    PyDataMem_Handler handler;
    mp_replay *replay;
    mp_pool *pool;
    mp_source source;
} route;

static void *lease_arena(void *pool, size_t size, void **receipt) {
    void *start = mp_alloc(pool, size);
    if (start) {
        *receipt = pool;
        mp_pool_retain(pool);
    }
    return start;
}

static void give_arena_back(void *pool, void *start) {
    mp_free(pool, start);
    mp_pool_release(pool);
}

static void *noted(route *to, size_t ticket, void *block) {
    if (block && ticket != MP_NO_TICKET) mp_replay_note(to->replay, ticket, block);
    return block;
}

static void *noted_new(route *to, size_t ticket, void *block, size_t size) {
    if (block && ticket != MP_NO_TICKET) mp_prepare_to_count_pages(block, size);
    return noted(to, ticket, block);
}

static void *planned_malloc(void *context, size_t size) {
    route *to = context;
    size_t ticket;
    void *block = mp_replay_take(to->replay, &to->source, size, &ticket);
    return block ? block : noted_new(to, ticket, mp_alloc(to->pool, size), size);
}

static void *planned_calloc(void *context, size_t count, size_t item_size) {
    route *to = context;
    size_t size, ticket;
    if (__builtin_mul_overflow(count, item_size, &size)) return NULL;
    const mp_source *source = size < SMALLEST_LAZY_ZEROS ? &to->source : NULL;
    void *block = mp_replay_take(to->replay, source, size, &ticket);
    return block ? memset(block, 0, size)
                 : noted_new(to, ticket, mp_alloc_zeroed(to->pool, size), size);
}

/* This may run without the GIL. */
static void *planned_realloc(void *context, void *block, size_t size) {
    route *to = context;
    if (!block) return planned_malloc(to, size);
    size_t ticket;
    size_t capacity = mp_replay_resizing(to->replay, block, &ticket);
    if (!capacity)
        return mp_resize(to->pool, &block, size) == MP_OK ? noted(to, ticket, block) : NULL;
    void *moved = mp_alloc(to->pool, size);
    if (!moved) return NULL;
    memcpy(moved, block, mp_min(size, capacity));
    mp_replay_give(to->replay, block);
    return noted(to, ticket, moved);
}

static void planned_free(void *context, void *block, size_t size) {
    route *to = context;
    mp_request *request =
        size < MP_SMALLEST_SPARSE ? NULL : mp_replay_request_of(to->replay, block);
    if (request && request->plannable)
        request->sparse = mp_has_unwritten_pages(block, request->size);
    if (block && !mp_replay_give(to->replay, block)) mp_free(to->pool, block);
}

int mp_replay_handler_load(void) {
    return PyArray_API ? 0 : _import_array();
}

static void destroy_handler(PyObject *capsule) {
    route *to = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    mp_replay_release(to->replay);
    mp_pool_release(to->pool);
    PyMem_RawFree(to);
}

PyObject *mp_replay_handler_new(mp_replay *replay, mp_pool *pool) {
    route *to = PyMem_RawMalloc(sizeof *to);
    if (!to) return PyErr_NoMemory();
    *to = (route){
        {HANDLER_NAME, 1, {to, planned_malloc, planned_calloc, planned_realloc, planned_free}},
        replay,
        pool,
        {lease_arena, give_arena_back, pool, mp_shed_pages}};
    PyObject *capsule = PyCapsule_New(to, CAPSULE_NAME, destroy_handler);
    if (!capsule) {
        PyMem_RawFree(to);
        return NULL;
    }
    mp_replay_retain(replay);
    mp_pool_retain(pool);
    return capsule;
}

mp_pool *mp_replay_handler_pool_in_use(mp_pool *otherwise) {
    PyObject *capsule = PyDataMem_GetHandler();
    if (!capsule) return NULL;
    PyDataMem_Handler *handler = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    Py_DECREF(capsule); /* the context still holds it */
    if (!handler) return NULL;
    if (handler->allocator.malloc == planned_malloc) return ((route *)handler)->pool;
    return strcmp(handler->name, POOL_HANDLER_NAME) == 0 ? handler->allocator.ctx : otherwise;
}
