"""Stands in for the experiment trackers, installed or not, so that a few watched steps are logged nowhere."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

TRACKERS = (
    *("wandb", "mlflow", "comet_ml", "neptune", "clearml", "aim", "swanlab", "trackio", "dvclive"),
    *("tensorboardX", "torch.utils.tensorboard"),
)


class Settings(dict[str, Any]):
    """A run's `config`, from which scripts read their settings back."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, settings: Any = (), **_: Any) -> None:  # type: ignore[override]
        has_fields = isinstance(settings, argparse.Namespace) or hasattr(settings, "__dict__")
        super().update(vars(settings) if has_fields and not hasattr(settings, "keys") else settings)


class Inert(ModuleType):
    """A module, function, object or context that accepts everything and does nothing."""

    def __init__(self, name: str, config: Settings) -> None:
        super().__init__(name)
        self.config = config
        self.id = self.name = self.dir = self.log_dir = "headcheck"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Inert(name, self.config)

    def __call__(self, *args: Any, config: Any = None, **_: Any) -> Any:
        if config is not None and not isinstance(config, str):
            self.config.update(config)
        return args[0] if self.__name__ == "connect" and args else Inert("run", self.config)

    def __enter__(self) -> Inert:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __getitem__(self, key: object) -> Inert:
        return self

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return (type(self.__name__, (), {"__init__": lambda *_, **__: None}),)


class _Importer:
    def __init__(self) -> None:
        self._config = Settings()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if any(f"{name}.".startswith(f"{tracker}.") for tracker in TRACKERS):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Inert(spec.name, self._config)

    def exec_module(self, module: ModuleType) -> None:
        pass


def switch_off() -> None:
    sys.meta_path.insert(0, _Importer())
