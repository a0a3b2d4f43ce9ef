"""A key for a user's function, which changes when its code does, or anything that its code uses."""

import dis
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from cervix_utils.errors import CervixError
from cervix_utils.files import PACKAGE, digest

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))


class CodeWalk:
    """Follows a function to all that it names, and describes each thing as JSON.

    The user's own functions, classes and modules count by their compiled code, so comments and line numbers
    do not matter. Those of an installed library count by name. Any other object counts by its value.

    Attributes
    ----------
    own_modules : set of module
        The user's imported modules that it has met, which a worker may not be able to import.
    """

    def __init__(self) -> None:
        self.own_modules: set[ModuleType] = set()
        self._met: dict[int, tuple[int, Any]] = {}  # each object is held, so that no other gets its id

    def describe(self, value: Any) -> Any:
        """All that defines a value."""
        if type(value) in PLAIN:
            return repr(value)
        if type(value) in (list, tuple):
            return [type(value).__name__, *map(self.describe, value)]
        if isinstance(value, set | frozenset):  # whose order differs between processes
            return ["set", *sorted(digest(self.describe(member)) for member in value)]
        if type(value) is dict:
            return ["dict", *map(self.describe, value.items())]
        if isinstance(value, CodeType):
            return self._code(value)
        if id(value) in self._met:
            number, _ = self._met[id(value)]
            return f"object {number}"
        self._met[id(value)] = len(self._met), value
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._namespace(value) if self._is_own(value.__name__) else value.__name__
        return self._object(value)

    def _code(self, code: CodeType) -> Any:
        arguments = code.co_argcount, code.co_kwonlyargcount, code.co_varnames
        body = code.co_code, code.co_exceptiontable, code.co_consts, code.co_names, code.co_freevars
        return self.describe([arguments, body])

    def _function(self, function: FunctionType) -> Any:
        code, module = function.__code__, function.__globals__.get("__name__")
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        if not self._is_own(module):
            is_made_by_a_call = code.co_flags & inspect.CO_NESTED  # as a decorator's wrapper is
            return [module, code.co_qualname, self.describe(cells) if is_made_by_a_call else None]

        used = dict(zip(code.co_freevars, cells, strict=True))
        for instruction in _instructions(code):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
                used[name] = function.__globals__[name]
            elif instruction.opname == "IMPORT_NAME" and _imports_own_code(name):
                raise CervixError(
                    f"{function.__name__} imports your module {name!r} inside itself, where a key cannot "
                    "follow its code. Import it at the top of the notebook or file."
                )
        used.pop("__name__", None)  # which each class that is defined inside it reads
        defaults = function.__defaults__, function.__kwdefaults__
        return [self.describe(code), self.describe(defaults), self._named(used)]

    def _class(self, kind: type) -> Any:
        # A class that was defined in no module at all claims to be built in.
        has_methods = any(isinstance(value, FunctionType) for value in vars(kind).values())
        if self._is_own(kind.__module__) or (kind.__module__ == "builtins" and has_methods):
            return [kind.__name__, self.describe(kind.__bases__), self._namespace(kind)]
        return [kind.__module__, kind.__qualname__]

    def _namespace(self, owner: type | ModuleType) -> Any:
        """What a class or a module holds, less Python's own notes on it."""
        values = {}
        for name, value in vars(owner).items():
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_")):
                values[name] = value
        return self._named(values)

    def _named(self, values: dict[str, Any]) -> Any:
        described = {}
        for name, value in sorted(values.items()):
            try:
                described[name] = self.describe(value)
            except (TypeError, RecursionError) as error:
                raise CervixError(
                    f"The network's code uses `{name}`, which cannot be sent to a worker ({error}). "
                    "Put just the value that it needs into a variable, and use that."
                ) from error
        return described

    def _object(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):  # whose pickle holds an address
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return [str(value.dtype), list(value.shape), value.requires_grad, self._object(content)]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, property):
            return self.describe([value.fget, value.fset])
        if isinstance(value, cached_property):
            return self.describe(value.func)
        if hasattr(value, "__wrapped__"):  # such as a static method, or a cached function
            return self.describe([type(value), value.__wrapped__])

        how_to_rebuild = value.__reduce_ex__(2)  # what pickle would save
        if isinstance(how_to_rebuild, str):
            return [getattr(value, "__module__", None), how_to_rebuild]
        return self.describe([list(part) if isinstance(part, Iterator) else part for part in how_to_rebuild])

    def _is_own(self, module_name: str | None) -> bool:
        """Whether code is the user's: of a notebook, a script, or a module that is not installed."""
        module = sys.modules.get(module_name or "")
        if module is None or module_name == "__main__":
            return True
        package = sys.modules.get(module.__name__.partition(".")[0], module)
        file = vars(module).get("__file__")
        if not file or _is_installed(vars(package).get("__file__") or file):
            return False
        self.own_modules.add(module)
        return True


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and of all the functions and classes that are defined inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _imports_own_code(module_name: str) -> bool:
    """Found without importing the module, which for torch would take seconds."""
    package = module_name.partition(".")[0]
    if not package:  # as in `from . import layers`
        return True
    spec = importlib.util.find_spec(package)
    if spec is None:
        return False
    files = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return not all(map(_is_installed, files))


def _is_installed(file: Any) -> bool:
    """Whether a file is Python's own, an installed library's, or this package's."""
    if {"site-packages", "dist-packages"} & set(Path(file).parts):
        return True
    homes = PACKAGE, Path(sysconfig.get_path("stdlib")).resolve()
    return any(map(Path(file).resolve().is_relative_to, homes))
