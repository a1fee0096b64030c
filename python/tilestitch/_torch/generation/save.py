"""Prepares a model, checks it, and traces it once for all of a generator's entry points."""

import copy
import math
import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers import PreTrainedModel

from tilestitch import _core
from tilestitch._torch.export.save import _Exporter
from tilestitch._torch.generation import check
from tilestitch._torch.generation.cache import TRACEABLE, masks_by_rows
from tilestitch._torch.generation.modules import Encode, Step

_USUAL_CAPACITY = 2048
#: The layers that keep only a key and a value for each token, or nothing.
_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "moe", "mlp"}


def save_generator(model: Any, path: Any, capacity: int | None, features: Tensor | None) -> None:
    kind = type(model).__name__
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise _core.UserError(
            f"export_generator takes a Hugging Face model that can generate, not a {kind}; "
            "load it with AutoModelForCausalLM, AutoModelForSeq2SeqLM or the like"
        )
    if capacity is None:
        capacity = min(_USUAL_CAPACITY, _positions_of(model) or _USUAL_CAPACITY)
    if capacity < check.LEAST_CAPACITY:
        raise _core.UserError(f"capacity is {capacity}, but must be {check.LEAST_CAPACITY} or more")
    path = os.fspath(path)
    stop = _tokens_of(model, "eos_token_id")
    start = _tokens_of(model, "decoder_start_token_id") or _tokens_of(model, "bos_token_id")
    try:
        _expect_plain_attention(model)
        with torch.no_grad(), masks_by_rows():
            step, encode = _traced(_prepared(model, capacity), capacity, features)
        _core.save_generator(path, step, encode, capacity, stop, start if encode else [])
    except Exception as error:
        cause = str(error).strip()
        if not isinstance(error, _core.Error):
            first_line = cause.partition("\n")[0]
            cause = f"its code raises {type(error).__name__}: {first_line}"
        raise _core.UserError(f"cannot export {kind} as a generator: {cause}") from error


def _tokens_of(model: Any, field: str) -> list[int]:
    given = getattr(model.generation_config, field, None)
    return [] if given is None else torch.as_tensor(given).flatten().tolist()


def _positions_of(model: Any) -> int | None:
    config = model.config.get_text_config(decoder=True)
    limits = (getattr(config, it, 0) for it in ("max_target_positions", "max_position_embeddings"))
    return next((it for it in limits if it and it > 0), None)


def _expect_plain_attention(model: Any) -> None:
    layer_types = getattr(model.config.get_text_config(decoder=True), "layer_types", None) or ()
    if others := sorted(set(layer_types) - _LAYER_TYPES):
        raise _core.UserError(
            f"it has layers of the type {', '.join(others)}, which keep more than keys and values"
        )
    if getattr(model, "_is_stateful", False):
        raise _core.UserError("it has a recurrent state, and not only keys and values")


def _prepared(original: Any, capacity: int) -> Any:
    """A copy that shares the weights, so that the caller's model stays as it is."""
    shared = {id(it): nn.Parameter(it.detach().cpu(), False) for it in original.parameters()}
    model = copy.deepcopy(original, shared).cpu().eval()
    if model.config._attn_implementation not in TRACEABLE:
        model.set_attn_implementation("sdpa" if model._supports_sdpa else "eager")
    for part in model.modules():
        if isinstance(part, PreTrainedModel) and part._can_set_experts_implementation():
            part.set_experts_implementation("grouped_mm")
    if (head := model.get_output_embeddings()) is not None:
        # PyTorch multiplies a strided view as a batch, which would read the weights for each row.
        head.register_forward_pre_hook(lambda _, given: given[0][:, -1].contiguous()[:, None])
    for module in model.modules():
        if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
            _fix_frequencies(module, capacity)
    return model


