#include "trace_monitor.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/pool.h"
#include "host/host.h"
#include "os/os.h"
#include "os/service.h"
#include "trace_sampling.h"

#define MILLISECOND_NS 1000000L
#define TICK_NS (10 * MILLISECOND_NS)
#define BUSY_PERIOD_NS (500 * MILLISECOND_NS)
#define IDLE_PERIOD_NS (10000 * MILLISECOND_NS) /* when only the duration would change */
#define SIGTERM_PATIENCE_MS 250
#define USAGE_CAPACITY 512
#define ERROR_KEY "{\"write_error\":"
/* A kill for lack of memory follows its cause closely, so a peak that has risen by this much, and
 * by a sixteenth, is written at once. */
#define NOTABLE_RISE (8 * MP_MIB)

typedef struct {
    char *path, *head; /* NULL unless the file is kept */
    int64_t written_ns;
} kept_file;

/* Guards what follows. It is taken before the observer's lock. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static kept_file trace_file, usage_file;
static mp_recorder *kept_recorder;
static mp_progress written;
static mp_text text;

/* For the signal handler. Sequentially consistent, so `has_written_ending` follows the writing. */
static atomic_bool keeps_files, is_terminated, has_written_ending;

static _Atomic(char **) last_words; /* see mp_monitor_set_epilogue */
/* The handler may interrupt a holder of a pool's lock, so it takes figures that are ready. The two
 * texts take turns, and `latest_usage` is the one that is whole. */
static char usages[2][USAGE_CAPACITY];
static _Atomic(char *) latest_usage;
static int64_t usage_noted_ns;

static bool is_on_duty(void) {
    return keeps_files || last_words;
}

static void work(void);
static mp_service service = {.name = "mempool-trace", .work = work};

/* On Linux, getrusage would give the peak of whichever process executed this one, if higher. */
static size_t peak_resident_bytes(void) {
#ifdef __APPLE__
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (size_t)usage.ru_maxrss : 0;
#else
    char status[4096] = {0};
    int file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    const char *line = read(file, status, sizeof status - 1) > 0 ? strstr(status, "VmHWM:") : NULL;
    close(file);
    return line ? strtoull(line + strlen("VmHWM:"), NULL, 10) * MP_KIB : 0;
#endif
}

void mp_describe_usage(mp_text *row, const char *label) {
    mp_stats arrays = mp_device_stats(mp_host_backend());
    mp_traffic traffic = mp_host_traffic();
    mp_text_put(row, "[");
    MP_TEXT_NUMBERS(row, (uint64_t)getpid(), peak_resident_bytes(), mp_os_resident_bytes(),
                    mp_native_bytes(), traffic.native_count, traffic.native_reuse_count,
                    traffic.returned_bytes);
    mp_text_put(row, "[");
    MP_TEXT_NUMBERS(row, arrays.allocation_count, arrays.deallocation_count, arrays.current_usage,
                    arrays.peak_usage, arrays.total_allocated, arrays.total_deallocated,
                    arrays.memcpy_count, arrays.memset_count, arrays.reserved_bytes,
                    arrays.cached_bytes, arrays.reuse_count, arrays.failure_count);
    mp_text_close(row, "],");
    mp_text_put(row, label);
    mp_text_put(row, "]");
}

static bool write_text(int file) {
    for (size_t done = 0; done < text.length;) {
        ssize_t count = write(file, text.bytes + done, text.length - done);
        if (count < 0 && errno != EINTR) return false;
        if (count > 0) done += (size_t)count;
    }
    return true;
}

/* Replaces the file with `text`, whole or not at all, and empties `text`. */
static bool replace(kept_file *kept) {
    char draft[PATH_MAX + 8];
    struct stat old;
    snprintf(draft, sizeof draft, "%s.part", kept->path);
    unlink(draft);
    int file = text.failed ? -1 : open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    bool done = file >= 0;
    if (done) {
        if (stat(kept->path, &old) == 0) fchmod(file, old.st_mode & 0777);
        done = write_text(file);
        done = close(file) == 0 && done && rename(draft, kept->path) == 0;
        if (!done) unlink(draft);
    }
    kept->written_ns = mp_os_now_ns();
    text.length = 0;
    text.failed = false;
    return done;
}

