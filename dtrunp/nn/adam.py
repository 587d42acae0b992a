"""The Adam optimizer (Kingma and Ba), applied to one flat array of parameters."""

import math

import numpy as np

from ..kernels.backend import AdamCoefficients, Backend, Matrix

BETA1 = 0.9  # decay of the first moment
BETA2 = 0.999  # decay of the second moment
EPSILON = 1e-8

# Early in a run, the weight average covers only the last fifth of the steps.
_EARLY_AVERAGING_DIVISOR = 5


class Adam:
    """Adam with gradient clipping, decoupled weight decay and a moving average of the weights.

    Args:
        backend: The device that holds `values` and `gradient`.
        values: (1, P) parameters, which `step` updates in place.
        gradient: (1, P) array that the caller fills before each `step`.
        max_gradient_norm: The L2 norm to which the gradient is clipped; None disables clipping.
        weight_decay: Each step first multiplies `values` by 1 - learning_rate * weight_decay.
        averaging_steps: Time constant of the moving average, in steps; 1 disables averaging.

    Attributes:
        first_moment: Exponential moving average of the gradient, without bias correction.
        second_moment: The same for the squared gradient.
        averaged_values: Exponential moving average of `values`, or `values` itself if averaging
            is disabled.
        step_count: Number of steps taken.
    """

    def __init__(
        self,
        backend: Backend,
        values: Matrix,
        gradient: Matrix,
        *,
        max_gradient_norm: float | None = None,
        weight_decay: float = 0.0,
        averaging_steps: int = 1,
    ) -> None:
        self._backend = backend
        self._values = values
        self._gradient = gradient
        self._max_gradient_norm = max_gradient_norm or math.inf
        self._weight_decay = weight_decay
        self._averaging_steps = averaging_steps
        self.first_moment = backend.allocate_zeros(*values.shape)
        self.second_moment = backend.allocate_zeros(*values.shape)
        self.averaged_values = values
        if averaging_steps > 1:
            self.averaged_values = backend.allocate_zeros(*values.shape)
        self.step_count = 0

    def step(self, learning_rate: float) -> Matrix:
        """Update the parameters, and return partial sums of the unclipped gradient's squared norm.

        The sums stay on the device, so a step never waits for a GPU. With the bias corrections
        c1 = 1 - BETA1^t and c2 = 1 - BETA2^t, Adam subtracts

            learning_rate * (m / c1) / (sqrt(v / c2) + EPSILON)
                = (learning_rate * sqrt(c2) / c1) * m / (sqrt(v) + EPSILON * sqrt(c2))

        and the kernel takes the second form, in which both corrections are constants.
        """
        self.step_count += 1
        first_correction = 1 - BETA1**self.step_count
        root_second_correction = math.sqrt(1 - BETA2**self.step_count)
        coefficients = AdamCoefficients(
            step_size=learning_rate * root_second_correction / first_correction,
            mean_rate=1 - BETA1,
            square_rate=1 - BETA2,
            epsilon=EPSILON * root_second_correction,
            decay_factor=1 - learning_rate * self._weight_decay,
            max_gradient_norm=self._max_gradient_norm,
            averaging_rate=self._compute_averaging_rate(),
        )
        arrays = (
            self._values,
            self._gradient,
            self.first_moment,
            self.second_moment,
            self.averaged_values,
        )
        return self._backend.apply_adam_update(arrays, np.array(coefficients))

    def _compute_averaging_rate(self) -> float:
        """Return the weight of this step's values in the average: 1 at step 1, 0 if disabled.

        The average is the moving average of the parameters. The weight decreases with `step_count`
        until it reaches 1 / `averaging_steps`.
        """
        if self._averaging_steps <= 1:
            return 0.0
        early_rate = _EARLY_AVERAGING_DIVISOR / (_EARLY_AVERAGING_DIVISOR - 1 + self.step_count)
        return max(1 / self._averaging_steps, early_rate)
