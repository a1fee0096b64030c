"""Hugging Face models of many architectures, saved as generators."""

import copy

import pytest
import torch
from generators import eager_tokens, features, rows, tiny
from helpers import long

import tilestitch
from tilestitch import Mesh, UserError

PROMPTS = [[5, 6, 7, 8, 9, 10, 11, 12, 13], [3], [4, 9, 2]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tsg"


def prompts_for(kind):
    return features(3) if kind == "whisper" else PROMPTS


@pytest.mark.parametrize(
    "kind",
    [
        *("gemma3_text", "t5"),
        *map(
            long,
            ("gpt2", "qwen2", "mixtral", "mistral", "gemma2", "opt", "bloom", "bart", "whisper"),
        ),
    ],
)
def test_greedy_tokens_are_eagers(kind, path):
    model, prompts = tiny(kind), prompts_for(kind)
    tilestitch.export_generator(model, path, capacity=32)
    expected = [eager_tokens(model, it, 12) for it in prompts]  # That is past any window.
    assert len({token for row in expected for token in row}) > 5
    generator = tilestitch.load_generator(path)
    assert rows(generator.generate(prompts, 12)) == expected
    if model.config.is_encoder_decoder:
        stop = expected[0][1]
        cut = [it[: it.index(stop) + 1] if stop in it else it for it in expected]
        assert rows(generator.generate(prompts, 12, stop=[stop])) == cut
        started = [eager_tokens(model, it, 3, start=[7, 8, 9]) for it in prompts]
        assert rows(generator.generate(prompts, 3, start=[7, 8, 9])) == started
        with pytest.raises(UserError, match="holds no conversation"):
            generator.conversation()
        wrong = [
            (PROMPTS, "takes arrays of features"),
            ([features(1)[0].T], r"must be f32\[8, 20]"),
        ]
        if kind != "whisper":
            wrong = [
                (features(1), "takes token ids"),
                ([[1] * 33], "cache is full"),
                ([[]], "empty"),
            ]
        for given, message in wrong:
            with pytest.raises(UserError, match=message):
                generator.generate(given)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["gpt2", "mixtral", "t5", "whisper"])
def test_any_architecture_runs_alone_and_on_a_mesh(kind, path):
    model, prompts = tiny(kind), prompts_for(kind)
    tilestitch.export_generator(model, path, capacity=32)
    expected = [eager_tokens(model, it, 6) for it in prompts]
    assert rows(tilestitch.load_generator(path).generate(prompts[:1], 6)) == expected[:1]
    assert rows(tilestitch.load_generator(path, Mesh((2,))).generate(prompts, 6)) == expected


@pytest.mark.long
@pytest.mark.parametrize(("dtype", "name"), [(torch.bfloat16, "bf16"), (torch.float16, "f16")])
def test_a_16_bit_model_keeps_its_dtype_in_the_cache(dtype, name, path):
    model = tiny("llama").to(dtype)
    tilestitch.export_generator(model, path, capacity=32)
    assert tilestitch.load(path).entry("decode").inputs["keys_0"] == f"{name}[1, 2, 32, 16]"
    expected = [eager_tokens(model, it, 2) for it in PROMPTS]
    assert rows(tilestitch.load_generator(path).generate(PROMPTS, 2)) == expected


@pytest.mark.long
def test_frequencies_that_change_with_the_length_limit_the_capacity(path):
    rotation = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = tiny("llama", max_position_embeddings=32, rope_parameters=rotation)
    with pytest.raises(UserError, match="frequencies change after 32 tokens"):
        tilestitch.export_generator(model, path, capacity=33)
    tilestitch.export_generator(model, path)
    generated = tilestitch.load_generator(path).generate(PROMPTS[:1], 6)
    assert rows(generated) == [eager_tokens(model, PROMPTS[0], 6)]


def test_16_bit_rounding_does_not_hide_wrong_positions(path):
    model = tiny("roberta", is_decoder=True, pad_token_id=1, initializer_range=0.02)
    model.roberta.embeddings.position_embeddings.weight.data *= 0.05
    with pytest.raises(UserError, match="not start at 0"):
        tilestitch.export_generator(model.bfloat16(), path, 32)


def test_the_model_stays_as_it_was_and_gives_the_defaults(path):
    model = tiny("gpt2", num_hidden_layers=1, max_position_embeddings=24)
    expected = eager_tokens(model, PROMPTS[0], 3)
    model.generation_config.eos_token_id = [299, expected[-1]]
    model.train()
    config = copy.deepcopy(vars(model.config))
    tilestitch.export_generator(model, path)
    assert all(it.training and not it._forward_pre_hooks for it in model.modules())
    assert all(it.requires_grad for it in model.parameters())
    assert vars(model.config) == config
    generator = tilestitch.load_generator(path)
    assert generator.capacity == 24
    assert rows(generator.generate(PROMPTS[:1])) == [expected]


@pytest.mark.parametrize(
    ("kind", "capacity", "message"),
    [
        ("mamba", 32, "MambaForCausalLM as a generator: it has layers of the type"),
        ("gpt_neo", 32, "GPTNeoForCausalLM as a generator: .* its logits differ"),
        ("mpt", 32, "MptForCausalLM as a generator: its code raises"),
        ("gpt2", 1025, "learned 1024 positions"),
        ("whisper", 41, "learned 40 positions"),
        ("gpt2", 0, "capacity is 0"),
    ],
)
def test_what_would_be_served_wrongly_is_refused(kind, capacity, message, path):
    with pytest.raises(UserError, match=message):
        tilestitch.export_generator(tiny(kind), path, capacity)
    assert not path.exists()


def test_a_model_without_a_head_is_refused(path):
    with pytest.raises(UserError, match="can generate, not a LlamaModel"):
        tilestitch.export_generator(tiny("llama").model, path)
