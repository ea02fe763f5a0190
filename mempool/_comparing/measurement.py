"""Runs a program or a service once, and measures all its processes."""

import contextlib
import ctypes
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from typing import IO, NamedTuple

from mempool._comparing.memory import TreeSampler

ERROR_TAIL_BYTES = 2000
POLL_SECONDS = 0.002
STRAGGLER_SECONDS = 1  # for helpers, such as a fork server, that end just after their program
STOP_SECONDS = 10  # from SIGTERM to SIGKILL, as in Docker
PR_SET_CHILD_SUBREAPER = 36


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    page_faults: int
    peak_bytes: int
    output_digest: str
    idle_bytes: int | None = None


class Load(NamedTuple):
    command: str
    environment: dict[str, str]
    rest_seconds: float


class RunFailed(Exception):
    def __init__(self, what: str, cause: str = "", last_errors: str = "") -> None:
        self.what = what
        self.cause = cause
        self.last_errors = last_errors

    def describe(self, circumstance: str, outcome: str) -> str:
        cause = f" ({self.cause})" if self.cause else ""
        errors = textwrap.indent(self.last_errors.rstrip(), "    ")
        return f"{self.what} {circumstance}{cause}, {outcome}\n{errors}".strip()


class Job:
    """A command that leads a process group, and what those of the group that have ended cost."""

    def __init__(self, process: subprocess.Popen[bytes], output: IO[bytes], errors: IO[bytes]):
        self._process = process
        self._output = output
        self._errors = errors
        self.pid = process.pid
        self.cpu_seconds = 0.0
        self.page_faults = 0
        self.largest_bytes = 0

    def has_ended(self, wait: bool = False) -> bool:
        if self._process.returncode is None:
            self._reap(self.pid, 0 if wait else os.WNOHANG)
        return self._process.returncode is not None

    def await_group(self, seconds: float) -> bool:
        """Return whether all of it has ended."""
        deadline = time.monotonic() + seconds
        try:
            while time.monotonic() < deadline:
                if not self._reap(-self.pid, os.WNOHANG):
                    time.sleep(POLL_SECONDS)
        except ChildProcessError:
            return True
        return False

    def stop(self) -> None:
        has_ended = False
        try:
            has_ended = self._signal(signal.SIGTERM)
        finally:  # A second Ctrl-C must not leave it running.
            if not has_ended:
                self._signal(signal.SIGKILL)

    def check(self, what: str) -> None:
        if self._process.returncode:
            raise self.failure(what)

    def failure(self, what: str) -> RunFailed:
        status = self._process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        start = max(os.fstat(self._errors.fileno()).st_size - ERROR_TAIL_BYTES, 0)
        last_errors = os.pread(self._errors.fileno(), ERROR_TAIL_BYTES, start)
        return RunFailed(what, cause or "", last_errors.decode(errors="replace"))

    def output_digest(self) -> str:
        digest = hashlib.sha256()
        self._output.seek(0)
        for chunk in iter(lambda: self._output.read(2**20), b""):
            digest.update(chunk)
        return digest.hexdigest()

    def _signal(self, number: int) -> bool:
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.killpg(self.pid, number)
        return self.await_group(STOP_SECONDS)

    def _reap(self, which: int, options: int) -> bool:
        pid, status, usage = os.wait4(which, options)
        if not pid:
            return False
        if pid == self.pid:
            self._process.returncode = os.waitstatus_to_exitcode(status)
        self.cpu_seconds += usage.ru_utime + usage.ru_stime
        self.page_faults += usage.ru_minflt + usage.ru_majflt
        # The system keeps the exact peak of the largest process, which sampling could miss.
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        self.largest_bytes = max(self.largest_bytes, peak)
        return True


def adopt_orphans() -> None:
    """Otherwise a worker that its parent does not wait for would seem to cost nothing."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


@contextlib.contextmanager
def _started(command: list[str], environment: dict[str, str], stdin: int) -> Iterator[Job]:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=stdin,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        job = Job(process, output, errors)
        try:
            yield job
        except BaseException:
            job.stop()
            raise


@contextlib.contextmanager
def _sampled(job: Job) -> Iterator[TreeSampler]:
    sampler = TreeSampler(job.pid)
    sampler.start()
    try:
        yield sampler
    finally:
        sampler.stop()


def measure_program(command: list[str], environment: dict[str, str], stdin: int) -> Run:
    start = time.perf_counter()
    with _started(command, environment, stdin) as job:
        with _sampled(job) as sampler:
            job.has_ended(wait=True)
            seconds = time.perf_counter() - start
        job.check("the program failed")
        job.await_group(STRAGGLER_SECONDS)
        peak = max(job.largest_bytes, sampler.peak_bytes)
        return Run(seconds, job.cpu_seconds, job.page_faults, peak, job.output_digest())


def measure_service(command: list[str], environment: dict[str, str], stdin: int, load: Load) -> Run:
    """The time and the output are the load's. The other figures cover the service's whole life."""
    with _started(command, environment, stdin) as service:
        with _sampled(service) as sampler:
            seconds, digest = _apply(load, service)
            time.sleep(load.rest_seconds)
        idle = sampler.present_bytes()
        _check_alive(service)
        service.stop()
    peak = max(service.largest_bytes, sampler.peak_bytes, idle)
    return Run(seconds, service.cpu_seconds, service.page_faults, peak, digest, idle)


def _apply(load: Load, service: Job) -> tuple[float, str]:
    start = time.perf_counter()
    with _started(["/bin/sh", "-c", load.command], load.environment, subprocess.DEVNULL) as job:
        while not job.has_ended():
            _check_alive(service)  # The load might wait for it for ever.
            time.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - start
        _check_alive(service)
        job.check("the load command failed")
        job.stop()
        return seconds, job.output_digest()


def _check_alive(service: Job) -> None:
    if service.has_ended():
        raise service.failure("the service ended before it was stopped")
