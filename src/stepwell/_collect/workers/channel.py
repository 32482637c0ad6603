"""Whole messages over a socket. The two ends take turns, so a read never meets the next message."""

import socket

_HEADER = 8
_FIRST_READ = 4096
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


def send(link: socket.socket, message: bytes) -> None:
    link.sendall(len(message).to_bytes(_HEADER, "little") + message, _NO_SIGPIPE)


def receive(link: socket.socket) -> bytes | bytearray:
    """Raises `EOFError` if the other end is gone."""
    start: bytes | bytearray = link.recv(_FIRST_READ)
    if len(start) < _HEADER:
        start = _complete(link, start, _HEADER)
    size = int.from_bytes(start[:_HEADER], "little")
    return start[_HEADER:] if len(start) == _HEADER + size else _complete(link, start[_HEADER:], size)


def _complete(link: socket.socket, start: bytes | bytearray, size: int) -> bytearray:
    message = bytearray(size)
    message[: len(start)] = start
    rest = memoryview(message)[len(start) :]
    while rest:
        if not (count := link.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return message
