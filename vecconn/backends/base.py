"""What every back end does: it steps, resets and closes a batch of envs.

What only some can do is in `protocols`.
"""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, NoReturn, ParamSpec, TypeVar

from gymnasium.vector import AutoresetMode

from vecconn.core.buffers import Buffers, Frame
from vecconn.core.definition import EnvIds
from vecconn.core.info_readers import InfoReader
from vecconn.core.schedule import OptionsByEnv
from vecconn.core.seeding import Seeds

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class UnsupportedError(NotImplementedError):
    """This back end cannot do what was asked."""


class FailedPartWay(BaseException):
    """Envs had begun to move when an error came, so the batch needs a full reset.

    Any other exception from a back end means that nothing has changed. Users never see this one:
    a connector notes the failure, and raises the error itself.
    """

    def __init__(self, error: BaseException) -> None:
        self.error: BaseException = error.error if isinstance(error, FailedPartWay) else error

    def raise_error(self) -> NoReturn:
        """Raise the error as it was first raised."""
        context = self.error.__context__
        try:
            raise self.error
        finally:
            self.error.__context__ = context
            # Its traceback now leads here, and a cycle would keep the batch alive.
            self.args, self.__cause__, self.__context__ = (), None, None
            del self.error


def moves_envs(method: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Mark a method in which any error, Ctrl-C included, is a failure part-way."""

    @functools.wraps(method)
    def guarded(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return method(*arguments, **keywords)
        except BaseException as error:
            raise FailedPartWay(error) from error

    return guarded


class Traits(NamedTuple):
    """What the layers above must know of a batch, beyond its spaces.

    Attributes:
        checks_actions: Whether actions are checked against their spaces and cast to their dtypes.
        option_fields: By the name of an option, the attribute that the envs keep it in.
        fixed_mode: The auto-reset mode of envs that reset themselves.
        seed_limit: If set, only seeds below this are sure to be accepted.
        takes_seed_lists: False if a reset takes only one integer.
    """

    metadata: Mapping[str, Any] = {}
    render_mode: str | None = None
    checks_actions: bool = False
    option_fields: Mapping[str, str] = {}
    fixed_mode: AutoresetMode | None = None
    seed_limit: int | None = None
    takes_seed_lists: bool = True


class Backend(abc.ABC):
    """A place where envs run. They write their results into `buffers`, and `infos` reads theirs."""

    name: ClassVar[str]
    traits: Traits
    buffers: Buffers
    infos: InfoReader

    @abc.abstractmethod
    def step(self, actions: object, frame: Frame) -> None:
        """Check the actions, then step every env into `frame`, which becomes `buffers.frame`."""

    @abc.abstractmethod
    def reset(self, env_ids: EnvIds, seeds: Seeds | None, options: OptionsByEnv | None) -> None:
        """Reset these envs, in `buffers.frame`."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release the envs."""

    def __getstate__(self) -> object:
        raise unsupported(self, "copies or pickles. Use 'sync', or a compiled batch's `snapshot`")


def unsupported(backend: Backend, what: str) -> UnsupportedError:
    return UnsupportedError(f"The {backend.name!r} back end does not offer {what}.")
