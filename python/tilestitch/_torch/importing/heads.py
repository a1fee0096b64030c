"""Makes constants of some sizes of attention's heads.

Under ``dynamic=True`` Dynamo gives those a symbol like any other size. But the compiler must know
how many single queries share each key, to read it once for all of them. And a GPU holds a head in
registers, so it must know the width.
"""

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_int, statically_known_true

from tilestitch._torch.importing.importer import example_of
from tilestitch._torch.rules.attention import BACKWARD_OF
from tilestitch._torch.symbolic.symbols import Symbols

aten = torch.ops.aten

_REGROUPINGS = (aten.view.default, aten._unsafe_view.default, aten.clone.default)


def _before_repeating(keys: Node) -> Node:
    """The keys with an axis for their copies, if the model repeats them itself."""
    source = keys
    while source.target in _REGROUPINGS:
        source = source.all_input_nodes[0]
    is_repeated = source.target is aten.expand.default and example_of(source).dim() == 5
    return source if is_repeated else keys


def _specialise(sizes: list[int], symbols: Symbols) -> None:
    """Adds guards to Dynamo's, which then replaces those symbols throughout the graph."""
    for size in sizes:
        if isinstance(size, torch.SymInt) and symbols.can_specialise(size):
            guard_int(size)


def specialise_shared_heads(module: GraphModule, symbols: Symbols) -> None:
    for node in module.graph.nodes:
        if node.target not in BACKWARD_OF:
            continue
        queries, keys = example_of(node.args[0]), example_of(_before_repeating(node.args[1]))
        heads = [queries.size(1), keys.size(1)]
        examples = [it if isinstance(it, int) else it.node.hint for it in heads]
        if examples[0] == examples[1] or not statically_known_true(queries.size(2) == 1):
            continue
        _specialise([*keys.shape[1:-2], queries.size(1)], symbols)


def specialise_widths_on_gpu(module: GraphModule, symbols: Symbols) -> None:
    for node in module.graph.nodes:
        name = getattr(node.target, "__name__", "")
        if name == "flex_attention" or "scaled_dot_product" in name:
            examples = [example_of(it) for it in node.args if isinstance(it, Node)]
            matrices = [it for it in examples if isinstance(it, torch.Tensor) and it.dim() == 4]
            _specialise([it.size(-1) for it in matrices[:3] if it.is_cuda], symbols)
