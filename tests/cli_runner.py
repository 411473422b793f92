"""Helpers that invoke the command line."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from resight.cli.main import app


def invoke_cli(*arguments, answer=None):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], input=answer, catch_exceptions=False)


def invoke_cli_on_full_disk(max_file_bytes, *arguments):
    pytest.importorskip("resource")
    program = (
        "import resource; from resight.cli.main import main; "
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_bytes},) * 2); main()"
    )
    return subprocess.run([sys.executable, "-B", "-c", program, *arguments], capture_output=True, text=True)


def invoke_cli_json(*arguments, answer=None):
    result = invoke_cli(*arguments, "--json", answer=answer)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)
