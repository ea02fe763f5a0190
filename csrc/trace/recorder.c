#include "trace/recorder.h"

/* Reading the clock and the reserved bytes costs as much as the rest of an event. Once the
 * timeline is thinned, small blocks that set no peak mostly reuse the previous reading. */
enum { SMALLEST_TIMED = 64 << 10, SMALLEST_READING_RESERVED = 512 << 10, EVENTS_PER_READING = 64 };
#define READ_ALL SIZE_MAX

enum { HOST = 0 };

static mp_traced_device *find_or_add_device(mp_recorder *recorder, const void *identity) {
    for (uint32_t id = 0; id < recorder->device_count; id++)
        if (recorder->devices[id]->identity == identity) return recorder->devices[id];
    if (recorder->device_count == MP_MAX_TRACED_DEVICES) return NULL;
    mp_traced_device *device = mp_trace_grow(NULL, sizeof *device);
    if (!device) return NULL;
    device->identity = identity;
    device->root_site = mp_sites_add_root(&recorder->sites, recorder->device_count);
    if (device->root_site == MP_NO_INDEX) {
        mp_trace_free(device);
        return NULL;
    }
    return recorder->devices[recorder->device_count++] = device;
}

mp_recorder *mp_recorder_create(mp_recorder_hooks hooks) {
    mp_recorder *recorder = mp_trace_grow(NULL, sizeof *recorder);
    if (!recorder) return NULL;
    if (mp_spans_open(&recorder->spans, MP_NO_INDEX) == MP_NO_INDEX ||
        !find_or_add_device(recorder, hooks.host)) {
        mp_recorder_destroy(recorder);
        return NULL;
    }
    recorder->hooks = hooks;
    recorder->start_ns = hooks.now_ns();
    return recorder;
}

void mp_recorder_destroy(mp_recorder *recorder) {
    for (uint32_t id = 0; id < recorder->device_count; id++)
        mp_trace_free(recorder->devices[id]);
    mp_trace_free_table(&recorder->blocks);
    mp_trace_free(recorder->sites.items);
    mp_trace_free_table(&recorder->sites.index);
    mp_labels_destroy(&recorder->places);
    mp_labels_destroy(&recorder->span_labels);
    mp_trace_free(recorder->spans.items);
    mp_trace_free(recorder->spans.tallies);
    mp_trace_free_table(&recorder->holdings.unfilled);
    mp_trace_free(recorder->remainder.charges);
    mp_trace_free(recorder->history.changes);
    mp_trace_free(recorder);
}

static uint64_t elapsed_ns(const mp_recorder *recorder) {
    return recorder->hooks.now_ns() - recorder->start_ns;
}

