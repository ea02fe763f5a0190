/* The C allocation functions, for LD_PRELOAD. They pass every call to the next allocator, which may
 * be the user's own, until a Python process gives them a server. From then on large requests go
 * there, and a block is told by its address. This is a library of its own.
 *
 * Every child loads it, whatever C library the child has. So it is linked against none, which
 * leaves its symbols without versions, and it may use only what both musl and an old glibc have. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "malloc/preload.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "malloc/real_dlsym.h"
#include "malloc/unpooled.h"

#define CALLER __builtin_return_address(0)
#define EXPORTED __attribute__((visibility("default")))

/* The loader tells its caller by the return address, so these must end in a jump. */
#ifdef __clang__
#define ENDS_IN_A_JUMP
#define JUMP __attribute__((musttail)) return
#else
#define ENDS_IN_A_JUMP __attribute__((optimize("O2", "optimize-sibling-calls")))
#define JUMP return
#endif

/* The map is stored before the server, which is acquired before any block is served. So whoever has
 * come by a served block sees both, even with a relaxed load. The threshold only picks a path: a
 * stale one is harmless. The flags, and every function found in this file, are sequentially
 * consistent: threads that race to find one store the same. */
static _Atomic(const mp_malloc_server *) server;
static _Atomic(mp_map_leaf *) page_map;
static atomic_size_t threshold = MP_TELLTALE_SIZE;
static atomic_bool has_deep_binding, is_tuned, next_knows_sizes;

/* ---- The next allocator ---- */

/* Older loaders allocate while they look, and manage if that fails. */
static MP_NEVER_INLINE void *find_function(void *handle, const char *name) {
    static MP_THREAD_LOCAL volatile bool is_looking;
    if (is_looking) return NULL;
    is_looking = true;
    int error = errno;
    void *function = real_dlsym()(handle, name);
    errno = error;
    is_looking = false;
    return function;
}

/* Defines next_NAME, which starts as a function that finds the real one. Every thread finds the
 * same, and it is code, so the order in which they see it does not matter. Loading acquires what a
 * watching function, which may take its place, needs. */
