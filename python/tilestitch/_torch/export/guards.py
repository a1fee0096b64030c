"""The guards of a program that has been through ``torch.export.save``, which keeps them as code."""

import ast
import math
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import sym_and, sym_or

from tilestitch._torch.export.sizes import arguments_of, unsavable_guard

_NAMES = {
    "__builtins__": {"abs": abs, "round": round},
    "math": math,
    "torch": torch,
    "max": torch.sym_max,
    "min": torch.sym_min,
    "sym_and": sym_and,
    "sym_or": sym_or,
    "sym_not": torch.sym_not,
    "sym_ite": torch.sym_ite,
}


class _WithoutBranches(ast.NodeTransformer):
    """Python's own ``or`` would follow the example, and lose the other case."""

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if isinstance(node, ast.BoolOp):
            name, operands = "sym_and" if isinstance(node.op, ast.And) else "sym_or", node.values
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            name, operands = "sym_not", [node.operand]
        elif isinstance(node, ast.IfExp):
            name, operands = "sym_ite", [node.test, node.body, node.orelse]
        else:
            return node
        return ast.Call(ast.Name(name, ast.Load()), operands, [])


class _Locals(dict[str, Any]):
    """The arguments of ``forward``, by name."""

    def __init__(self, program: ExportedProgram, flat: list[Any]) -> None:
        signature: Any = program.module_call_graph[0].signature
        args, self._kwargs = signature.in_spec.unflatten(flat)
        named = zip(signature.forward_arg_names or (), args, strict=False)
        super().__init__({"flat_args": flat, **dict(named), **self._kwargs})

    def __missing__(self, name: str) -> Any:
        """It is ``*name``, whose items have numbered names, or ``**name``."""
        items = [it for key, it in self.items() if key.rpartition("_")[0] == name]
        return items or self._kwargs


def stored_guards(captured: ExportedProgram, decomposed: ExportedProgram) -> list[sympy.Basic]:
    """In terms of the symbols of ``decomposed``. A program of this process has none."""
    shape_env = torch.export.exported_program._get_shape_env(captured.graph_module)
    if shape_env is None or shape_env.var_to_sources:
        return []
    names = {**_NAMES, "L": _Locals(captured, list(arguments_of(decomposed).values()))}
    guards = []
    for code in captured._guards_code:
        try:
            tree = ast.fix_missing_locations(_WithoutBranches().visit(ast.parse(code, mode="eval")))
            holds = eval(compile(tree, "<guard>", "eval"), names)
        except Exception as error:
            raise unsavable_guard(code) from error
        if holds is not True:
            guards.append(holds.node.expr if holds is not False else sympy.false)
    return guards
