"""What Dynamo does with a function before any back end hears of it, or without one ever hearing."""

import functools
import inspect
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from traceback import FrameSummary
from types import CodeType
from typing import Any

from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch._dynamo import convert_frame
from torch.utils.weak import WeakIdKeyDictionary

from tilestitch import _core
from tilestitch._torch.common.dynamo import is_ours


@dataclass(frozen=True)
class Abandoned:
    """A function that Dynamo leaves to Python from now on, as after a graph break in a loop."""

    name: str
    reason: str
    user_stack: list[FrameSummary]


_abandoned = WeakIdKeyDictionary()
_dynamos_compile = convert_frame._compile
_parameters = inspect.signature(_dynamos_compile)


@functools.wraps(_dynamos_compile)
def _compile(code: CodeType, *args: Any, **kwargs: Any) -> Any:
    if not is_ours(_parameters.bind(code, *args, **kwargs).arguments["compiler_fn"]):
        return _dynamos_compile(code, *args, **kwargs)
    try:
        with closing(_core.Activity(f"tracing {code.co_name}")):
            return _dynamos_compile(code, *args, **kwargs)
    except Exception as error:
        stack = getattr(error, "real_stack", None) or []
        _abandoned[code] = Abandoned(code.co_name, str(error), list(stack))
        raise


def watch_tracing() -> None:
    """Dynamo's own callbacks tell neither the back end nor the outcome, and a reset drops them."""
    convert_frame._compile = _compile


def abandoned_functions() -> Iterable[Abandoned]:
    return list(_abandoned.values())


def retry_abandoned_functions() -> None:
    """Has Dynamo trace each of them again when it is next called."""
    for code in list(_abandoned):
        set_code_exec_strategy(code, _FrameExecStrategy(_FrameAction.DEFAULT, _FrameAction.DEFAULT))
    _abandoned.clear()
