"""Notices the writes to a storage that leave a tensor's version as it is.

A fused optimiser makes such writes, and so does anything that goes through ``.data``. The work has
two steps. A cheap signal says that a storage may have been written, and a hash of its bytes then
says whether it was.

For memory that PyTorch has allocated on the host, the signal is its copy-on-write mark, which it
clears whenever it hands out a pointer to write through. Other memory cannot be marked: a mapped
file, shared memory, a NumPy array. On a GPU, clearing the mark could move the storage. For all
these the signals are optimisers' steps and uses of a parameter's ``.data``.
"""

import collections
import contextlib
import functools
import itertools
import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from tilestitch import _core

is_marked = torch._C._is_cow_tensor
#: Taking the address gives a copy-on-write tensor memory of its own.
make_writable = torch.Tensor.data_ptr

#: Before PyTorch had this interface, our own reads would have cleared the marks.
_CAN_MARK = hasattr(torch._C, "_const_dlpack_exchange_api")
if _CAN_MARK:
    _core.borrow_through(torch._C._const_dlpack_exchange_api())  # type: ignore[arg-type]

_watches = weakref.WeakKeyDictionary[torch.UntypedStorage, "Watch"]()
_ticks = itertools.count(1)


class Clock:
    """It ticks at each signal and new generation, and before a mark is set again. While it stands
    still, no watch has changed."""

    now = 0

    @classmethod
    def tick(cls) -> int:
        cls.now = moment = next(_ticks)
        return moment


def _holders(storage: torch.UntypedStorage) -> int:
    return torch._C._storage_Use_Count(storage._cdata)


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _mark(content: torch.Tensor) -> bool:
    """Sets the copy-on-write mark by making a lazy clone. The clone is dropped at once, so the next
    write clears the mark without copying."""
    if _CAN_MARK and content.is_cpu:
        with contextlib.suppress(RuntimeError):  # The memory is not PyTorch's own.
            torch._lazy_clone(content)
    return content.is_cpu and is_marked(content)


class Watch:
    """What is known of one storage, which it does not keep alive."""

    def __init__(self, storage: torch.UntypedStorage, weights: int) -> None:
        #: It is new whenever the content is, and no other storage has the same.
        self.generation = Clock.tick()
        self.has_mark = False
        #: Whether an alias, such as a ``.data``, is still alive. Writes through it give no signal.
        self.has_live_alias = False
        self.is_signalled = False
        self._usual_holders = _holders(storage)
        self._aliases = weakref.WeakValueDictionary[int, torch.Tensor]()
        self._digest = b""
        self._inspect(storage, weights, is_suspect=False)

    def note_alias(self, alias: torch.Tensor) -> None:
        """Aliases are noticed by the storage's use count. If an older holder has gone since that
        was taken, the usual count must fall, or it would hide this alias and its views."""
        self._aliases[id(alias)] = alias
        self._usual_holders = min(self._usual_holders, _holders(alias.untyped_storage()) - 1)

    def refresh(self, weight: torch.Tensor, weights: int, *, always: bool) -> None:
        """``weights`` counts the weights on this storage, and ``weight`` is one of them."""
        is_unmarked = self.has_mark and not is_marked(weight)
        if is_unmarked:
            Clock.tick()
        is_suspect = is_unmarked or self.is_signalled or self.has_live_alias
        if is_suspect or always:
            self._inspect(weight.untyped_storage(), weights, is_suspect=is_suspect)

    def _inspect(self, storage: torch.UntypedStorage, weights: int, *, is_suspect: bool) -> None:
        self.is_signalled = False
        holders = _holders(storage)
        self._usual_holders = min(self._usual_holders, holders)
        content = _bytes_of(storage)
        self.has_mark = _mark(content)
        if self.has_mark:
            # Only a NumPy alias can write without clearing the mark, and making one turns off
            # resizing. The + 1 is the storage's Python object.
            has_aliases = not storage.resizable() and holders > weights + 1
        else:
            _install_signals()
            has_aliases = holders > self._usual_holders or len(self._aliases) > 0
        self.has_live_alias = is_suspect and has_aliases
        if content.is_cpu:
            digest = _core.digest_memory([content])
            is_suspect, self._digest = digest != self._digest, digest
        if is_suspect:
            self.generation = Clock.tick()


def refreshed_watches(weights: list[torch.Tensor], always: list[bool]) -> list[Watch]:
    """A watch for each weight. Those that ``always`` picks are hashed even without a signal."""
    storages = [weight.untyped_storage() for weight in weights]
    unhashed = {it for it, is_picked in zip(storages, always, strict=True) if is_picked}
    counts = collections.Counter(dict(zip(map(id, weights), storages, strict=True)).values())
    for storage, weight in dict(zip(storages, weights, strict=True)).items():
        if storage in _watches:
            _watches[storage].refresh(weight, counts[storage], always=storage in unhashed)
        else:
            _watches[storage] = Watch(storage, counts[storage])
    return [_watches[storage] for storage in storages]


def _signal(tensor: torch.Tensor, *, is_alias: bool = False) -> None:
    with torch._C.DisableTorchFunction():
        if is_traceable_wrapper_subclass(tensor):
            for name in tensor.__tensor_flatten__()[0]:
                if isinstance(inner := getattr(tensor, name), torch.Tensor):
                    _signal(inner)
        elif torch._C._has_storage(tensor):
            watch = _watches.get(tensor.untyped_storage())
            if watch is not None and not watch.has_mark:
                if is_alias:
                    watch.note_alias(tensor)
                watch.is_signalled = True
                Clock.tick()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _signal_parameters(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            _signal(parameter)


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    # The signal breaks a compiled step's graph. Only a fused step needs it: others bump versions.
    if not torch.compiler.is_compiling() or any(it.get("fused") for it in optimizer.param_groups):
        _signal_parameters(optimizer)


@functools.cache
def _install_signals() -> None:
    register_optimizer_step_post_hook(_after_step)
    plain: Any = torch.Tensor.data

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def data(parameter: torch.nn.Parameter) -> Any:
        alias = plain.__get__(parameter)
        _signal(alias, is_alias=True)
        return alias

    torch.nn.Parameter.data = property(data, plain.__set__)  # type: ignore[assignment]
