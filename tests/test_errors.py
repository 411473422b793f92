import pickle

import pytest

from resight.errors import DataError, Parameter, ParameterError


def format_flag(name):
    return f"--{name}"


def test_template_message_substitutes_parameters_but_not_user_text():
    path = "out {top}"
    error = DataError(t"{path!r} has {1234:,} rows; change {Parameter('out')}")
    assert str(error) == "'out {top}' has 1,234 rows; change out"
    assert error.format_message(format_flag) == "'out {top}' has 1,234 rows; change --out"


@pytest.mark.parametrize(
    "error",
    [DataError("bad row"), ParameterError("top", 0, expected="positive", hint=t"see {Parameter('after')}")],
)
def test_error_survives_pickling(error):
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is type(error)
    assert str(restored) == str(error)
    assert vars(restored) == vars(error)
