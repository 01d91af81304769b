"""The settings of tables, and the dictionaries in which they reach the compiled module."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeAlias

from ._errors import InvalidArgument

Delay: TypeAlias = int | float | Literal["inf", "sequential"]
"""How many iterations a worker may run ahead: a number, "inf" (or math.inf), or "sequential"."""

# In the order of the enumerations in options.h.
_EVENTUAL, _BOUNDED, _SEQUENTIAL = range(3)
_INITIALIZERS = ("zeros", "constant", "uniform", "normal")
_DTYPES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Updater:
    """How servers apply a push: a built-in rule, or that of a plugin.

    A setting that is left out takes its default in a new table, and is not compared when an
    existing one is opened. docs/updaters.md gives the formulas and the defaults.
    """

    name: str
    settings: Mapping[str, float] = field(default_factory=dict)


def _updater(name: str, **settings: float | None) -> Updater:
    return Updater(name, {key: value for key, value in settings.items() if value is not None})


def Sum() -> Updater:
    """weight += value"""
    return Updater("sum")


def Assign() -> Updater:
    """weight = value"""
    return Updater("assign")


def Sgd(lr: float | None = None, *, momentum: float | None = None) -> Updater:
    """Gradient descent, as torch.optim.SGD."""
    return _updater("sgd", lr=lr, momentum=momentum)


SGD = Sgd


def AdaGrad(
    lr: float | None = None,
    *,
    epsilon: float | None = None,
    initial_accumulator: float | None = None,
) -> Updater:
    """As torch.optim.Adagrad."""
    return _updater("adagrad", lr=lr, epsilon=epsilon, initial_accumulator=initial_accumulator)


def RowWiseAdaGrad(
    lr: float | None = None,
    *,
    epsilon: float | None = None,
    initial_accumulator: float | None = None,
) -> Updater:
    """AdaGrad with one accumulator for a whole row."""
    return _updater(
        "rowwise_adagrad", lr=lr, epsilon=epsilon, initial_accumulator=initial_accumulator
    )


def Ftrl(
    lr: float | None = None,
    *,
    beta: float | None = None,
    l1: float | None = None,
    l2: float | None = None,
) -> Updater:
    """FTRL-proximal, whose alpha is `lr`."""
    return _updater("ftrl", lr=lr, beta=beta, l1=l1, l2=l2)


def Adam(
    lr: float | None = None,
    *,
    beta1: float | None = None,
    beta2: float | None = None,
    epsilon: float | None = None,
) -> Updater:
    """As torch.optim.Adam, with a count of steps for each row."""
    return _updater("adam", lr=lr, beta1=beta1, beta2=beta2, epsilon=epsilon)


def Proximal(
    lr: float | None = None,
    *,
    l1: float | None = None,
    l2: float | None = None,
    step_max: float | None = None,
) -> Updater:
    """A proximal step, from pairs of a gradient and a bound on the curvature."""
    return _updater("proximal", lr=lr, l1=l1, l2=l2, step_max=step_max)


@dataclass(frozen=True)
class Initializer:
    """The value of a row that was never written. Random ones follow from the seed and the key."""

    kind: str = "zeros"
    a: float = 0
    b: float = 0


def Zeros() -> Initializer:
    """Rows start at zero."""
    return Initializer()


def Constant(value: float) -> Initializer:
    """Rows start at `value`."""
    return Initializer("constant", value)


def Uniform(low: float, high: float) -> Initializer:
    """Rows start at random, from `low` to `high`."""
    return Initializer("uniform", low, high)


def Normal(mean: float, standard_deviation: float) -> Initializer:
    """Rows start at random, normally distributed."""
    return Initializer("normal", mean, standard_deviation)


@dataclass(frozen=True)
class Retention:
    """Which keys have a row, in a sparse table that is not sequential. Zero means no such rule.

    A key's pushes are dropped until its `admit_after`th, as counted in `sketch_bytes` of memory.
    A row is erased once it has not been written for `ttl` seconds, or is the least recently
    written of more than `max_rows`.
    """

    admit_after: int = 0
    ttl: float = 0
    max_rows: int = 0
    sketch_bytes: int = 16 << 20


@dataclass(frozen=True)
class TableSettings:
    """A table's settings at one moment. `dense_size` is 0 in a sparse table."""

    name: str
    dim: int
    dense_size: int
    updater: Updater
    initializer: Initializer
    seed: int
    delay: int | float | Literal["sequential"]
    attributes: Mapping[str, str]
    filters: str
    retention: Retention
    dtype: str = "float32"


def _encode_delay(delay: Any) -> dict[str, Any]:
    if delay == "sequential":
        return {"mode": _SEQUENTIAL}
    if delay in ("inf", math.inf):
        return {"mode": _EVENTUAL}
    try:
        return {"mode": _BOUNDED, "delay": operator.index(delay)}
    except TypeError:
        raise InvalidArgument(
            f'delay must be a whole number, "inf" or "sequential", not {delay!r}'
        ) from None


def _encode_dtype(dtype: object) -> int:
    """Takes a name, or the type of that name in NumPy or PyTorch."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in _DTYPES:
        raise InvalidArgument(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    return _DTYPES.index(name)


def encode(**given: Any) -> dict[str, Any]:
    """Leaves out what is None. The compiled module checks the types of plain values."""
    settings: dict[str, Any] = {}
    for name, value in given.items():
        match name, value:
            case _, None:
                pass
            case "delay", _:
                settings |= _encode_delay(value)
            case "dtype", _:
                settings["dtype"] = _encode_dtype(value)
            case "updater", Updater():
                settings |= {"updater": value.name, "updater_settings": dict(value.settings)}
            case "initializer", Initializer(kind, a, b) if kind in _INITIALIZERS:
                settings |= {"initializer_a": a, "initializer_b": b}
                settings["initializer"] = _INITIALIZERS.index(kind)
            case "retention", Retention():
                settings |= asdict(value)
            case "initializer" | "retention", _:
                raise InvalidArgument(f"{value!r} is not a chainring.{name.capitalize()}")
            case _:
                settings[name] = value
    return settings


def decode(settings: dict[str, Any]) -> TableSettings:
    delays = {_EVENTUAL: math.inf, _BOUNDED: settings["delay"], _SEQUENTIAL: "sequential"}
    return TableSettings(
        name=settings["name"],
        dim=settings["dim"],
        dense_size=settings["dense_size"],
        updater=Updater(settings["updater"], settings["updater_settings"]),
        initializer=Initializer(
            _INITIALIZERS[settings["initializer"]],
            settings["initializer_a"],
            settings["initializer_b"],
        ),
        seed=settings["seed"],
        delay=delays[settings["mode"]],
        attributes=settings["attributes"],
        filters=settings["filters"],
        retention=Retention(
            settings["admit_after"], settings["ttl"], settings["max_rows"], settings["sketch_bytes"]
        ),
        dtype=_DTYPES[settings["dtype"]],
    )
