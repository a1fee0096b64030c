"""Programs in files: a graph in ``model.tsg``, and its weights in ``model.safetensors``."""

import logging
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tilestitch import _core
from tilestitch._arrays import as_array, option_texts
from tilestitch._mesh import Mesh, OnMesh, ShardedTensor, as_operand, collective, in_step, inner_of
from tilestitch._placements import Placements, to_text
from tilestitch._program_source import ProgramSource
from tilestitch._results import OutputTypes, Results, in_order, named_results

Path = str | os.PathLike[str]


def export(
    module: Any,
    example_args: Any = None,
    path: Path | None = None,
    dynamic_shapes: Any = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Saves a module as a program that runs without PyTorch.

    The examples and ``dynamic_shapes`` are those of ``torch.export.export``. What that returns may
    stand in place of the module, and so may a dict of such programs, which names entry points that
    share their weights. These need no examples: ``export(exported, "model.tsg")``.
    """
    from tilestitch._torch.export.save import save  # noqa: PLC0415 (importing torch is slow)

    if path is None and isinstance(example_args, str | os.PathLike):
        example_args, path = None, example_args
    if path is None:
        raise _core.UserError("export needs a path, such as 'model.tsg'")
    save(module, example_args, example_kwargs, dynamic_shapes, path)


class Program:
    """One entry point of a program that :func:`load` has loaded.

    Any number of threads may call it. It never changes, so a copy is the program itself. A pickle
    holds the path of its files.
    """

    def __init__(self, source: ProgramSource, entry: str = "") -> None:
        self._source, self._entry = source, entry
        self._found: _core.LoadedProgram | None = None

    @property
    def _loaded(self) -> _core.LoadedProgram:
        if self._found is None:
            whole = self._source.loaded()
            self._found = whole.entry(self._entry) if self._entry else whole
        return self._found

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._source, self._entry)

    def __copy__(self) -> "Program":
        return self

    def __deepcopy__(self, memo: Any) -> "Program":
        return self

    def __call__(self, *arrays: Any, state: Any = None, out: Any = (), **named: Any) -> Results:
        """Runs the program on arrays that offer DLPack, which are given in order or by name.

        It returns a tuple that also takes the results' names as keys. The results are the arrays in
        ``out`` if that is given. Otherwise they are NumPy arrays or, for inputs on a GPU, arrays
        there that offer DLPack. ``state`` is a dict from :meth:`new_state`.
        """
        inputs, outputs = self._names
        if "state" in inputs and not isinstance(state, Mapping | None):
            named["state"], state = state, None
        if "out" in inputs and not isinstance(out, list | tuple):
            named["out"], out = out, ()
        given = in_order(inputs, arrays, named)
        if not isinstance(out, list | tuple):
            raise _core.UserError("'out' must be a tuple, with an array for each output")
        if state is not None and not isinstance(state, Mapping):
            raise _core.UserError("'state' must be a dict, such as new_state() makes")
        held = {name: as_array(it) for name, it in (state or {}).items()}
        results = self._loaded.run([*map(as_array, given)], held, [*map(as_array, out)])
        return named_results(out or results, outputs)

    @cached_property
    def _names(self) -> tuple[list[str], list[str]]:
        return list(self.inputs), list(self.outputs)

    @property
    def entries(self) -> list[str]:
        """The names of all entry points."""
        return self._loaded.entries()

    def entry(self, name: str) -> "Program":
        """Another entry point, which shares the weights."""
        self._loaded.entry(name)  # An unknown name fails here.
        return Program(self._source, name)

    @property
    def inputs(self) -> dict[str, str]:
        """The names and types of the inputs, in order: ``{"ids": "i64[batch, length]"}``."""
        return dict(self._loaded.inputs())

    @property
    def outputs(self) -> dict[str, str]:
        """The names and types of the results, in order."""
        return OutputTypes(self._loaded.outputs())

    def new_state(self) -> dict[str, Any]:
        """The buffers that the program updates, as they were saved. Each caller has its own."""
        return self._loaded.new_state()

    def preload(self) -> None:
        """Loads the kernels and weights of every entry point now, instead of at first calls."""
        self._loaded.preload()


def load(path: Path, *, log: logging.Logger | None = None, **options: Any) -> Program:
    """Loads a saved program or an ONNX file, without importing PyTorch.

    It gives the entry point "main", or the only one. ``log`` receives the program's messages. Any
    other keyword is an option, such as ``threads=2`` or ``precision="int8"``.
    """
    return Program(ProgramSource.load(path, option_texts(options), log))


def _sharded_state(name: str, given: Any) -> _core.ShardedTensor:
    if not isinstance(given, ShardedTensor):
        raise _core.UserError(f"the state '{name}' must be a ShardedTensor, as new_state() makes")
    return given._inner


class ShardedProgram(OnMesh):
    """One entry point of a program that :func:`load_sharded` has loaded onto a mesh."""

    _instead_of_pickling = "pass its path, and call load_sharded where it is to run"

    def __init__(self, loaded: _core.ShardedProgram, mesh: Mesh, timeout: int | None) -> None:
        self._loaded, self._mesh, self._timeout = loaded, mesh, timeout

    @collective
    def __call__(self, *tensors: Any, state: Any = None, **named: Any) -> Results:
        """Runs the program on whole or sharded tensors, which are given in order or by name."""
        if "state" in self._inputs and not isinstance(state, Mapping | None):
            named["state"], state = state, None
        given = in_order(self._inputs, tensors, named)
        inputs = [inner_of(as_operand(it, self._mesh)) for it in given]
        held = {name: _sharded_state(name, it) for name, it in (state or {}).items()}
        return named_results(map(ShardedTensor, self._loaded.run(inputs, held)), self._outputs)

    @cached_property
    def _inputs(self) -> list[str]:
        return self._loaded.input_names()

    @cached_property
    def _outputs(self) -> list[str]:
        return self._loaded.output_names()

    def entry(self, name: str) -> "ShardedProgram":
        """Another entry point, which shares the weights."""
        return ShardedProgram(self._loaded.entry(name), self._mesh, self._timeout)

    def new_state(self) -> dict[str, ShardedTensor]:
        """The sharded buffers that the program updates, as they were saved."""
        return {name: ShardedTensor(it) for name, it in self._loaded.new_state().items()}

    def explain(self) -> str:
        """The kernels of this process's first rank, and each collective with its cause."""
        return self._loaded.explain()


def load_sharded(
    path: Path,
    mesh: Mesh,
    placements: Mapping[str, Placements],
    *,
    allow_partial: bool = False,
    **options: Any,
) -> ShardedProgram:
    """Loads a saved program onto a mesh. Each rank reads only its part of the weights.

    ``placements`` maps patterns of the names of weights, state, arguments and outputs.
    """
    with in_step(mesh, False):
        named = [(pattern, to_text(it)) for pattern, it in placements.items()]
        distribution = _core.Distribution([], [], named, allow_partial)
        texts = option_texts(options)
        loaded = _core.load_sharded(path, mesh._inner, distribution, texts)
        return ShardedProgram(loaded, mesh, _core.Settings(texts).timeout)