static void sample_timed(mp_recorder *recorder, mp_traced_device *device, bool reads_reserved) {
    mp_sample *now = &device->now;
    now->time_ns = elapsed_ns(recorder);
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

/* What is only presumed to be written sets no peak, unless a block dies before it can be probed. */
static void note_held_peak(mp_recorder *recorder) {
    uint64_t time_ns =
        mp_max(recorder->devices[HOST]->now.time_ns, recorder->remainder.last.time_ns);
    mp_holdings_note_peak(&recorder->holdings, time_ns);
}

/* Blocks that die with their pool are never reported freed, so the address may still be taken. */
static bool make_room_for_block(mp_recorder *recorder, uintptr_t address) {
    mp_recorder_freed(recorder, address, &(size_t){0});
    return mp_trace_reserve(&recorder->blocks, sizeof(mp_live_block));
}

void mp_recorder_allocated(mp_recorder *recorder, const void *identity, uintptr_t address,
                           mp_amount amount, size_t old_size, const mp_call_stack *stack,
                           uint32_t span) {
    size_t size = amount.bytes, growth = mp_excess(size, old_size);
    mp_traced_device *device = find_or_add_device(recorder, identity);
    if (!device || !make_room_for_block(recorder, address)) {
        recorder->lost_allocations++;
        return;
    }
    bool shortened;
    uint32_t site_id = mp_sites_locate(&recorder->sites, device->root_site, stack, &shortened);
    mp_call_site *site = &recorder->sites.items[site_id];
    span = mp_spans_nearest_open(&recorder->spans, span);
    if (!mp_spans_charge(&recorder->spans, span, site->device, size, growth)) {
        recorder->lost_allocations++;
        return;
    }
    mp_live_block *slot = mp_table_insert(&recorder->blocks, sizeof *slot, address);
    *slot = (mp_live_block){address, size, amount.count, site_id, span};
    recorder->sampled_allocations += amount.count - 1;
    recorder->shortened_stacks += shortened;
    preserve_peak(site, device);
    site->allocated.count += old_size ? 0 : amount.count;
    site->allocated.bytes += growth;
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
    if (site->device != HOST) return;
    mp_holdings_add_block(&recorder->holdings, &recorder->sites, site_id, address, amount,
                          old_size);
    if (!recorder->holdings.presumed) note_held_peak(recorder);
}

static uint32_t locate_on_host(mp_recorder *recorder, const mp_call_stack *stack) {
    bool shortened;
    return mp_sites_locate(&recorder->sites, recorder->devices[HOST]->root_site, stack, &shortened);
}

void mp_recorder_estimated(mp_recorder *recorder, uintptr_t address, size_t size,
                           const mp_call_stack *stack) {
    if (!make_room_for_block(recorder, address)) return;
    uint32_t site = locate_on_host(recorder, stack);
    mp_live_block *slot = mp_table_insert(&recorder->blocks, sizeof *slot, address);
    *slot = (mp_live_block){address, size, 0, site, MP_NO_INDEX};
    if (size == MP_SMALL_SAMPLE_BYTES) mp_remainder_note_small(&recorder->remainder, false);
    mp_holdings_estimate(&recorder->holdings, &recorder->sites.items[site], (ptrdiff_t)size);
    if (!recorder->holdings.presumed) note_held_peak(recorder);
}

void mp_recorder_count(mp_recorder *recorder, const void *identity, mp_amount amount) {
    mp_traced_device *device = find_or_add_device(recorder, identity);
    if (!device) return;
    recorder->sites.items[device->root_site].allocated.count += amount.count;
    recorder->sites.items[device->root_site].allocated.bytes += amount.bytes;
    recorder->sampled_allocations += amount.count;
}

bool mp_recorder_freed(mp_recorder *recorder, uintptr_t address, size_t *size) {
    mp_live_block *slot = mp_table_find(&recorder->blocks, sizeof *slot, address);
    if (!slot) return false;
    mp_live_block block = *slot;
    *size = block.size;
    mp_table_remove(&recorder->blocks, sizeof *slot, slot);
    mp_call_site *site = &recorder->sites.items[block.site];
    if (!block.count) {
        if (block.size == MP_SMALL_SAMPLE_BYTES)
            mp_remainder_note_small(&recorder->remainder, true);
        mp_holdings_estimate(&recorder->holdings, site, -(ptrdiff_t)block.size);
        return true;
    }
    if (site->device == HOST && block.size >= MP_SMALLEST_WATCHED) note_held_peak(recorder);
    if (site->device == HOST)
        mp_holdings_remove_block(&recorder->holdings, &recorder->sites, block.site, address,
                                 (mp_amount){block.count, block.size});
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

bool mp_recorder_resident(mp_recorder *recorder, size_t resident, size_t pool_bytes,
                          mp_probe probe) {
    mp_sample *now = &recorder->resident_now;
    mp_holdings *holdings = &recorder->holdings;
    mp_reading reading = {elapsed_ns(recorder), resident, pool_bytes, mp_trace_own_bytes()};
    size_t written = holdings->total.written;
    size_t growth = mp_excess(resident, now->live);
    if (resident != now->live || holdings->new_count)
        mp_holdings_look(holdings, &recorder->sites, probe);
    if (!resident) return false;
    if (resident != now->live) {
        *now = (mp_sample){now->sequence + 1, reading.time_ns, resident, 0};
        mp_timeline_add(&recorder->resident, now);
        recorder->peak_resident = mp_max(recorder->peak_resident, resident);
    }
    bool is_growing = mp_remainder_read(&recorder->remainder, holdings, &recorder->sites,
                                        recorder->devices[HOST]->root_site, &reading);
    mp_holdings_note_peak(holdings, reading.time_ns);
    /* Probes are too rough to tell, while a pool's block is being filled. */
    return is_growing && 2 * mp_excess(holdings->total.written, written) < growth;
}

void mp_recorder_caught(mp_recorder *recorder, const mp_call_stack *stack, size_t bytes) {
    mp_remainder_charge(&recorder->remainder, &recorder->holdings, &recorder->sites,
                        locate_on_host(recorder, stack), bytes);
    note_held_peak(recorder);
}

void mp_recorder_note_moment(mp_recorder *recorder, uint64_t (*cpu_ns)(void), bool is_last) {
    uint64_t time_ns = elapsed_ns(recorder);
    if (is_last || mp_history_is_due(&recorder->history, time_ns))
        mp_history_add(&recorder->history, &recorder->sites, time_ns, cpu_ns());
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
