"""A client asks for 256 KiB at each read, as asyncio does, and gets 200 bytes."""

import socket


def run():
    near, far = socket.socketpair()
    message, total = bytes(200), 0
    for _ in range(200_000):
        far.send(message)
        total += len(near.recv(256 << 10))
    return (total,)
