"""Imports that wait until they are used, so that plotting and training packages cost nothing and may be missing."""

from __future__ import annotations

import builtins
import importlib
import operator
import re
import sys
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from torch.utils._pytree import tree_map_only

from . import gate
from .problems import Unavailable

# Packages that pip knows by another name.
PIP_NAMES = {
    "PIL": "pillow",
    "attr": "attrs",
    "box": "python-box",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "dotenv": "python-dotenv",
    "hydra": "hydra-core",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
# What people call their own files. A package of such a name is a stranger's, so installing it is never advised.
_OWN_NAMES = re.compile(
    r"(my_?)?(util|helper|common|config|constant|setting|hyperparam(eter)?|param|model|layer|module|block|attention"
    r"|embedding|encoder|decoder|transformer_\w+|gpt|tokenizer(?!s)|vocab|data|dataset(?!s)|dataloader|train|trainer|loss"
    r"|tool|src|lib|core|main|base)s?|transformer|\w+_(utils?|helpers?|config|model)|my_\w+"
)


class MissingImport(ModuleNotFoundError):
    """The learner's code really used a package, or a file of its own, that is not there."""

    def __init__(self, module: str) -> None:
        package = module.partition(".")[0]
        if not package:
            message = f"This code imports {module}, and that file is not there. Hand in the whole folder."
        elif is_installed(package):
            message = f"This code needs {module}, which the installed {package} lacks. Check the name and the version."
        elif _OWN_NAMES.fullmatch(package):
            message = f"This code needs {package}, and no {package}.py is there. Put your own beside this file."
        else:
            message = (
                f"This code needs {package}, which is not installed. If {package} is your own code, put it beside "
                f"this file. Otherwise run: pip install {PIP_NAMES.get(package, package.replace('_', '-'))}"
            )
        super().__init__(message, name=module)


def is_installed(package: str) -> bool:
    return bool(package) and (sys.modules.get(package) or find_spec(package)) is not None


def import_now(module: str, attributes: tuple[str, ...] = ()) -> Any:
    """Import a package that is not the learner's, and follow `attributes` through it and its submodules."""
    if module.startswith("."):
        raise MissingImport(module)
    try:
        found = importlib.import_module(module)
        for name in attributes:
            module = f"{module}.{name}"
            found = getattr(found, name) if hasattr(found, name) else importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingImport(error.name or module) from None
    return found


class Lazy:
    """Stands for a module, or something in one, and imports it at the first real use."""

    def __init__(self, module: str, attributes: tuple[str, ...] = ()) -> None:
        self.__module, self.__attributes = module, attributes

    def _resolve(self) -> Any:
        if "_target" not in vars(self):
            gate.before_import(self.__module)
            self._target = import_now(self.__module, self.__attributes)
        return self._target

    def __getattr__(self, name: str) -> Any:
        if (
            name.startswith("_") and name != "__version__"
        ):  # asked by copy, inspect and the like, which must not set off an import
            raise AttributeError(name)
        child = Lazy(self.__module, (*self.__attributes, name))
        if gate.is_closed():
            return child
        value = vars(self)[name] = child._resolve()
        return value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        gate.before_import(self.__module)
        return self._resolve()(*args, **kwargs)

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type]:
        return (self._resolve(),)

    def __instancecheck__(self, value: object) -> bool:
        # Nothing can be an instance of a class from a package that was never imported.
        return self.__module.partition(".")[0] in sys.modules and isinstance(value, self._resolve())

    def __subclasscheck__(self, kind: type) -> bool:
        return self.__module.partition(".")[0] in sys.modules and issubclass(kind, self._resolve())

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Lazy, Lazy._resolve, (args, kwargs or {}))
        return function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<{'.'.join((self.__module, *self.__attributes))}, imported when used>"


def missing_behind(error: BaseException) -> MissingImport | Unavailable | None:
    """Compiled code refuses a stand-in without resolving it. The learner's code is never the cause of that."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)] if "Lazy" in str(error) else []
    for value in (frame.f_globals.get(name) for frame in reversed(frames) for name in frame.f_code.co_names):
        try:
            if type(value) is Lazy:
                value._resolve()
        except MissingImport as missing:
            return missing
    if frames and isinstance(error, TypeError) and re.search(r"\bLazy\b", str(error)):
        return Unavailable("It hands an imported value straight to compiled code. Import it inside the function.")
    return None


def _forward(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Lazy, *others: object) -> Any:
        return function(*others, self._resolve()) if reflected else function(self._resolve(), *others)

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    setattr(Lazy, f"__{_name}__", _forward(getattr(operator, _name)))
    setattr(Lazy, f"__r{_name}__", _forward(getattr(operator, _name), reflected=True))
for _name in ("getitem", "contains", "index", "neg", "lt", "le", "gt", "ge", "int", "float", "len", "iter"):
    setattr(Lazy, f"__{_name}__", _forward(getattr(operator, _name, None) or getattr(builtins, _name)))
