"""Compares each decomposition that the backend opts into with the operator that it replaces.

Samples of the operator database run eagerly, forward and backward: as they are, with awkward
numbers among their elements and cotangents, and in other layouts. Whenever they reach an operator
that has a decomposition, that runs too.
"""

import contextlib
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.testing._internal.common_dtype import floating_types_and
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tilestitch._torch.importing.corrections import correct_interpolation
from tilestitch._torch.importing.decompositions import decompositions
from tilestitch._torch.rules import has_rule

aten = torch.ops.aten

#: Where activations and losses change from one formula to another, or overflow.
EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 3.0, -3.0, 6.0, 20.0, -20.0, 100.0, -100.0]
#: LAPACK may hang or crash on numbers that are not finite.
SOLVERS = ("linalg.", "lu", "svd", "cholesky", "qr", "pinverse", "ormqr", "geqrf", "matrix_exp")

#: These add up terms in another order than eager, or multiply before they add.
REORDERED = """_batch_norm_no_update _batch_norm_with_update_functional _log_softmax_backward_data
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _softmax_backward_data _trilinear batch_norm_backward
    native_batch_norm native_batch_norm_backward native_group_norm native_group_norm_backward
    native_layer_norm_backward"""
#: Their sums may start from a zero of the other sign.
SUMS = """col2im logaddexp2 nll_loss_forward nll_loss2d_forward reflection_pad1d_backward
    reflection_pad2d_backward reflection_pad3d_backward unfold_backward upsample_bilinear2d
    upsample_linear1d upsample_trilinear3d"""
#: Tracing expands these before it looks at any table. Only eager skips a term that is NaN.
MARGINS = "multi_margin_loss multilabel_margin_loss_forward"
#: By operator, the kinds of difference that the manual admits.
ADMITTED = {
    **dict.fromkeys(REORDERED.split(), ("infinity or NaN", "sign of zero")),
    **dict.fromkeys(MARGINS.split(), ("finite or not", "infinity or NaN")),
    **dict.fromkeys(SUMS.split(), ("sign of zero",)),
}

Change = Callable[[torch.Tensor], torch.Tensor]


class Expansion(TorchDispatchMode):
    """Breaks operators down as tracing does."""

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not has_rule(op):
            with self:
                result = decompositions().get(op, op.decompose)(*args, **(kwargs or {}))
            if result is not NotImplemented:
                return result
        return op(*args, **(kwargs or {}))


def name_of(op: Any) -> str:
    return str(op.overloadpacket.__name__)


def is_audited(op: Any) -> bool:
    """Tracing has made the graph functional by the time that it decomposes."""
    return not op._schema.is_mutable and torch.Tag.nondeterministic_seeded not in op.tags


def audited_names() -> set[str]:
    """A composite operator is left out: eager runs its parts too."""
    is_composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return {
        name_of(op)
        for op in decompositions()
        if is_audited(op) and not op.has_kernel_for_dispatch_key(is_composite)
    }


def differences(ours: Any, eagers: Any) -> Iterator[tuple[str, str]]:
    """Each kind of difference between two results, with an example."""
    if not isinstance(ours, torch.Tensor) or not isinstance(eagers, torch.Tensor):
        return  # A gradient that nobody has asked for.
    if (ours.shape, ours.dtype) != (eagers.shape, eagers.dtype):
        yield "type", f"{ours.dtype}{list(ours.shape)} for {eagers.dtype}{list(eagers.shape)}"
        return
    if ours.is_complex() or ours.numel() == 0:
        return
    a, b = ours.double(), eagers.double()
    step = max(8 * torch.finfo(ours.dtype).eps, 1e-3) if ours.is_floating_point() else 0
    is_close = torch.isclose(a, b, rtol=step, atol=step, equal_nan=True)
    faults = {
        "value": ~is_close & a.isfinite() & b.isfinite(),
        "finite or not": a.isfinite() != b.isfinite(),
        "infinity or NaN": ~is_close & ~a.isfinite() & ~b.isfinite(),
        "sign of zero": (a == 0) & (b == 0) & (a.signbit() != b.signbit()),
    }
    for kind, is_wrong in faults.items():
        if is_wrong.any():
            yield kind, f"{a[is_wrong][0].item():g} for {b[is_wrong][0].item():g}"
    strides = zip(ours.shape, ours.stride(), eagers.stride(), strict=True)
    if any(size > 1 and mine != its for size, mine, its in strides):
        yield "strides", f"{ours.stride()} for {eagers.stride()}"


