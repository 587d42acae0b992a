"""Escaping untrusted text, such as file and track names, for terminals, files and spreadsheets."""

import unicodedata

# Unicode categories: controls, surrogates (undecodable bytes), line and paragraph separators.
_ESCAPED_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
_BIDIRECTIONAL_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with a backslash escape for each character that a terminal would act on
    instead of displaying."""
    return "".join(
        ascii(character)[1:-1]  # without the quotes
        if character in _BIDIRECTIONAL_CONTROLS
        or unicodedata.category(character) in _ESCAPED_CATEGORIES
        else character
        for character in str(text)
    )


def escape_surrogates(text: object) -> str:
    """Return `str(text)` in a form that can be encoded as UTF-8.

    Python decodes a file name's invalid bytes as lone surrogates; these become backslash escapes.
    """
    return str(text).encode(errors="backslashreplace").decode()


def escape_spreadsheet_cell(text: object) -> str:
    """Return `str(text)` with its control characters escaped, and with a leading apostrophe if a
    spreadsheet would otherwise evaluate it as a formula."""
    cell = escape_control_characters(text)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_PREFIXES) else cell
