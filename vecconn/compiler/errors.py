"""Errors in the user's terms: file, line, construct and a way round."""

import linecache
from collections.abc import Iterable
from typing import NamedTuple

RUN_AS_PYTHON = "Write it another way, or use vectorization_mode='sync'."


class Place(NamedTuple):
    """A stretch of the user's code. The columns are None where it spans several lines."""

    filename: str
    line: int
    start: int | None = None
    stop: int | None = None

    def construct(self) -> str:
        """The user's own words, if the source is at hand."""
        line = linecache.getline(self.filename, self.line).encode()
        return line[self.start : self.stop].decode(errors="replace").strip()

    def __str__(self) -> str:
        heading = f'  File "{self.filename}", line {self.line}'
        source = linecache.getline(self.filename, self.line).strip()
        return f"{heading}\n    {source}" if source else heading


class Refusal(NamedTuple):
    """One thing that does not compile."""

    cause: str
    way_round: str
    place: Place | None = None

    def __str__(self) -> str:
        if self.place is None:
            return f"{self.cause}\n{self.way_round}"
        construct = self.place.construct()
        cause = f"`{construct}`: {self.cause}" if construct else self.cause
        return f"{cause}\n{self.place}\n{self.way_round}"


class CompileError(TypeError):
    """An environment class holds code that cannot be compiled.

    Attributes:
        refusals: Each cause, with its place and a way round, in the order of the source.
    """

    refusals: tuple[Refusal, ...] = ()

    @classmethod
    def of(cls, refusals: Iterable[Refusal]) -> "CompileError":
        unique = sorted(set(refusals), key=_source_order)
        text = "\n\n".join(map(str, unique))
        error = cls(text if len(unique) == 1 else f"{len(unique)} things do not compile.\n\n{text}")
        error.refusals = tuple(unique)
        return error


def _source_order(refusal: Refusal) -> tuple[str, int, int, str]:
    place = refusal.place or Place("", 0)
    return place.filename, place.line, place.start or 0, refusal.cause


class RefusedError(Exception):
    """Raised by whatever meets a construct that it has no rule for. The interpreter places it."""

    def __init__(self, cause: str, way_round: str = RUN_AS_PYTHON) -> None:
        super().__init__(cause)
        self.refusal = Refusal(cause, way_round)
