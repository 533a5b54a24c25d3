"""What the compiled twins of Gymnasium's envs share."""

from typing import Any, ClassVar, Generic, Self, TypeVar

from gymnasium.envs.registration import EnvSpec, load_env_creator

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

    Whatever attribute it lacks is read from an instance of the original, put in its state.

    Attributes:
        original: The entry point of Gymnasium's class.
        untracked: The original's attributes that the twin does not know the values of.
    """

    original: ClassVar[str]
    untracked: ClassVar[tuple[str, ...]] = ()
    reset_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self._originals = Common[list[Any]]([])
        self._spec = Common[EnvSpec | None](None)

    @property
    def spec(self) -> EnvSpec | None:
        """What `gymnasium.make` would have recorded."""
        return self._spec.value

    def record_spec(self, spec: EnvSpec) -> None:
        self._spec.value = spec

    @classmethod
    def honours(cls, keywords: dict[str, Any]) -> bool:
        """Whether the twin plays what the original would with these keywords."""
        return all(name in cls._options or name in cls.option_aliases for name in keywords)

    def original_keywords(self) -> dict[str, Any]:
        """The keywords that decide what the original draws."""
        return {}

    def original_state(self) -> dict[str, Any]:
        """The attributes that put the original in this env's state."""
        raise NotImplementedError

    def _as_original(self) -> Any:
        """One instance serves all the envs of a batch, so it is good until the next call."""
        originals = self._originals.value
        if not originals:
            creator = load_env_creator(self.original)
            originals.append(creator(render_mode=self.render_mode, **self.original_keywords()))
        (original,) = originals
        options = {name: getattr(self, name) for name in self._options if hasattr(original, name)}
        vars(original).update(options | self.original_state())
        return original

    def __getattr__(self, name: str) -> Any:
        if name in self.untracked:
            raise AttributeError(
                f"The compiled {type(self).__name__} does not keep `{name}`. "
                "Gymnasium's own env does: use vectorization_mode='sync'."
            )
        is_ours = name.startswith("__") or name in ("_originals", "_spec", "_model", "keywords")
        if is_ours or not hasattr(original := self._as_original(), name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return getattr(original, name)

    def render(self) -> Any:
        if self.render_mode not in (None, "ansi"):
            require("pygame", "render")
        return self._as_original().render()

    def close(self) -> None:
        while self._originals.value:
            self._originals.value.pop().close()
