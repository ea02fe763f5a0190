#include "trace_observer.h"

#include "trace_sampling.h"

#include <time.h>

#include "core/pool.h"
#include "host/host.h"
#include "os/os.h"
#include "trace/system.h"
#include "trace_threads.h"

enum {
    CALM_TICK_NS = 10000000,
    ALERT_TICK_NS = 1000000,
    LONGEST_TICK_NS = 100000000,
    /* They take turns. One catches a brief line, and the other a line that grows in rare jumps. */
    SHORT_WATCH_NS = 100000,
    LONG_WATCH_NS = 400000,
    ALERT_TICKS = 20, /* for which growth is expected to come back */
    REST_PER_WORK = 50,
    URGENT_REST_PER_WORK = 8,
};
#define LEAST_WAITING (256 * MP_KIB) /* that is worth a watch */

typedef struct {
    int64_t time_ns;
    size_t resident;
} look;

/* Only the monitor's thread uses these. */
static look last_look, look_before;
static uint64_t caught_stay;
static unsigned alert_ticks;
static size_t waiting_bytes;
static bool is_urgent;

/* Returns whether the process has grown by memory that is in no block. */
static bool read_process(const mp_running *traces, size_t resident) {
    size_t pool_bytes = mp_device_held_bytes(mp_host_backend());
    bool is_growing = false;
    for (unsigned at = 0; at < traces->count; at++)
        is_growing |=
            mp_recorder_resident(traces->recorders[at], resident, pool_bytes, mp_probe_written);
    mp_end_probes();
    return is_growing;
}

/* Returns how many bytes the thread at work answers for. Once it has been caught, that is all
 * growth until it moves. */
static size_t look_at_threads(size_t resident, bool is_growing) {
    bool is_witness = mp_threads_look(true);
    int64_t now_ns = mp_os_now_ns();
    size_t growth = is_growing && last_look.resident ? mp_excess(resident, last_look.resident) : 0;
    if (growth && is_witness) caught_stay = mp_threads_stay();
    /* A watch also stands for the tick before it, */
    size_t interval_ns = (size_t)(now_ns - last_look.time_ns) + 1;
    size_t tick_ns = mp_min((size_t)(last_look.time_ns - look_before.time_ns), CALM_TICK_NS);
    double weight = 1 + (double)tick_ns / (double)interval_ns;
    look_before = last_look;
    last_look = (look){now_ns, mp_read_resident()}; /* Again, so that it falls between two looks. */
    bool is_caught = caught_stay && caught_stay == mp_threads_stay();
    return is_caught ? (size_t)((double)growth * weight) : 0;
}

static void sample(const mp_running *traces) {
    size_t resident = mp_read_resident();
    size_t bytes = 0;
    bool is_growing = read_process(traces, resident);
    size_t was_waiting = waiting_bytes;
    waiting_bytes = 0;
    for (unsigned at = 0; at < traces->count; at++)
        waiting_bytes = mp_max(waiting_bytes, traces->recorders[at]->remainder.waiting);
    is_urgent = waiting_bytes >= mp_max(resident / 100, 2 * MP_MIB);
    if (waiting_bytes >= LEAST_WAITING && waiting_bytes > was_waiting) alert_ticks = ALERT_TICKS;
    if (alert_ticks && traces->reads_stacks)
        bytes = look_at_threads(resident, is_growing);
    else
        last_look.resident = 0;
    for (unsigned at = 0; at < traces->count; at++) {
        mp_recorder *recorder = traces->recorders[at];
        mp_call_stack stack = {0};
        if (bytes && recorder->remainder.waiting &&
            mp_threads_read_stack(&recorder->places, &stack))
            mp_recorder_caught(recorder, &stack, bytes);
        mp_recorder_note_moment(recorder, mp_process_cpu_ns, false);
    }
}

int64_t mp_sample_process(void) {
    uint64_t start_cpu_ns = mp_own_cpu_ns();
    mp_trace_visit(sample);
    if (alert_ticks && waiting_bytes >= LEAST_WAITING) {
        static unsigned watches;
        watches++;
        bool is_long = watches % 4 == 0;
        nanosleep(&(struct timespec){0, is_long ? LONG_WATCH_NS : SHORT_WATCH_NS}, NULL);
        mp_trace_visit(sample);
    }
    alert_ticks -= alert_ticks > 0;
    /* However many threads and blocks there are, this takes a small share of one core. */
    size_t rest_ns = (mp_own_cpu_ns() - start_cpu_ns) *
                     (is_urgent && alert_ticks ? URGENT_REST_PER_WORK : REST_PER_WORK);
    rest_ns = mp_min(rest_ns, LONGEST_TICK_NS);
    return (int64_t)mp_max(rest_ns, alert_ticks ? ALERT_TICK_NS : CALM_TICK_NS);
}

static void sample_boundary(const mp_running *traces) {
    read_process(traces, mp_read_resident());
    for (unsigned at = 0; at < traces->count; at++)
        mp_recorder_note_moment(traces->recorders[at], mp_process_cpu_ns, true);
}

void mp_sample_boundary(void) {
    mp_trace_visit(sample_boundary);
}
