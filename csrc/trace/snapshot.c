#include "trace/snapshot.h"

#include <stdatomic.h>
#include <stdio.h>

static struct {
    const void *identity;
    char name[16];
} names[MP_MAX_TRACED_DEVICES];
static atomic_uint name_count; /* stored after its entry, which that releases to readers */

static const char *name_of(const void *identity) {
    for (unsigned at = 0; at < name_count; at++)
        if (names[at].identity == identity) return names[at].name;
    return NULL;
}

void mp_name_traced_device(const void *identity, const char *name) {
    unsigned at = name_count;
    if (at >= MP_MAX_TRACED_DEVICES || name_of(identity)) return;
    names[at].identity = identity;
    snprintf(names[at].name, sizeof names[at].name, "%s", name);
    name_count = at + 1;
}

static uint64_t or_null(uint32_t index) {
    return index == MP_NO_INDEX ? MP_NULL : index;
}

static void key(mp_text *text, const char *name, const char *opening) {
    mp_text_put(text, "\"");
    mp_text_put(text, name);
    mp_text_put(text, "\":");
    mp_text_put(text, opening);
}

static void field(mp_text *text, const char *name, uint64_t number) {
    key(text, name, "");
    MP_TEXT_NUMBERS(text, number);
}

static void write_labels(mp_text *text, const char *name, const mp_labels *labels) {
    key(text, name, "[");
    mp_text_add(text, labels->text.bytes, labels->text.length);
    mp_text_close(text, "],");
}

static void write_timeline(mp_text *text, const char *name, const mp_timeline *timeline,
                           bool with_reserved) {
    key(text, name, "[");
    for (const mp_bucket *it = timeline->buckets; it < timeline->buckets + timeline->count; it++) {
        bool rises = it->lowest.sequence < it->highest.sequence;
        const mp_sample *in_order[] = {rises ? &it->lowest : &it->highest,
                                       rises ? &it->highest : &it->lowest, &it->last};
        for (unsigned at = 0; at < 3; at++) {
            const mp_sample *sample = in_order[at];
            if (at && sample->sequence == in_order[at - 1]->sequence) continue;
            if (with_reserved)
                MP_TEXT_ROW(text, sample->time_ns, sample->live, sample->reserved);
            else
                MP_TEXT_ROW(text, sample->time_ns, sample->live);
        }
    }
    mp_text_close(text, "],");
}

/* Sampling leaves many sites that never held anything for long. Only the others, and their callers,
 * are written. Returns each site's number among those, or MP_NO_INDEX; NULL for want of memory. */
static uint32_t *number_sites(const mp_recorder *recorder) {
    const mp_sites *sites = &recorder->sites;
    uint32_t *numbers = mp_trace_grow(NULL, sites->count * sizeof *numbers);
    if (!numbers) return NULL;
    for (uint32_t at = 0; at < recorder->history.count; at++)
        numbers[recorder->history.changes[at].site] = true;
    for (uint32_t id = 0; id < recorder->device_count; id++)
        numbers[recorder->devices[id]->last_refusal.site] = true;
    for (uint32_t id = sites->count; id--;) {
        const mp_call_site *site = &sites->items[id];
        mp_holding held = mp_held_at_peak(&recorder->holdings, site);
        if (site->parent == MP_NO_INDEX || site->allocated.count || site->allocated.bytes ||
            site->live.count || site->at_peak.count || held.count || held.estimated)
            numbers[id] = true;
        if (numbers[id] && site->parent != MP_NO_INDEX) numbers[site->parent] = true;
    }
    for (uint32_t id = 0, count = 0; id < sites->count; id++)
        numbers[id] = numbers[id] ? count++ : MP_NO_INDEX;
    return numbers;
}

static void write_device(mp_text *text, const mp_traced_device *device, const uint32_t *numbers) {
    const char *name = name_of(device->identity);
    const mp_refusal *refusal = &device->last_refusal;
    unsigned shift = device->timeline.shift;
    mp_text_put(text, "{\"name\":\"");
    mp_text_put(text, name ? name : "unknown");
    mp_text_put(text, "\",");
    field(text, "peak_bytes", device->peak.live);
    field(text, "peak_ns", device->peak.time_ns);
    field(text, "peak_reserved_bytes", device->peak_reserved);
    field(text, "refusal_count", device->refusal_count);
    key(text, "last_refusal", device->refusal_count ? "" : "null,");
    if (device->refusal_count)
        MP_TEXT_ROW(text, refusal->time_ns, refusal->size, refusal->live, numbers[refusal->site]);
    field(text, "resolution_ns", shift ? UINT64_C(1) << shift : 0);
    write_timeline(text, "timeline", &device->timeline, true);
    mp_text_close(text, "},");
}

