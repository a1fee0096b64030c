"""Dynamo refuses or expands some operators before it calls a back end. Ours can do better."""

from torch._dynamo import symbolic_convert


def is_ours(backend: object) -> bool:
    """Looks through Dynamo's wrappers."""
    for link in ("_torchdynamo_orig_backend", "compiler_fn"):
        while hasattr(backend, link):
            backend = getattr(backend, link)
    return str(getattr(backend, "__module__", "")).startswith("tilestitch.")


def is_tracing_for_us() -> bool:
    tracer = getattr(symbolic_convert.tls, "current_tx", None)
    return is_ours(getattr(getattr(tracer, "output", None), "compiler_fn", None))
