"""Bindings for csrc/sparsity/bitmap.h. A bitmap is a non-empty (lines, words) array of uint64."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint64_t

import numpy as np

cnp.import_array()

cdef extern from "sparsity/bitmap.h" nogil:
    ctypedef struct mp_bitmap:
        const uint64_t *words
        int64_t lines, line_words

    ctypedef struct mp_mask_axis:
        int64_t length, byte_stride, bit_stride

    ctypedef struct mp_bitmap_summary:
        int64_t adjacent_pairs, occupied_positions, last_position
        int64_t diagonals, min_diagonal, max_diagonal

    void mp_bitmap_deposit(uint64_t *, int64_t, const uint8_t *, const mp_mask_axis *, int)
    bint mp_bitmap_summarize(mp_bitmap, int64_t *, mp_bitmap_summary *)
    void mp_bitmap_position_histogram(mp_bitmap, int64_t *)
    int64_t mp_bitmap_count_segments(mp_bitmap, int64_t)

cdef enum:
    MAX_RANK = 64  # NumPy's own limit


cdef mp_bitmap as_bitmap(const uint64_t[:, ::1] words) except *:
    return mp_bitmap(&words[0, 0], words.shape[0], words.shape[1])


def deposit(uint64_t[:, ::1] words, int64_t first_bit, cnp.ndarray mask, bit_strides):
    cdef mp_mask_axis axes[MAX_RANK]
    cdef int rank = mask.ndim
    cdef uint64_t *target = &words[0, 0]
    cdef const uint8_t *source = <const uint8_t *>cnp.PyArray_DATA(mask)
    cdef int64_t last_bit = first_bit
    for axis in range(rank):
        axes[axis] = mp_mask_axis(mask.shape[axis], mask.strides[axis], bit_strides[axis])
        last_bit += (axes[axis].length - 1) * axes[axis].bit_stride
    if rank < 2 or first_bit < 0 or last_bit >= words.shape[0] * words.shape[1] * 64:
        raise ValueError("the mask does not fit the bitmap")
    with nogil:
        mp_bitmap_deposit(target, first_bit, source, axes, rank)


def summarize(words):
    cdef mp_bitmap bitmap = as_bitmap(words)
    cdef mp_bitmap_summary summary
    cdef bint succeeded
    line_counts = np.zeros(bitmap.lines, np.int64)
    cdef int64_t *counts = <int64_t *>cnp.PyArray_DATA(line_counts)
    with nogil:
        succeeded = mp_bitmap_summarize(bitmap, counts, &summary)
    if not succeeded:
        raise MemoryError("no memory left to count the array's diagonals")
    return line_counts, summary


def position_histogram(words):
    cdef mp_bitmap bitmap = as_bitmap(words)
    histogram = np.zeros(bitmap.lines + 1, np.int64)
    cdef int64_t *bins = <int64_t *>cnp.PyArray_DATA(histogram)
    with nogil:
        mp_bitmap_position_histogram(bitmap, bins)
    return histogram


def count_segments(words, int64_t width):
    cdef mp_bitmap bitmap = as_bitmap(words)
    cdef int64_t count
    if width < 1:
        raise ValueError(f"width must be positive, not {width}")
    with nogil:
        count = mp_bitmap_count_segments(bitmap, width)
    return count
