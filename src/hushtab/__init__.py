"""Accurate tables about people, under differential privacy.

The names in `__init__.pyi` are the whole public interface. Every submodule is private.
"""

import lazy_loader

# Each name is imported on first use, so that help and planning start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
