"""Keeps a KVStore from rounding integers, although it stores every value as a float32."""

from __future__ import annotations

import sys
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import KeyArray, Rows, is_tensor
from ._errors import InvalidArgument

# A float32 holds every integer up to this, and no greater integer is rounded to one of them.
EXACT_MAX = (1 << 24) - 1

_REMEDY = "split it into smaller numbers, or give floats if it may be rounded"


def holds_integers(value: Any) -> bool:
    if is_tensor(value):
        return not value.is_floating_point()
    return np.asarray(value).dtype.kind in "iub"


def _greatest(values: NDArray[Any]) -> float:
    return float(np.abs(values).max(initial=0))


def _are_whole(values: NDArray[Any]) -> bool:
    return bool((values == np.rint(values)).all())


def check_given(key: object, given: Any, floats: Rows) -> None:
    """Refuses `given` if `floats`, which is made from it, may have rounded an integer."""
    if holds_integers(given):
        rounded = _greatest(floats) > EXACT_MAX
    elif isinstance(given, list | tuple):  # NumPy makes floats of all if one is a float.
        large = np.abs(floats) > EXACT_MAX
        rounded = bool(large.any()) and any(
            isinstance(each, Integral) for each in np.array(given, object)[large]
        )
    else:
        return
    if rounded:
        raise InvalidArgument(
            f"key {key!r} is given an integer beyond {EXACT_MAX:,}, which a float32 may round; "
            + _REMEDY
        )


def check_summand(key: object, values: NDArray[Any], workers: int) -> None:
    """Refuses integers that could be rounded in a sum with as large ones from other workers."""
    if _greatest(values) > EXACT_MAX // workers:
        raise InvalidArgument(
            f"the integers pushed to key {key!r} could add up to more than {EXACT_MAX:,}, which a "
            f"float32 may round, so a worker may push at most {EXACT_MAX // workers:,}; " + _REMEDY
        )


class Counter:
    """Bounds what one worker adds, in all, to a key under the updater Sum.

    Each worker has an equal share of the room that was left, so the total stays exact in whatever
    order their pushes arrive.
    """

    def __init__(self, start: Rows, workers: int) -> None:
        self._share = max(EXACT_MAX - int(_greatest(start)), 0) // workers
        self._shape = start.shape or (1,)
        self._added: Rows | None = None

    def check(self, key: object, indices: KeyArray | None, values: NDArray[Any]) -> None:
        """`indices`, if given, are distinct."""
        added = 0 if self._added is None else self._added[... if indices is None else indices]
        if _greatest(added + values.astype(np.float64)) > self._share:
            raise InvalidArgument(
                f"the counts in key {key!r} could pass {EXACT_MAX:,}, beyond which a float32 "
                f"rounds them, so a worker may add at most {self._share:,} in all; " + _REMEDY
            )

    def add(self, indices: KeyArray | None, values: Rows) -> None:
        if self._added is None:
            self._added = np.zeros(self._shape, np.float32)
        self._added[... if indices is None else indices] += values


def _through(out: Any, values: Rows) -> NDArray[Any]:
    """What `values` become in the type of `out`."""
    if is_tensor(out):
        stored = sys.modules["torch"].from_numpy(values).to(out.dtype)
        result: NDArray[Any] = (stored.real if stored.is_complex() else stored).double().numpy()
        return result
    with np.errstate(invalid="ignore", over="ignore"):
        return values.astype(out.dtype)


def check_output(key: object, out: Any, values: Rows, *, integers: bool) -> None:
    """Refuses an `out` of integers that would change `values`; with `integers`, any such `out`."""
    if holds_integers(out):
        if _greatest(values) > EXACT_MAX:
            raise InvalidArgument(
                f"key {key!r} holds a value beyond {EXACT_MAX:,}, which may have been rounded, so "
                f"an out of {out.dtype} cannot take it; give an out of floats"
            )
    elif not (integers and _are_whole(values)):
        return
    if not np.array_equal(_through(out, values), values):
        raise InvalidArgument(
            f"key {key!r} holds a value that an out of {out.dtype} would change; "
            "give an out of float32"
        )
