"""Errors in the user's terms: file, line, construct and a way round."""

import linecache
from collections.abc import Collection, Iterable
from pathlib import Path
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
    """One thing that does not compile. If it `is_shared_write`, it may not run as Python either."""

    cause: str
    way_round: str
    place: Place | None = None
    is_shared_write: bool = False

    def in_one_line(self) -> str:
        if self.place is None:
            return self.cause
        where = f"{Path(self.place.filename).name}, line {self.place.line}"
        construct = self.place.construct()
        return f"`{construct}` ({where}): {self.cause}" if construct else f"{where}: {self.cause}"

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

    def in_one_line(self) -> str:
        """The first cause that has a place."""
        placed = sorted(self.refusals, key=lambda refusal: refusal.place is None)
        return placed[0].in_one_line() if placed else str(self).splitlines()[0]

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

    def __init__(
        self, cause: str, way_round: str = RUN_AS_PYTHON, is_shared_write: bool = False
    ) -> None:
        super().__init__(cause)
        self.refusal = Refusal(cause, way_round, None, is_shared_write)


class NativeCallError(RefusedError):
    """The construct is a call of a third party's native function."""


class NativeCodeError(Exception):
    """Ends a compile at once: with one call of a native library, many more are sure to follow.

    Attributes:
        places: By package, the innermost line of it that led to the call.
    """

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.cause)
        self.refusal = refusal
        self.places: dict[str, Place] = {}

    def passes(self, place: Place | None, module: str | None) -> None:
        if place is not None:
            self.places.setdefault(str(module).partition(".")[0], place)

    def refusal_in(self, packages: Collection[str]) -> Refusal:
        """Placed in one of these packages if it can be, and not in the library's own wrapper."""
        own = (place for package, place in self.places.items() if package in packages)
        return self.refusal._replace(place=next(own, next(iter(self.places.values()), None)))
