#include "host/wakeup.h"

#include <stdatomic.h>

#include "host/host.h"
#include "os/compiler.h"
#include "os/libc_arenas.h"
#include "os/os.h"
#include "os/service.h"

/* A process has grown once a pool holds the first, or it is the second larger than it began. */
#define LEAST_POOL (4 * MP_MIB)
#define LEAST_GROWTH (16 * MP_MIB)
#define TRAFFIC_UNIT MP_MIB /* that a thread deals in before it says so */
#define LOOK_NS 2000000L

static mp_service service = {.name = "mempool"};
static size_t first_resident; /* written only while there is one thread of ours, or none */

/* All sequentially consistent. They are read far more often than they change. */
static atomic_bool has_grown, is_active, wants_thread, has_passed_mark;
static atomic_size_t mark, faults_when_measured;
static _Atomic int64_t next_look;
static void (*_Atomic messenger)(void);

static MP_THREAD_LOCAL size_t traffic;

void mp_host_set_messenger(void (*chosen)(void)) {
    messenger = chosen;
}

static void wake(void) {
    is_active = true;
    if (!mp_service_wake(&service)) wants_thread = true;
}

/* Measuring opens a file, so it is done seldom, and only if faults show that it may have changed.
 */
static bool look_for_growth(void) {
    int64_t now = mp_os_now_ns();
    if (now < next_look) return false;
    next_look = now + LOOK_NS;
    size_t faults = mp_os_process_faults();
    if (faults == faults_when_measured) return false;
    faults_when_measured = faults;
    size_t resident = mp_os_anonymous_bytes();
    if (!resident)
        resident = first_resident + faults * mp_os_page_size(); /* the next best measure */
    if (resident >= first_resident + LEAST_GROWTH) has_grown = true;
    return has_grown;
}

void mp_wakeup_note_traffic(size_t bytes) {
    traffic += bytes;
    if (MP_LIKELY(traffic < TRAFFIC_UNIT)) return;
    traffic = 0;
    if (!is_active && (has_grown || look_for_growth())) wake();
}

void mp_wakeup_note_growth(size_t committed, bool is_urgent) {
    if (committed <= LEAST_POOL) return;
    has_grown = true;
    bool passes_mark = committed > mark + mp_max(LEAST_POOL, mark / 16) && !has_passed_mark;
    if (passes_mark) has_passed_mark = true;
    if (passes_mark || is_urgent || !is_active) wake();
}

bool mp_host_wants_janitor(void) {
    return wants_thread;
}

void mp_host_start_janitor(void) {
    if (wants_thread && atomic_exchange(&wants_thread, false) && !mp_service_start(&service))
        wants_thread = true;
}

void mp_wakeup_follow_up(bool is_inside_malloc) {
    if (MP_LIKELY(!wants_thread)) return;
    void (*send)(void) = messenger;
    if (!is_inside_malloc) {
        mp_host_start_janitor();
    } else if (send) {
        send();
    }
}

void mp_host_note_frees(void) {
    mp_wakeup_note_traffic(TRAFFIC_UNIT);
    if (has_grown) mp_libc_leave_handles();
    mp_wakeup_follow_up(true);
}

static void forget_wishes(void) {
    is_active = false;
    wants_thread = false;
    traffic = 0;
}

void mp_wakeup_reset(void (*work)(void)) {
    service.work = work;
    mp_service_reset(&service);
    forget_wishes();
    has_grown = false;
    next_look = 0;
    first_resident = mp_os_anonymous_bytes();
}

bool mp_wakeup_sleep(int64_t nanoseconds) {
    return mp_service_sleep(&service, nanoseconds);
}

bool mp_wakeup_take_activity(void) {
    return atomic_exchange(&is_active, false);
}

bool mp_wakeup_has_passed_mark(void) {
    return has_passed_mark;
}

void mp_wakeup_set_mark(size_t committed) {
    mark = committed;
    has_passed_mark = false;
}

void mp_wakeup_suspend(void) {
    mp_service_suspend(&service);
}

/* The pools are empty now, so no thread is needed before there is more traffic. */
void mp_wakeup_resume(void) {
    forget_wishes();
    mp_service_resume(&service);
}
