"""Reading numbers from bytes or from a tape, in either direction."""


def unzigzag(number):
    return -(number + 1) // 2 if number & 1 else number // 2


class Cursor:
    def __init__(self, source, place=0):
        self.source, self.place = source, place

    def number(self, size=1):
        return int.from_bytes(self.take(size), "little")

    def varint(self):
        byte = self.number()
        return byte if byte < 128 else byte - 128 + (self.varint() << 7)


class Up(Cursor):
    def take(self, size):
        self.place += size
        return self.source[self.place - size : self.place]


class Down(Cursor):
    def take(self, size):
        self.place -= size
        return self.source[self.place : self.place + size]
