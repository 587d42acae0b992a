"""The `recall` command: the recall experiment or, with --memory, completing a fragment."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dtrunp
from dtrunp.retrieval.options import RecallOptions

from . import options
from .output import print_json, print_line, print_notices, print_table, print_written_files
from .progress import ConsoleProgress

if TYPE_CHECKING:
    from dtrunp.retrieval.complete import Candidate, Completion
    from dtrunp.retrieval.melodies import SongReport
    from dtrunp.retrieval.recall import Playback, Recall

_DEFAULT_CUE_NOTE_COUNT = 6  # if the experiment has an output file but no --cue


@click.command("recall")
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@options.add_library_options(RecallOptions)
@click.option(
    "--memory",
    type=options.PATH,
    help="Identify and complete a fragment, using this file from `memorize`.",
)
@click.option(
    "--cue",
    type=int,
    help="Recall the rest of the first song, or of the fragment, from this many opening notes.",
)
@click.option(
    "-o", "--output", type=options.PATH, help="Write the recalled melody: .mid, .wav or .png."
)
@click.option(
    "--plot",
    type=options.PATH,
    is_flag=False,
    flag_value="recall.png",
    metavar="[FILE]",
    help="Plot the original and the recalled melody.  [default FILE: recall.png]",
)
@options.add_read_options
@options.seed_option
@options.force_option
@options.json_option
def run_recall(
    paths: tuple[Path, ...],
    memory: Path | None,
    cue: int | None,
    output: Path | None,
    plot: Path | None,
    read_keywords: options.ReadKeywords,
    seed: int,
    force: bool,
    as_json: bool,
    **option_values: Any,
) -> None:
    """Run the recall experiment, or complete a memorized song.

    The experiment trains a sparse ensemble on the first half of each melody in PATHS, and tests it
    on the second halves. With --memory, PATHS is one fragment, whose song is identified and
    completed; the exit status is 1 if no song matches.

    Example: dtrunp recall song.mid --max-order 9
    """
    training_keywords = options.drop_omitted_options(option_values)
    if memory and (training_keywords or len(paths) > 1):
        raise click.UsageError("--memory takes one fragment, and none of the training options.")
    inputs = [*paths, memory]
    _check_output_paths(output, plot, force, inputs)

    if memory:
        completion = _complete_fragment(paths[0], memory, cue, read_keywords, as_json)
        files = _save_melodies(completion, output, plot, force, inputs)
        _print_completion(completion, files, as_json)
        return

    if cue is None and (output or plot):
        cue = _DEFAULT_CUE_NOTE_COUNT
    with ConsoleProgress() as progress:
        result = dtrunp.recall(
            paths,
            cue=cue,
            seed=seed,
            progress=progress,
            **read_keywords,
            **training_keywords,
        )
    files = _save_melodies(result.playback, output, plot, force, inputs) if result.playback else []
    _print_experiment(result, files, as_json)


def _check_output_paths(
    output: Path | None, plot: Path | None, force: bool, inputs: list[Path | None]
) -> None:
    """Raise `InputError` unless the given outputs are distinct, writable and not in `inputs`."""
    from dtrunp.report.saving import MUSIC_SUFFIXES, check_output_paths  # imports NumPy

    output_paths = [path for path in (output, plot) if path is not None]
    check_output_paths(output_paths, force, MUSIC_SUFFIXES, inputs)
    if plot is not None:
        check_output_paths([plot], force, [".png"], inputs=[])


def _complete_fragment(
    fragment: Path,
    memory: Path,
    cue: int | None,
    read_keywords: options.ReadKeywords,
    as_json: bool,
) -> "Completion":
    """Return the completion. If no song matches, print the best candidates and re-raise."""
    try:
        with ConsoleProgress() as progress:
            return dtrunp.complete(fragment, memory, cue=cue, progress=progress, **read_keywords)
    except dtrunp.NotRecognised as error:
        if as_json:
            print_json(song=None, candidates=error.candidates, files=[])
        elif error.candidates:
            _print_candidate_table(error.candidates)
        raise


def _save_melodies(
    melodies: "Completion | Playback",
    output: Path | None,
    plot: Path | None,
    force: bool,
    inputs: list[Path | None],
) -> list[Path]:
    """Write the recalled melody to `output` and a comparison to `plot`; return the paths used."""
    from dtrunp.files import group_outputs
    from dtrunp.report.saving import MUSIC_SUFFIXES  # imports NumPy

    files = []
    with group_outputs() as output_set:
        if output is not None:
            if output.exists():
                output_set.watch_paths(map(output.with_suffix, MUSIC_SUFFIXES), inputs)
            files.append(dtrunp.save_piece(melodies.recalled, output, force=force))
        if plot is not None:
            files.append(
                dtrunp.save_comparison(melodies.original, melodies.recalled, plot, force=force)
            )
    print_notices(output_set.notices)
    return files


def print_song_table(songs: Sequence["SongReport"]) -> None:
    """Print each song's length in tokens, its key, and the part that was taken as its melody."""
    rows = [(song.path, song.tokens, song.key, song.melody) for song in songs]
    print_table(("song", "tokens", "key", "melody"), rows)


