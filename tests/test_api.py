"""The public API is typed and documented."""

import dataclasses
import inspect
import pkgutil
import typing

import docstring_parser
import pytest

import dtrunp
from dtrunp.options import Options

EXPORTS = {name: getattr(dtrunp, name) for name in dir(dtrunp)}
FUNCTION_NAMES = [name for name, member in EXPORTS.items() if inspect.isfunction(member)]
RESULT_TYPE_NAMES = [
    name
    for name, member in EXPORTS.items()
    if (dataclasses.is_dataclass(member) or hasattr(member, "_fields"))
    and not issubclass(member, Options)
]


def get_documented_names(member):
    """Return the names under `Args:` or `Attributes:` in a docstring."""
    docstring = docstring_parser.parse(inspect.getdoc(member), docstring_parser.Style.GOOGLE)
    return {parameter.arg_name.lstrip("*") for parameter in docstring.params}


def iter_package_classes(annotation):
    """Yield this package's classes in a type annotation, such as `Take` in `list[Take]`."""
    if inspect.isclass(annotation) and annotation.__module__.startswith("dtrunp."):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from iter_package_classes(argument)


def test_no_submodule_shadows_an_export():
    """Importing a submodule binds its name in the package, over any function of that name."""
    submodule_names = {module.name for module in pkgutil.iter_modules(dtrunp.__path__)}
    assert submodule_names & set(EXPORTS) == set()


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_documents_every_parameter(name):
    function = EXPORTS[name]
    assert get_documented_names(function) == set(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_has_typed_keywords_and_exported_result_type(name):
    # `locals` supplies the names that a module imports only for type checking.
    signature = inspect.signature(EXPORTS[name], eval_str=True, locals=EXPORTS)
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            assert typing.get_origin(parameter.annotation) is typing.Unpack
    assert set(iter_package_classes(signature.return_annotation)) <= set(EXPORTS.values())


@pytest.mark.parametrize("name", RESULT_TYPE_NAMES)
def test_result_type_documents_every_field(name):
    result_type = EXPORTS[name]
    field_names = {field for field in result_type.__annotations__ if not field.startswith("_")}
    assert field_names <= get_documented_names(result_type)
