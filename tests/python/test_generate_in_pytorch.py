"""``model.generate`` under torch.compile, by the manual's recipe and in the other ways."""

import copy
import random

import pytest
import torch
import transformers
from helpers import long
from manual import PAGES, blocks
from torch._dynamo.utils import counters

import tilestitch

PAGE, WINDOW = "generate-in-pytorch", 12
STATIC = {"cache_implementation": "static", "max_cache_len": 48}


def tiny(kind):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    if kind != "GPT2":
        sizes |= {"intermediate_size": 48, "num_key_value_heads": 2}
    if kind == "Mistral":
        sizes["sliding_window"] = WINDOW
    tokens = {"vocab_size": 61, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    config = getattr(transformers, f"{kind}Config")(initializer_range=0.3, **sizes, **tokens)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def by_the_manual(model):
    """What the recipe defines, for a copy of the model."""
    names = {"model": copy.deepcopy(model)}
    for code in blocks(PAGE, "python"):
        exec(compile(code, PAGES[PAGE], "exec"), names)
    return names


def prompts(batch, length, is_padded):
    ids = torch.randint(1, 61, (batch, length))
    starts = torch.randint(length if is_padded else 1, (batch, 1))
    mask = (torch.arange(length) >= starts).long()
    return ids * mask, mask


def twenty_requests():
    chance = random.Random(0)
    shapes = [(batch, length) for batch in (1, 2, 3, 7) for length in (1, 2, 3, 11, 30)]
    for i, shape in enumerate(shapes):
        sampling = {"do_sample": True, "temperature": 0.8, "top_k": 9, "top_p": 0.9}
        settings = {"max_new_tokens": chance.choice([1, 2, 5, 16]), **(sampling if i % 3 else {})}
        yield *prompts(*shape, is_padded=i % 2), settings


@pytest.fixture
def _own_config():
    counters.clear()
    with (
        torch.fx.experimental._config.patch(use_duck_shape=True),
        torch._dynamo.config.patch(specialize_float=False, recompile_limit=8),
    ):
        yield
    assert not counters["graph_break"]
    assert not counters["unimplemented"]


@pytest.mark.usefixtures("_own_config")
@pytest.mark.parametrize(
    ("kind", "cache"),
    [
        ("Llama", "default"),
        long("Llama", "static"),
        *[long(it, how) for it in ("GPT2", "Qwen2", "Mixtral") for how in ("default", "static")],
        long("Mistral", "static"),
        long("Mistral", "unbounded"),
    ],
)
def test_the_recipe_compiles_nothing_after_its_warm_up(kind, cache):
    eager = tiny(kind)
    names = by_the_manual(eager)
    generate, fixed = names["generate"], {}
    if cache == "static":
        fixed = names["static"] | {"max_cache_len": STATIC["max_cache_len"]}
    if cache == "unbounded":
        names["generate"] = lambda *args, **more: generate(
            *args, cache=transformers.DynamicCache(), **more
        )
    if (kind, cache) == ("Mistral", "static"):
        torch._dynamo.config.recompile_limit = 16
        names["warm_up"](WINDOW - 5, **fixed)
    names["warm_up"](**fixed)

    before = tilestitch.stats()
    for ids, mask, settings in twenty_requests():
        torch.manual_seed(1)
        with torch.compiler.set_stance("fail_on_recompile"), tilestitch.Profile() as profile:
            tokens = names["generate"](ids, mask, **settings, **fixed)
        torch.manual_seed(1)
        assert tokens.tolist() == eager.generate(ids, attention_mask=mask, **settings).tolist()
        attentions = sum(it.launches for it in profile.kernels if "attention" in it.name)
        assert attentions == settings["max_new_tokens"]
    assert tilestitch.stats() == before


@pytest.mark.usefixtures("_own_config")
@pytest.mark.parametrize(
    ("kind", "way", "settings"),
    [
        ("Qwen2", "config", STATIC),
        long("Mixtral", "config", STATIC),
        long("GPT2", "module", STATIC),
        long("Mistral", "module", {}),
        long("Mistral", "module", STATIC),
        long("Mixtral", "module", {}),
    ],
)
def test_the_other_ways_need_no_fallback(kind, way, settings):
    model, (ids, mask) = tiny(kind), prompts(3, 9, is_padded=True)
    request = {"input_ids": ids, "attention_mask": mask, "max_new_tokens": 8, **settings}
    expected = model.generate(**request)
    arguments = {"backend": "tilestitch", "fullgraph": True, "options": {"fallback": "error"}}
    if way == "module":
        model.compile(**arguments)
    else:
        request["compile_config"] = transformers.CompileConfig(mode=None, **arguments)
        request["compile_config"]._compile_all_devices = True
    with tilestitch.Profile() as profile:
        assert model.generate(**request).tolist() == expected.tolist()
    attentions = sum(it.launches for it in profile.kernels if "attention" in it.name)
    assert attentions == (8 if way == "module" else 7)


@pytest.mark.long
@pytest.mark.usefixtures("_own_config")
@pytest.mark.parametrize("settings", [{}, STATIC])
@pytest.mark.parametrize("kind", ["GPT2", "Mistral", "Mixtral"])
def test_a_later_process_imports_nothing(kind, settings, monkeypatch):
    eager, (ids, mask) = tiny(kind), prompts(3, 9, is_padded=True)
    request = {"max_new_tokens": 6, **settings}
    for is_later in (False, True):
        if is_later:
            torch._dynamo.reset()
            monkeypatch.delattr("tilestitch._torch.backend.aot_autograd")
        names = by_the_manual(eager)
        tokens = names["generate"](ids, mask, **request)
        assert tokens.tolist() == eager.generate(ids, attention_mask=mask, **request).tolist()
