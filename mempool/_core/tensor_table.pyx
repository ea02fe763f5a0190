"""The table behind mempool.ResourceManager: what is lent, and what is idle.

The table changes only inside critical sections. Where there is a GIL those are no lock at all,
so nothing in one may run Python code: it makes no container, and drops no last reference.
In return, a finalizer or a signal handler may use the table at any moment, and so may a fork.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

from mempool._core.buffer cimport Buffer, device_buffers

from mempool._sizes import parse_size

cdef extern from "tensor_index.h":
    ctypedef struct mp_idle_node:
        size_t size
        void *owner
    ctypedef struct mp_idle_index:
        mp_idle_node *oldest
        size_t bytes
    bint mp_idle_insert(mp_idle_index *index, mp_idle_node *node)
    void mp_idle_remove(mp_idle_index *index, mp_idle_node *node)
    mp_idle_node *mp_idle_best_fit(const mp_idle_index *index, size_t size)
    void mp_idle_destroy(mp_idle_index *index)

cdef extern from "tensor_array.h":
    ctypedef struct mp_plain_layout:
        size_t nbytes
    int mp_tensor_load() except -1
    bint mp_read_plain_layout(object shape, object dtype, mp_plain_layout *layout)
    object mp_new_plain_array(mp_plain_layout *layout, object dtype, void *start, object owner)

cdef extern from "Python.h":
    Py_ssize_t count_references "Py_REFCNT" (PyObject *)

cdef enum LoanState:
    LOAN_UNLISTED  # in no table, and known to one thread only
    LOAN_OCCUPIED
    LOAN_RETURNING  # claimed by a thread that is marking its streams
    LOAN_IDLE  # exactly these are in the idle index

# Storage is lent for a request of half its size or more; up to this size, for any that fits.
cdef size_t ALWAYS_WORTH_LENDING = 256

# From names such as "float32", and scalar types, to NumPy's own immutable dtypes.
cdef dict builtin_dtypes = {}


cdef object as_dtype(object spec):
    """Return the dtype for a name or a type, and anything else as it is."""
    if type(spec) is not str and type(spec) is not type:
        return spec
    dtype = builtin_dtypes.get(spec)
    if dtype is None:
        import numpy

        dtype = numpy.dtype(spec)
        if dtype.isbuiltin == 1 and not dtype.hasobject:
            builtin_dtypes[spec] = dtype
    return dtype


cdef inline object identity_key(object tensor):
    # An address's low bits are zero, and a dict picks its bucket by them.
    return <uintptr_t><void *>tensor >> 4


@cython.final
@cython.internal
@cython.no_gc
cdef class TensorSlot:
    """A buffer, and the array of its latest loan. Holding that array keeps its key unique."""

    cdef Buffer buffer
    cdef object fence, tensor, key
    cdef LoanState state
    cdef mp_idle_node node
    cdef object __weakref__  # for the fence


cdef class TensorTable:
    """The fast paths. A subclass gives `_layout`, `_new_storage` and `_warn_not_returned`."""

    cdef dict slots  # by the identity of their arrays
    cdef set buffers
    cdef mp_idle_index idle  # points into slots, which `slots` owns
    cdef size_t idle_limit

    def __cinit__(self):
        mp_tensor_load()
        self.slots = {}
        self.buffers = set()

    def __dealloc__(self):
        mp_idle_destroy(&self.idle)

    def allocate_tensor(self, shape, dtype=float, *, bint zero=False):
        """Lend a new array over the idle storage that fits best, or else over new storage.

        Its contents are undefined unless `zero` is true.
        """
        return self.lend(shape, dtype, zero)

    def return_tensor(self, tensor):
        """Promise to stop using an array and its views, so that its storage can be lent again.

        Anything but an array that is on loan from here changes nothing, and warns.
        """
        if not self.take_back(tensor):
            self._warn_not_returned(tensor)

    def borrow(self, shape, dtype=float, *, bint zero=False):
        """Lend an array for the length of a `with` block."""
        cdef ScopedLoan loan = ScopedLoan.__new__(ScopedLoan)
        loan.table, loan.shape, loan.dtype, loan.zero = self, shape, dtype, zero
        return loan

    @property
    def idle_bytes(self):
        """The storage that is waiting to be lent again."""
        with cython.critical_section(self):
            return self.idle.bytes

    @property
    def cache_limit(self):
        """The most idle bytes that are kept. Those idle longest go first."""
        with cython.critical_section(self):
            return self.idle_limit

    @cache_limit.setter
    def cache_limit(self, limit):
        cdef size_t nbytes = parse_size(limit, "cache_limit")
        with cython.critical_section(self):
            self.idle_limit = nbytes
        self.evict(False)

    def trim(self):
        """Forget every idle tensor, and return the size of their storage."""
        return self.evict(True)

    cdef object lend(self, object shape, object dtype, bint zero):
        cdef mp_plain_layout layout
        dtype = as_dtype(dtype)
        cdef bint plain = mp_read_plain_layout(shape, dtype, &layout)
        if not plain:
            shape, dtype, layout.nbytes = self._layout(shape, dtype)
        cdef TensorSlot slot = self.take_best_fit(layout.nbytes, False)
        if slot is None:
            slot = self.new_slot(layout.nbytes)
        if slot.fence is not None:
            slot.fence.begin()
        if plain and slot.fence is None:
            tensor = mp_new_plain_array(&layout, dtype, slot.buffer.start, slot.buffer)
        else:
            tensor = slot.buffer.as_array(shape, dtype)
        if zero and slot.buffer.home.ordinal >= 0:
            # Buffer.fill would also wait for the allocating stream, which the fence has covered.
            device_buffers().fill(tensor.data, 0, layout.nbytes)
            slot.buffer.count_transfers(0, 1)
        elif zero:
            slot.buffer.fill(0)
        slot.tensor = tensor
        slot.key = identity_key(tensor)
        with cython.critical_section(self):
            self.slots[slot.key] = slot
            self.buffers.add(slot.buffer)
            slot.state = LOAN_OCCUPIED
        return tensor

    cdef TensorSlot new_slot(self, size_t nbytes):
        cdef TensorSlot slot = TensorSlot.__new__(TensorSlot)
        try:
            slot.buffer, slot.fence = self._new_storage(slot, nbytes, False)
        except MemoryError:
            oversized = self.take_best_fit(nbytes, True)
            if oversized is not None:
                return oversized
        if slot.buffer is None:
            slot.buffer, slot.fence = self._new_storage(slot, nbytes, True)
        slot.node.size = slot.buffer.nbytes
        slot.node.owner = <void *>slot
        return slot

    cdef TensorSlot take_best_fit(self, size_t nbytes, bint out_of_memory):
        cdef TensorSlot slot = None
        cdef mp_idle_node *node
        with cython.critical_section(self):
            node = mp_idle_best_fit(&self.idle, nbytes)
            if node == NULL:
                return None
            slot = <TensorSlot>node.owner
            # While its last borrower still refers to it, giving storage up would free nothing.
            if node.size > max(2 * nbytes, ALWAYS_WORTH_LENDING) and not (
                out_of_memory and count_references(<PyObject *>slot.tensor) > 1
            ):
                return None
            self.unlist(slot)
        return slot

    cdef bint take_back(self, object tensor) except -1:
        cdef TensorSlot slot
        cdef bint over_limit = False
        key = identity_key(tensor)
        with cython.critical_section(self):
            slot = <TensorSlot>self.slots.get(key)
            if slot is None or slot.state != LOAN_OCCUPIED:
                return False
            slot.state = LOAN_RETURNING
        if slot.fence is not None:
            try:
                slot.fence.end()
            except BaseException:
                self.forget(tensor)  # Storage that may still be in use must not be lent.
                raise
        with cython.critical_section(self):
            if slot.state != LOAN_RETURNING:  # It was released meanwhile.
                return True
            if slot.node.size <= self.idle_limit and mp_idle_insert(&self.idle, &slot.node):
                slot.state = LOAN_IDLE
                over_limit = self.idle.bytes > self.idle_limit
            else:
                self.unlist(slot)
        if over_limit:
            self.evict(False)
        return True

    cdef int unlist(self, TensorSlot slot) except -1:
        """Call inside a critical section, holding a reference to the slot."""
        if slot.state == LOAN_IDLE:
            mp_idle_remove(&self.idle, &slot.node)
        slot.state = LOAN_UNLISTED
        del self.slots[slot.key]
        self.buffers.discard(slot.buffer)
        return 0

    cdef object evict(self, bint everything):
        cdef TensorSlot slot
        cdef size_t evicted = 0
        while True:
            slot = None
            with cython.critical_section(self):
                if self.idle.oldest != NULL and (everything or self.idle.bytes > self.idle_limit):
                    slot = <TensorSlot>self.idle.oldest.owner
                    self.unlist(slot)
            if slot is None:
                return evicted
            evicted += slot.node.size

    cdef bint forget(self, object tensor) except -1:
        cdef TensorSlot slot
        key = identity_key(tensor)
        with cython.critical_section(self):
            slot = <TensorSlot>self.slots.get(key)
            if slot is None:
                return False
            self.unlist(slot)
        return True

    def _take_back(self, tensor):
        return self.take_back(tensor)

    def _forget(self, tensor):
        return self.forget(tensor)

    def _entry(self, tensor):
        """Return (buffer, whether it is idle) for this very array, or None."""
        cdef TensorSlot slot
        cdef bint is_idle = False
        key = identity_key(tensor)
        with cython.critical_section(self):
            slot = <TensorSlot>self.slots.get(key)
            is_idle = slot is not None and slot.state == LOAN_IDLE
        return None if slot is None else (slot.buffer, is_idle)

    def _entries(self):
        """Return (array, buffer, whether it is idle) for every tensor, as of one moment."""
        cdef TensorSlot slot = None
        cdef list tensors = [], buffers = [], idle = []
        with cython.critical_section(self):
            for slot in self.slots.values():
                tensors.append(slot.tensor)
                buffers.append(slot.buffer)
                idle.append(slot.state == LOAN_IDLE)
        return list(zip(tensors, buffers, idle))

    def _count(self):
        with cython.critical_section(self):
            return len(self.slots)

    def _holds_buffer(self, Buffer buffer):
        with cython.critical_section(self):
            return buffer in self.buffers


@cython.final
@cython.internal
cdef class ScopedLoan:
    """Lends on entry, so that one that is never entered occupies nothing."""

    cdef TensorTable table
    cdef object shape, dtype, tensor
    cdef bint zero

    def __init__(self):
        raise TypeError("get a loan from a ResourceManager's borrow()")

    def __enter__(self):
        if self.tensor is not None:
            raise RuntimeError("this loan is already open: call borrow() again for another")
        self.tensor = self.table.lend(self.shape, self.dtype, self.zero)
        return self.tensor

    def __exit__(self, kind, error, traceback):
        tensor, self.tensor = self.tensor, None
        if not self.table.take_back(tensor):
            self.table._warn_not_returned(tensor)
