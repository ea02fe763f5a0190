/* Part of preload.c: names a Python that none of our own Python has reached, since it lacks mempool
 * and passes over PYTHONPATH too. mempool/_boot/_mempool_notice.py names the others. */
#ifndef MP_UNPOOLED_H
#define MP_UNPOOLED_H

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Python asks for no such block while it starts, so by then it has had its chance. */
#define MP_TELLTALE_SIZE ((size_t)1 << 20)

extern int Py_IsInitialized(void) __attribute__((weak));

static bool is_set(const char *variable) {
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

/* It runs inside malloc. */
static void name_if_unpooled_python(void) {
    static char opening[] = "mempool: ";
    static char rest[] = " is not pooled: it lacks mempool, or was started with -S. "
                         "Install mempool in its environment, and drop any -I or -S.\n";
    if (!Py_IsInitialized || !Py_IsInitialized() || !is_set("MEMPOOL_RUN_PREFIX") ||
        is_set("MEMPOOL_DISABLE") || is_set("MEMPOOL_RUN_NAMED") ||
        is_set("MEMPOOL_RUN_ARRAYS_ONLY"))
        return;
    int error = errno;
    struct iovec line[] = {{opening, sizeof opening - 1},
                           {program_invocation_name, strlen(program_invocation_name)},
                           {rest, sizeof rest - 1}};
    const char *roll = getenv("MEMPOOL_RUN_ROLL");
    int file = roll ? open(roll, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    (void)!writev(file < 0 ? STDERR_FILENO : file, line, sizeof line / sizeof *line);
    if (file >= 0) close(file);
    errno = error;
}

#endif
