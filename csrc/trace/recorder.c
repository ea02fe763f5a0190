#include "trace/recorder.h"

/* Reading the clock and the reserved bytes costs as much as the rest of an event. Once the
 * timeline is thinned, small blocks that set no peak mostly reuse the previous reading. */
enum { SMALLEST_TIMED = 64 << 10, SMALLEST_READING_RESERVED = 512 << 10, EVENTS_PER_READING = 64 };
#define READ_ALL SIZE_MAX

mp_recorder *mp_recorder_create(mp_recorder_hooks hooks) {
    mp_recorder *recorder = calloc(1, sizeof *recorder);
    if (!recorder || mp_spans_open(&recorder->spans, MP_NO_INDEX) == MP_NO_INDEX) {
        free(recorder);
        return NULL;
    }
    recorder->hooks = hooks;
    recorder->start_ns = hooks.now_ns();
    return recorder;
}

void mp_recorder_destroy(mp_recorder *recorder) {
    for (uint32_t id = 0; id < recorder->device_count; id++)
        free(recorder->devices[id]);
    mp_table_destroy(&recorder->blocks);
    free(recorder->sites.items);
    mp_table_destroy(&recorder->sites.index);
    mp_labels_destroy(&recorder->places);
    mp_labels_destroy(&recorder->span_labels);
    free(recorder->spans.items);
    free(recorder->spans.tallies);
    free(recorder);
}

static mp_traced_device *find_or_add_device(mp_recorder *recorder, const void *identity) {
    for (uint32_t id = 0; id < recorder->device_count; id++)
        if (recorder->devices[id]->identity == identity) return recorder->devices[id];
    if (recorder->device_count == MP_MAX_TRACED_DEVICES) return NULL;
    mp_traced_device *device = calloc(1, sizeof *device);
    if (!device) return NULL;
    device->identity = identity;
    device->root_site = mp_sites_add_root(&recorder->sites, recorder->device_count);
    if (device->root_site == MP_NO_INDEX) {
        free(device);
        return NULL;
    }
    return recorder->devices[recorder->device_count++] = device;
}

static void sample_timed(mp_recorder *recorder, mp_traced_device *device, bool reads_reserved) {
    mp_sample *now = &device->now;
    now->time_ns = recorder->hooks.now_ns() - recorder->start_ns;
    if (reads_reserved)
        now->reserved = recorder->hooks.reserved_bytes(device->identity) + device->native_live;
    if (now->reserved > device->peak_reserved) device->peak_reserved = now->reserved;
    mp_timeline_add(&device->timeline, now);
}

/* `size` is that of the event's block, or READ_ALL. */
static inline void sample(mp_recorder *recorder, mp_traced_device *device, size_t size) {
    uint64_t sequence = ++device->now.sequence;
    if (sequence % EVENTS_PER_READING == 0 || !device->timeline.shift) size = READ_ALL;
    if (size >= SMALLEST_TIMED)
        sample_timed(recorder, device, size >= SMALLEST_READING_RESERVED);
    else
        mp_timeline_add_untimed(&device->timeline, sequence, device->now.live);
}

/* Runs before a site changes. Copying on write is what makes a new peak cost O(1). */
static void preserve_peak(mp_call_site *site, const mp_traced_device *device) {
    if (site->peak_number == device->peak_number) return;
    site->at_peak = site->live;
    site->peak_number = device->peak_number;
}

void mp_recorder_allocated(mp_recorder *recorder, const void *identity, uintptr_t address,
                           mp_amount amount, const mp_call_stack *stack, uint32_t span) {
    size_t size = amount.bytes;
    mp_traced_device *device = find_or_add_device(recorder, identity);
    if (!device || !mp_table_reserve(&recorder->blocks, sizeof(mp_live_block), 1)) {
        recorder->lost_allocations++;
        return;
    }
    /* Blocks that die with their pool are never reported freed. */
    if (mp_table_find(&recorder->blocks, sizeof(mp_live_block), address))
        mp_recorder_freed(recorder, address);
    bool shortened;
    uint32_t site_id = mp_sites_locate(&recorder->sites, device->root_site, stack, &shortened);
    mp_call_site *site = &recorder->sites.items[site_id];
    span = mp_spans_nearest_open(&recorder->spans, span);
    if (!mp_spans_charge(&recorder->spans, span, site->device, size)) {
        recorder->lost_allocations++;
        return;
    }
    mp_live_block *slot = mp_table_insert(&recorder->blocks, sizeof *slot, address);
    *slot = (mp_live_block){address, size, amount.count, site_id, span};
    recorder->sampled_allocations += amount.count - 1;
    recorder->shortened_stacks += shortened;
    preserve_peak(site, device);
    site->allocated.count += amount.count;
    site->allocated.bytes += size;
    site->live.count += amount.count;
    site->live.bytes += size;
    device->now.live += size;
    if (mp_site_is_native(site)) device->native_live += size;
    bool is_peak = device->now.live > device->peak.live;
    sample(recorder, device, is_peak ? READ_ALL : size);
    if (is_peak) {
        device->peak = device->now;
        device->peak_number++;
    }
}

void mp_recorder_count(mp_recorder *recorder, const void *identity, mp_amount amount) {
    mp_traced_device *device = find_or_add_device(recorder, identity);
    if (!device) return;
    recorder->sites.items[device->root_site].allocated.count += amount.count;
    recorder->sites.items[device->root_site].allocated.bytes += amount.bytes;
    recorder->sampled_allocations += amount.count;
}

bool mp_recorder_freed(mp_recorder *recorder, uintptr_t address) {
    mp_live_block *slot = mp_table_find(&recorder->blocks, sizeof *slot, address);
    if (!slot) return false;
    mp_live_block block = *slot;
    mp_table_remove(&recorder->blocks, sizeof *slot, slot);
    mp_call_site *site = &recorder->sites.items[block.site];
    mp_traced_device *device = recorder->devices[site->device];
    mp_spans_credit(&recorder->spans, block.span, site->device, block.size);
    preserve_peak(site, device);
    site->live.count -= block.count;
    site->live.bytes -= block.size;
    device->now.live -= block.size;
    if (mp_site_is_native(site)) device->native_live -= block.size;
    sample(recorder, device, block.size);
    return true;
}

void mp_recorder_refused(mp_recorder *recorder, const void *identity, size_t size,
                         const mp_call_stack *stack) {
    mp_traced_device *device = find_or_add_device(recorder, identity);
    if (!device) return;
    bool shortened;
    uint32_t site = mp_sites_locate(&recorder->sites, device->root_site, stack, &shortened);
    sample(recorder, device, READ_ALL);
    device->refusal_count++;
    device->last_refusal = (mp_refusal){device->now.time_ns, size, device->now.live, site};
}

void mp_recorder_resident(mp_recorder *recorder, size_t bytes) {
    mp_sample *now = &recorder->resident_now;
    if (!bytes || bytes == now->live) return;
    *now = (mp_sample){now->sequence + 1, recorder->hooks.now_ns() - recorder->start_ns, bytes, 0};
    mp_timeline_add(&recorder->resident, now);
    if (bytes > recorder->peak_resident) recorder->peak_resident = bytes;
}

void mp_recorder_finish(mp_recorder *recorder) {
    for (uint32_t id = 0; id < recorder->device_count; id++)
        sample(recorder, recorder->devices[id], READ_ALL);
    for (uint32_t id = 0; id < recorder->sites.count; id++) {
        mp_call_site *site = &recorder->sites.items[id];
        preserve_peak(site, recorder->devices[site->device]);
    }
    recorder->end_ns = recorder->hooks.now_ns();
}
