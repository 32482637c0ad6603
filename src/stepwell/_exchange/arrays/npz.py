"""NumPy's files as containers: an `.npz` file, or a folder of `.npy` files."""

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

from stepwell._exchange.arrays.npy import NpyColumn
from stepwell._schema import names


class NpzFile:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        members = [info.filename for info in archive.infolist() if not info.is_dir()]
        if strays := [member for member in members if not member.endswith(".npy")]:
            raise ValueError(f"it holds {names.some(strays)}, and an .npz file holds only .npy arrays")
        self.keys = [member.removesuffix(".npy") for member in members]
        if len(set(self.keys)) < len(self.keys):
            raise ValueError(f"it has {Counter(self.keys).most_common(1)[0][0]!r} twice")

    def column(self, key: str) -> NpyColumn:
        info = self._archive.getinfo(key + ".npy")
        return NpyColumn(lambda: self._archive.open(info), info.file_size)

    def attributes(self, group: str) -> dict[str, Any]:
        return {}


class NpyFolder:
    def __init__(self, root: Path, files: list[Path]) -> None:
        self._files = {file.relative_to(root).with_suffix("").as_posix(): file for file in files}
        self.keys = list(self._files)

    def column(self, key: str) -> NpyColumn:
        return NpyColumn(lambda: self._files[key].open("rb"), self._files[key].stat().st_size)

    def attributes(self, group: str) -> dict[str, Any]:
        return {}
