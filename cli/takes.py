"""The options and output shared by `generate`, `harmonize` and `fill`, which write takes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

import dtrunp
from dtrunp.compose.options import SamplingOptions

from . import options
from .options import CommandFunction
from .output import print_json, print_line, print_notices

if TYPE_CHECKING:
    from dtrunp.compose.samples import GenerationResult

conditioned_model_option = click.option(
    "--model", help="A model that was trained with conditioning.  [default: the shipped ensemble]"
)
_output_option = click.option(
    "-o",
    "--output",
    "outputs",
    type=options.PATH,
    required=True,
    multiple=True,
    help="Output file: .mid, .wav or .png. Repeatable.",
)
_random_seed_option = click.option(
    "--seed",
    type=int,
    help="Seed of the random number generator.  [default: a random one, which is printed]",
)


def add_take_options(
    options_class: type[SamplingOptions],
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds the fields of `options_class` and the shared options.

    Those are `outputs`, `read_keywords`, `seed`, `threads`, `force` and `as_json`.
    """

    def add_options(function: CommandFunction) -> CommandFunction:
        decorators: list[Callable[[CommandFunction], CommandFunction]] = [
            _output_option,
            options.add_library_options(options_class),
            options.add_read_options,
            _random_seed_option,
            options.threads_option,
            options.force_option,
            options.json_option,
        ]
        for decorator in reversed(decorators):  # so that --help lists them in this order
            function = decorator(function)
        return function

    return add_options


class TakeWriter:
    """Checks the output paths before sampling, and writes the takes to them afterwards."""

    def __init__(
        self,
        outputs: Sequence[Path],
        take_count: int,
        force: bool,
        inputs: Sequence[str | Path | None],
    ) -> None:
        """Raise `InputError` if a path is unwritable, is an input, or exists without `force`."""
        from dtrunp.report.saving import resolve_take_paths  # imports NumPy

        self._outputs = list(dict.fromkeys(outputs))  # without repeats
        self._take_paths = resolve_take_paths(self._outputs, take_count, force, inputs)
        self._force = force
        self._inputs = inputs

    def save_takes(self, result: "GenerationResult", as_json: bool) -> None:
        """Write all the files as one set, and print the paths, the seed and any stale files."""
        from dtrunp.files import group_outputs
        from dtrunp.report.saving import list_related_paths

        replaces_file = any(path.exists() for _, path in self._take_paths)
        with group_outputs() as output_set:
            for output in self._outputs:
                output_set.watch_paths(list_related_paths(output, replaces_file), self._inputs)
            files = [
                dtrunp.save_take(result.takes[index], path, force=self._force)
                for index, path in self._take_paths
            ]
        print_notices(output_set.notices)
        if as_json:
            print_json(files=files, seed=result.seed, notices=result.notices + output_set.notices)
        else:
            print_line(f"Wrote {', '.join(map(str, files))} (seed {result.seed})")