#define NEXT(type, name, parameters, arguments, failure)                     \
    static type find_##name parameters;                                      \
    static type(*_Atomic next_##name) parameters = find_##name;              \
    static type find_##name parameters {                                     \
        type(*function) parameters = find_function(RTLD_NEXT, #name);        \
        if (!function) return failure;                                       \
        atomic_store_explicit(&next_##name, function, memory_order_relaxed); \
        return function arguments;                                           \
    }
#define PASS(name) atomic_load_explicit(&next_##name, memory_order_acquire)

NEXT(void *, malloc, (size_t size), (size), NULL)
NEXT(void *, calloc, (size_t count, size_t size), (count, size), NULL)
NEXT(void *, realloc, (void *block, size_t size), (block, size), NULL)
NEXT(void, free, (void *block), (block), )
NEXT(void *, memalign, (size_t alignment, size_t size), (alignment, size), NULL)
NEXT(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size), NULL)
NEXT(int, posix_memalign, (void **block, size_t alignment, size_t size), (block, alignment, size),
     ENOMEM)
NEXT(size_t, malloc_usable_size, (void *block), (block), 0)
NEXT(int, malloc_trim, (size_t pad), (pad), 0)

/* ---- Allocation. Whatever the pool refuses is passed on too, and errno is then the next's. ----
 */

static MP_ALWAYS_INLINE bool is_large(size_t size) {
    return !MP_LIKELY(size < atomic_load_explicit(&threshold, memory_order_relaxed));
}

static MP_ALWAYS_INLINE bool is_served(const void *block) {
    mp_map_leaf *root = atomic_load_explicit(&page_map, memory_order_relaxed);
    return root && mp_page_map_get(root, block);
}

/* Only the first large request comes here, so that the others are passed straight on. */
static MP_NEVER_INLINE void *go_without_server(void) {
    size_t untouched = MP_TELLTALE_SIZE;
    if (atomic_compare_exchange_strong(&threshold, &untouched, SIZE_MAX)) name_if_unpooled_python();
    return NULL;
}

static MP_ALWAYS_INLINE void *serve(size_t size, size_t alignment, bool zeroed,
                                    const void *caller) {
    const mp_malloc_server *to = server;
    bool is_power_of_two = alignment && !(alignment & (alignment - 1));
    if (!is_large(size) || !is_power_of_two) return NULL;
    return to ? to->allocate(to->pool, size, alignment, zeroed, caller) : go_without_server();
}

static MP_NEVER_INLINE void *malloc_large(size_t size, const void *caller) {
    void *block = serve(size, 1, false, caller);
    return block ? block : PASS(malloc)(size);
}

EXPORTED void *malloc(size_t size) {
    return is_large(size) ? malloc_large(size, CALLER) : PASS(malloc)(size);
}

EXPORTED void *calloc(size_t count, size_t size) {
    size_t total;
    void *block = !__builtin_mul_overflow(count, size, &total) && is_large(total)
                      ? serve(total, 1, true, CALLER)
                      : NULL;
    return block ? block : PASS(calloc)(count, size);
}

static MP_NEVER_INLINE void pass_on_and_note(void *block) {
    const mp_malloc_server *to = server;
    PASS(free)(block);
    if (to) to->note_frees();
}

static MP_ALWAYS_INLINE void release(void *block) {
    if (!MP_LIKELY(!is_served(block))) {
        const mp_malloc_server *to = server;
        to->release(to->pool, block);
    } else if (mp_is_time_to_note_frees()) {
        pass_on_and_note(block);
    } else {
        PASS(free)(block);
    }
}

EXPORTED void free(void *block) {
    if (block) release(block); /* NumPy frees NULL for each array. */
}

static MP_NEVER_INLINE void *realloc_served(void *block, size_t size, const void *caller) {
    if (!size) {
        release(block);
        return NULL;
    }
    return mp_realloc_served(server, block, size, caller, PASS(malloc));
}

/* A block that was large before the pool came stays where the kernel can remap it. */
static MP_NEVER_INLINE void *realloc_to_large(void *block, size_t size, const void *caller) {
    size_t old_size = block && next_knows_sizes ? PASS(malloc_usable_size)(block) : 0;
    void *moved =
        (old_size || !block) && !is_large(old_size / 2) ? serve(size, 1, false, caller) : NULL;
    if (!moved) return PASS(realloc)(block, size);
    if (block) memmove(moved, block, mp_min(size, old_size));
    PASS(free)(block);
    return moved;
}

EXPORTED void *realloc(void *block, size_t size) {
    if (is_served(block)) return realloc_served(block, size, CALLER);
    return is_large(size) ? realloc_to_large(block, size, CALLER) : PASS(realloc)(block, size);
}

/* These three go to the process's first `realloc` and `free`, as the C library's do: a program may
 * have its own, ahead of ours. */

EXPORTED void *reallocarray(void *block, size_t count, size_t size) {
    static void *(*_Atomic first)(void *, size_t);
    size_t total;
    if (!first) first = find_function(RTLD_DEFAULT, "realloc");
    if (!__builtin_mul_overflow(count, size, &total)) return first(block, total);
    errno = ENOMEM;
    return NULL;
}

EXPORTED void free_sized(void *block, size_t size) {
    static void (*_Atomic first)(void *);
    if (!first) first = find_function(RTLD_DEFAULT, "free");
    first(block);
}

EXPORTED void free_aligned_sized(void *block, size_t alignment, size_t size) {
    free_sized(block, size);
}

EXPORTED void *memalign(size_t alignment, size_t size) {
    void *block = serve(size, alignment, false, CALLER);
    return block ? block : PASS(memalign)(alignment, size);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size) {
    void *block = serve(size, alignment, false, CALLER);
    return block ? block : PASS(aligned_alloc)(alignment, size);
}

EXPORTED int posix_memalign(void **result, size_t alignment, size_t size) {
    void *block = alignment >= sizeof(void *) ? serve(size, alignment, false, CALLER) : NULL;
    if (!block) return PASS(posix_memalign)(result, alignment, size);
    *result = block;
    return 0;
}

EXPORTED size_t malloc_usable_size(void *block) {
    return is_served(block) ? server->size_of(block) : PASS(malloc_usable_size)(block);
}

EXPORTED int malloc_trim(size_t pad) {
    const mp_malloc_server *to = server;
    if (to) to->trim(to->pool);
    return PASS(malloc_trim)(pad) || to;
}

#ifdef __GLIBC__
NEXT(int, mallopt, (int option, int value), (option, value), 0)

EXPORTED int mallopt(int option, int value) {
    const mp_malloc_server *to = server;
    bool fixes_thresholds =
        option == M_MMAP_THRESHOLD || option == M_TRIM_THRESHOLD || option == M_TOP_PAD;
    if (fixes_thresholds) is_tuned = true;
    if (fixes_thresholds && to) to->note_tuning();
    return PASS(mallopt)(option, value);
}
#endif

#include "malloc/watching.h"

/* ---- Ways round a preloaded library ---- */

#ifdef __GLIBC__
/* A program that opens the C library by name, as with ctypes.CDLL("libc.so.6"), would find a `free`
 * that cannot take the pool's blocks. It gets ours, which passes the others on to that one. */
static MP_NEVER_INLINE void *stand_in(void *handle, const char *name) {
    static const char *const takers[] = {
        "free", "realloc", "reallocarray", "malloc_usable_size", "malloc_trim", "mallopt"};
    for (size_t i = 0; i < sizeof takers / sizeof *takers; i++)
        if (strcmp(name, takers[i]) == 0 &&
            real_dlsym()(handle, name) == real_dlsym()(RTLD_NEXT, name))
            return real_dlsym()(RTLD_DEFAULT, name);
    return NULL;
}

EXPORTED ENDS_IN_A_JUMP void *dlsym(void *handle, const char *name) {
    void *ours =
        server && handle != RTLD_NEXT && handle != RTLD_DEFAULT ? stand_in(handle, name) : NULL;
    if (ours) return ours;
    JUMP real_dlsym()(handle, name);
}

/* Such a library calls the C library's own `free`. So no more blocks are served, and only one that
 * is live already could come to harm. */
static MP_NEVER_INLINE void stop_for_deep_binding(void) {
    static const char notice[] =
        "mempool: a library was loaded with RTLD_DEEPBIND, so malloc is no longer pooled. If it fails "
        "to free an older block, use `mempool run --arrays-only`.\n";
    bool was_known = atomic_exchange(&has_deep_binding, true);
    threshold = SIZE_MAX;
    if (!was_known && server) (void)!write(STDERR_FILENO, notice, sizeof notice - 1);
}

NEXT(void *, dlopen, (const char *path, int flags), (path, flags), NULL)

EXPORTED ENDS_IN_A_JUMP void *dlopen(const char *path, int flags) {
    if (flags & RTLD_DEEPBIND) stop_for_deep_binding();
    if (PASS(dlopen) == find_dlopen)
        next_dlopen = (void *(*)(const char *, int))find_function(RTLD_NEXT, "dlopen");
    JUMP PASS(dlopen)(path, flags);
}
#endif

/* AddressSanitizer otherwise refuses to start behind a preloaded library. ASAN_OPTIONS says the
 * same, for a program that has this function itself. */
EXPORTED const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}

