#include "core/ledger.h"

#include <pthread.h>
#include <stdlib.h>

#include "os/os.h"
#include "os/sanitizer.h"

typedef struct device {
    mp_ledger ledger;
    const mp_backend *backend;
    struct device *next;
} device;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mp_ledger process_ledger;
static device *devices;
static mp_list open_shards;
static bool kernel_fences;

void mp_ledgers_lock(void) {
    pthread_mutex_lock(&lock);
}
void mp_ledgers_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* ThreadSanitizer cannot see the kernel's fence. */
void mp_ledgers_initialize(void) {
    kernel_fences = !MP_THREAD_SANITIZER && mp_os_enable_fence();
}

mp_ledger *mp_ledger_of(const mp_backend *backend) {
    if (!backend) return &process_ledger;
    mp_ledgers_lock();
    device *found = devices;
    while (found && found->backend != backend)
        found = found->next;
    device *made = found ? NULL : malloc(sizeof *made);
    if (made) {
        *made = (device){{.parent = &process_ledger}, backend, devices};
        devices = made;
        found = made;
    }
    mp_ledgers_unlock();
    return found ? &found->ledger : NULL;
}

static void add_shard(mp_stats *counts, const mp_shard *shard) {
    counts->current_usage += shard->overdraft;
    counts->peak_usage = mp_max(counts->peak_usage, counts->current_usage);
    counts->current_usage -= shard->credit;
    counts->allocation_count += shard->allocations;
    counts->reuse_count += shard->allocations;
    counts->total_allocated += shard->allocated;
    counts->deallocation_count += shard->deallocations;
    counts->total_deallocated += shard->allocated + shard->credit - shard->overdraft;
    counts->memset_count += shard->fills;
}

/* Brings the ledgers up to date with a shard that its owner is not using, and takes its credit. */
static void settle(mp_shard *shard, mp_ledger *ledger) {
    if (!shard->credit && !shard->allocations && !shard->deallocations) return;
    for (; ledger; ledger = ledger->parent)
        add_shard(&ledger->counts, shard);
    shard->credit = 0;
    shard->overdraft = 0;
    shard->allocations = 0;
    shard->allocated = 0;
    shard->deallocations = 0;
    shard->fills = 0;
}

static void settle_own(mp_shard *own) {
    if (own && own->ledger) settle(own, own->ledger);
}

#define FOR_EACH_OTHER(shard, own)                         \
    MP_FOR_EACH(mp_shard, shard, &open_shards, among_open) \
        if (shard != own)

/* The other half of mp_shard_enter. Loading `busy` acquires what each owner wrote. */
static void stop_others(mp_shard *own) {
    bool any = false;
    FOR_EACH_OTHER(shard, own) {
        shard->closed_ledger = atomic_exchange(&shard->ledger, NULL);
        any = true;
    }
    if (any && kernel_fences) mp_os_fence_all_threads();
    FOR_EACH_OTHER(shard, own)
        while (shard->busy)
            mp_os_yield();
}

static void close_others(mp_shard *own) {
    stop_others(own);
    FOR_EACH_OTHER(shard, own) {
        settle(shard, shard->closed_ledger);
        shard->may_overdraw = false;
        mp_list_remove(&open_shards, &shard->among_open);
    }
}

static void close_own(mp_shard *own) {
    if (!own || !own->ledger) return;
    settle_own(own);
    own->ledger = NULL;
    own->may_overdraw = false;
    mp_list_remove(&open_shards, &own->among_open);
}

static void end_others_overdraft(mp_shard *own) {
    const mp_shard *only = MP_ITEM(open_shards.first, mp_shard, among_open);
    if (only && only != own && only->may_overdraw) close_others(own);
}

/* Afterwards every ledger is charged for exactly its live bytes. */
static void settle_all(mp_shard *own) {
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

void mp_ledger_record(mp_ledger *ledger, mp_shard *own, const mp_stats *change) {
    size_t growth = mp_excess(change->total_allocated, change->total_deallocated);
    mp_ledgers_lock();
    settle_own(own);
    end_others_overdraft(own);
    if (growth > room_below_peaks(ledger)) {
        close_others(own);
        if (own && own->ledger == ledger) own->may_overdraw = ledger->limit == MP_NO_LIMIT;
    }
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

bool mp_ledger_admits(mp_ledger *ledger, mp_shard *own, size_t more) {
    mp_ledgers_lock();
    settle_own(own);
    if (more > room_below_limit(ledger)) close_others(own);
    bool admitted = more <= room_below_limit(ledger);
    mp_ledgers_unlock();
    return admitted;
}

/* Above the limit no shard opens: it would let freed bytes be taken again. */
void mp_ledger_open_shard(mp_ledger *ledger, mp_shard *own) {
    mp_ledgers_lock();
    close_own(own);
    end_others_overdraft(own);
    if (ledger->counts.current_usage <= ledger->limit) {
        own->needs_fence = !kernel_fences;
        own->ledger = ledger;
        mp_list_prepend(&open_shards, &own->among_open);
    }
    mp_ledgers_unlock();
}

void mp_ledger_set_limit(mp_ledger *ledger, mp_shard *own, size_t limit) {
    mp_ledgers_close_shards(own);
    mp_ledgers_lock();
    ledger->limit = limit;
    mp_ledgers_unlock();
}

void mp_ledgers_close_shards(mp_shard *own) {
    mp_ledgers_lock();
    close_own(own);
    close_others(own);
    mp_ledgers_unlock();
}

void mp_ledgers_close_own_shard(mp_shard *own) {
    mp_ledgers_lock();
    close_own(own);
    mp_ledgers_unlock();
}

void mp_ledgers_pause(mp_shard *own) {
    mp_ledgers_lock();
    stop_others(own);
}

mp_stats mp_ledger_read(const mp_ledger *ledger, const mp_shard *own) {
    mp_stats counts = ledger->counts;
    MP_FOR_EACH(mp_shard, shard, &open_shards, among_open) {
        const mp_ledger *level = shard == own ? shard->ledger : shard->closed_ledger;
        while (level && level != ledger)
            level = level->parent;
        if (level) add_shard(&counts, shard);
    }
    return counts;
}

/* Storing `ledger` releases, so our reads are over before the owner, which acquires it, writes. */
void mp_ledgers_resume(mp_shard *own) {
    FOR_EACH_OTHER(shard, own)
        shard->ledger = shard->closed_ledger;
    mp_ledgers_unlock();
}

static void reset(mp_ledger *ledger) {
    size_t live = ledger->counts.current_usage;
    ledger->counts = (mp_stats){.current_usage = live, .peak_usage = live};
}

void mp_ledger_reset(mp_ledger *ledger, mp_shard *own) {
    mp_ledgers_lock();
    settle_all(own);
    reset(ledger);
    mp_ledgers_unlock();
}

void mp_ledgers_reset_devices(mp_shard *own) {
    mp_ledgers_lock();
    settle_all(own);
    for (device *each = devices; each; each = each->next)
        reset(&each->ledger);
    reset(&process_ledger);
    mp_ledgers_unlock();
}
