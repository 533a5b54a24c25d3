"""What the compiled twins of Gymnasium's envs share."""

from typing import Any, ClassVar, Generic, Self, TypeVar

from gymnasium.envs.registration import load_env_creator

from vecconn.core.system import require
from vecconn.environment.base import SingleAgentEnvironment, compiled

Held = TypeVar("Held")


class Common(Generic[Held]):
    """Holds what all copies of an env share, such as the one renderer of a batch."""

    def __init__(self, value: Held) -> None:
        self.value = value

    def __deepcopy__(self, _: object) -> Self:
        return self


@compiled
class Twin(SingleAgentEnvironment):
    """A compiled env that plays the episodes of one of Gymnasium's, and draws through it.

    Attributes:
        original: The entry point of Gymnasium's class.
    """

    original: ClassVar[str]
    reset_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self._renderers = Common[list[Any]]([])

    @classmethod
    def honours(cls, keywords: dict[str, Any]) -> bool:
        """Whether the twin plays what the original would with these keywords."""
        return all(name in cls._options for name in keywords)

    def original_keywords(self) -> dict[str, Any]:
        """The keywords that decide what the original draws."""
        return {}

    def original_state(self) -> dict[str, Any]:
        """The attributes that put the original in this env's state."""
        raise NotImplementedError

    def render(self) -> Any:
        if self.render_mode not in (None, "ansi"):
            require("pygame", "render")
        renderers = self._renderers.value
        if not renderers:
            creator = load_env_creator(self.original)
            renderers.append(creator(render_mode=self.render_mode, **self.original_keywords()))
        vars(renderers[0]).update(self.original_state())
        return renderers[0].render()

    def close(self) -> None:
        while self._renderers.value:
            self._renderers.value.pop().close()
