import pytest
import torch
from torch.utils._pytree import tree_leaves

import tilestitch


def long(*values):
    """Parameters that only `pytest -m long` tries."""
    return pytest.param(*values, marks=pytest.mark.long)


def compiled(fn, dynamic=None, fullgraph=True, **options):
    options = {"fallback": "error", **options}
    return torch.compile(
        fn, backend="tilestitch", fullgraph=fullgraph, dynamic=dynamic, options=options
    )


def assert_close(actual, expected, exact=False):
    tolerance = {"rtol": 0, "atol": 0} if exact else {"rtol": 1e-4, "atol": 1e-5}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)


def error_of(actual, expected):
    return float((actual.float() - expected.float()).norm() / expected.float().norm())


def layout(tensors):
    """The strides that matter, and which tensors share memory."""
    tensors = [each for each in tree_leaves(tensors) if isinstance(each, torch.Tensor)]
    storages = [each.untyped_storage().data_ptr() for each in tensors if each.numel()]
    strides = [
        [stride for stride, size in zip(each.stride(), each.shape, strict=True) if size > 1]
        for each in tensors
        if each.numel()
    ]
    return strides, [storages.index(storage) for storage in storages]


def check(fn, make_arguments, exact=False, **options):
    """Compares results, what becomes of the arguments, strides and aliasing with eager's."""
    seen = []
    for function in (compiled(fn, **options), fn):
        torch.manual_seed(1)
        arguments = make_arguments()
        seen.append((arguments, function(*arguments)))
    assert_close(*seen, exact=exact)
    assert layout(seen[0]) == layout(seen[1])


def launched(run, *args, **kwargs):
    """Calls ``run``. Returns a line for each kernel that it launched: "summary (config)"."""
    with tilestitch.Profile() as profile:
        run(*args, **kwargs)
    return "\n".join(sorted(kernel.name for kernel in profile.kernels))


def whole_numbers(*shape, dtype=torch.float32):
    """Small enough that sums and products of them are exact in any order."""
    return torch.randint(-9, 10, shape).to(dtype)
