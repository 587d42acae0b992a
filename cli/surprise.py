"""The `surprise` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dtrunp
from dtrunp.models.options import PpmSettings

from . import options
from .output import print_json, print_line, print_notices, print_table, print_written_files
from .progress import ConsoleProgress

if TYPE_CHECKING:
    from dtrunp.arrays import Array
    from dtrunp.expectation.surprise import SurpriseResult

_MAX_LISTED_PITCHES = 5


@click.command("surprise")
@click.argument("paths", nargs=-1, type=options.PATH)
@click.option("--model", help="A model from `train` or --save-model.  [default: a shipped one]")
@click.option(
    "--corpus",
    multiple=True,
    metavar="NAME|PATH",
    help="Train on this music first: a file, a directory or a data set's name. Repeatable.",
)
@click.option(
    "--corpus-track",
    multiple=True,
    metavar="PART",
    help="Train only on this track of the corpus; --track applies only to PATHS. Repeatable.",
)
@click.option(
    "--corpus-drums", multiple=True, metavar="PART", help="--drums for the corpus. Repeatable."
)
@click.option("--corpus-pickup", type=float, metavar="QUARTERS", help="--pickup for the corpus.")
@click.option(
    "--save-model",
    type=options.PATH,
    help="Save the model of --corpus in this .safetensors file, for use as --model.",
)
@click.option(
    "--allow-heard", is_flag=True, help="Allow files that match a saved model's training corpus."
)
@click.option(
    "--folds",
    metavar="K|all",
    help="Cross-validate among PATHS with K folds; all leaves out one file at a time.",
)
@click.option(
    "--method",
    type=click.Choice(["joined", "network", "ppm", "idyom"]),
    help="Predict with networks and PPM, networks alone, PPM alone, or PPM as in IDyOM.  "
    "[default: joined, or a saved model's method]",
)
@click.option(
    "--by",
    type=click.Choice(["note", "chord"]),
    help="Write one row per note or per chord.  [default: note]",
)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=options.PATH,
    multiple=True,
    help="Output file: .csv, .json, .mat, .dat or .png. Repeatable.",
)
@click.option(
    "--next", "next_note", is_flag=True, help="Also predict the pitch of one note after the last."
)
@click.option(
    "--next-onset",
    type=float,
    metavar="QUARTERS",
    help="Onset of that note; implies --next.  [default: continues the rhythm]",
)
@click.option("--distributions", is_flag=True, help="Add each note's whole pitch distribution.")
@click.option("--idyom-columns", is_flag=True, help="Use IDyOM's column names and time units.")
@click.option(
    "--sample-rate", type=float, metavar="HZ", help="Add impulse trains, sampled at this rate."
)
@options.add_library_options(PpmSettings)
@options.add_read_options
@options.threads_option
@options.seed_option
@options.force_option
@options.json_option
def run_surprise(
    paths: tuple[Path, ...],
    model: str | None,
    corpus: tuple[str, ...],
    corpus_track: tuple[str, ...],
    corpus_drums: tuple[str, ...],
    corpus_pickup: float | None,
    save_model: Path | None,
    allow_heard: bool,
    folds: str | None,
    method: str | None,
    by: str | None,
    outputs: tuple[Path, ...],
    next_note: bool,
    next_onset: float | None,
    distributions: bool,
    idyom_columns: bool,
    sample_rate: float | None,
    read_keywords: options.ReadKeywords,
    threads: int | None,
    seed: int,
    force: bool,
    as_json: bool,
    **ppm_values: Any,
) -> None:
    """Compute each note's or chord's information content.

    PATHS are the music files or directories to score. The command prints each file's means, and
    --output writes every probability, information content and entropy.

    Example: dtrunp surprise song.mid -o surprise.csv
    """
    only_saves_model = save_model is not None and not outputs
    if not paths and not only_saves_model:
        raise click.UsageError("Missing argument 'PATHS...'.")
    if not outputs and (idyom_columns or sample_rate or distributions):
        raise click.UsageError("--idyom-columns, --sample-rate and --distributions need -o.")
    fold_count_or_all = folds if folds in (None, "all") else click.INT(folds)
    output_paths = list(dict.fromkeys(outputs))  # without repeats
    has_next_note = next_note or next_onset is not None
    _check_output_paths(output_paths, force, has_next_note, sample_rate, [*paths, *corpus, model])
    _check_idyom_columns(by, idyom_columns, output_paths)
    ppm_keywords = options.drop_omitted_options(ppm_values)

    from dtrunp.files import group_outputs

    with group_outputs() as output_set, ConsoleProgress() as progress:
        result = dtrunp.surprise(
            paths,
            model=model,
            corpus=corpus or None,
            corpus_track=corpus_track,
            corpus_drums=corpus_drums,
            corpus_pickup=corpus_pickup,
            folds=fold_count_or_all,
            method=method,
            by=by,
            ppm=PpmSettings(**ppm_keywords) if ppm_keywords else None,
            save_model=save_model,
            allow_heard=allow_heard,
            next_note=next_note,
            next_onset=next_onset,
            distributions=distributions,
            threads=threads,
            seed=seed,
            force=force,
            progress=progress,
            **read_keywords,
        )
        files = _save_outputs(result, output_paths, idyom_columns, sample_rate, force)

    print_notices(output_set.notices)
    if save_model is not None:
        files.append(save_model)
    if as_json:
        notices = result.notices + output_set.notices
        print_json(**_build_json_summary(result), files=files, notices=notices)
        return
    if result.files:
        _print_summary(result)
    print_written_files(files)


def _check_output_paths(
    output_paths: Sequence[Path],
    force: bool,
    has_next_note: bool,
    sample_rate: float | None,
    inputs: Sequence[str | Path | None],
) -> None:
    """Raise an error unless all outputs and their side files are distinct and can be written."""
    from dtrunp.report.surprise import resolve_surprise_paths  # imports NumPy

    planned_paths: set[Path] = set()
    for path in output_paths:
        paths_by_role = resolve_surprise_paths(path, force, has_next_note, sample_rate, inputs)
        collisions = planned_paths.intersection(paths_by_role.values())
        if collisions:
            raise click.UsageError(f"two outputs would both write {min(collisions)}; rename one.")
        planned_paths.update(paths_by_role.values())


def _check_idyom_columns(by: str | None, idyom_columns: bool, output_paths: Sequence[Path]) -> None:
    has_dat_output = any(path.suffix.lower() == ".dat" for path in output_paths)
    if by == "chord" and (idyom_columns or has_dat_output):
        raise click.UsageError("IDyOM's columns are for notes, not for --by chord.")


def _save_outputs(
    result: "SurpriseResult",
    output_paths: Sequence[Path],
    idyom_columns: bool,
    sample_rate: float | None,
    force: bool,
) -> list[Path]:
    """Write `result` to each output, and return all the paths written, including side files."""
    _check_idyom_columns(result.by, idyom_columns, output_paths)  # a saved model may set `by`
    files = []
    for path in output_paths:
        files += dtrunp.save_surprise(
            result, path, idyom_columns=idyom_columns, sample_rate=sample_rate, force=force
        )
    return files


def _build_json_summary(result: "SurpriseResult") -> dict[str, object]:
    """Return the note count, the overall means, each piece's means, and the provenance."""
    targets_by_key = {"pitch_bits_per_note": "pitch", "onset_bits_per_note": "onset"}
    if result.by == "chord":
        targets_by_key = {"bits_per_chord": "chord"}

    pieces = []
    for scored_file in result.files:
        summary: dict[str, object] = {
            "path": scored_file.path,
            "left_out": scored_file.left_out,
            "scored_as": scored_file.scored_as,
        }
        for key, target in targets_by_key.items():
            summary[key] = scored_file.mean(target)
        if scored_file.next_pitch is not None:
            summary["next"] = scored_file.next_pitch.tolist()
            summary["next_onset"] = scored_file.next_onset
        pieces.append(summary)

    means = {
        key: result.bits_per_note(target) if pieces else None
        for key, target in targets_by_key.items()
    }
    return {"notes": result.notes, **means, "pieces": pieces, "provenance": result.provenance}


