"""The `resight` command. Each subcommand calls the API function of the same name and prints its result."""

import gc
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from resight.backends.cpu.malloc import configure_malloc
from resight.cli import association, data, embedding, gallery, labeling, people, retrieval, training, video
from resight.cli.console import is_main_process
from resight.errors import InputError

_INPUT_ERROR_EXIT_CODE = 2


class _CommandGroup(TyperGroup):
    """Translates errors into exit code 2 and one message, which spells parameters as flags."""

    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except InputError as error:
            flags = {
                parameter.name: parameter.opts[0] if parameter.opts[0].startswith("-") else parameter.opts[0].upper()
                for parameter in self.commands[context.invoked_subcommand].params
            }
            message = error.format_message(lambda name: flags.get(name, name))
        except OSError as error:  # a full disk or a denied permission is not a bug either
            message = str(error)
        if is_main_process():
            print(f"Error: {message}", file=sys.stderr)
        raise typer.Exit(_INPUT_ERROR_EXIT_CODE)


app = typer.Typer(
    cls=_CommandGroup,
    help="Person re-identification without identity labels. Start with: resight demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (training, data, video, embedding, labeling, retrieval, association, gallery, people):
    app.add_typer(module.app)


def main() -> None:
    """Run the command line."""
    # Importing the large libraries creates millions of long-lived objects, which makes frequent collections slow.
    gc.set_threshold(200_000)
    configure_malloc()
    app(prog_name="resight")
