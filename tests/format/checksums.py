"""The format's CRC-32C, and the seeds of steps."""

GOLDEN = 0x9E3779B97F4A7C15


class Damaged(Exception):
    pass


def require(condition, what):
    if not condition:
        raise Damaged(what)


def _shifted_out(register):
    for _ in range(8):
        register = register >> 1 ^ (0x82F63B78 if register & 1 else 0)
    return register


_TABLE = [_shifted_out(byte) for byte in range(256)]


def feed(register, data):
    for byte in data:
        register = register >> 8 ^ _TABLE[register & 255 ^ byte]
    return register


def u32(number):
    return number.to_bytes(4, "little")


def checksum(seed, data):
    if len(data) < 256:
        return feed(seed, data)
    lane = len(data) // 24 * 8
    first, second, third = feed(seed, data[:lane]), feed(1, data[lane : 2 * lane]), feed(2, data[2 * lane : 3 * lane])
    return feed(first, bytes(4) + u32(second) + bytes(4) + u32(third) + data[3 * lane :])


def step_seed(salts, id):
    salt = next((salt for start, salt in reversed(salts) if start <= id), salts[0][1])
    return (salt + (id * GOLDEN % 2**64 >> 32)) % 2**32
