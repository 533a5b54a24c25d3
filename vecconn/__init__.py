"""Reinforcement-learning environments in batches."""

import lazy_loader

from vecconn.factory.registry import register_envs

# The names in `__init__.pyi` load on first use, so that nobody pays for what they do not call.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_envs()
