"""Selection of the compiler: `optimized` where Numba's private API allows it, else `stock`."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numba

from . import stock

STOCK_MODE_VARIABLE = "DTRUNP_STOCK_NUMBA"


class Compiler(Protocol):
    """The interface of the modules `optimized` and `stock`."""

    # Options for `numba.njit` that enable and disable reference counting, where that is possible.
    REFCOUNT_OPTIONS: Mapping[str, Any]
    NO_REFCOUNT_OPTIONS: Mapping[str, Any]

    def create_dispatcher(self, function: Callable[..., Any], options: Mapping[str, Any]) -> Any:
        """Return a Numba dispatcher that compiles `function` on first use and caches it."""

    def register_helper(
        self, function: Callable[..., Any], options: Mapping[str, Any], is_shared: bool
    ) -> None:
        """Make `function` callable from kernels.

        `options` are Numba's compilation options. `is_shared` requests one compiled copy that all
        kernels call, instead of a copy in each.
        """

    def get_argument_type(self, numba_type: Any) -> Any:
        """Return the Numba type that a helper receives for an argument of type `numba_type`."""


def _select_compiler() -> Compiler:
    """Return `stock` if the environment asks for it or a private name is gone, else `optimized`."""
    if os.environ.get(STOCK_MODE_VARIABLE, "0") not in ("", "0"):
        return stock
    try:
        from . import optimized

        optimized.check_private_attributes()
    except (ImportError, AttributeError, TypeError) as error:
        warnings.warn(
            f"Numba {numba.__version__} lacks part of the private API that dtrunp uses ({error}), "
            f"so kernels compile and run more slowly. Set {STOCK_MODE_VARIABLE}=1 to silence this.",
            RuntimeWarning,
            stacklevel=1,
        )
        return stock
    return optimized


compiler = _select_compiler()
IS_STOCK_MODE = compiler is stock