static void write_site(mp_text *text, const mp_call_site *site, const mp_traced_device *device,
                       const uint32_t *numbers) {
    mp_amount at_peak = site->peak_number == device->peak_number ? site->at_peak : site->live;
    uint64_t parent = site->parent == MP_NO_INDEX ? MP_NULL : numbers[site->parent];
    MP_TEXT_ROW(text, parent, or_null(site->place), site->device, site->allocated.count,
                site->allocated.bytes, at_peak.count, at_peak.bytes, site->live.count,
                site->live.bytes);
}

static void write_span(mp_text *text, const mp_spans *spans, const mp_span *span) {
    mp_text_put(text, "[");
    MP_TEXT_NUMBERS(text, or_null(span->parent), or_null(span->label), span->start_ns,
                    span->open ? MP_NULL : span->end_ns);
    mp_text_put(text, "[");
    for (uint32_t at = span->first_tally; at != MP_NO_INDEX; at = spans->tallies[at].next) {
        const mp_tally *tally = &spans->tallies[at];
        MP_TEXT_ROW(text, tally->device, tally->allocated, tally->peak, tally->live);
    }
    mp_text_close(text, "]],");
}

static void write_residency(mp_text *text, const mp_recorder *recorder, const uint32_t *numbers) {
    const mp_causes *causes = &recorder->remainder.at_highest;
    key(text, "residency", "{");
    field(text, "peak_ns", recorder->holdings.peak_ns);
    field(text, "earlier_bytes", causes->earlier);
    field(text, "kept_bytes", causes->kept);
    field(text, "tracer_bytes", causes->tracer);
    key(text, "holdings", "[");
    for (uint32_t id = 0; id < recorder->sites.count; id++) {
        mp_holding held = mp_held_at_peak(&recorder->holdings, &recorder->sites.items[id]);
        if (held.count || held.estimated)
            MP_TEXT_ROW(text, numbers[id], held.count, held.written, held.unwritten,
                        held.estimated);
    }
    mp_text_close(text, "]},");
}

static void write_history(mp_text *text, const mp_history *history, const uint32_t *numbers) {
    const mp_change *change = history->changes;
    key(text, "history", "[");
    for (unsigned at = 0; at < history->moment_count; at++) {
        const mp_moment *moment = &history->moments[at];
        mp_text_put(text, "[");
        MP_TEXT_NUMBERS(text, moment->time_ns, moment->cpu_ns);
        mp_text_put(text, "[");
        for (; moment->end && change < history->changes + moment->end; change++)
            MP_TEXT_ROW(text, numbers[change->site], change->bytes);
        mp_text_close(text, "]],");
    }
    mp_text_close(text, "],");
}

void mp_write_snapshot(const mp_recorder *recorder, mp_text *text) {
    uint32_t *numbers = number_sites(recorder);
    if (!numbers) {
        text->failed = true;
        return;
    }
    mp_text_put(text, "{");
    field(text, "start_ns", recorder->start_ns);
    uint64_t end_ns = recorder->end_ns ? recorder->end_ns : recorder->hooks.now_ns();
    field(text, "duration_ns", end_ns - recorder->start_ns);
    field(text, "peak_resident_bytes", recorder->peak_resident);
    field(text, "shortened_stacks", recorder->shortened_stacks);
    field(text, "lost_allocations", recorder->lost_allocations);
    field(text, "sampled_allocations", recorder->sampled_allocations);
    write_labels(text, "places", &recorder->places);
    write_labels(text, "span_labels", &recorder->span_labels);
    write_timeline(text, "resident", &recorder->resident, false);
    if (recorder->remainder.highest_resident) write_residency(text, recorder, numbers);
    write_history(text, &recorder->history, numbers);
    key(text, "devices", "[");
    for (uint32_t id = 0; id < recorder->device_count; id++)
        write_device(text, recorder->devices[id], numbers);
    mp_text_close(text, "],");
    key(text, "sites", "[");
    for (uint32_t id = 0; id < recorder->sites.count; id++) {
        const mp_call_site *site = &recorder->sites.items[id];
        if (numbers[id] != MP_NO_INDEX)
            write_site(text, site, recorder->devices[site->device], numbers);
    }
    mp_text_close(text, "],");
    key(text, "spans", "[");
    for (uint32_t id = 0; id < recorder->spans.count; id++)
        write_span(text, &recorder->spans, &recorder->spans.items[id]);
    mp_text_close(text, "]}");
    mp_trace_free(numbers);
}
