"""The entry point of the `dtrunp` script and of `python -m dtrunp_cli`."""

from .interrupts import watchdog


def run_command_line() -> None:
    watchdog.start()  # first, so that Ctrl-C during the imports prints no traceback
    from .main import main

    main(prog_name="dtrunp")


if __name__ == "__main__":
    run_command_line()
