"""What the tests of chainring.torch share.

They run on two versions of PyTorch. Only the newer has TorchRec beside it, so on the older the
collections are tested with the small stand-ins below, and on the newer with the real classes.
"""

import dataclasses
import enum
import functools
import importlib.util
import sys
import types

import torch

import chainring
from support import ClusterCase

torch.set_num_threads(1)

NEW_TORCH = not torch.__version__.startswith("1.")
RANDOM = chainring.Normal(0, 1)


class PoolingType(enum.Enum):
    SUM, MEAN, NONE = "SUM", "MEAN", "NONE"


class DataType(enum.Enum):
    FP32, FP16, BF16, INT8 = "FP32", "FP16", "BF16", "INT8"


@dataclasses.dataclass
class Config:
    num_embeddings: int
    embedding_dim: int
    name: str = ""
    data_type: DataType = DataType.FP32
    feature_names: list = dataclasses.field(default_factory=list)
    init_fn: object = None
    pooling: PoolingType = PoolingType.SUM

    def __post_init__(self):
        bound = self.num_embeddings**-0.5
        self.init_fn = self.init_fn or functools.partial(torch.nn.init.uniform_, a=-bound, b=bound)


class Fields:
    """Gives each keyword back from a method of its name."""

    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, lambda value=value: value)


class KeyedJaggedTensor(Fields):
    def __init__(self, keys, values, lengths, weights=None, stride_per_key_per_rank=None):
        super().__init__(keys=keys, values=values, lengths=lengths, weights_or_none=weights)
        super().__init__(variable_stride_per_key=stride_per_key_per_rank is not None)
        super().__init__(inverse_indices_or_none=None)


if "torchrec" not in sys.modules and not importlib.util.find_spec("torchrec"):
    sys.modules["torchrec"] = types.ModuleType("torchrec")
    vars(sys.modules["torchrec"]).update(
        PoolingType=PoolingType,
        DataType=DataType,
        EmbeddingBagConfig=Config,
        EmbeddingConfig=Config,
        KeyedJaggedTensor=KeyedJaggedTensor,
        KeyedTensor=Fields,
        JaggedTensor=Fields,
    )
torchrec = importlib.import_module("torchrec")


def random_batch(features, examples=6, ids=20, longest=3, weighted=False):
    """Bags of random lengths, some of them empty, from PyTorch's own generator."""
    lengths = torch.randint(longest + 1, (len(features) * examples,), dtype=torch.int32)
    values = torch.randint(ids, (int(lengths.sum()),))
    weights = torch.rand(len(values)) if weighted else None
    return torchrec.KeyedJaggedTensor(
        keys=list(features), values=values, lengths=lengths, weights=weights
    )


def rows(table, count=20):
    return torch.from_numpy(table.pull(range(count)))


def stored_keys(table):
    return [key for keys, _ in table.scan() for key in keys.tolist()]


class TorchCase(ClusterCase):
    def setUp(self):
        super().setUp()
        self.tables_made = 0
        torch.manual_seed(0)

    def new_name(self):
        self.tables_made += 1
        return f"{self.name[-50:]}-{self.tables_made}"

    def new_table(self, **options):
        defaults = {"dim": 4, "updater": chainring.Sgd(lr=0.1), "initializer": RANDOM, "seed": 1}
        return self.client.table(self.new_name(), **(defaults | options))

    def refused(self, words):
        return self.assertRaisesRegex(chainring.InvalidArgument, words)
