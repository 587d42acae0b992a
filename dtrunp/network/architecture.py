"""The hyperparameters that determine a network's shape, and how files store them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..arrays import Array
from ..errors import InputError, require_choice, require_range
from ..featurization import blocks
from ..featurization.layout import FeatureLayout, build_feature_layout
from ..featurization.legacy_schema import build_legacy_schema
from ..featurization.schema import SCHEMA_HEADER_KEY, FeatureSchema, WeightAxis
from ..files import PathLike
from ..kernels.cells import cell_named
from ..tokenization.tokenizer import Tokenizer, get_tokenizer

MAX_UNITS = 4096
MAX_LAYERS = 8
MAX_CLOCKS = 8
MAX_CLOCK_PERIOD = 1 << 20


@dataclass(frozen=True)
class Architecture:
    """The shape of an encoder-decoder network.

    Attributes:
        tokenizer_name: The tokenizer's name: "parts", "default" (one part), "paper" or "roll".
        cell: The recurrent cell's name, such as "dtru", "gru" or "lstm".
        encoder_layers: The number of recurrent layers that run once per step.
        encoder_units: The width of each of those layers.
        decoder_layers: The number of recurrent layers that run once per token.
        decoder_units: The width of each of those layers.
        context_size: The size of the context vector that the encoder passes to the decoder.
        embedding_size: The width of the encoder's input embedding. With 0, the sparse input feeds
            the first layer's gates directly.
        uses_logit_factors: Whether the network has logit factors, which relate tokens to the
            recent music.
        activation: The activation of a DTRU's candidates: "tanh" or "linear".
        clock: The period, in steps, of each equal group of a DTRU encoder's units.
        uses_feature_state: Whether the network has features for parts, lookback predictors and
            conditioning.
    """

    tokenizer_name: str = "default"
    cell: str = "dtru"
    encoder_layers: int = 1
    encoder_units: int = 256
    decoder_layers: int = 1
    decoder_units: int = 256
    context_size: int = 192
    embedding_size: int = 192
    uses_logit_factors: bool = True
    activation: str = "tanh"
    clock: tuple[int, ...] = (1,)
    uses_feature_state: bool = False

    def __post_init__(self) -> None:
        self._check_sizes()
        self._check_cell()
        self._check_features()

    def _check_sizes(self) -> None:
        """Raise `InputError` if a layer width or layer count is out of range."""
        for unit_count in self.encoder_units, self.decoder_units, self.context_size:
            require_range("`units`", unit_count, 1, MAX_UNITS)
        for layer_count in self.encoder_layers, self.decoder_layers:
            require_range("`layers`", layer_count, 1, MAX_LAYERS)
        require_range("the embedding size", self.embedding_size, 0, MAX_UNITS)

    def _check_cell(self) -> None:
        """Raise `InputError` unless `cell`, `activation` and `clock` are valid and compatible."""
        cell = cell_named(self.cell)
        require_choice("`activation`", self.activation, ("tanh", "linear"))
        max_clock_count = min(MAX_CLOCKS, self.encoder_units)
        require_range("the number of periods in `clock`", len(self.clock), 1, max_clock_count)
        for period in self.clock:
            require_range("each period in `clock`", period, 1, MAX_CLOCK_PERIOD)
        if not cell.clocked and (self.activation != "tanh" or self.clock != (1,)):
            raise InputError(
                f"`cell` {self.cell} has no clock pulse or linear activation, so it cannot take "
                f"`clock` {self.clock} with `activation` {self.activation}; dtru can"
            )

    def _check_features(self) -> None:
        """Raise `InputError` if the tokenizer and the two `uses_*` flags are incompatible."""
        tokenizer = self.tokenizer
        if self.uses_feature_state and not self.uses_logit_factors:
            raise InputError("an architecture with a feature state requires logit factors")
        if tokenizer.max_part_count > 1 and not self.uses_feature_state:
            raise InputError(f"the tokenizer {self.tokenizer_name!r} requires a feature state")
        if self.uses_logit_factors and tokenizer.stop_token != tokenizer.pitch_count:
            raise InputError(
                "logit factors require one token for each pitch, which the tokenizer "
                f"{self.tokenizer_name!r} does not have"
            )

    @property
    def tokenizer(self) -> Tokenizer:
        return get_tokenizer(self.tokenizer_name)

    @property
    def feature_schema(self) -> FeatureSchema:
        """The named blocks of the network's inputs and outputs, in this version of dtrunp."""
        return blocks.build_feature_schema(
            self.tokenizer, self.uses_logit_factors, self.uses_feature_state
        )

    @property
    def feature_layout(self) -> FeatureLayout:
        """The column numbers of `feature_schema`, for kernels."""
        return build_feature_layout(
            self.tokenizer, self.uses_logit_factors, self.uses_feature_state
        )

    def to_header(self) -> dict[str, Any]:
        """Return the fields under the keys that files store, which must never change."""
        return {
            "codec": self.tokenizer_name,
            "cell": self.cell,
            "encoder_layers": self.encoder_layers,
            "encoder_units": self.encoder_units,
            "decoder_layers": self.decoder_layers,
            "decoder_units": self.decoder_units,
            "feature": self.context_size,
            "embedding": self.embedding_size,
            "views": self.uses_logit_factors,
            "activation": self.activation,
            "clock": self.clock,
            "lags": self.uses_feature_state,
        }

    @classmethod
    def from_header(cls, fields: Mapping[str, Any]) -> "Architecture":
        """Return the architecture that `to_header` described.

        Raises `LookupError`, `TypeError` or `ValueError` if `fields` is malformed.
        """
        architecture = cls(
            tokenizer_name=fields["codec"],
            cell=fields["cell"],
            encoder_layers=fields["encoder_layers"],
            encoder_units=fields["encoder_units"],
            decoder_layers=fields["decoder_layers"],
            decoder_units=fields["decoder_units"],
            context_size=fields["feature"],
            embedding_size=fields["embedding"],
            uses_logit_factors=fields["views"],
            activation=fields["activation"],
            clock=tuple(fields["clock"]),
            uses_feature_state=fields.get("lags", False),  # model format 1 lacks this key
        )
        unknown_keys = sorted(set(fields) - set(architecture.to_header()))
        if unknown_keys:
            raise ValueError(f"its architecture has the unknown keys {unknown_keys}")
        if any(type(value) is float for value in (*fields.values(), *architecture.clock)):
            raise ValueError("a size is not a whole number")
        return architecture

    def read_stored_schema(self, header: Mapping[str, Any]) -> FeatureSchema:
        """Return the schema in a file's `header`, or the legacy schema if it has none."""
        if SCHEMA_HEADER_KEY in header:
            return FeatureSchema.from_header(header[SCHEMA_HEADER_KEY])
        return build_legacy_schema(
            self.tokenizer_name, self.uses_logit_factors, self.uses_feature_state
        )

    @property
    def weight_axes(self) -> dict[str, WeightAxis]:
        """The weights, by stored name, whose rows or columns the feature schema describes."""
        encoder_table = "hearing.table" if self.embedding_size else "encoder0.input.table"
        return {
            encoder_table: WeightAxis(blocks.ENCODER_INPUT_AXIS, dimension=0),
            "last_choice.table": WeightAxis(blocks.DECODER_INPUT_AXIS, dimension=0),
            "head.weight": WeightAxis(blocks.OUTPUT_AXIS, dimension=1),
            "head.bias": WeightAxis(blocks.OUTPUT_AXIS, dimension=1),
        }

    def align_stored_weights(
        self, weights: dict[str, Array], header: Mapping[str, Any], path: PathLike
    ) -> dict[str, Array]:
        """Return `weights`, from the file with `header` at `path`, in the current schema.

        A schema lists the named blocks of input and output features. Aligning moves the stored rows
        and columns to the indices that those blocks have in this version of dtrunp.
        """
        stored_schema = self.read_stored_schema(header)
        return self.feature_schema.align_weights(weights, stored_schema, self.weight_axes, path)


def create_default_architecture(is_roll: bool = False) -> Architecture:
    """Return the default preset's architecture, for notes or for piano rolls."""
    return Architecture(tokenizer_name="roll" if is_roll else "parts", uses_feature_state=True)


def create_paper_architecture(cell: str = "dtru") -> Architecture:
    """Return the architecture of the DTRU paper, with `cell` in place of its own."""
    return Architecture(
        tokenizer_name="paper",
        cell=cell,
        encoder_layers=2,
        encoder_units=400,
        decoder_layers=2,
        decoder_units=400,
        context_size=200,
        embedding_size=0,
        uses_logit_factors=False,
    )