def _print_candidate_table(candidates: Sequence["Candidate"]) -> None:
    rows = [
        (candidate.song, candidate.note, candidate.quarters, f"{candidate.confidence:.1%}")
        for candidate in candidates
    ]
    print_table(("candidate", "start note", "start (quarters)", "confidence"), rows)


def _print_completion(result: "Completion", files: list[Path], as_json: bool) -> None:
    """Print the identified song, the candidates, and the `files` that were written."""
    if as_json:
        print_json(result, files=files)
        return
    print_line(
        f"Identified {result.song} from {result.cue_notes} notes, and added {result.added_notes}."
    )
    _print_candidate_table(result.candidates)
    print_written_files(files)


def _print_experiment(result: "Recall", files: list[Path], as_json: bool) -> None:
    """Print a summary, the songs, hit ratios, microcodes by order, any playback, and `files`."""
    if as_json:
        print_json(result, files=files)
        return
    first_song = result.songs[0]
    if len(result.songs) == 1:
        training_data = f"{first_song.path}, a melody in {first_song.key}"
    else:
        training_data = f"each of {len(result.songs)} melodies"
    print_line(
        f"After training on the first half of {training_data}, the ensemble predicts "
        f"{result.test_hit_ratio:.0%} of the tokens in the second half and "
        f"{result.train_hit_ratio:.0%} in the first."
    )
    print_line()
    print_song_table(result.songs)
    print_line()
    _print_hit_ratio_table(result)
    print_line()
    counts_by_order = {order: count for order, count in result.codes_by_order.items() if count}
    print_table(("order", *map(str, counts_by_order)), [("microcodes", *counts_by_order.values())])
    if result.playback is not None:
        print_line()
        _print_playback(result.playback, first_song.path)
    print_written_files(files)


def _print_hit_ratio_table(result: "Recall") -> None:
    ensemble_label = f"sparse ensemble, {result.microcodes} microcodes"
    ppm_label = f"PPM-C, all {result.distinct_codes} microcodes"
    ngram_label = f"best n-gram (n = {result.ngram_order})"
    rows = [
        (ensemble_label, result.train_hit_ratio, result.test_hit_ratio),
        (ppm_label, result.ppm_train_hit_ratio, result.ppm_test_hit_ratio),
        (ngram_label, result.ngram_train_hit_ratio, result.ngram_test_hit_ratio),
    ]
    print_table(("hit ratio", "first halves", "second halves"), rows)


def _print_playback(playback: "Playback", song_path: Path) -> None:
    is_exact = playback.notes_before_slip == playback.notes_after_cue
    outcome = "with no error" if is_exact else "before its first error"
    print_line(
        f"From the first {playback.cue_notes} notes of {song_path}, it recalled "
        f"{playback.notes_before_slip} of the other {playback.notes_after_cue} {outcome}."
    )
