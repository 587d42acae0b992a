"""Running verovio. It can crash or hang on damaged input, so callers use a worker process."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any

import verovio

from ...errors import InputError
from .xml_files import Element, parse_xml_tree

_STDERR_DESCRIPTOR = 2
_ERROR_PREFIX = re.compile(r"\[Error\]|Error:")
_GENERIC_ERROR = "[Error] Error importing data"
_MAX_REASON_LENGTH = 300


class VerovioError(InputError):
    """verovio could not read a score. The message has its reason."""


def convert_to_mei(text: str, source_format: str) -> Element:
    """Return verovio's MEI for `text`, without its namespace so that plain tag names match.

    Args:
        text: A whole document.
        source_format: "mei" or "humdrum".

    Raises:
        VerovioError: If verovio refuses the text, or reports an error and returns no notes.
    """
    toolkit = _get_toolkit()
    toolkit.setInputFrom(source_format)
    with tempfile.TemporaryFile() as log_file:
        with _redirect_stderr(log_file):
            mei_text = toolkit.getMEI() if toolkit.loadData(text) else ""
        log_file.seek(0)
        log = log_file.read().decode(errors="replace").replace(_GENERIC_ERROR, "")
    reason = " ".join(_ERROR_PREFIX.sub("", log).split())[:_MAX_REASON_LENGTH]
    if not mei_text or (reason and "<note " not in mei_text):
        raise VerovioError(f"verovio could not read it: {reason or 'it gave no reason'}")
    mei_text = re.sub(' xmlns="[^"]*"', "", mei_text, count=1)
    return parse_xml_tree(mei_text.encode(errors="replace"))


@cache
def _get_toolkit() -> Any:
    """Return this process's toolkit, configured to convert all movements without page layout."""
    verovio.enableLog(verovio.LOG_ERROR)
    toolkit = verovio.toolkit()
    toolkit.setOptions({"breaks": "none", "mdivAll": True, "outputFormatRaw": True})
    return toolkit


@contextmanager
def _redirect_stderr(file: IO[bytes]) -> Iterator[None]:
    """Send the process's standard error to `file`. verovio's Python binding has no other log."""
    original_descriptor = os.dup(_STDERR_DESCRIPTOR)
    try:
        os.dup2(file.fileno(), _STDERR_DESCRIPTOR)
        yield
    finally:
        os.dup2(original_descriptor, _STDERR_DESCRIPTOR)
        os.close(original_descriptor)
