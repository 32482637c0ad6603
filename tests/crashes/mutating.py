"""Changes a few bytes, in the ways that are likeliest to upset a decoder."""


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        at, source, size = rng.randrange(len(data)), rng.randrange(len(data)), rng.choice((1, 1, 2, 4, 12))
        new = rng.choice(
            (
                rng.randbytes(size),
                bytes([rng.choice((0, 1, 0x7F, 0x80, 0xFF))]) * size,
                data[source : source + size],
                bytes([(data[at] + rng.choice((-1, 1, 2, 64, 128))) % 256]),
            )
        )[: len(data) - at]
        data[at : at + len(new)] = new
    return data
