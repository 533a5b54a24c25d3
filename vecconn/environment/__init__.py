"""The interfaces that users implement, and the adapters that write envs into their slots."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["base"])[0]
