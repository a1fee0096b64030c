"""Whole transformers, small and with random weights, against eager PyTorch."""

import pytest
import torch
import transformers
from helpers import assert_close, compiled, launched, long

import tilestitch

SIZES = {"vocab_size": 200, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 48}
CONFIGS = {
    "bert": lambda: transformers.BertConfig(**SIZES, intermediate_size=100),
    "roberta": lambda: transformers.RobertaConfig(**SIZES, intermediate_size=100),
    "gpt2": lambda: transformers.GPT2Config(**SIZES, use_cache=False),
    "llama": lambda: transformers.LlamaConfig(
        **SIZES, intermediate_size=100, num_key_value_heads=2, use_cache=False
    ),
    "t5": lambda: transformers.T5Config(**SIZES, d_kv=12, d_ff=100),
}


def make(name):
    config = CONFIGS[name]()
    build = transformers.T5EncoderModel if name == "t5" else transformers.AutoModel.from_config
    model = build(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.1)
    return lambda tokens, mask: model(tokens, attention_mask=mask)[0]


def batch(rows, length):
    mask = torch.arange(length) < torch.linspace(length, length // 2, rows)[:, None]
    return torch.randint(3, 200, (rows, length)), mask.long()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert", {}),
        long("roberta", {"freeze": True}),
        ("gpt2", {"freeze": True, "tune": "quick"}),
        ("llama", {}),
        long("t5", {"freeze": True}),
    ],
)
def test_a_model_gives_eagers_answer_with_no_fallback(name, options):
    model = make(name)
    fast = compiled(model, **options)
    for arguments in (batch(3, 21), batch(3, 21)):
        assert_close(fast(*arguments), model(*arguments))
    kernels = launched(fast, *arguments)
    assert "attention" in kernels
    assert ("packed_matmul" in kernels) == options.get("freeze", False)


@pytest.mark.parametrize("freeze", [False, True])
def test_a_convolutional_network_gives_eagers_answer(freeze):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 12, 5, stride=2, padding=2),
        nn.BatchNorm2d(12),
        nn.MaxPool2d(3, stride=2, padding=1, ceil_mode=True),
        nn.Conv2d(12, 12, 3, padding=2, dilation=2, groups=12),
        nn.Conv2d(12, 10, (1, 2), groups=2, bias=False),
        nn.AvgPool2d(3, stride=2, padding=1, ceil_mode=True, count_include_pad=False),
    )
    model.eval().requires_grad_(False)[1].running_var.uniform_(0.5, 2)
    x = torch.randn(2, 3, 37, 44)
    assert_close(compiled(model, freeze=freeze)(x), model(x))


def test_one_program_serves_every_batch_and_length():
    model = make("bert")
    fast = compiled(model, dynamic=True, freeze=True)
    fast(*batch(3, 21))
    before = tilestitch.stats()
    for shape in [(2, 7), (5, 64), (2, 130)]:
        arguments = batch(*shape)
        assert_close(fast(*arguments), model(*arguments))
    assert tilestitch.stats() == before


def test_an_encoder_layer_is_nine_launches():
    def launches(layers):
        config = transformers.BertConfig(**{**SIZES, "num_hidden_layers": layers})
        model = transformers.BertModel(config).eval().requires_grad_(False)
        explanation = tilestitch.explain(lambda *args: model(*args)[0], *batch(2, 16))
        return sum(kernel.launches for kernel in explanation.kernels)

    # Six matrix products with their epilogues, attention, and two layer norms.
    assert launches(2) - launches(1) == 9


def test_generate_with_a_static_cache_gives_eagers_tokens():
    config = transformers.LlamaConfig(**SIZES, intermediate_size=100, num_key_value_heads=2)
    config.initializer_range = 0.5
    model = transformers.LlamaForCausalLM(config).eval()
    settings = {"max_new_tokens": 12, "do_sample": False, "cache_implementation": "static"}
    prompt = torch.randint(3, 200, (2, 5))
    expected = model.generate(prompt, **settings)
    before = tilestitch.stats()
    model.forward = compiled(model.forward, freeze=True)
    assert model.generate(prompt, **settings).tolist() == expected.tolist()
    assert tilestitch.stats() != before
