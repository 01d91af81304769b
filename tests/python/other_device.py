"""A second device for machines that have none. It needs PyTorch 2.

Its tensors claim the device "lazy" and hold their values on the CPU. As on a GPU, NumPy cannot read
them, and no operation takes them together with CPU tensors. It has no streams or pinned memory.
"""

import functools

import torch
import torch._lazy.ts_backend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("lazy", 0)
# Autograd takes only devices whose backend has started.
start_backend = functools.cache(torch._lazy.ts_backend.init)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})


def run(operation, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    on_device = any(isinstance(each, OnDevice) for each in tensors)
    on_host = any(not isinstance(each, OnDevice) and each.dim() for each in tensors)
    if on_device and on_host and operation is not torch.ops.aten.copy_.default:
        raise RuntimeError(f"{operation} was given tensors of two devices")
    if kwargs.get("device") is not None:
        on_device = kwargs["device"].type == DEVICE.type
        kwargs = kwargs | {"device": torch.device("cpu")}
    held = tree_map(lambda each: each.held if isinstance(each, OnDevice) else each, (args, kwargs))
    result = operation(*held[0], **held[1])
    if not on_device or result is None:
        return result
    if operation._schema.name.endswith("_"):
        return args[0]
    return tree_map(lambda each: OnDevice(each) if torch.is_tensor(each) else each, result)


class OtherDevice(TorchDispatchMode):
    """Within it, tensors can be moved to DEVICE or made there."""

    def __init__(self):
        super().__init__()
        start_backend()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})
