"""The table of training methods. To add a method, subclass `TrainingMethod` and list the class here."""

from resight.errors import Parameter, ParameterError
from resight.training.methods.base import TrainingMethod
from resight.training.methods.dkp import DKPMethod
from resight.training.methods.mgh import MGHMethod

TRAINING_METHODS: dict[str, type[TrainingMethod]] = {
    method_class.name: method_class for method_class in (MGHMethod, DKPMethod)
}


def select_method(method: str | None = None, *, supervised: bool = False) -> type[TrainingMethod]:
    """Return the class of a training method.

    Args:
        method: A key of `TRAINING_METHODS`, in any case. None selects "mgh", unless `supervised`.
        supervised: Selects "dkp".

    Raises:
        ParameterError: `method` is unknown, or contradicts `supervised`.
    """
    if method is None:
        return DKPMethod if supervised else MGHMethod
    method_class = TRAINING_METHODS.get(str(method).lower())
    if method_class is None:
        raise ParameterError("method", method, expected=f"one of {', '.join(TRAINING_METHODS)}")
    if supervised and method_class is not DKPMethod:
        expected = t"{DKPMethod.name} when {Parameter('supervised')} is set"
        raise ParameterError("method", method, expected=expected, hint="omit one of the two")
    return method_class
