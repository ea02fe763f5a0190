"""Lists of 20 KB strings come and go. glibc keeps their pages only once it has seen a
large block freed.
"""

import numpy as np


def run():
    np.ones(3 << 20).sum()
    for _ in range(300):
        count = len([b"x" * (20_000 + i) for i in range(500)])
    return count
