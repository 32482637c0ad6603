"""The first data set that anyone would write, where a spawned worker can import it."""


class Windows:
    def __init__(self, table):
        self._table = table

    def __len__(self):
        return len(self._table)

    def __getitem__(self, index):
        return self._table.get(index, length=3)
