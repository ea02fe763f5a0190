"""The error for a refused request."""

from mempool._sizes import format_size


class OutOfMemoryError(MemoryError):
    """A request was past a pool's limit, or more than the system would give.

    `requested`, `live` and `limit` are bytes. `limit` is None where there is none, and `live` is
    None for an allocator that keeps no count.
    """

    __module__ = "mempool"

    def __init__(self, requested: int, live: int | None, limit: int | None, device: str) -> None:
        super().__init__(requested, live, limit, device)
        self.requested = requested
        self.live = live
        self.limit = limit
        self.device = device

    def __str__(self) -> str:
        def figure(nbytes: int) -> str:
            return f"{nbytes} bytes" + (f" ({format_size(nbytes)})" if nbytes >= 1024 else "")

        past_limit = self.limit is not None and self.requested + (self.live or 0) > self.limit
        cause = "that would pass the pool's limit" if past_limit else "the system refused"
        message = f"cannot allocate {figure(self.requested)} on {self.device}: {cause}"
        if self.live is None:
            return message
        limit = "none" if self.limit is None else figure(self.limit)
        return f"{message}; live: {figure(self.live)}, limit: {limit}"
