"""The command group, and the only code that converts exceptions to exit statuses."""

import atexit
import errno
import gc
import io
import os
import sys
from collections import Counter
from typing import Any

import click

import dtrunp

from .evaluate import run_evaluate
from .fill import run_fill
from .generate import run_generate
from .harmonize import run_harmonize
from .inspect import run_inspect
from .interrupts import EXIT_INTERRUPTED, watchdog
from .memorize import run_memorize
from .originality import run_originality
from .output import COMMAND_PARAMETERS_KEY, print_diagnostic
from .recall import run_recall
from .reproduce import run_reproduce
from .surprise import run_surprise
from .train import run_train

# Click itself exits with 2 for bad usage.
_EXIT_BAD_INPUT = 1
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000

_COMMANDS = (
    run_inspect,
    run_train,
    run_evaluate,
    run_generate,
    run_harmonize,
    run_fill,
    run_originality,
    run_recall,
    run_memorize,
    run_surprise,
    run_reproduce,
)


def _find_repeated_options(command: click.Command, args: list[str]) -> list[click.Option]:
    """Return the single-valued options that `args` repeats, of which Click keeps only the last.

    Repeating a plain flag loses nothing, so it is allowed. An --x/--no-x pair is not.
    """
    parser = command.make_parser(click.Context(command, resilient_parsing=True))
    _, _, parameter_occurrences = parser.parse_args(list(args))
    repeated_options = []
    for parameter, count in Counter(parameter_occurrences).items():
        if count == 1 or not isinstance(parameter, click.Option):
            continue
        is_plain_flag = parameter.is_flag and not parameter.secondary_opts
        if not parameter.multiple and not is_plain_flag:
            repeated_options.append(parameter)
    return repeated_options


def _set_threading_defaults() -> None:
    """Configure the native thread pools, unless the user has. This must precede loading NumPy."""
    # No large matrix product uses BLAS, whose idle threads would compete with Numba's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # OpenMP's default spin count makes training five times as slow beside another busy program.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def _reduce_garbage_collection() -> None:
    """Collect less often, and not at exit: Numba's long-lived objects make each collection slow."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


class _CommandGroup(click.Group):
    """A group that rejects repeated options, and reports expected errors without a traceback."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Run as the whole program. A host such as Click's test runner calls `main` instead."""
        watchdog.start()
        return super().__call__(*args, **keywords)

    def main(self, *args: Any, **keywords: Any) -> Any:
        # A redirected stream may use a code page that cannot encode every file name.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        return super().main(*args, **keywords)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the subcommand, record its parameters for messages, and reject repeated options."""
        name, command, command_args = super().resolve_command(ctx, args)
        if command is not None:
            ctx.meta[COMMAND_PARAMETERS_KEY] = command.params
            for option in _find_repeated_options(command, command_args):
                flags = " / ".join(option.opts + option.secondary_opts)
                ctx.fail(f"{flags} is given more than once, and takes only one value.")
        return name, command, command_args

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand. After an expected error, print one line and exit."""
        _set_threading_defaults()
        _reduce_garbage_collection()
        try:
            return super().invoke(ctx)
        except dtrunp.InputError as error:
            print_diagnostic(f"Error: {error}")
        except MemoryError:
            print_diagnostic("Error: out of memory; use smaller sizes or fewer files")
        except KeyboardInterrupt as interrupt:
            print_diagnostic(str(interrupt) or "interrupted")
            watchdog.message = ""
            sys.exit(EXIT_INTERRUPTED)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # Click exits without a message
            print_diagnostic(f"Error: {error}")
        sys.exit(_EXIT_BAD_INPUT)


@click.group(
    cls=_CommandGroup, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(dtrunp.__version__, prog_name="dtrunp")
def main() -> None:
    """Train next-note models on MIDI files, and use them to generate and analyse music.

    Run `dtrunp COMMAND --help` for a command's options and an example.
    """