/* A full disk has no room for a new file, but a few bytes of the old one can still change. */
static void mark_as_stale(int error) {
    char digits[4];
    snprintf(digits, sizeof digits, "%3u", (unsigned)error % 1000);
    int file = open(trace_file.path, O_RDWR | O_CLOEXEC);
    if (file < 0) return;
    char start[sizeof ERROR_KEY] = {0};
    if (read(file, start, sizeof start - 1) > 0 && strcmp(start, ERROR_KEY) == 0)
        (void)!write(file, digits, sizeof digits - 1);
    close(file);
}

static bool write_trace(const char *ending) {
    written = mp_trace_progress(kept_recorder);
    mp_trace_note_peak_resident(kept_recorder, peak_resident_bytes());
    mp_text_put(&text, ERROR_KEY "  0,");
    mp_text_put(&text, trace_file.head + 1);
    mp_text_put(&text, "\"snapshot\":");
    mp_trace_snapshot(kept_recorder, &text);
    mp_text_put(&text, ",\"ending\":");
    mp_text_put(&text, ending);
    mp_text_put(&text, "}\n");
    bool is_whole = !text.failed;
    bool done = replace(&trace_file);
    if (!done) mark_as_stale(is_whole ? errno : ENOMEM);
    return done;
}

static bool write_usage(void) {
    mp_describe_usage(&text, usage_file.head);
    return replace(&usage_file);
}

static void note_usage(void) {
    char *spare = usages[latest_usage == usages[0]];
    mp_describe_usage(&text, "\"\"");
    if (!text.failed) {
        snprintf(spare, USAGE_CAPACITY, "%.*s", (int)text.length, text.bytes);
        latest_usage = spare;
    }
    usage_noted_ns = mp_os_now_ns();
    text.length = 0;
    text.failed = false;
}

static bool is_trace_stale(int64_t now_ns) {
    mp_progress now = mp_trace_progress(kept_recorder);
    int64_t period = now.events == written.events ? IDLE_PERIOD_NS : BUSY_PERIOD_NS;
    return now_ns - trace_file.written_ns >= period ||
           now.peak_bytes - written.peak_bytes >= mp_max(NOTABLE_RISE, written.peak_bytes / 16);
}

static void work(void) {
    int64_t tick_ns = MILLISECOND_NS;
    for (bool is_needed = true; is_needed && mp_service_sleep(&service, tick_ns);) {
        bool is_tracing = mp_trace_is_running();
        tick_ns = is_tracing ? mp_sample_process() : TICK_NS;
        bool is_ending = is_terminated;
        if (is_ending && has_written_ending) continue; /* Death would leave a draft behind. */
        if (is_ending && is_tracing) mp_sample_boundary();
        pthread_mutex_lock(&mutex);
        int64_t now_ns = mp_os_now_ns();
        if (last_words && (is_ending || now_ns - usage_noted_ns >= BUSY_PERIOD_NS)) note_usage();
        if (usage_file.path && (is_ending || now_ns - usage_file.written_ns >= BUSY_PERIOD_NS))
            write_usage();
        if (trace_file.path && (is_ending || is_trace_stale(now_ns)))
            write_trace(is_ending ? "\"SIGTERM\"" : "null");
        has_written_ending = is_ending;
        is_needed = is_tracing || usage_file.path || last_words;
        pthread_mutex_unlock(&mutex);
    }
}

bool mp_monitor_write_now(const char *ending) {
    if (mp_trace_is_running()) mp_sample_boundary();
    pthread_mutex_lock(&mutex);
    bool wrote_trace = trace_file.path && write_trace(ending);
    bool done = usage_file.path ? write_usage() : wrote_trace;
    pthread_mutex_unlock(&mutex);
    return done;
}

/* As death would, executing ends every thread at once. Signals stay blocked in the new program, so
 * that it alone decides how the process ends. Process 1 is not ended by SIGTERM at all. */
