# The link to NumPy, which is imported on first use and never before.

cdef int follow_numpy() except -1:
    """Load NumPy's C API, and take over its current choice about huge pages."""
    import numpy

    mp_numpy_load()
    version = tuple(int(part) for part in numpy.__version__.split(".")[:2])
    core = numpy._core if version >= (2, 0) else numpy.core
    if not core.multiarray._get_madvise_hugepage():
        mp_host_set_huge_pages(MP_HUGE_NEVER)
    else:
        mp_host_set_huge_pages(MP_HUGE_ALLOWED if version >= (2, 2) else MP_HUGE_EXCEPT_FOR_ZEROS)
    return 0


def new_numpy_handler(RawPool pool not None):
    follow_numpy()
    return mp_numpy_new_handler(pool.pool, pool.device is not host)


def set_numpy_handler(handler):
    """Set this context's handler, and return the previous one."""
    mp_numpy_load()
    return mp_numpy_set_handler(handler)


def install_in_numpy(RawPool pool not None):
    follow_numpy()
    mp_numpy_install(pool.pool)
    mp_os_tune_malloc()


def uninstall_from_numpy():
    mp_numpy_uninstall()


def numpy_handler_is_installed():
    mp_numpy_load()
    return mp_numpy_is_installed() == 1
