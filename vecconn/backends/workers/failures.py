"""Carries an exception from a worker to the caller, with its type, notes and traceback."""

import contextlib
import pickle
import traceback
from typing import Any

import cloudpickle

from vecconn.backends.base import FailedPartWay


class WorkerError(RuntimeError):
    """A worker crashed, hung, or raised something that cannot be rebuilt here."""


class Failure:
    """An exception in a form that always survives pickling."""

    def __init__(self, error: BaseException) -> None:
        if isinstance(error, FailedPartWay):
            error = error.error  # The parent knows which of its requests move envs.
        self.summary = f"{type(error).__name__}: {error}"
        self.notes = list(getattr(error, "__notes__", ()))
        self.trace = "".join(traceback.format_exception(error))
        # From most to least faithful. Most custom constructors break the first.
        self._attempts = []
        kind = type(error)
        for parts in ((error,), (kind, error.args, vars(error)), (kind, (str(error),), {})):
            with contextlib.suppress(Exception):
                self._attempts.append(cloudpickle.dumps(parts))

    def rebuild(self) -> Exception:
        error: Exception = WorkerError(self.summary)
        for attempt in self._attempts:
            with contextlib.suppress(Exception):
                found = _assemble(*pickle.loads(attempt))
                # An env's sys.exit must not end the trainer.
                if (
                    isinstance(found, Exception)
                    and f"{type(found).__name__}: {found}" == self.summary
                ):
                    error = found
                    break
        error.__notes__ = [*self.notes, f"In the worker:\n{self.trace.rstrip()}"]
        return error


def _assemble(kind: Any, args: Any = None, attributes: Any = None) -> Any:
    if args is None:
        return kind
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def first_of(errors: list[Exception]) -> Exception:
    """The first error, noting the others. The list is emptied, or it would be part of a cycle."""
    for other in errors[1:]:
        where = " ".join(note for note in getattr(other, "__notes__", ()) if "\n" not in note)
        errors[0].add_note(f"At the same time: {type(other).__name__}: {other} {where}".rstrip())
    del errors[1:]
    return errors.pop()
