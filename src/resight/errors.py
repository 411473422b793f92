"""The errors that callers are expected to handle, and helpers for their messages.

Messages name Python parameters. Each interface substitutes its own spelling, such as a command-line flag, through
`InputError.format_message`.
"""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from string.templatelib import Template, convert
from typing import Any

_MAX_SUMMARY_LENGTH = 300


@dataclass(frozen=True)
class Parameter:
    """A reference to a parameter of the public API, for interpolation in a template string."""

    name: str

    def __str__(self) -> str:
        return self.name


type Message = str | Template


def _split_message(message: Message) -> list[str | Parameter]:
    """Format each interpolation as an f-string would, except for `Parameter` references."""
    if isinstance(message, str):
        return [message]
    parts: list[str | Parameter] = []
    for item in message:
        if isinstance(item, str):
            parts.append(item)
        elif isinstance(item.value, Parameter):
            parts.append(item.value)
        elif isinstance(item.value, Template):
            parts += _split_message(item.value)
        else:
            parts.append(format(convert(item.value, item.conversion), item.format_spec))
    return parts


class InputError(ValueError):
    """The base of all errors that the caller can correct. A command exits with code 2.

    Args:
        message: The cause and the remedy. To mention a parameter, interpolate a `Parameter` in a template string.
    """

    def __init__(self, message: Message) -> None:
        self.message_parts = _split_message(message)
        super().__init__(self.format_message(str))

    def format_message(self, format_parameter: Callable[[str], str]) -> str:
        """Return the message, with each parameter name spelled by `format_parameter`."""
        return "".join(part if isinstance(part, str) else format_parameter(part.name) for part in self.message_parts)

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross process boundaries, and the default would call a subclass's __init__ with the message alone.
        return type(self).__new__, (type(self), *self.args), vars(self)


class ParameterError(InputError):
    """An argument has an invalid value.

    Args:
        parameter: The parameter's name in the Python API.
        value: The rejected value.
        expected: Completes the sentence "`parameter` must be ...".
        hint: The remedy, where `expected` does not imply it.
    """

    def __init__(self, parameter: str, value: object, *, expected: Message, hint: Message = "") -> None:
        self.parameter = parameter
        self.value = value
        formatted_value = repr(value) if isinstance(value, str) else str(value)
        separator = "; " if hint else ""
        super().__init__(t"{Parameter(parameter)} must be {expected}, got {formatted_value}{separator}{hint}")


class DataError(InputError):
    """The content of a table, image, video or other input is invalid or insufficient."""


class StorageError(InputError):
    """An output cannot be written, or a stored model or gallery cannot be read."""


def summarize_error(error: BaseException) -> str:
    """Return a library's error message on one line, truncated."""
    return " ".join(str(error).split())[:_MAX_SUMMARY_LENGTH]


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return "; did you mean '...'?" with the candidate closest to `name`, or "" if none is close."""
    spellings = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), spellings, n=1)
    return f"; did you mean '{spellings[matches[0]]}'?" if matches else ""
