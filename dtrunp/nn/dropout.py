"""Dropout whose masks are recomputed from a seed instead of being stored."""

from dataclasses import dataclass

from ..kernels.backend import Backend, Matrix

_SITE_SEED_STRIDE = 0x9E3779B9  # 2^32 / golden ratio, which spreads the sites' seeds apart
_UINT32_MASK = 0xFFFFFFFF


@dataclass(frozen=True)
class Dropout:
    """The dropout masks of one forward and backward pass.

    Attributes:
        rate: Fraction of elements that are set to zero. The rest are divided by 1 - rate.
        seed: Determines every mask.
    """

    rate: float = 0.0
    seed: int = 0

    def apply_mask(self, backend: Backend, x: Matrix, site: int) -> None:
        """Apply dropout to `x` in place, with the mask of `site`.

        A site is an integer that identifies one activation in the model. Dropout multiplies
        elementwise by a constant, so its backward pass is the same call on the gradient.
        """
        if self.rate:
            site_seed = (self.seed + site * _SITE_SEED_STRIDE) & _UINT32_MASK
            backend.apply_dropout(x, site_seed, self.rate)


NO_DROPOUT = Dropout()