def all_differences(ours: Any, eagers: Any) -> dict[str, str]:
    pairs = zip(tree_leaves([ours]), tree_leaves([eagers]), strict=True)
    return dict(it for pair in pairs for it in differences(*pair))


def rounded_once(op: Any, args: Any, kwargs: Any, results: Any, dtype: torch.dtype) -> list[Any]:
    """What eager gives if it computes in that dtype throughout."""

    def widened(it: Any) -> Any:
        is_narrow = getattr(it, "dtype", it) in (torch.float16, torch.bfloat16, torch.float32)
        if not is_narrow:
            return it
        return it.to(dtype) if isinstance(it, torch.Tensor) else dtype

    wide = tree_leaves([op(*tree_map(widened, args), **tree_map(widened, kwargs))])
    pairs = zip(wide, tree_leaves([results]), strict=True)
    return [it if model is None else it.to(model.dtype) for it, model in pairs]


def outline(arguments: Any) -> str:
    return str(tree_map_only(torch.Tensor, lambda it: f"{[*it.shape]}/{it.stride()}", arguments))


class Comparison(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        #: For each operator that was reached, an example of each kind of difference.
        self.found: dict[Any, dict[str, str]] = defaultdict(dict)
        self.calls = 0
        self.context = ""

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        expected = op(*args, **kwargs)
        if op in decompositions() and is_audited(op):
            self.calls += 1
            found = self.found[op]
            for kind, example in self._compare(op, args, kwargs, expected).items():
                found.setdefault(kind, f"{example} in {self.context} on {outline((args, kwargs))}")
        return expected

    def _compare(self, op: Any, args: Any, kwargs: Any, expected: Any) -> dict[str, str]:
        try:
            with Expansion():
                actual = op(*args, **kwargs)
        except Exception as error:
            return {"error": " ".join(str(error).split())[:100]}
        faults, name = all_differences(actual, expected), name_of(op)
        admitted = set(ADMITTED.get(name, ()))
        if "backward" in name:
            admitted.add("strides")
        # A difference that comes only from eager's coarser rounding is no fault.
        for dtype in (torch.float32, torch.float64):
            if faults.keys() - admitted and not self.context.endswith("thresholds"):
                closer = all_differences(actual, rounded_once(op, args, kwargs, expected, dtype))
                admitted |= faults.keys() - closer.keys() - {"strides"}
        return {kind: it for kind, it in faults.items() if kind not in admitted}


def sprinkled(numbers: list[float], share: float) -> Change:
    """Puts these numbers in the place of some elements, and at least of one."""

    def change(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point() or tensor.numel() == 0:
            return tensor
        draws = torch.rand(tensor.shape)
        picks = torch.tensor(numbers).to(tensor.dtype)[torch.randint(len(numbers), tensor.shape)]
        return tensor.copy_(torch.where(draws <= draws.min().clamp_min(share), picks, tensor))

    return change


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 2 else tensor


def column_major(tensor: torch.Tensor) -> torch.Tensor:
    axes = [*reversed(range(tensor.dim()))]
    return tensor.permute(axes).contiguous().permute(axes)


def changes(sample: Any) -> Iterator[tuple[str, Change]]:
    scalars = [it for it in tree_leaves((sample.args, sample.kwargs)) if type(it) is float]
    scalars = [it for it in scalars if abs(it) > 1e-3]  # The others are epsilons.
    yield "edges", sprinkled(EDGES, 0.7)
    if scalars:  # A threshold that is rounded to 16 bits lies on one side of itself.
        yield "thresholds", sprinkled([*scalars, *(-it for it in scalars)], 0.7)
    yield "zeros", sprinkled([0.0, -0.0], 0.7)
    yield "NaN", sprinkled([math.nan], 0.02)
    yield "infinities", sprinkled([math.inf, -math.inf], 0.02)
    yield "everything", sprinkled([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0], 0.8)
    yield "channels last", channels_last
    yield "column major", column_major


def run(entry: Any, sample: Any, change: Change, chance: random.Random, mode: Comparison) -> None:
    """The change reaches each tensor more often than not."""

    def changed(tensor: torch.Tensor) -> torch.Tensor:
        copy = tensor.detach().clone()
        is_picked = tensor.layout == torch.strided and chance.random() < 0.75
        return (change(copy) if is_picked else copy).requires_grad_(tensor.requires_grad)

    def differentiable(tree: Any) -> list[torch.Tensor]:
        return [it for it in tree_leaves(tree) if getattr(it, "requires_grad", False)]

    given = tree_map_only(torch.Tensor, changed, ((sample.input, *sample.args), sample.kwargs))
    with contextlib.suppress(Exception):  # Eager refuses some of these numbers.
        with mode:
            results = differentiable((entry.op or entry.method_variant)(*given[0], **given[1]))
        cotangents = [changed(torch.randn(it.shape, dtype=it.dtype)) for it in results]
        with mode:
            torch.autograd.grad(results, differentiable(given), cotangents, allow_unused=True)


def entry_for(name: str, op: Callable[..., Any], *shapes: tuple[int, ...]) -> OpInfo:
    def samples(_: Any, device: str, dtype: torch.dtype, needs_grad: bool, **__: Any) -> Any:
        tensors = [torch.randn(it, device=device).to(dtype) for it in shapes]
        yield SampleInput(*[it.requires_grad_(needs_grad) for it in tensors])

    dtypes = floating_types_and(torch.float16, torch.bfloat16)
    return OpInfo(name, op=op, dtypes=dtypes, sample_inputs_func=samples)


def normalising(op: Any, *settings: Any) -> Callable[..., Any]:
    return lambda x, w, b, mean, var: op(x, w, b, mean.detach(), var.detach().abs(), *settings)[0]


def further_entries() -> list[OpInfo]:
    """For what the database does not reach."""
    norms = {
        "_batch_norm_no_update": (0.1, 1e-5),
        "_batch_norm_with_update_functional": (0.1, 1e-5),
        "_native_batch_norm_legit_functional": (True, 0.1, 1e-5),
        "_native_batch_norm_legit_no_training": (0.1, 1e-5),
    }
    image = (2, 4, 3, 5)
    cases: dict[str, tuple[Any, ...]] = {
        "_addmm_activation": (aten._addmm_activation, (6,), (4, 5), (5, 6)),
        "_euclidean_dist": (aten._euclidean_dist, (4, 5), (6, 5)),
        "affine_grid": (lambda theta: F.affine_grid(theta, list(image), False), (2, 2, 3)),
        "hann_window": (lambda x: torch.hann_window(9, dtype=x.dtype), (2,)),
        "native_dropout": (lambda x: aten.native_dropout(x, 0.3, True)[0], image),
        "resize_as": (lambda x, y: aten.resize_as(x.detach(), y.detach()), image, (4, 6)),
        "tril_indices": (lambda _: (torch.tril_indices(4, 5, 1), torch.triu_indices(4, 5, 1)), ()),
        "unsafe_split": (lambda x: x.unsafe_split_with_sizes([1, 3], 1), image),
        "upsample_one_axis": (lambda x: F.interpolate(x, (3, 8), mode="bilinear"), image),
        "upsample_no_axis": (lambda x: F.interpolate(x, (3, 5), mode="bilinear"), image),
        "weight_norm": (torch._weight_norm, (4, 5), (4, 1)),
    }
    for name, settings in norms.items():
        cases[name] = (normalising(getattr(aten, name), *settings), image, *[(4,)] * 4)
    return [entry_for(name, *case) for name, case in cases.items()]


@correct_interpolation()
def audit_decompositions(entries: list[Any], dtype: torch.dtype, count: int, seed: int) -> int:
    """Prints each difference, and returns the exit status."""
    mode = Comparison()
    for entry in entries:
        torch.manual_seed(seed)
        chance = random.Random(seed)
        has_gradient = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        # Eager's own derivative crashes on coordinates that are not finite.
        has_gradient &= "grid_sample" not in entry.name
        samples = list(entry.sample_inputs("cpu", dtype, requires_grad=has_gradient))
        for sample in chance.sample(samples, min(count, len(samples))):
            before, mode.context = mode.calls, entry.full_name
            run(entry, sample, lambda it: it, chance, mode)
            # For a single element eager has other kernels, which disagree with its usual ones.
            is_scalar = isinstance(sample.input, torch.Tensor) and sample.input.dim() == 0
            if (
                mode.calls == before
                or is_scalar
                or (entry.name.startswith(SOLVERS) and "norm" not in entry.name)
            ):
                continue
            for name, change in changes(sample):
                mode.context = f"{entry.full_name} with {name}"
                run(entry, sample, change, chance, mode)
    for op in sorted(mode.found, key=str):
        for kind, example in mode.found[op].items():
            print(f"DIFFERS  {op}: {kind}: {example}"[:300])
    print("not reached:", *sorted(audited_names() - set(map(name_of, mode.found))))
    different = sum(map(bool, mode.found.values()))
    print(f"{len(mode.found)} decompositions in {mode.calls} calls, {different} differ")
    return 1 if different or not mode.found else 0
