"""The C recorder, and the files that outlive a kill. mempool._tracing is the public face of it."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc
from libc.string cimport strdup

import atexit
import os

cdef extern from "trace_monitor.h" nogil:
    const uint32_t MP_NO_INDEX
    enum: MP_MAX_RUNNING_TRACES
    ctypedef struct mp_recorder:
        uint64_t start_ns
    ctypedef struct mp_text:
        char *bytes
        size_t length, capacity
        bint failed
    void mp_trace_free(void *block)
    void mp_trace_stop_reading_stacks()
    mp_recorder *mp_trace_create()
    void mp_trace_destroy(mp_recorder *recorder)
    bint mp_trace_start(mp_recorder *recorder, object current_span, bint may_sample)
    void mp_trace_stop(mp_recorder *recorder)
    uint32_t mp_trace_open_span(
        mp_recorder *recorder, uint32_t parent, uint64_t key, const char *label
    )
    void mp_trace_close_span(mp_recorder *recorder, uint32_t span)
    uint32_t mp_trace_allocating_span(mp_recorder *recorder, uintptr_t address)
    void mp_trace_snapshot(mp_recorder *recorder, mp_text *text)
    void mp_monitor_initialize()
    void mp_monitor_begin(mp_recorder *recorder)
    void mp_monitor_end(mp_recorder *recorder, const char *ending)
    void mp_monitor_suspend()
    void mp_monitor_resume()
    void mp_monitor_keep_trace(mp_recorder *recorder, const char *path, const char *opening)
    void mp_monitor_keep_usage(const char *path, const char *label)
    void mp_monitor_set_epilogue(char **arguments)
    void mp_monitor_catch_sigterm()
    bint mp_monitor_write_now(const char *ending)
    void mp_describe_usage(mp_text *text, const char *label)


UNRECORDED = MP_NO_INDEX  # as the current span, hides a context's allocations


cdef object index_or_none(uint32_t index):
    return None if index == MP_NO_INDEX else index


cdef bytes take_text(mp_text *text):
    try:
        if text.failed:
            raise MemoryError("no memory for a trace's text")
        return text.bytes[: text.length]
    finally:
        mp_trace_free(text.bytes)


@cython.final
@cython.no_gc_clear
cdef class Recorder:
    """Records from its creation until `stop`. `current_span` is a ContextVar of span numbers."""

    cdef mp_recorder *recorder
    cdef object current_span
    cdef bint is_running

    def __cinit__(self, current_span, bint may_sample):
        self.current_span = current_span
        self.recorder = mp_trace_create()
        if self.recorder == NULL:
            raise MemoryError("no memory for a new trace's records")
        if not mp_trace_start(self.recorder, current_span, may_sample):
            raise RuntimeError(f"at most {<int>MP_MAX_RUNNING_TRACES} traces can run at once")
        self.is_running = True
        mp_monitor_begin(self.recorder)

    def __dealloc__(self):
        if self.is_running:
            mp_monitor_end(self.recorder, NULL)
        if self.recorder != NULL:
            mp_trace_destroy(self.recorder)

    @property
    def start_ns(self):
        return self.recorder.start_ns

    def keep_file(self, bytes path, bytes opening):
        mp_monitor_keep_trace(self.recorder, path, opening)

    def open_span(self, uint32_t parent, bytes label):
        """A label is JSON. The caller keeps it alive, so that its address stands for it."""
        cdef const char *text = NULL
        if label is not None:
            text = label
        return index_or_none(mp_trace_open_span(self.recorder, parent, <uintptr_t>text, text))

    def close_span(self, uint32_t span):
        mp_trace_close_span(self.recorder, span)

    def allocating_span(self, uintptr_t address):
        return index_or_none(mp_trace_allocating_span(self.recorder, address))

    def stop(self, bytes ending):
        if self.is_running:
            self.is_running = False
            mp_monitor_end(self.recorder, ending)
            mp_trace_stop(self.recorder)

    def snapshot(self):
        cdef mp_text text = mp_text(NULL, 0, 0, False)
        mp_trace_snapshot(self.recorder, &text)
        return take_text(&text)


def keep_usage_file(bytes path, bytes label):
    mp_monitor_keep_usage(path, label)


def describe_usage(bytes label):
    cdef mp_text text = mp_text(NULL, 0, 0, False)
    mp_describe_usage(&text, label)
    return take_text(&text)


def write_files_now(bytes ending=b"null"):
    return mp_monitor_write_now(ending)


def set_epilogue(list arguments, list environment):
    """Have SIGTERM execute a command, or with no arguments, cease to."""
    if not arguments:
        mp_monitor_set_epilogue(NULL)
        return
    strings = [*arguments, None, *environment, None]
    cdef char **pointers = <char **>calloc(len(strings), sizeof(char *))
    if pointers == NULL:
        raise MemoryError
    for number, string in enumerate(strings):
        if string is not None:
            pointers[number] = strdup(string)
            if pointers[number] == NULL:
                raise MemoryError
    mp_monitor_set_epilogue(pointers)


def catch_sigterm():
    mp_monitor_catch_sigterm()


def _stop_reading_stacks():
    mp_trace_stop_reading_stacks()


def _suspend():
    mp_monitor_suspend()


def _resume():
    mp_monitor_resume()


mp_monitor_initialize()
atexit.register(_stop_reading_stacks)
os.register_at_fork(before=_suspend, after_in_parent=_resume)
