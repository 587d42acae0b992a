"""dtrunp learns what comes next in music; docs/api.md has examples.

The names in `__init__.pyi` load on first use, because Numba is slow to import.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