def _fix_frequencies(rotation: Any, capacity: int) -> None:
    """They would change once a text is longer than those that the model was trained on."""
    limit = rotation.original_max_seq_len
    if rotation.rope_type == "longrope":
        limit = rotation.config.rope_parameters["original_max_position_embeddings"]
    if capacity > limit:
        raise _core.UserError(
            f"its rotary frequencies change after {limit} tokens, so capacity can be at most that"
        )
    rotation.rope_type, rotation.inv_freq = "default", rotation.original_inv_freq


def _example_source(model: Any, features: Tensor | None) -> Tensor | None:
    takes_features = model.config.is_encoder_decoder and model.main_input_name != "input_ids"
    if not takes_features:
        if features is not None:
            raise _core.UserError("it takes token ids, so it needs no example_features")
        return torch.arange(3, 8)[None] if model.config.is_encoder_decoder else None
    if features is not None:
        return torch.as_tensor(features).float()[None]
    # Convolutions over time shorten the frames to the encoder's positions.
    convolutions = [it for it in model.get_encoder().modules() if isinstance(it, nn.Conv1d)]
    positions = getattr(model.config, "max_source_positions", None)
    if not convolutions or not positions:
        raise _core.UserError("the shape of its source is unknown; pass one as example_features")
    frames = positions * math.prod(it.stride[0] for it in convolutions)
    shape = (1, convolutions[0].in_channels, frames)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _traced(model: Any, capacity: int, features: Tensor | None) -> tuple[Any, Any]:
    source = _example_source(model, features)
    has_features = source is not None and source.is_floating_point()
    as_model_takes = source.to(model.dtype) if source is not None and has_features else source
    step = Step(model, as_model_takes)
    source_slots = step.cross.examples[0].size(2) if has_features else capacity
    if capacity > (limit := _positions_of(model) or capacity):
        try:
            check.expect_room_for_positions(step, capacity, source_slots)
        except (IndexError, RuntimeError) as error:
            message = f"it has learned {limit} positions, so capacity can be at most that"
            raise _core.UserError(f"{message}, and not {capacity}") from error
    # The rounding of 16-bit floats would hide a wrong position.
    if model.dtype.itemsize < torch.float32.itemsize:
        precise = Step(copy.deepcopy(model).float(), source)
        check.expect_same_logits(precise, source, capacity, source_slots)
    else:
        check.expect_same_logits(step, as_model_takes, capacity, source_slots)
    step.register_forward_hook(lambda _, __, logits: {"logits": logits})

    batch, length, slots = 3, 5, 7
    arguments = {
        "tokens": (torch.zeros(batch, length, dtype=torch.int64), (0, 1)),
        "positions": (torch.zeros(batch, dtype=torch.int64), (0,)),
    }
    if source is not None:
        arguments["source_lengths"] = (torch.ones(batch, dtype=torch.int64), (0,))
    for name, it in zip(step.own.names(""), step.own.zeros(batch, slots), strict=True):
        arguments[name] = (it, (0, 2))
    names = step.cross.names("source_")
    for name, it in zip(names, step.cross.zeros(batch, source_slots), strict=True):
        arguments[name] = (it, (0,))
    traced = _trace(step, arguments)
    if source is None:
        return traced, None
    arguments = {"source": (source, () if has_features else (1,))}
    for name, it in zip(names, step.cross.zeros(1, source_slots), strict=True):
        arguments[name] = (it, ())
    return traced, _trace(Encode(model), arguments)


def _trace(module: nn.Module, arguments: dict[str, tuple[Tensor, tuple[int, ...]]]) -> Any:
    """Each argument has its example, and the axes whose sizes vary."""
    sizes = torch.export.ShapesCollection()
    for example, axes in arguments.values():
        sizes[example] = dict.fromkeys(axes, Dim.DYNAMIC)
    examples = tuple(example for example, _ in arguments.values())
    exported = _Exporter(torch.export.export(module, examples, dynamic_shapes=sizes), {})
    names = {at: name.removeprefix("model.") for name, (at, _) in exported.held.items()}
    free = [at for at in range(exported.input_count) if at not in names]
    names.update(zip(free, arguments, strict=True))
    return exported.graph, dict(exported.held.values()), names
