"""What reaches outside the env, at Python's speed: warnings, logging, clocks and unique ids."""

import logging
import time
import uuid
import warnings
from collections.abc import Callable

from vecconn.compiler.library import text
from vecconn.compiler.library.primitives import in_python, read_slot, token_of
from vecconn.compiler.library.random.streams import entropy
from vecconn.compiler.library.registry import Item, Value, implements, models, struct

_LEVELS = ("debug", "info", "warning", "error", "critical")


def _warn(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, stacklevel=1)


@implements(warnings.warn)
def warn(message: Item, category: Item = None, stacklevel: Item = 1) -> None:
    in_python(_warn, None, message, category)


def _log(logger: object, level: str, arguments: tuple[object, ...]) -> None:
    getattr(logging if logger is logging.root else logger, level)(*arguments)


@models(logging.Logger, logging.RootLogger)
class Logger:
    def may_log(self: Value, level: int) -> bool:
        """Before each step, Python looks up the lowest level of the loggers among the tokens."""
        token_of(self)
        return level >= read_slot("log_level", int)

    def isEnabledFor(self: Value, level: int) -> bool:
        return self.may_log(level) and in_python(logging.Logger.isEnabledFor, False, self, level)

    def log(self: Value, level: int, *arguments: Item) -> None:
        if self.may_log(level):
            in_python(_log, None, self, "log", (level, *arguments))


def _spelt_id(high: int, low: int) -> str:
    return str(uuid.UUID(int=high << 65 | low, version=4))


@struct()
class UniqueId:
    high: int
    low: int

    def __str__(self) -> str:
        return text.owned(in_python(_spelt_id, "", self.high, self.low))

    @property
    def hex(self) -> str:
        return str(self).replace("-", "")


@implements(uuid.uuid4)
def new_id() -> UniqueId:
    return UniqueId(entropy(), entropy())


@implements(time.sleep)
def sleep(seconds: Item) -> None:
    in_python(time.sleep, None, seconds)


def _add_level(level: str) -> None:
    number = logging.getLevelNamesMapping()[level.upper()]

    def method(self: Value, *arguments: Item) -> None:
        if self.may_log(number):
            in_python(_log, None, self, level, arguments)

    setattr(Logger, level, method)
    implements(getattr(logging, level))(lambda *arguments: method(logging.root, *arguments))


def _add_clock(clock: Callable[[], float]) -> None:
    def routine() -> float:
        entropy()  # This tells a trial that the step cannot be repeated.
        return in_python(clock, 0.0)

    implements(clock)(routine)


for _level in _LEVELS:
    _add_level(_level)
for _clock in (time.time, time.perf_counter, time.monotonic):
    _add_clock(_clock)