def _print_summary(result: "SurpriseResult") -> None:
    """Print a table of each file's mean information content, and the mean over the files."""
    if result.by == "chord":
        rows = [
            (scored_file.path, len(scored_file.columns["chord"]), scored_file.mean())
            for scored_file in result.files
        ]
        print_table(("file", "chords", "bits"), rows)
        means = f"{result.bits_per_note():.3f} bits per chord"
    else:
        _print_note_table(result)
        pitch_bits = result.bits_per_note("pitch")
        onset_bits = result.bits_per_note("onset")
        means = f"{pitch_bits:.3f} bits per pitch, {onset_bits:.3f} per onset"
    print_line(f"Mean of {len(result.files)} piece(s), with method {result.method}: {means}.")


def _print_note_table(result: "SurpriseResult") -> None:
    header = ["file", "notes", "pitch bits", "onset bits", "scored as"]
    if result.files[0].next_pitch is not None:
        header += ["next onset", "most probable next pitches"]
    rows = []
    for scored_file in result.files:
        row: list[object] = [
            scored_file.path,
            len(scored_file.piece.notes),
            scored_file.mean("pitch"),
            scored_file.mean("onset"),
            scored_file.scored_as,
        ]
        if scored_file.next_pitch is not None:
            row += [scored_file.next_onset, _format_top_pitches(scored_file.next_pitch)]
        rows.append(row)
    print_table(header, rows)


def _format_top_pitches(probabilities: "Array") -> str:
    """Return the most probable MIDI pitches, as in "60 (0.52), 62 (0.21)", omitting any at 0."""
    top_pitches = probabilities.argsort()[::-1][:_MAX_LISTED_PITCHES]
    return ", ".join(
        f"{pitch} ({probabilities[pitch]:.2f})" for pitch in top_pitches if probabilities[pitch] > 0
    )
