/* Blocks for malloc's callers, from a host pool. They share its cache with arrays, but are neither
 * counted in its statistics nor limited.
 *
 * malloc's caller may hold any lock of the C library's, the loader's or its own. So all that these
 * calls may do is:
 *
 *   - make system calls, and read files in /proc;
 *   - call the next allocator, with none of our locks held but for blocks under the threshold;
 *   - wait for the locks of the registry, a pool, the ledgers, prefaulting and the janitor's
 * service, whose holders keep to this same list.
 *
 * They never start a thread, use stdio or the loader, write to a block that is being freed, or wait
 * for a thread that is forking. While one is, and when they are called from within a pool, making a
 * block fails and freeing is put off. */
#ifndef MP_NATIVE_H
#define MP_NATIVE_H

#include "core/pool.h"

/* Call it once the host's back end exists, and before there can be a fork during the others. */
void mp_native_initialize(void);

/* `caller` is the address that malloc returns to. */
void *mp_native_alloc(mp_pool *pool, size_t size, size_t alignment, bool zeroed,
                      const void *caller);
/* These three abort, with a message, if the block is not live. */
bool mp_native_resize(mp_pool *pool, void **block, size_t size, const void *caller);
void mp_native_free(mp_pool *pool, void *block);
size_t mp_native_size(const void *block);
void mp_native_trim(mp_pool *pool);
/* Says that the next allocator has had blocks back, and so may have memory to return. */
void mp_native_note_frees(void);

#endif
