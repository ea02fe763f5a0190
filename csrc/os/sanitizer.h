/* Tells AddressSanitizer which pooled bytes may be used, since it cannot see our frees. */
#ifndef MP_SANITIZER_H
#define MP_SANITIZER_H

#ifdef __has_feature
#define MP_HAS_FEATURE(name) __has_feature(name)
#else
#define MP_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || MP_HAS_FEATURE(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define MP_ADDRESS_SANITIZER 1
#define mp_poison(start, size) __asan_poison_memory_region((void *)(start), size)
#define mp_unpoison(start, size) __asan_unpoison_memory_region((void *)(start), size)
#else
#define MP_ADDRESS_SANITIZER 0
#define mp_poison(start, size) ((void)0)
#define mp_unpoison(start, size) ((void)0)
#endif

#if defined(__SANITIZE_THREAD__) || MP_HAS_FEATURE(thread_sanitizer)
#define MP_THREAD_SANITIZER 1
#else
#define MP_THREAD_SANITIZER 0
#endif

#endif
