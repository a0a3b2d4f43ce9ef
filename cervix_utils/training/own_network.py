"""A user's function that builds a network, as the `model` of a recipe."""

import inspect
import pickle
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import cloudpickle

from cervix_utils.errors import CervixError
from cervix_utils.files import digest
from cervix_utils.training.code_key import CodeWalk

FORM = "a function that takes the number of classes and returns a torch.nn.Module"


class OwnNetwork(str):
    """A model's name, such as "my_cnn@1f0c…", that carries the function which builds the network.

    The name ends in a hash of the function's code, so a run's key follows that code. The function is copied
    at the same moment, and travels to the workers with the recipe.
    """

    pickled: bytes

    @classmethod
    def of(cls, function: Callable[[int], Any]) -> "OwnNetwork":
        """From the function as it stands now. docs/your-turn.md says what its hash covers."""
        _check_form(function)
        walk = CodeWalk()
        name = getattr(function, "func", function)  # of a `functools.partial`
        name = getattr(name, "__name__", "network").strip("<>")
        network = cls(f"{name}@{digest(walk.describe(function))}")
        with ExitStack() as undo:
            for module in walk.own_modules:  # a cluster's workers do not have the user's files
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    undo.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                network.pickled = cloudpickle.dumps(function)
            except (TypeError, RuntimeError, pickle.PicklingError) as error:
                raise CervixError(f"{name} cannot be sent to a worker: {error}.") from error
        return network

    @property
    def function_name(self) -> str:
        """What tables call the network."""
        return self.partition("@")[0]

    def build(self, classes: int) -> Any:
        """Call a fresh copy of the function, so that no fold gets layers that another has trained."""
        return pickle.loads(self.pickled)(classes)


def _check_form(function: Any) -> None:
    is_built_already = hasattr(function, "state_dict") and not isinstance(function, type)
    if is_built_already or not callable(function):
        raise CervixError(f"A recipe's model is a timm name or {FORM}, not a {type(function).__name__}.")
    try:
        inspect.signature(function).bind(2)
    except TypeError as error:
        raise CervixError(
            f"A recipe's model can be {FORM}. This one takes other arguments: {error}."
        ) from None