/* jemalloc, tcmalloc and mimalloc have their own `operator delete`, and libraries pass malloc's
 * blocks to `sdallocx` if there is one. Neither goes through our `free`. Defining them here would
 * also capture the calls of libraries that have their own, so such an allocator keeps malloc. */
static bool next_frees_by_other_ways(void) {
    return find_function(RTLD_NEXT, "sdallocx") ||
           mp_are_in_one_library(find_function(RTLD_NEXT, "malloc"),
                                 find_function(RTLD_NEXT, "_ZdlPv"));
}

/* Whether every C function that takes a block is ours, and none beneath needs to see them all. */
static const char *obstacle(void) {
    static const char *const sanitizers[] = {"__asan_init", "__lsan_init", "__tsan_init",
                                             "__msan_init", "__hwasan_init"};
    for (size_t i = 0; i < sizeof sanitizers / sizeof *sanitizers; i++)
        if (real_dlsym()(RTLD_DEFAULT, sanitizers[i])) return "a sanitizer is loaded";
    if (has_deep_binding) return "a library was loaded with RTLD_DEEPBIND";
    /* Not `free`: a program that is not position independent has a stub for that, which leads here.
     */
    if (!mp_are_in_one_library(obstacle, find_function(RTLD_DEFAULT, "malloc_usable_size")))
        return "another allocator comes before mempool's";
    return NULL;
}

EXPORTED const char *mempool_preload_serve_2(const mp_malloc_server *offered) {
    if (server) return server == offered ? NULL : "another copy of mempool serves malloc";
    threshold = SIZE_MAX;
    const char *reason = obstacle();
    if (reason || !offered) return reason;
    next_knows_sizes = mp_are_in_one_library(find_function(RTLD_NEXT, "malloc"),
                                             find_function(RTLD_NEXT, "malloc_usable_size"));
    page_map = offered->page_map;
    server = offered;
    if (is_tuned) offered->note_tuning();
    if (next_frees_by_other_ways()) return MP_FREES_ONLY;
    threshold = offered->threshold;
    /* A dlopen on another thread sets its flag and then the threshold, so one of us has the last
     * word. */
    if (has_deep_binding) threshold = SIZE_MAX;
    return NULL;
}
