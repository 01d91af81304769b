"""PyTorch modules whose weights live in Chainring tables, where the servers optimise them."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    if _error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "chainring.torch needs PyTorch: install torch, or this package's extra [torch]",
        name="torch",
    ) from None

from ._checkpoint import load, save
from ._collections import EmbeddingBagCollection, EmbeddingCollection
from ._dense import DenseParameters
from ._embedding import Embedding, EmbeddingBag
from ._look_ahead import look_ahead
from ._lookup import prefetch
from ._optimizer import Optimizer
from ._rows import local_parameters, local_state_dict

__all__ = [
    "DenseParameters",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "Optimizer",
    "load",
    "local_parameters",
    "local_state_dict",
    "look_ahead",
    "prefetch",
    "save",
]
