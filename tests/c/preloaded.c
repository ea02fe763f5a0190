/* Run with the library preloaded: it serves malloc, and the loader still knows who is calling. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "malloc/preload.h"
#include "malloc/serve.h"
#include "testing.h"

/* Volatile, or the compiler may drop a block that is never used. */
static void *volatile block;

int main(void) {
    EXPECT(!mp_malloc_serve(new_pool()));
    block = memset(malloc(100), 7, 100);
    block = realloc(block, MP_MIB);
    EXPECT(mp_native_bytes() >= MP_MIB && all_bytes_are(block, 100, 7));
    free(memset(block, 1, MP_MIB));
    block = calloc(MP_MIB, 1);
    EXPECT(mp_native_bytes() >= MP_MIB && all_bytes_are(block, MP_MIB, 0));
    free(block);
    EXPECT(mp_native_bytes() == 0);

    /* The library comes after this program, but not after itself. */
    EXPECT(dlsym(RTLD_NEXT, MP_PRELOAD_ENTRY));
#ifdef __GLIBC__
    EXPECT(dlopen("$ORIGIN/preload/libmempool_preload.so", RTLD_NOW));
#endif
}
