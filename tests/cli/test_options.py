"""Option parsing and help texts, for every command."""

import re
import shlex

import click
import pytest
from dtrunp_cli.main import main

pytestmark = pytest.mark.parametrize("command_name", main.commands)


def list_options(command_name):
    parameters = main.commands[command_name].params
    return [parameter for parameter in parameters if isinstance(parameter, click.Option)]


def test_repeated_single_valued_option_is_rejected(cli, command_name):
    for option in list_options(command_name):
        is_plain_flag = option.is_flag and not option.secondary_opts
        if option.multiple or is_plain_flag:
            continue
        flag = option.opts[0]
        arguments = [flag, *option.secondary_opts] if option.is_flag else [flag, 1, flag, 2]
        error = cli(command_name, *arguments, status=2).stderr
        assert "more than once" in error
        assert flag in error


def test_help_has_example_that_parses(command_name):
    command = main.commands[command_name]
    (example,) = re.findall(rf"Example: dtrunp {command_name} (.*)", command.help)
    command.make_context(command_name, shlex.split(example))


def test_every_option_has_help_text(command_name):
    for option in list_options(command_name):
        description, _, _ = (option.help or "").partition("[default")
        assert description.strip(), option.name


def test_command_list_shows_untruncated_summary(cli, command_name):
    summary = main.commands[command_name].help.splitlines()[0]
    assert summary in cli("--help").stdout
