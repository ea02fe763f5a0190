"""The C recorder. mempool._tracing is the public face of it."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t, uintptr_t

from mempool._core.pool cimport Device

import time

from mempool._core.pool import devices

cdef extern from "trace_observer.h":
    const uint32_t MP_NO_INDEX
    enum: MP_MAX_RUNNING_TRACES
    ctypedef struct mp_frame:
        void *code
        int offset
    ctypedef struct mp_amount:
        size_t count, bytes
    ctypedef struct mp_call_site:
        mp_frame frame
        uint32_t parent, device
        mp_amount allocated, live, at_peak
    ctypedef struct mp_sites:
        mp_call_site *items
        uint32_t count
    ctypedef struct mp_tally:
        uint32_t device, next
        size_t allocated, live, peak
    ctypedef struct mp_span:
        uint32_t parent, first_tally
    ctypedef struct mp_spans:
        mp_span *items
        mp_tally *tallies
        uint32_t count
    ctypedef struct mp_sample:
        uint64_t sequence, time_ns
        size_t live, reserved
    ctypedef struct mp_bucket:
        mp_sample lowest, highest, last
    ctypedef struct mp_timeline:
        unsigned count, shift
        mp_bucket *buckets
    ctypedef struct mp_refusal:
        uint64_t time_ns
        size_t size, live
        uint32_t site
    ctypedef struct mp_traced_device:
        const void *identity
        mp_sample now, peak
        size_t peak_reserved, refusal_count
        mp_refusal last_refusal
        mp_timeline timeline
    ctypedef struct mp_recorder:
        uint64_t start_ns
        mp_sites sites
        mp_spans spans
        mp_traced_device **devices
        uint32_t device_count
        size_t shortened_stacks, lost_allocations
    mp_recorder *mp_trace_create()
    void mp_trace_destroy(mp_recorder *recorder)
    bint mp_trace_start(mp_recorder *recorder, object current_span)
    void mp_trace_stop(mp_recorder *recorder)
    uint32_t mp_trace_open_span(mp_recorder *recorder, uint32_t parent)
    void mp_trace_close_span(mp_recorder *recorder, uint32_t span)
    uint32_t mp_trace_allocating_span(mp_recorder *recorder, uintptr_t address)
    int line_at "PyCode_Addr2Line"(void *code, int offset)


UNRECORDED = MP_NO_INDEX  # as the current span, hides a context's allocations


cdef object index_or_none(uint32_t index):
    return None if index == MP_NO_INDEX else index


cdef str backend_name(const void *backend):
    cdef Device device
    for device in devices():
        if device.backend == backend:
            return device.name
    return "unknown"


cdef list read_timeline(const mp_timeline *timeline):
    cdef mp_sample sample
    cdef mp_bucket bucket
    samples = {}
    for at in range(timeline.count):
        bucket = timeline.buckets[at]
        for sample in (bucket.lowest, bucket.highest, bucket.last):
            samples[sample.sequence] = (sample.time_ns, sample.live, sample.reserved)
    return [samples[sequence] for sequence in sorted(samples)]


cdef dict read_device(const mp_traced_device *device):
    return {
        "name": backend_name(device.identity),
        "peak_bytes": device.peak.live,
        "peak_ns": device.peak.time_ns,
        "peak_reserved_bytes": device.peak_reserved,
        "refusal_count": device.refusal_count,
        "last_refusal": (
            device.last_refusal.time_ns, device.last_refusal.size, device.last_refusal.live,
            device.last_refusal.site
        ) if device.refusal_count else None,
        "resolution_ns": (<uint64_t>1 << device.timeline.shift) if device.timeline.shift else 0,
        "timeline": read_timeline(&device.timeline),
    }


cdef tuple read_site(const mp_call_site *site):
    place = None
    if site.frame.code != NULL:
        place = (<object>site.frame.code, max(line_at(site.frame.code, site.frame.offset), 0))
    amounts = (
        site.allocated.count, site.allocated.bytes, site.at_peak.count, site.at_peak.bytes,
        site.live.count, site.live.bytes
    )
    return index_or_none(site.parent), site.device, place, amounts


cdef tuple read_span(const mp_spans *spans, uint32_t span):
    cdef uint32_t at = spans.items[span].first_tally
    tallies = []
    while at != MP_NO_INDEX:
        tally = spans.tallies[at]
        tallies.append((tally.device, tally.allocated, tally.peak, tally.live))
        at = tally.next
    return index_or_none(spans.items[span].parent), tallies


@cython.final
@cython.no_gc_clear
cdef class Recorder:
    """Records from its creation until `stop`. `current_span` is a ContextVar of span numbers."""

    cdef mp_recorder *recorder
    cdef object current_span

    def __cinit__(self, current_span):
        self.current_span = current_span
        self.recorder = mp_trace_create()
        if self.recorder == NULL:
            raise MemoryError("no memory for a new trace's records")
        if not mp_trace_start(self.recorder, current_span):
            raise RuntimeError(f"at most {<int>MP_MAX_RUNNING_TRACES} traces can run at once")

    def __dealloc__(self):
        if self.recorder != NULL:
            mp_trace_destroy(self.recorder)

    @property
    def start_ns(self):
        return self.recorder.start_ns

    def open_span(self, uint32_t parent):
        return index_or_none(mp_trace_open_span(self.recorder, parent))

    def close_span(self, uint32_t span):
        mp_trace_close_span(self.recorder, span)

    def allocating_span(self, uintptr_t address):
        return index_or_none(mp_trace_allocating_span(self.recorder, address))

    def stop(self):
        """Stop, and return everything recorded."""
        cdef mp_recorder *recorder = self.recorder
        cdef uint32_t at
        mp_trace_stop(recorder)
        return {
            "end_ns": time.monotonic_ns(),
            "devices": [read_device(recorder.devices[at]) for at in range(recorder.device_count)],
            "sites": [read_site(&recorder.sites.items[at]) for at in range(recorder.sites.count)],
            "spans": [read_span(&recorder.spans, at) for at in range(recorder.spans.count)],
            "shortened_stacks": recorder.shortened_stacks,
            "lost_allocations": recorder.lost_allocations,
        }
