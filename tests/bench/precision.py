"""Compare the validation loss after training with bf16 and with fp32 matrix products.

python -m tests.bench.precision
"""

import tempfile
from pathlib import Path
from statistics import mean, stdev

import dtrunp

_SEED_COUNT = 3


def measure_validation_bits(
    precision: str, seed: int, data: str = "piano-midi", update_count: int = 500
) -> float:
    """Train a model of 128 units, and return its bits a note on the validation split."""
    with tempfile.TemporaryDirectory() as directory:
        result = dtrunp.train(
            data,
            Path(directory, "model"),
            precision=precision,
            seed=seed,
            units=128,
            max_updates=update_count,
        )
    assert result.valid_bits_per_note is not None
    return result.valid_bits_per_note


def main() -> None:
    for precision in "fp32", "bf16":
        bits = [measure_validation_bits(precision, seed) for seed in range(_SEED_COUNT)]
        print(f"{precision}: {mean(bits):.4f} ± {stdev(bits):.4f} bits a note on validation")


if __name__ == "__main__":
    main()
