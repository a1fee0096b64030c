"""What the compiler makes of a PyTorch function, as data and as text."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tilestitch import _core

_WHY_NO_GRAPH = (
    "Dynamo met no operation on tensors. Either the function has none, or Dynamo is disabled, or\n"
    "the module's compile() was called already: explain it before that.\n"
)


@dataclass(frozen=True)
class Origin:
    """A call in the user's program. What PyTorch has not recorded is empty."""

    #: The operator's name.
    op: str
    #: The name of its node in the ATen graph.
    name: str
    #: The path of the module that made it.
    scope: str
    #: The place of the call, as "file:line".
    location: str


@dataclass(frozen=True)
class Kernel:
    """A generated kernel, which may be launched from several places in a graph."""

    #: A few words on what it computes.
    summary: str
    #: Its tile sizes and other tuned settings.
    config: str
    #: The configs that the chosen one was measured against. 0 if the cost model chose it.
    configs_measured: int
    #: How often the graph launches it.
    launches: int
    #: The calls whose results its first launch computes.
    origins: list[Origin]
    #: Its generated C++ or CUDA.
    source: str = field(repr=False)


@dataclass(frozen=True)
class Break:
    """An operator that PyTorch runs, or a place where Dynamo ended a graph."""

    #: The operator's name, or "graph break".
    op: str
    #: Why it is not compiled.
    reason: str
    #: Where the program calls it.
    origin: Origin


@dataclass(frozen=True)
class Collective:
    """An exchange of data between the ranks of a sharded function."""

    #: "all_reduce", "all_gather", "reduce_scatter" or "all_to_all"
    kind: str
    #: The axis of the mesh whose ranks take part.
    mesh_axis: int
    #: What the busiest rank reduces, exchanges or ends up with.
    bytes: int
    #: Why it is needed. There are several causes if small reductions share it.
    causes: list[str]


@dataclass(frozen=True)
class CompiledGraph:
    """One graph that Dynamo captured."""

    #: Each distinct kernel, once.
    kernels: list[Kernel]
    #: For each stretch between breaks, the positions in `kernels` of what it launches.
    subgraphs: list[list[int]]
    #: What each subgraph is called in the log and in PyTorch's profiler.
    labels: list[str]
    #: The operators that PyTorch runs.
    breaks: list[Break]
    #: The exchanges between ranks, if the function is sharded.
    collectives: list[Collective]
    _text: str = field(repr=False)
    #: With the option `skip_padding`, a sentence on whether padding is skipped, and why not.
    padding: str = ""

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Explanation:
    """What :func:`explain` found. Print it for a report."""

    #: The graphs that Dynamo captured.
    graphs: list[CompiledGraph]
    #: Where Dynamo ended a graph, and went on in Python.
    graph_breaks: list[Break]

    @property
    def kernels(self) -> list[Kernel]:
        """The kernels of all graphs."""
        return [kernel for graph in self.graphs for kernel in graph.kernels]

    @property
    def subgraphs(self) -> list[list[Kernel]]:
        """For each stretch between breaks, the kernels that it launches, in order."""
        return [[g.kernels[i] for i in launches] for g in self.graphs for launches in g.subgraphs]

    @property
    def breaks(self) -> list[Break]:
        """The operators that PyTorch runs in all graphs, and then Dynamo's graph breaks."""
        return [each for graph in self.graphs for each in graph.breaks] + self.graph_breaks

    @property
    def collectives(self) -> list[Collective]:
        """The collectives of all graphs."""
        return [each for graph in self.graphs for each in graph.collectives]

    def __str__(self) -> str:
        parts = [f"graph {i}\n{textwrap.indent(str(g), '  ')}" for i, g in enumerate(self.graphs)]
        if not parts:
            parts.append("no graph was captured, so nothing is compiled\n")
        for each in self.graph_breaks:
            place = each.origin.location and f" at {each.origin.location}"
            parts.append(f"graph break{place}: {each.reason}\n")
        return "".join(parts) + ("" if self.graphs or self.graph_breaks else _WHY_NO_GRAPH)


def _origin(it: _core.Origin) -> Origin:
    return Origin(it.op, it.name, it.scope, it.location)


def _describe(report: _core.Report) -> CompiledGraph:
    return CompiledGraph(
        [
            Kernel(
                k.summary,
                k.config,
                k.configs_measured,
                k.launches,
                [*map(_origin, k.origins)],
                k.source,
            )
            for k in report.kernels
        ],
        [each.launches for each in report.subgraphs],
        [each.label for each in report.subgraphs],
        [Break(each.op, each.reason, _origin(each.origin)) for each in report.breaks],
        [Collective(it.kind, it.mesh_axis, it.bytes, it.causes) for it in report.collectives],
        str(report),
        report.padding,
    )


def explain(
    fn: Callable[..., Any], /, *args: Any, options: dict[str, Any] | None = None, **kwargs: Any
) -> Explanation:
    """Compiles ``fn``, calls it once with these arguments, and tells what became of it.

    A sharded function has its options already, and is not called.
    """
    if hasattr(type(fn), "_report"):
        return Explanation([_describe(fn._report(args, kwargs))], [])  # type: ignore[attr-defined]
    from tilestitch._torch.backend import observe  # noqa: PLC0415 (importing torch is slow)

    reports, graph_breaks = observe(fn, args, kwargs, options)
    return Explanation(
        [_describe(report) for report in reports],
        [Break("graph break", reason, Origin("", "", "", place)) for place, reason in graph_breaks],
    )
