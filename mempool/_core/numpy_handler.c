#include "numpy_handler.h"

#define NPY_TARGET_VERSION NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>
#include <stdatomic.h>

#include "attached_thread.h"
#include "os/os.h"

#define CAPSULE_NAME "mem_handler"
#define HANDLER_NAME "mempool"

/* The size that NumPy passes to `free` can be wrong, so the pool takes it as a hint. */

static void *pool_malloc(void *pool, size_t size) {
    return mp_alloc(pool, size);
}

static void *pool_calloc(void *pool, size_t count, size_t item_size) {
    size_t size;
    return __builtin_mul_overflow(count, item_size, &size) ? NULL : mp_alloc_zeroed(pool, size);
}

static void *pool_realloc(void *pool, void *block, size_t size) {
    if (!block) return mp_alloc(pool, size);
    return mp_resize(pool, &block, size) == MP_OK ? block : NULL;
}

/* False if the block is not the pool's. Only an extension that frees an array's data can free it
 * twice. */
static inline bool free_if_ours(void *pool, void *block, size_t size) {
    mp_status status = block ? mp_free_sized(pool, block, size) : MP_OK;
    if (status == MP_NOT_LIVE) mp_os_abort(MP_BAD_FREE_MESSAGE);
    return status == MP_OK;
}

static void pool_free(void *pool, void *block, size_t size) {
    free_if_ours(pool, block, size);
}

/* A driver's pool may wait for the device, whose host callbacks need the GIL. */
#define WITHOUT_GIL(statement)                                                    \
    do {                                                                          \
        PyThreadState *state = mp_attached_thread() ? PyEval_SaveThread() : NULL; \
        statement;                                                                \
        if (state) PyEval_RestoreThread(state);                                   \
    } while (0)

static void *pinned_malloc(void *pool, size_t size) {
    void *block;
    WITHOUT_GIL(block = pool_malloc(pool, size));
    return block;
}

static void *pinned_calloc(void *pool, size_t count, size_t item_size) {
    void *block;
    WITHOUT_GIL(block = pool_calloc(pool, count, item_size));
    return block;
}

static void *pinned_realloc(void *pool, void *block, size_t size) {
    WITHOUT_GIL(block = pool_realloc(pool, block, size));
    return block;
}

static void pinned_free(void *pool, void *block, size_t size) {
    if (block) mp_free_without_waiting(pool, block, 0);
}

int mp_numpy_load(void) {
    return PyArray_API ? 0 : _import_array();
}

static void destroy_handler(PyObject *capsule) {
    PyDataMem_Handler *handler = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    if (handler->allocator.free == pinned_free)
        WITHOUT_GIL(mp_pool_release(handler->allocator.ctx));
    else
        mp_pool_release(handler->allocator.ctx);
    PyMem_RawFree(handler);
}

PyObject *mp_numpy_new_handler(mp_pool *pool, bool pinned) {
    PyDataMem_Handler *handler = PyMem_RawMalloc(sizeof *handler);
    if (!handler) return PyErr_NoMemory();
    *handler = (PyDataMem_Handler){
        HANDLER_NAME, 1, {pool, pool_malloc, pool_calloc, pool_realloc, pool_free}};
    if (pinned)
        handler->allocator =
            (PyDataMemAllocator){pool, pinned_malloc, pinned_calloc, pinned_realloc, pinned_free};
    PyObject *capsule = PyCapsule_New(handler, CAPSULE_NAME, destroy_handler);
    if (capsule)
        mp_pool_retain(pool);
    else
        PyMem_RawFree(handler);
    return capsule;
}

PyObject *mp_numpy_set_handler(PyObject *handler) {
    return PyDataMem_SetHandler(handler);
}

/* Setting a handler reaches one context only. To reach every thread we repoint the capsule of
 * NumPy's default handler, which older arrays refer to as well. From then on that capsule frees
 * two kinds of block, told apart by address, so it can never be pointed back: `uninstalled`
 * stands in for the original. */

static PyDataMemAllocator original;
static PyDataMem_Handler installed, uninstalled;

/* The capsule's pointer is a plain word, and without a GIL nothing else orders its readers. They
 * reach the handler through it, but not `original`: this pairs with the fence in installing. */
static const PyDataMemAllocator *published_original(void) {
    atomic_thread_fence(memory_order_acquire);
    return &original;
}

#define CALL_ORIGINAL(function, ...) \
    published_original()->function(published_original()->ctx, __VA_ARGS__)

static void *original_malloc(void *pool, size_t size) {
    return CALL_ORIGINAL(malloc, size);
}

static void *original_calloc(void *pool, size_t count, size_t item_size) {
    return CALL_ORIGINAL(calloc, count, item_size);
}

/* This may run without the GIL, where only the original's `realloc` is safe. */
static void *either_realloc(void *pool, void *block, size_t size) {
    mp_status status = mp_resize(pool, &block, size);
    if (status == MP_FOREIGN) return CALL_ORIGINAL(realloc, block, size);
    return status == MP_OK ? block : NULL;
}

static void either_free(void *pool, void *block, size_t size) {
    if (!free_if_ours(pool, block, size)) CALL_ORIGINAL(free, block, size);
}

int mp_numpy_install(mp_pool *pool) {
    if (!installed.version) {
        PyDataMem_Handler *stock = PyCapsule_GetPointer(PyDataMem_DefaultHandler, CAPSULE_NAME);
        if (!stock) return -1;
        mp_pool_retain(pool);
        original = stock->allocator;
        installed = (PyDataMem_Handler){
            HANDLER_NAME, 1, {pool, pool_malloc, pool_calloc, either_realloc, either_free}};
        uninstalled = *stock;
        uninstalled.allocator = (PyDataMemAllocator){pool, original_malloc, original_calloc,
                                                     either_realloc, either_free};
        atomic_thread_fence(
            memory_order_release); /* NumPy reads the tables through the pointer below. */
    }
    return PyCapsule_SetPointer(PyDataMem_DefaultHandler, &installed);
}

int mp_numpy_uninstall(void) {
    return installed.version ? PyCapsule_SetPointer(PyDataMem_DefaultHandler, &uninstalled) : 0;
}

int mp_numpy_is_installed(void) {
    PyObject *capsule = PyDataMem_GetHandler();
    if (!capsule) return -1;
    void *handler = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    Py_DECREF(capsule);
    return handler ? handler == &installed : -1;
}
