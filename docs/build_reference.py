"""Write docs/reference.md from the docstrings of the public API. `make docs` runs this."""

import dataclasses
import inspect
import re
from collections.abc import Iterable
from pathlib import Path

import docstring_parser

import dtrunp

REFERENCE_PATH = Path(__file__).with_name("reference.md")
INTRODUCTION = """# API reference

Every name here is an attribute of `dtrunp`. [The API guide](api.md) has examples. This page is
generated from the docstrings by `make docs`."""

# The methods that users may call. The others are internal, and may change in any release.
PUBLIC_METHODS = {
    "Cell": [],
    "Model": ["start", "save"],
    "Piece": ["from_notes", "parts"],
    "Progress": ["notice", "advance"],
    "State": ["observe", "predict", "fork"],
}


def parse_docstring(member):
    return docstring_parser.parse(inspect.getdoc(member) or "", docstring_parser.Style.GOOGLE)


def join_lines(text):
    return " ".join(text.split())


def format_table(header: list[str], rows: Iterable[list[str]]) -> list[str]:
    """Return a list with one Markdown table, or an empty list if there are no `rows`."""
    lines = ["| " + " | ".join(join_lines(c).replace("|", r"\|") for c in r) + " |" for r in rows]
    if not lines:
        return []
    return ["\n".join(["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *lines])]


def format_signature(name, function):
    """Return the call signature with its defaults and return type, but no parameter types."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = str(signature.replace(parameters=parameters))
    call, arrow, return_type = text.partition(" -> ")
    if "ndarray" in return_type:
        return_type = "numpy.ndarray"
    unqualified_type = re.sub(r"(dtrunp|pathlib)[\w.]*\.|'", "", return_type)
    return f"```text\n{name}{call}{arrow}{unqualified_type}\n```"


def format_description(docstring):
    return [text for text in (docstring.short_description, docstring.long_description) if text]


def format_parameter_table(title, docstring):
    rows = ([f"`{p.arg_name}`", p.description] for p in docstring.params)
    return format_table([title, "Meaning"], rows)


def format_function(name, function, heading):
    """Return the paragraphs that document a function or a method."""
    docstring = parse_docstring(function)
    paragraphs = [f"{heading} {name}", format_signature(name, function)]
    paragraphs += format_description(docstring)
    paragraphs += format_parameter_table("Parameter", docstring)
    if docstring.returns:
        paragraphs.append(f"**Returns:** {join_lines(docstring.returns.description)}")
    for error in docstring.raises:
        paragraphs.append(f"**Raises `{error.type_name}`:** {join_lines(error.description)}")
    return paragraphs


def format_option_table(options_class):
    """Return the table of an options dataclass: its docstring's text, else the `--help` text."""
    descriptions = {p.arg_name: p.description for p in parse_docstring(options_class).params}
    rows = (
        [
            f"`{field.name}`",
            f"`{field.default!r}`",
            descriptions.get(field.name) or field.metadata["summary"],
        ]
        for field in dataclasses.fields(options_class)
    )
    return format_table(["Option", "Default", "Meaning"], rows)


def format_class(name, public_class):
    """Return the paragraphs that document a class, its fields and its public methods."""
    docstring = parse_docstring(public_class)
    paragraphs = [f"### {name}", *format_description(docstring)]
    if issubclass(public_class, dtrunp.options.Options):
        paragraphs += format_option_table(public_class)
    else:
        paragraphs += format_parameter_table("Attribute", docstring)
    for method in PUBLIC_METHODS.get(name, []):
        paragraphs += format_function(f"{name}.{method}", getattr(public_class, method), "####")
    return paragraphs


def build_reference():
    """Return the text of the reference page."""
    members = {name: getattr(dtrunp, name) for name in sorted(dir(dtrunp))}
    paragraphs = [INTRODUCTION, "## Functions"]
    for name, member in members.items():
        if not inspect.isclass(member):
            paragraphs += format_function(name, member, "###")
    paragraphs.append("## Classes")
    for name, member in members.items():
        if inspect.isclass(member):
            paragraphs += format_class(name, member)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_reference(), encoding="utf-8", newline="\n")
