"""The `vecconn/...` ids. Every `import vecconn` runs this, so it imports no env."""

import gymnasium

NAMESPACE = "vecconn"
ENTRY_POINTS = "vecconn.factory.entry_points:"
# The ids of vecconn's own envs, and their time limits.
OWN_ENVS = {"Snake-v0": 500, "Tag-v0": 100}
_WITH_TWINS = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")


def register_envs() -> None:
    for name, limit in OWN_ENVS.items():
        _register(name, name.partition("-")[0], max_episode_steps=limit)
    for spec in list(gymnasium.registry.values()):
        if spec.namespace is None and str(spec.entry_point).startswith(_WITH_TWINS):
            kept = ("max_episode_steps", "reward_threshold", "kwargs")
            original = str(spec.entry_point).partition(":")[2]
            _register(spec.id, original, **{key: getattr(spec, key) for key in kept})


def _register(name: str, class_name: str, **settings: object) -> None:
    env_id = f"{NAMESPACE}/{name}"
    entries = {
        "entry_point": ENTRY_POINTS + class_name,
        "vector_entry_point": ENTRY_POINTS + env_id,
    }
    gymnasium.register(env_id, **entries, **settings)  # type: ignore[arg-type]
