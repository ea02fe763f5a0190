# MEMPOOL_DEBUG=1.

cdef extern from "Python.h" nogil:
    void fatal_error "(Py_FatalError)"(const char *message)  # the macro would add our C name
    int Py_AtExit(void (*function)() noexcept nogil)


cdef void report_misuse(const char *message) noexcept nogil:
    """Freeing cannot raise. This prints the message and the Python stack, and aborts."""
    cdef char line[200]
    snprintf(line, sizeof(line), b"mempool: %s", message)
    fatal_error(line)


cdef void verify_at_exit() noexcept nogil:
    mp_debug_verify_all()


if os.environ.get("MEMPOOL_DEBUG", "").strip() not in ("", "0"):
    mp_enable_debug(report_misuse)
    Py_AtExit(verify_at_exit)
