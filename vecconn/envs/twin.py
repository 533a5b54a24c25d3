"""What the compiled twins of Gymnasium's envs share."""

from typing import Any, ClassVar

from gymnasium.envs.registration import load_env_creator

from vecconn.core.system import require
from vecconn.environment.base import SingleAgentEnvironment, compiled


@compiled
class Twin(SingleAgentEnvironment):
    """A compiled env that plays the episodes of one of Gymnasium's, and draws through it.

    Attributes:
        original: The entry point of Gymnasium's class.
    """

    original: ClassVar[str]
    reset_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        # The copies that a batch makes of this env share the list, and so one renderer.
        self._renderers: list[Any] = []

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
        if not self._renderers:
            creator = load_env_creator(self.original)
            self._renderers.append(
                creator(render_mode=self.render_mode, **self.original_keywords())
            )
        vars(self._renderers[0]).update(self.original_state())
        return self._renderers[0].render()

    def close(self) -> None:
        while self._renderers:
            self._renderers.pop().close()
