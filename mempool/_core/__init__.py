"""The compiled modules over the C library. Only what installing needs is loaded at once."""

from mempool._core.pool import *  # noqa: F403

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mempool._core.buffer import *  # noqa: F403
    from mempool._core.replay import *  # noqa: F403
    from mempool._core.streams import *  # noqa: F403
    from mempool._core.tensor_table import *  # noqa: F403
    from mempool._core.trace import *  # noqa: F403
else:
    _HOMES = {
        "buffer": (
            "Buffer",
            "CupyAllocator",
            "allocate",
            "allocate_from_system",
            "allocate_staging",
            "buffer_under",
        ),
        "replay": ("REPLAY_PLANS", "FinishedCall", "PlannedFunction", "Replay"),
        "streams": ("CaptureNotice", "change_type", "expect_hooks", "trim_outside_capture"),
        "tensor_table": ("TensorTable",),
        "trace": (
            "UNRECORDED",
            "Recorder",
            "catch_sigterm",
            "describe_usage",
            "keep_usage_file",
            "set_epilogue",
            "write_files_now",
        ),
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(__import__(f"{__name__}.{home}", fromlist=[name]), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
