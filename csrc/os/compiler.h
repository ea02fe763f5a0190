/* Hints to the compiler. */
#ifndef MP_COMPILER_H
#define MP_COMPILER_H

#include <limits.h> /* for __GLIBC__ */

#define MP_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define MP_ALWAYS_INLINE inline __attribute__((always_inline))
#define MP_NEVER_INLINE __attribute__((noinline))
#define MP_HIDDEN __attribute__((visibility("hidden")))

/* A library otherwise calls a function for each access, which shows on tiny arrays and may itself
 * call malloc. glibc keeps some hundreds of bytes for libraries that ask this way; ours must stay
 * far below. */
#ifdef __GLIBC__
#define MP_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local
#else
#define MP_THREAD_LOCAL _Thread_local
#endif

#endif
