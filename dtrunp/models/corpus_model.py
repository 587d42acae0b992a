"""`CorpusModel`: what `surprise` learns from a corpus, and its file format.

An array's name is "group/name". The groups are "network0", "network1" ..., "mixers" and "pieces".
The last has every piece and then every part as int64 "values", divided at "ends". Format 2 adds the
networks' feature schema to the header.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import archive
from ..arrays import Array
from ..featurization import blocks
from ..featurization.legacy_schema import LEGACY_CHORD_SCHEMA
from ..featurization.schema import SCHEMA_HEADER_KEY, FeatureSchema, WeightAxis
from ..files import PathLike
from ..music.score import Score
from ..tokenization.chords import ChordSequence
from ..tokenization.note_sequence import TONIC_DTYPE, NoteSequence
from .options import PpmSettings

CORPUS_MODEL_FILE_TYPE = "corpus model"
CORPUS_MODEL_FORMAT = 2
SHIPPED_CHORD_MODEL_PATH = Path(__file__).with_name("chords.safetensors")
# The chord network's weights, by stored name, whose rows or columns its schema describes.
CHORD_WEIGHT_AXES = {
    "first": WeightAxis(blocks.CHORD_INPUT_AXIS, dimension=0),
    "again": WeightAxis(blocks.CHORD_CANDIDATE_AXIS, dimension=1),
}

TokenizedPiece = NoteSequence | ChordSequence


def _serialize_piece(piece: TokenizedPiece) -> Array:
    """Return a piece as integers: chord codes, or four header values, the tonics and the score."""
    if isinstance(piece, ChordSequence):
        return piece.codes
    header = len(piece), len(piece.tonics), piece.has_chords, piece.has_unclipped_times
    return np.concatenate([header, piece.tonics.view(np.int64), piece.score.to_flat_array()])


def _deserialize_note_sequence(values: Array) -> NoteSequence:
    """Return the single-part sequence that `_serialize_piece` gave `values` for."""
    note_count, tonic_count, has_chords, has_unclipped_times = values[:4].tolist()
    tonic_values, score_values = np.split(values[4:], [2 * tonic_count])
    return NoteSequence(
        score=Score.from_flat(score_values, note_count, 1),
        has_chords=bool(has_chords),
        tonics=tonic_values.view(TONIC_DTYPE),
        has_unclipped_times=bool(has_unclipped_times),
    )


def _build_score_from_pitches(pitches: Array) -> Score:
    """Return a stand-in score for a part, of which files store only the pitches."""
    return Score(onset=np.arange(len(pitches)), duration=np.ones_like(pitches), pitch=pitches)


def compute_corpus_digest(pieces: Sequence[TokenizedPiece], ordered: bool) -> str:
    """Return the SHA-256 of the tokenized music, which does not depend on file names.

    It depends on the order of `pieces` only if `ordered` is True.
    """
    piece_digests = [
        hashlib.sha256(_serialize_piece(piece).astype("<i8").tobytes()).digest() for piece in pieces
    ]
    return hashlib.sha256(b"".join(piece_digests if ordered else sorted(piece_digests))).hexdigest()


@dataclass(frozen=True, eq=False)
class CorpusModel:
    """A model of a corpus. It stores pieces, not counts: PPM is faster to train than to load.

    Attributes:
        method: The method of `surprise` that it is for.
        by: What it predicts: "note" or "chord".
        ppm: The resolved settings, for the methods that use PPM alone.
        seed: The seed with which its networks were trained.
        names: The name of each piece. Files store them without directories.
        pieces: All `NoteSequence`s or all `ChordSequence`s, according to `by`.
        networks: The weights of each network in its ensemble.
        architecture: `Architecture.to_header()` of those networks, if they predict notes.
        mixers: The parameters of the product of experts, by target.
        parts: The parts of each piece, by which a stimulus from the corpus is recognised.
        read_options: The options with which the corpus was read.
    """

    method: str
    by: str
    ppm: PpmSettings | None
    seed: int
    names: list[str]
    pieces: list[Any]
    networks: list[dict[str, Array]] = field(default_factory=list)
    architecture: dict[str, Any] = field(default_factory=dict)
    mixers: dict[str, Array] = field(default_factory=dict)
    parts: Sequence[Sequence[Score]] = field(default_factory=list)
    read_options: dict[str, Any] = field(default_factory=dict)

    def save(self, path: PathLike, overwrite: bool = True) -> None:
        """Write the model to `path`. An existing file is an error unless `overwrite`."""
        header = {
            "method": self.method,
            "by": self.by,
            "seed": self.seed,
            "architecture": self.architecture,
            "reading": self.read_options,
            "ppm": None if self.ppm is None else asdict(self.ppm),
            "names": [Path(name).name for name in self.names],
            "parts": [len(piece_parts) for piece_parts in self.parts],
        }
        if self.networks:
            header[SCHEMA_HEADER_KEY] = self._get_feature_schema().to_header()

        sequences = [_serialize_piece(piece) for piece in self.pieces]
        sequences += [part.pitch for piece_parts in self.parts for part in piece_parts]
        groups = {f"network{index}": weights for index, weights in enumerate(self.networks)}
        groups["mixers"] = self.mixers
        groups["pieces"] = {
            "values": np.concatenate([np.empty(0, np.int64), *sequences]),
            "ends": np.cumsum([0, *map(len, sequences)]),
        }
        arrays = {
            f"{group_name}/{name}": array
            for group_name, group in groups.items()
            for name, array in group.items()
        }
        archive.save_archive(
            Path(path),
            CORPUS_MODEL_FILE_TYPE,
            CORPUS_MODEL_FORMAT,
            header,
            arrays,
            overwrite=overwrite,
        )

    def _get_feature_schema(self) -> FeatureSchema:
        """Return the current schema of the model's networks."""
        if self.by == "chord":
            return blocks.CHORD_SCHEMA
        from ..network.architecture import Architecture  # PPM starts faster without it

        return Architecture.from_header(self.architecture).feature_schema

    @classmethod
    def load(cls, path: Path) -> "CorpusModel":
        """Read a corpus model, and align its networks' weights with the current schema."""
        opened_file = archive.open_archive(path, CORPUS_MODEL_FILE_TYPE, CORPUS_MODEL_FORMAT)
        with opened_file as (header, arrays):
            groups: dict[str, dict[str, Array]] = {}
            for full_name, array in arrays.items():
                group_name, _, name = full_name.partition("/")
                groups.setdefault(group_name, {})[name] = array
            piece_arrays = groups.pop("pieces")
            mixers = groups.pop("mixers", {})
            networks = [groups[f"network{index}"] for index in range(len(groups))]

            sequences = iter(np.split(piece_arrays["values"], piece_arrays["ends"])[1:-1])
            is_by_chord = header["by"] == "chord"
            deserialize_piece = ChordSequence if is_by_chord else _deserialize_note_sequence
            pieces = [deserialize_piece(next(sequences)) for _ in header["names"]]
            parts = [
                [_build_score_from_pitches(next(sequences)) for _ in range(part_count)]
                for part_count in header["parts"]
            ]
            return cls(
                method=header["method"],
                by=header["by"],
                ppm=PpmSettings(**header["ppm"]) if header["ppm"] else None,
                seed=header["seed"],
                names=header["names"],
                pieces=pieces,
                networks=[_align_network_weights(weights, header, path) for weights in networks],
                architecture=header.get("architecture", {}),
                mixers=mixers,
                parts=parts,
                read_options=header.get("reading", {}),
            )


def _align_network_weights(
    weights: dict[str, Array], header: dict[str, Any], path: Path
) -> dict[str, Array]:
    """Return one network's weights, from the file with `header`, in the current schema."""
    if header["by"] == "chord":
        stored_schema = LEGACY_CHORD_SCHEMA
        if SCHEMA_HEADER_KEY in header:
            stored_schema = FeatureSchema.from_header(header[SCHEMA_HEADER_KEY])
        return blocks.CHORD_SCHEMA.align_weights(weights, stored_schema, CHORD_WEIGHT_AXES, path)
    from ..network.architecture import Architecture  # PPM starts faster without it

    architecture = Architecture.from_header(header["architecture"])
    return architecture.align_stored_weights(weights, header, path)
