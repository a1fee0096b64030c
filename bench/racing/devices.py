"""All that the race does differently on a GPU."""

import time
from collections.abc import Callable

import torch

from racing.terms import PRECISIONS, Lap, Limits, Rules


def configure(rules: Rules) -> None:
    if rules.small:
        torch.set_num_threads(1)  # At such sizes, threads only wait for each other.
    if rules.device == "cuda":
        # Left alone, PyTorch uses TF32 in convolutions but not in products.
        torch.backends.cuda.matmul.allow_tf32 = rules.tf32
        torch.backends.cudnn.allow_tf32 = rules.tf32
        torch.backends.cudnn.benchmark = True


def gpu_name(device: str) -> str | None:
    return torch.cuda.get_device_name() if device == "cuda" else None


def wait(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def free_memory(device: str) -> None:
    if device == "cuda":
        torch.cuda.empty_cache()


def time_calls(device: str, call: Callable[[], object], calls: int) -> Lap:
    # This one refills the caches. It also keeps a GPU busy while the first timed call is launched.
    call()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2 if device == "cuda" else 0)]
    cpu_start, start = time.process_time(), time.perf_counter()
    if events:
        events[0].record()
    for _ in range(calls):
        call()
    seconds = time.perf_counter() - start
    if events:
        events[1].record()
        wait(device)
        seconds = events[0].elapsed_time(events[1]) / 1e3
    return Lap(calls, seconds / calls, (time.process_time() - cpu_start) / calls)


def library_limits(device: str, dtypes: list[str], side: int = 8192) -> Limits:
    """What PyTorch reaches with a large copy, counting reads and writes, and a large product."""

    def fastest(call: Callable[[], object]) -> float:
        return min(time_calls(device, call, 4).seconds for _ in range(3))

    def flops(dtype: str) -> float:
        square = torch.randn(side, side, device=device, dtype=getattr(torch, dtype))
        return 2 * side**3 / fastest(lambda: square @ square)

    source = torch.randn(4 * side, side, device=device)
    target = torch.empty_like(source)
    bandwidth = 2 * source.nbytes / fastest(lambda: target.copy_(source))
    return Limits(bandwidth, {dtype: flops(dtype) for dtype in dtypes})


def limits(device: str, dtypes: list[str]) -> Limits:
    if device == "cuda":
        return library_limits(device, [it for it in dtypes if it not in PRECISIONS])
    import tilestitch  # noqa: PLC0415 (the peers can race without it)

    measured = tilestitch.measure_limits()
    halves, integers = measured.bf16_flops_per_second, measured.int8_ops_per_second
    # A split product is three in bf16.
    lower = {
        "bfloat16": halves,
        "high": halves / 3,
        "bf16": halves,
        "int8": integers,
        "int4": integers,
    }
    peaks = {"float32": measured.flops_per_second}
    peaks |= {it: max(lower[it], peaks["float32"]) for it in dtypes if it in lower}
    return Limits(measured.bytes_per_second, peaks)
