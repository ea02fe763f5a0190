#include "core/ledger.h"

#include <pthread.h>
#include <stdlib.h>

#include "os/os.h"
#include "core/sanitizer.h"

typedef struct device {
    mp_ledger ledger;
    const mp_backend *backend;
    struct device *next;
} device;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mp_ledger process_ledger;
static device *devices;
static LIST_HEAD(, mp_tab) open_tabs;
static bool kernel_fences;

void mp_ledgers_lock(void) { pthread_mutex_lock(&lock); }
void mp_ledgers_unlock(void) { pthread_mutex_unlock(&lock); }

/* ThreadSanitizer cannot see the kernel's fence. */
void mp_ledgers_initialize(void) { kernel_fences = !MP_THREAD_SANITIZER && mp_os_enable_fence(); }

mp_ledger *mp_ledger_of(const mp_backend *backend) {
    if (!backend) return &process_ledger;
    mp_ledgers_lock();
    device *found = devices;
    while (found && found->backend != backend) found = found->next;
    if (!found && (found = malloc(sizeof *found))) {
        *found = (device){{.parent = &process_ledger}, backend, devices};
        devices = found;
    }
    mp_ledgers_unlock();
    return found ? &found->ledger : NULL;
}

/* Brings the ledgers up to date with a tab that its owner is not using, and takes its credit. */
static void settle(mp_tab *tab, mp_ledger *ledger) {
    if (!tab->credit && !tab->allocations && !tab->deallocations) return;
    for (; ledger; ledger = ledger->parent) {
        mp_stats *counts = &ledger->counts;
        counts->current_usage -= tab->credit;
        counts->allocation_count += tab->allocations;
        counts->reuse_count += tab->allocations;
        counts->total_allocated += tab->allocated;
        counts->deallocation_count += tab->deallocations;
        counts->total_deallocated += tab->deallocated;
        counts->memset_count += tab->fills;
    }
    tab->credit = tab->allocations = tab->allocated = 0;
    tab->deallocations = tab->deallocated = tab->fills = 0;
}

static void settle_own(mp_tab *own) {
    if (own && own->ledger) settle(own, own->ledger);
}

static bool others_are_open(const mp_tab *own) {
    const mp_tab *first = LIST_FIRST(&open_tabs);
    return first && (first != own || LIST_NEXT(first, among_open));
}

static void close_others(mp_tab *own) {
    if (!others_are_open(own)) return;
    mp_tab *tab, *next;
    LIST_FOREACH(tab, &open_tabs, among_open) {
        if (tab != own) tab->closed_ledger = atomic_exchange(&tab->ledger, NULL);
    }
    if (kernel_fences) mp_os_fence_all_threads();
    for (tab = LIST_FIRST(&open_tabs); tab; tab = next) {
        next = LIST_NEXT(tab, among_open);
        if (tab == own) continue;
        while (tab->busy) mp_os_yield();
        settle(tab, tab->closed_ledger);
        LIST_REMOVE(tab, among_open);
    }
}

static void close_own(mp_tab *own) {
    if (!own || !own->ledger) return;
    settle_own(own);
    own->ledger = NULL;
    LIST_REMOVE(own, among_open);
}

/* Afterwards every ledger is charged for exactly its live bytes. */
static void settle_all(mp_tab *own) {
    settle_own(own);
    close_others(own);
}

static size_t room_below_peaks(const mp_ledger *ledger) {
    size_t room = SIZE_MAX;
    for (; ledger; ledger = ledger->parent)
        room = mp_min(room, ledger->counts.peak_usage - ledger->counts.current_usage);
    return room;
}

static size_t room_below_limit(const mp_ledger *ledger) {
    return mp_excess(ledger->limit, ledger->counts.current_usage);
}

void mp_ledger_record(mp_ledger *ledger, mp_tab *own, const mp_stats *change) {
    size_t growth = mp_excess(change->total_allocated, change->total_deallocated);
    mp_ledgers_lock();
    settle_own(own);
    if (growth > room_below_peaks(ledger)) close_others(own);
    for (mp_ledger *level = ledger; level; level = level->parent) {
        mp_stats *counts = &level->counts;
        counts->allocation_count += change->allocation_count;
        counts->deallocation_count += change->deallocation_count;
        counts->total_allocated += change->total_allocated;
        counts->total_deallocated += change->total_deallocated;
        counts->memcpy_count += change->memcpy_count;
        counts->memset_count += change->memset_count;
        counts->reuse_count += change->reuse_count;
        counts->failure_count += change->failure_count;
        counts->current_usage += change->total_allocated - change->total_deallocated;
        counts->peak_usage = mp_max(counts->peak_usage, counts->current_usage);
    }
    mp_ledgers_unlock();
}

bool mp_ledger_admits(mp_ledger *ledger, mp_tab *own, size_t more) {
    mp_ledgers_lock();
    settle_own(own);
    if (more > room_below_limit(ledger)) close_others(own);
    bool admitted = more <= room_below_limit(ledger);
    mp_ledgers_unlock();
    return admitted;
}

/* Above the limit no tab opens: it would let freed bytes be taken again. */
void mp_ledger_open_tab(mp_ledger *ledger, mp_tab *own) {
    mp_ledgers_lock();
    close_own(own);
    if (ledger->counts.current_usage <= ledger->limit) {
        own->needs_fence = !kernel_fences;
        own->ledger = ledger;
        LIST_INSERT_HEAD(&open_tabs, own, among_open);
    }
    mp_ledgers_unlock();
}

void mp_ledger_set_limit(mp_ledger *ledger, mp_tab *own, size_t limit) {
    mp_ledgers_close_tabs(own);
    mp_ledgers_lock();
    ledger->limit = limit;
    mp_ledgers_unlock();
}

void mp_ledgers_close_tabs(mp_tab *own) {
    mp_ledgers_lock();
    close_own(own);
    close_others(own);
    mp_ledgers_unlock();
}

void mp_ledgers_close_own_tab(mp_tab *own) {
    mp_ledgers_lock();
    close_own(own);
    mp_ledgers_unlock();
}

mp_stats mp_ledger_read(mp_ledger *ledger, mp_tab *own) {
    mp_ledgers_lock();
    settle_all(own);
    mp_stats counts = ledger->counts;
    mp_ledgers_unlock();
    return counts;
}

static void reset(mp_ledger *ledger) {
    size_t live = ledger->counts.current_usage;
    ledger->counts = (mp_stats){.current_usage = live, .peak_usage = live};
}

void mp_ledger_reset(mp_ledger *ledger, mp_tab *own) {
    mp_ledgers_lock();
    settle_all(own);
    reset(ledger);
    mp_ledgers_unlock();
}

void mp_ledgers_reset_devices(mp_tab *own) {
    mp_ledgers_lock();
    settle_all(own);
    for (device *each = devices; each; each = each->next) reset(&each->ledger);
    reset(&process_ledger);
    mp_ledgers_unlock();
}
