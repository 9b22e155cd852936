import re
import weakref
from collections.abc import Mapping
from ctypes import c_void_p

from ._library import create, library


def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def _settings(options: Mapping[str, object], prefix: str = "") -> list[str]:
    settings = []
    for name, value in options.items():
        if isinstance(value, Mapping):
            settings += _settings(value, f"{prefix}{name}.") or [f"{prefix}{name}.estimator=k3"]
        elif value is not None:
            settings.append(f"{camel_case(prefix + name)}={value}")
    return settings


class Objective:
    """A standard preset, such as `Objective("grpo", clip_high=0.28, kl={"coefficient": 0.04})`."""

    def __init__(self, name: str, **options: object) -> None:
        self._open("objective_preset", camel_case(name), " ".join(_settings(options)))

    @classmethod
    def parse(cls, text: str) -> "Objective":
        """Any preset, from what `coppice objective NAME --options JSON` prints."""
        objective = cls.__new__(cls)
        objective._open("objective_parse", text)
        return objective

    def _open(self, function: str, *arguments: str) -> None:
        self._source = (function, *arguments)
        self.handle: c_void_p = create(function, *(each.encode() for each in arguments))
        weakref.finalize(self, library().coppice_objective_destroy, self.handle).atexit = False

    def __getstate__(self) -> tuple[str, ...]:
        return self._source

    def __setstate__(self, source: tuple[str, ...]) -> None:
        self._open(*source)
