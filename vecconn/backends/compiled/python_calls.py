"""Serves the calls that compiled code makes to Python: to print, to format, and to raise."""

import ctypes
import threading
import time
import weakref

import numpy as np

from vecconn.backends.compiled.storage import Storage, address_of
from vecconn.compiler.kernel import PYTHON_ERRORS, PythonCall
from vecconn.compiler.schema import nodes
from vecconn.compiler.schema.reader import OWN_GENERATOR, deep_recursion, words_at
from vecconn.compiler.schema.writer import Relative, Writer

_SIGNATURE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)


class PythonCalls:
    """`address` is that of a C function `(env, call, arguments, result) -> error`.

    Attributes:
        seconds: About how long the calls have taken in all.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage, self.seconds = storage, 0.0
        self._errors: dict[tuple[int, type], BaseException] = {}
        # By thread, the memory of the last result, which the code is still to copy.
        self._results: dict[int, np.ndarray] = {}
        serve = weakref.WeakMethod(self._serve)
        self._function = _SIGNATURE(lambda *arguments: serve()(*arguments))  # type: ignore[misc]
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def take_error(self, env: int, cls: type[BaseException]) -> BaseException | None:
        """The last exception of a class that was made for an env. All others are forgotten."""
        errors, self._errors = self._errors, {}
        return errors.get((env, cls))

    def _serve(self, env: int, number: int, arguments: int, result: int) -> int:
        started = time.perf_counter()
        try:
            self._call(env, self._storage.kernel.python_calls[number], arguments, result)
        except BaseException as error:
            known = [isinstance(error, cls) for cls in PYTHON_ERRORS]
            position = known.index(True) if any(known) else len(known) - 1
            for cls in (type(error), PYTHON_ERRORS[position]):
                self._errors[env, cls] = error.with_traceback(None)
            return position + 1
        self.seconds += time.perf_counter() - started
        return 0

    def _call(self, env: int, call: PythonCall, arguments: int, result: int) -> None:
        reader = self._storage.reader(
            env, lambda each: "np_random" if each is OWN_GENERATOR else each
        )
        with deep_recursion():
            given = reader.fields(call.arguments, arguments)[nodes.ITEM]
        assert isinstance(given, tuple)
        with np.errstate(all="ignore"):
            value = call.function(*given)
        writer = Writer({})
        words = writer.write(value, call.result.fields[nodes.ITEM])
        if words:
            self._results[threading.get_ident()] = image = writer.image()
            target = words_at(result, call.result.shape.words)
            for at, word in zip(call.result.shape.offsets[nodes.ITEM], words, strict=True):
                target[at] = word + address_of(image) if type(word) is Relative else word  # type: ignore[index]
