/* What every call goes through: the lock, counters, injected failures and violations. */
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "model.h"

struct Call {
    const char *name, *symbol;
    unsigned long long count;
    mp_cuda_result injected;
    long calls_before_failure, failures_left; /* Negative `failures_left` never runs out. */
};

#define ENTRY(call, suffix, parameters) {.name = #call, .symbol = #call #suffix},
static Call calls[] = {MP_CUDA_CALLS(ENTRY) MP_CUDA_NEWER_CALLS(ENTRY) CUPY_ONLY_CALLS(ENTRY)
                           ENTRY(cuLaunchKernel, , )};
#define CALL_COUNT (sizeof calls / sizeof *calls)

Settings settings;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool initialised, forked, shut_down;
static pthread_cond_t change = PTHREAD_COND_INITIALIZER;
static __thread const char *current_call;
static __thread bool is_callback_thread;
static int diverted_log = -1;

int lock_model(void) {
    return pthread_mutex_lock(&lock);
}

void unlock_model(__attribute__((unused)) int *unused) {
    pthread_mutex_unlock(&lock);
}

void wait_for_change(void) {
    pthread_cond_wait(&change, &lock);
}

void announce_change(void) {
    pthread_cond_broadcast(&change);
}

void mark_callback_thread(void) {
    is_callback_thread = true;
}

void *zeroed(size_t size) {
    void *block = calloc(1, size);
    if (!block) abort();
    return block;
}

void mark_initialised(void) {
    initialised = true;
}

/* Written at once and to a file, so that it outlives exec, _exit and crashes in any process. */
mp_cuda_result violation(mp_cuda_result error, const char *format, ...) {
    char rule[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rule, sizeof rule, format, arguments);
    va_end(arguments);

    const char *path = getenv("CUDA_DOUBLE_LOG");
    int log = diverted_log;
    if (log < 0 && path) log = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    dprintf(log < 0 ? STDERR_FILENO : log, "%s: %s\n", current_call, rule);
    if (log >= 0 && log != diverted_log) close(log);
    return error;
}

Call *find_call(const char *symbol) {
    Call *call = calls;
    while (strcmp(call->symbol, symbol) != 0)
        call++;
    return call;
}

mp_cuda_result enter_call(Call *call, Needs needs) {
    current_call = call->name;
    call->count++;

    REQUIRE(!is_callback_thread, NOT_PERMITTED, "called from a host callback");
    if (needs != NEEDS_NOTHING) {
        REQUIRE(!forked, NOT_INITIALIZED, "called in a child forked after cuInit");
        REQUIRE(initialised, NOT_INITIALIZED, "called before cuInit");
        if (shut_down) return MP_CUDA_ERROR_DEINITIALIZED;
    }
    if (needs == NEEDS_CONTEXT) {
        REQUIRE(current_device(), INVALID_CONTEXT, "the thread has no current context");
        REQUIRE(current_device()->retained, CONTEXT_IS_DESTROYED, "the context was released");
    }
    if (call->failures_left != 0 && call->calls_before_failure-- <= 0) {
        if (call->failures_left > 0) call->failures_left--;
        return call->injected;
    }
    return OK;
}

bool double_forked(void) {
    return forked;
}

/* The rest of the exports are the controls behind cuda_double.py. */

EXPORT const char *double_call_name(size_t index) {
    return index < CALL_COUNT ? calls[index].name : NULL;
}

EXPORT unsigned long long double_call_count(size_t index) {
    LOCK;
    return calls[index].count;
}

EXPORT void double_inject(size_t index, mp_cuda_result error, long after, long times) {
    LOCK;
    calls[index].injected = error;
    calls[index].calls_before_failure = after;
    calls[index].failures_left = times;
}

EXPORT int double_divert_violations(int descriptor) {
    LOCK;
    int previous = diverted_log;
    diverted_log = descriptor;
    return previous;
}

EXPORT void double_shut_down(void) {
    LOCK;
    shut_down = true;
}

static void before_fork(void) {
    lock_model();
}

static void after_fork_in_parent(void) {
    unlock_model(NULL);
}

static void after_fork_in_child(void) {
    forked = initialised;
    unlock_model(NULL);
}

static size_t setting(const char *name, size_t fallback, size_t least, size_t most) {
    const char *text = getenv(name);
    if (!text || !*text) return fallback;
    char *end;
    size_t value = strtoull(text, &end, 10);
    if (*end || value < least || value > most) {
        fprintf(stderr, "%s must be a whole number from %zu to %zu\n", name, least, most);
        _exit(2);
    }
    return value;
}

__attribute__((constructor)) static void start(void) {
    settings = (Settings){
        .device_bytes = setting("CUDA_DOUBLE_BYTES", 8ull << 30, 1, 1ull << 40),
        .granule = setting("CUDA_DOUBLE_GRANULE", 2 << 20, 1 << 16, 1 << 30),
        .device_count = (int)setting("CUDA_DOUBLE_DEVICES", 1, 0, MAX_DEVICES),
        .version = (int)setting("CUDA_DOUBLE_VERSION", 13000, 1000, 99000),
        .mapping = setting("CUDA_DOUBLE_MAPPING", 1, 0, 1),
        .integrated = setting("CUDA_DOUBLE_INTEGRATED", 0, 0, 1),
        .peers = setting("CUDA_DOUBLE_PEERS", 1, 0, 1),
    };
    if (settings.granule & (settings.granule - 1)) {
        fputs("CUDA_DOUBLE_GRANULE must be a power of two\n", stderr);
        _exit(2);
    }
    for (int ordinal = 0; ordinal < MAX_DEVICES; ordinal++)
        devices[ordinal].ordinal = ordinal;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
