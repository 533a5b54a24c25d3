"""Other people's interfaces over a connector."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["base", "wrappers"])[0]
