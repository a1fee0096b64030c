"""Small random models that generate, and the tokens that eager PyTorch gives for them."""

import numpy as np
import torch

#: Large weights make each token depend on the whole text.
DECODER = {
    "vocab_size": 300,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 96,
    "initializer_range": 0.3,
    "tie_word_embeddings": False,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
}
WITH_ENCODER = {
    "vocab_size": 300,
    "d_model": 32,
    "init_std": 0.3,
    "decoder_start_token_id": 1,
    "pad_token_id": 0,
    **dict.fromkeys(("bos_token_id", "eos_token_id")),
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    "encoder_layers": 1,
    "decoder_layers": 2,
}
MIXED = {
    "sliding_window": 6,
    "head_dim": 16,
    "layer_types": ["sliding_attention", "full_attention"],
}
OWN = {
    "bart": WITH_ENCODER,
    "gemma2": DECODER | MIXED,
    "gemma3_text": DECODER | MIXED,
    "gpt_neo": DECODER | {"attention_types": [[["global", "local"], 1]], "window_size": 6},
    "mistral": DECODER | {"sliding_window": 6},
    "mixtral": DECODER | {"num_local_experts": 4},
    "t5": WITH_ENCODER | {"d_kv": 8, "d_ff": 48, "num_layers": 2, "initializer_factor": 3.0},
    "whisper": WITH_ENCODER
    | {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 40},
}


def tiny(kind, **changes):
    import transformers  # noqa: PLC0415 (it is slow)

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **OWN.get(kind, DECODER) | changes)
    auto = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        auto = transformers.AutoModelForSeq2SeqLM
    if kind == "whisper":
        auto = transformers.AutoModelForSpeechSeq2Seq
    return auto.from_config(config).eval()


def features(count):
    return list(np.random.default_rng(0).standard_normal((count, 8, 20), np.float32))


@torch.no_grad()
def logits_after(model, text, source=None):
    """With no cache at all."""
    ids = torch.tensor([text])
    if source is None:
        return model(ids, use_cache=False).logits[0, -1]
    return model(torch.tensor(source)[None], decoder_input_ids=ids, use_cache=False).logits[0, -1]


def eager_tokens(model, prompt, count, start=(1,)):
    source, text = (prompt, [*start]) if model.config.is_encoder_decoder else (None, [*prompt])
    for _ in range(count):
        text.append(logits_after(model, text, source).argmax().item())
    return text[-count:]


def rows(steps):
    """The tokens of each prompt."""
    return [[it for it in row if it is not None] for row in zip(*steps, strict=True)]
