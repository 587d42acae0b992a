"""The options of the recall paper's experiment."""

from dataclasses import dataclass
from typing import TypedDict

from ..options import Options, option


@dataclass(frozen=True)
class RecallOptions(Options):
    """The options of `recall` that configure the sparse ensemble.

    Attributes:
        max_order: The length of the longest microcode in tokens, including the predicted one; 2 to
            512. A token is a note or a rest.
        capacity: How many microcodes the ensemble stores: a count, or a percentage of the distinct
            microcodes in the training halves, such as "25%".
        rule: The learning rule. "paper" is that of Han, Kim and Zhang. "gradient" trains the
            weights by gradient descent, and selects microcodes by the errors that they correct.
        epochs: The number of training passes over the songs; 1 to 100,000.
    """

    max_order: int = option(9, "Length of the longest microcode, in notes and rests.", 2, 512)
    capacity: str | int = option(
        "25%",
        "Number of microcodes to store, or a percentage of those in the training halves.",
        metavar="N|P%",
    )
    rule: str = option(
        "gradient",
        "Learning rule: gradient descent, or the paper's.",
        choices=("gradient", "paper"),
    )
    epochs: int = option(30, "Number of training passes over the songs.", 1, 100_000)


class RecallKeywords(TypedDict, total=False):
    """The fields of `RecallOptions`, as keyword arguments of `recall`."""

    max_order: int
    capacity: str | int
    rule: str
    epochs: int
