"""Validation of the arguments that several gallery functions share."""

from numbers import Integral

from resight import limits
from resight.errors import ParameterError

_MAX_PERSON_ID = 2**63 - 1


def check_person_id(value: object, parameter: str) -> int:
    """Return `value` as an int, or raise ParameterError if it cannot be a person id. `parameter` names it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= _MAX_PERSON_ID:
        raise ParameterError(parameter, value, expected="a person id, which is a whole number from 1")
    return int(value)


def check_result_count(value: int, parameter: str) -> None:
    """Raise ParameterError if `value` is not a valid number of results. `parameter` names it."""
    if not 1 <= value <= limits.MAX_RESULTS:
        raise ParameterError(parameter, value, expected=f"from 1 to {limits.MAX_RESULTS:,}")
