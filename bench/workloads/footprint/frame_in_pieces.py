"""A reader asks for all that is left of a 20 MB frame, gets 40 KB each time, and keeps
the pieces.
"""

import socket


def run():
    near, far = socket.socketpair()
    packet, total = bytes(40_000), 0
    for _ in range(10):
        pieces, left = [], 20_000_000
        while left:
            far.send(packet)
            pieces.append(near.recv(left))
            left -= len(pieces[-1])
        total += len(b"".join(pieces))
    return (total,)
