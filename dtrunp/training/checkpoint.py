"""An unfinished training run, saved beside its model so that it can resume bit for bit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .. import archive
from ..arrays import Array
from ..errors import InputError
from ..featurization.schema import SCHEMA_HEADER_KEY
from ..models.model import Model
from ..network.architecture import Architecture
from .config import TrainingConfig
from .loop import TrainingTotals
from .options import TrainOptions

CHECKPOINT_SUFFIX = ".resume"
_FILE_TYPE = "checkpoint"
_FORMAT_VERSION = 2


class ValidationRecord(NamedTuple):
    """One point of a learning curve.

    Attributes:
        update: Number of updates completed.
        seconds: Wall-clock time since the start of training. It is 0 in the result for a run that
            had already finished, because model files store no timings.
        train: Mean training loss since the previous record, in bits per note, with dropout and
            augmentation.
        valid: Validation loss of the averaged weights, in bits per note.
    """

    update: int
    seconds: float
    train: float
    valid: float


def get_checkpoint_path(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + CHECKPOINT_SUFFIX)


@dataclass
class Checkpoint:
    """The settings and the progress of a run. Training updates one in place, and saves it.

    Attributes:
        options: What the user asked for.
        data_source: The corpus's absolute path or data set name.
        corpus_fingerprint: A hash of the training and validation notes.
        architecture: The network's shape.
        config: The hyperparameters that were chosen for `options` and the corpus.
        precision: "fp32" or "bf16".
        rank_count: Number of MPI ranks.
        curve: The validations so far.
        totals: The elapsed time, and the training loss since the last validation.
        best_weights: The averaged weights at the best validation.
        trainer_state: The trainer's arrays as they were loaded; empty for a new run.
    """

    options: TrainOptions
    data_source: str
    corpus_fingerprint: str
    architecture: Architecture
    config: TrainingConfig
    precision: str
    rank_count: int
    curve: list[ValidationRecord] = field(default_factory=list)
    totals: TrainingTotals = field(default_factory=TrainingTotals)
    best_weights: dict[str, Array] = field(default_factory=dict)
    trainer_state: dict[str, Array] = field(default_factory=dict)

    @property
    def recorded_options(self) -> dict[str, Any]:
        """The options for the model's history, with the precision and cell that were used."""
        resolved = {"precision": self.precision, "cell": self.architecture.cell}
        return self.options.to_history() | resolved

    @property
    def best_record(self) -> ValidationRecord:
        """The earliest record with the lowest validation loss."""
        return min(self.curve, key=lambda record: record.valid)

    def build_best_model(self, mixing_weights: Array | None = None) -> Model:
        """Return the model at the best validation. Only a finished run has `mixing_weights`.

        Its history has no timings, so that identical runs write identical bytes.
        """
        history = {
            "data": Path(self.data_source).name,
            "recipe": self.config.to_header(),
            "precision": self.precision,
            "options": self.recorded_options,
            "curve": [(record.update, record.train, record.valid) for record in self.curve],
        }
        return Model(self.architecture, self.best_weights, mixing_weights, history)

    def save(self, path: Path, trainer_state: Mapping[str, Array], overwrite: bool = True) -> None:
        """Write this run to `path` atomically, with the trainer's current arrays."""
        header = {
            "options": asdict(self.options),
            "data": self.data_source,
            "fingerprint": self.corpus_fingerprint,
            "architecture": self.architecture.to_header(),
            SCHEMA_HEADER_KEY: self.architecture.feature_schema.to_header(),
            "recipe": self.config.to_header(),
            "precision": self.precision,
            "ranks": self.rank_count,
            "curve": self.curve,
            "totals": {
                "seconds": self.totals.seconds,
                "nats": self.totals.loss_nats,
                "notes": self.totals.note_count,
            },
        }
        arrays = {f"best/{name}": array for name, array in self.best_weights.items()}
        arrays |= {f"state/{name}": array for name, array in trainer_state.items()}
        archive.save_archive(path, _FILE_TYPE, _FORMAT_VERSION, header, arrays, overwrite=overwrite)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint, or raise `InputError` if it is damaged or cannot be resumed."""
        with archive.open_archive(path, _FILE_TYPE, _FORMAT_VERSION) as (header, arrays):
            # Only releases before 0.3.0 wrote the first key or omitted the second.
            if "request" in header or "planned" not in header["recipe"]:
                raise InputError(
                    f"{path} was written by an earlier release; "
                    "finish the run with that release, or start again with `force`"
                )
            architecture = Architecture.from_header(header["architecture"])
            # A model's weights can be remapped to a new schema. The batch slots' raw feature
            # records cannot, and the run would no longer equal an uninterrupted one.
            if architecture.read_stored_schema(header) != architecture.feature_schema:
                raise InputError(
                    f"{path} was written with a different feature schema; finish the run with "
                    "the release that started it, or start again with `force`"
                )
            array_groups: dict[str, dict[str, Array]] = {"best": {}, "state": {}}
            for key, array in arrays.items():
                group, name = key.split("/", 1)
                array_groups[group][name] = array
            totals = header["totals"]
            return cls(
                options=TrainOptions(**header["options"]),
                data_source=header["data"],
                corpus_fingerprint=header["fingerprint"],
                architecture=architecture,
                config=TrainingConfig.from_header(header["recipe"]),
                precision=header["precision"],
                rank_count=header["ranks"],
                curve=[ValidationRecord(*record) for record in header["curve"]],
                totals=TrainingTotals(totals["seconds"], totals["nats"], totals["notes"]),
                best_weights=array_groups["best"],
                trainer_state=array_groups["state"],
            )