static void say_last_words(void) {
    char **arguments = last_words;
    if (!arguments || getpid() == 1) return;
    char **end = arguments;
    while (*end)
        end++;
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    end[-1] = latest_usage;
    execve(arguments[0], arguments, end + 1);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

/* The wait is bounded, since the code that was interrupted may hold a lock that writing needs. */
static void on_sigterm(int number) {
    int error = errno;
    is_terminated = true;
    for (int waited = 0; is_on_duty() && !has_written_ending && waited < SIGTERM_PATIENCE_MS;
         waited++)
        nanosleep(&(struct timespec){0, MILLISECOND_NS}, NULL);
    /* If a later handler has called this one, the outcome is its affair. */
    struct sigaction current;
    if (sigaction(number, NULL, &current) == 0 && current.sa_handler == on_sigterm) {
        say_last_words();
        signal(number, SIG_DFL);
        raise(number);
    }
    is_terminated = false;
    errno = error;
}

void mp_monitor_catch_sigterm(void) {
    struct sigaction current;
    struct sigaction ours = {.sa_handler = on_sigterm, .sa_flags = SA_NODEFER | SA_RESTART};
    if (is_on_duty() && sigaction(SIGTERM, NULL, &current) == 0 && current.sa_handler == SIG_DFL)
        sigaction(SIGTERM, &ours, NULL);
}

void mp_monitor_set_epilogue(char **arguments) {
    pthread_mutex_lock(&mutex);
    if (arguments) note_usage();
    last_words = arguments;
    mp_monitor_catch_sigterm();
    pthread_mutex_unlock(&mutex);
    if (arguments) mp_service_start(&service);
}

static void drop(kept_file *kept) {
    free(kept->path);
    free(kept->head);
    *kept = (kept_file){0};
    keeps_files = trace_file.path || usage_file.path;
}

/* With the mutex held. */
static void keep(kept_file *kept, const char *path, const char *head) {
    *kept = (kept_file){strdup(path), strdup(head), 0};
    keeps_files = true;
    if (!kept->path || !kept->head) drop(kept);
    mp_monitor_catch_sigterm();
}

void mp_monitor_keep_trace(mp_recorder *recorder, const char *path, const char *opening) {
    pthread_mutex_lock(&mutex);
    kept_recorder = recorder;
    keep(&trace_file, path, opening);
    if (trace_file.path) write_trace("null");
    pthread_mutex_unlock(&mutex);
}

void mp_monitor_keep_usage(const char *path, const char *label) {
    pthread_mutex_lock(&mutex);
    keep(&usage_file, path, label);
    pthread_mutex_unlock(&mutex);
    mp_service_start(&service);
}

void mp_monitor_begin(mp_recorder *recorder) {
    mp_trace_note_peak_resident(recorder, peak_resident_bytes());
    mp_sample_boundary();
    mp_service_start(&service);
}

void mp_monitor_end(mp_recorder *recorder, const char *ending) {
    mp_sample_boundary();
    pthread_mutex_lock(&mutex);
    if (recorder == kept_recorder) {
        if (ending && trace_file.path) write_trace(ending);
        drop(&trace_file);
        kept_recorder = NULL;
    }
    pthread_mutex_unlock(&mutex);
    mp_trace_note_peak_resident(recorder, peak_resident_bytes());
}

void mp_monitor_suspend(void) {
    mp_service_suspend(&service);
}

void mp_monitor_resume(void) {
    mp_service_resume(&service);
    if (mp_trace_is_running() || is_on_duty()) mp_service_start(&service);
}

/* Whatever the thread was changing is abandoned, not freed. */
static void start_afresh(void) {
    pthread_mutex_init(&mutex, NULL);
    trace_file = (kept_file){0};
    usage_file = (kept_file){0};
    kept_recorder = NULL;
    last_words = NULL;
    text = (mp_text){0};
    keeps_files = false;
    is_terminated = false;
    has_written_ending = false;
    mp_service_reset(&service);
}

void mp_monitor_initialize(void) {
    mp_trace_initialize();
    start_afresh();
    pthread_atfork(NULL, NULL, start_afresh);
}
