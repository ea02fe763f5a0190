"""`with` blocks that an interrupt leaves either entered or left.

A signal's handler can raise at the start of any Python function, an `__exit__` included, and
after any call in one. It cannot in compiled code, so `__enter__` and `__exit__` are here.
"""

import sys
import threading
from contextvars import ContextVar

from mempool._core.pool import set_numpy_handler

# A step that fails this often in a row has an error of its own, and was not just interrupted.
cdef int TRIES = 4


cdef persist(step, tuple arguments):
    """Call while handling an error, which the caller raises unless Ctrl-C has come since."""
    interrupt = None
    for _ in range(TRIES):
        try:
            step(*arguments)
            break
        except Exception:
            pass
        except BaseException as error:
            interrupt = error
    if interrupt is not None:
        raise interrupt


cdef class Scope:
    """A context manager whose steps are Python, and may be cut short anywhere.

    If `_enter(notes)` raises, `_undo_enter(notes)` runs. If `_exit(notes, error_type)` raises, it
    runs again. So those two must be safe to repeat. `notes` is a new dict for each entry and each
    exit, in which a step writes what it is about to do, before doing it.
    """

    def __enter__(self):
        return self._enter_or_undo()

    def _enter_or_undo(self, *arguments):
        notes = {}
        try:
            self._enter(notes, *arguments)
        except BaseException:
            persist(self._undo_enter, (notes,))
            raise
        return self

    def __exit__(self, error_type=None, error=None, traceback=None):
        notes = {}
        try:
            self._exit(notes, error_type)
        except BaseException:
            persist(self._exit, (notes, error_type))
            raise


cdef swap_cupy_allocator(allocator):
    memory = sys.modules["cupy.cuda.memory"]  # An import statement might run Python.
    previous = memory._get_thread_local_allocator()
    memory._set_thread_local_allocator(allocator)
    return previous


def call_outside_cupy_scopes(function, *arguments):
    """Inside `with pool:`, CuPy will neither show its global allocator nor let it be set."""
    scoped = swap_cupy_allocator(None)
    try:
        return function(*arguments)
    finally:
        swap_cupy_allocator(scoped)


# The open blocks, outermost first: each one's owner, and the allocator that it displaced. They
# have the reach of the library's own setting: a context for NumPy, and a thread for CuPy.
cdef object numpy_blocks = ContextVar("mempool_scopes", default=())
cdef object cupy_blocks = threading.local()


cdef tuple open_blocks(bint on_cuda):
    return getattr(cupy_blocks, "open", ()) if on_cuda else numpy_blocks.get()


cdef set_open_blocks(bint on_cuda, tuple blocks):
    if on_cuda:
        cupy_blocks.open = blocks
    else:
        numpy_blocks.set(blocks)


cdef swap(bint on_cuda, allocator):
    return swap_cupy_allocator(allocator) if on_cuda else set_numpy_handler(allocator)


cdef class AllocatorScope:
    """Sets the array library's allocator to `_allocator()`, and restores the one before."""

    def __enter__(self):
        cdef bint on_cuda = self._on_cuda
        displaced = swap(on_cuda, self._allocator())
        set_open_blocks(on_cuda, open_blocks(on_cuda) + ((self, displaced),))
        return self

    def __exit__(self, *exception):
        cdef bint on_cuda = self._on_cuda
        cdef tuple blocks = open_blocks(on_cuda)
        cdef Py_ssize_t place = len(blocks) - 1
        while place >= 0 and blocks[place][0] is not self:
            place -= 1
        if place < 0:
            raise RuntimeError(f"{self!r} was not entered in this thread or task")
        displaced, inner = blocks[place][1], blocks[place + 1 :]
        if inner:  # Generators leave out of order: the next block in inherits what we displaced.
            inner = ((inner[0][0], displaced),) + inner[1:]
        else:
            swap(on_cuda, displaced)
        set_open_blocks(on_cuda, blocks[:place] + inner)
