"""The columns of a question file by our names, and which of them have been read."""

from collections.abc import Mapping, Sequence
from typing import Any

from calib.traces.batches import Batch
from calib.traces.columns import match_columns, usage


class QuestionColumns:
    def __init__(
        self, batches: Sequence[Batch], ours: Sequence[str], rename: Mapping[str, str], source: str
    ) -> None:
        self.batches, self.rename, self.source = batches, rename, source
        self.names = list(dict.fromkeys(name for batch in batches for name in batch.names))
        self.size = sum(batch.size for batch in batches)
        self.matched = match_columns(self.names, list(dict.fromkeys(ours)), rename, source)
        self.used: dict[str, str] = {}
        self._cells: dict[str, list[Any]] = {}

    def cells(self, name: str) -> list[Any]:
        if name not in self._cells:
            self._cells[name] = [cell for batch in self.batches for cell in batch.values(self.matched[name])]
        return self._cells[name]

    def has(self, name: str) -> bool:
        """Whether there is such a column, and something in it."""
        return name in self.matched and any(cell is not None for cell in self.cells(name))

    def first(self, names: Sequence[str]) -> str | None:
        """The first of these that the file has and that is still free. `--column NAME=` turns all off."""
        usable = () if self.rename.get(names[0]) == "" else names
        free = (name for name in usable if self.matched.get(name) not in self.used.values())
        return next(filter(self.has, free), None)

    def read(self, name: str, role: str | None = None) -> list[Any]:
        """Its cells, noting that it was used."""
        self.used[role if role and role not in self.used else self.matched[name]] = self.matched[name]
        return self.cells(name)

    def usage(self) -> str:
        first = self.batches[0]
        return usage(self.used, [name for name in first.names if name not in self.used.values()], first)
