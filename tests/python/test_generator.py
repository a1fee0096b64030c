"""What a loaded generator does, on one small Llama."""

import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from generators import eager_tokens, logits_after, rows, tiny
from helpers import long

import tilestitch
from tilestitch import Mesh, UserError

CAPACITY = 600
PROMPTS = [[5, 6, 7, 8, 9, 10, 11, 12, 13], [3], [4, 9, 2]]


@pytest.fixture(scope="module")
def model():
    return tiny("llama")


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("generator") / "chat.tsg"
    tilestitch.export_generator(model, path, capacity=CAPACITY)
    return path


@pytest.fixture(scope="module")
def generator(path):
    return tilestitch.load_generator(path)


def text_of(length):
    return np.random.default_rng(length).integers(300, size=length).tolist()


def profiled(steps):
    with tilestitch.Profile() as profile:
        list(steps)
    return profile.kernels


def kernels_of_decoding(generator, prompts):
    steps = generator.generate(prompts, 2)
    next(steps)
    return profiled(steps)


def collectives_of(path):
    """Each layer should add up two results, the embedding one, and only the logits be gathered."""
    report = tilestitch.load_sharded(path, Mesh((2,)), {}).entry("decode_batch").explain()
    return report.count("all_reduce"), report.count("all_gather")


def test_batches_of_unequal_prompts_follow_eager(model, generator):
    prompts = [*PROMPTS, text_of(530)]  # It is read in three chunks.
    expected = [eager_tokens(model, it, 8) for it in prompts]
    assert rows(generator.generate(prompts, max_new_tokens=8, temperature=0, stop=[])) == expected
    with ThreadPoolExecutor(4) as pool:
        alone = pool.map(lambda it: rows(generator.generate(np.array([it]), 8))[0], prompts)
    assert list(alone) == expected
    assert list(generator.generate(prompts, 0)) == []


@pytest.mark.parametrize("row", range(3))
def test_a_prompt_that_stops_gives_none_and_leaves_the_others_alone(generator, row):
    whole = list(generator.generate(PROMPTS, 8, seed=1))
    stop = next(it[row] for it in whole[1:-1] if sum(step.count(it[row]) for step in whole) == 1)
    last = [it[row] for it in whole].index(stop)
    for step in whole[last + 1 :]:
        step[row] = None
    assert list(generator.generate(PROMPTS, 8, seed=1, stop=[stop])) == whole


def test_a_conversation_goes_on_from_wherever_it_was_left(model, generator):
    chat = generator.conversation()
    stop = eager_tokens(model, PROMPTS[1], 2)[-1]
    steps = chat.generate(PROMPTS, 50, stop=[stop])
    said = [a + b for a, b in zip(PROMPTS, rows(itertools.islice(steps, 4)), strict=True)]
    assert chat.tokens == said
    assert [*map(len, said)] == [13, 3, 7]
    chat.generate([[1], [], []])  # It is never begun.
    later = chat.generate([[2], [8, 9], []], 5)
    with pytest.raises(UserError, match="has gone on"):
        next(steps)
    said = [a + b for a, b in zip(said, [[1, 2], [8, 9], []], strict=True)]
    assert rows(later) == [eager_tokens(model, it, 5) for it in said]


def test_a_conversation_does_not_read_its_past_again(generator):
    chat = generator.conversation()
    first, second = (profiled(chat.generate([it], 1)) for it in (text_of(400), [1, 2, 3]))
    assert sum(it.flops for it in second) < sum(it.flops for it in first) / 30


@pytest.mark.parametrize("prompts", [PROMPTS[:1], PROMPTS])
def test_only_attention_reads_a_whole_cache(generator, prompts):
    kernels = profiled(generator.generate(prompts, 2))
    others = [it.name for it in kernels if "attention" not in it.name]
    assert len(others) < len(kernels)
    # The mask has a number for each slot. A copy of a cache would have a head's 16 for each.
    assert not [
        it
        for it in others
        if re.search(rf"\b({CAPACITY}, 16|{CAPACITY * 16}|{CAPACITY * 32})\b", it)
    ]


def test_a_full_cache_says_so_and_loses_nothing(model, generator):
    chat, prompts = generator.conversation(), [[3], text_of(CAPACITY - 3), [4]]
    with pytest.raises(UserError, match="the cache is full: its capacity is 600 tokens"):
        chat.generate([text_of(CAPACITY)])
    steps = []
    with pytest.raises(UserError, match="the cache is full: text 1 has reached its capacity"):
        steps.extend(chat.generate(prompts, 5))
    expected = [eager_tokens(model, it, n) for it, n in zip(prompts, (5, 3, 5), strict=True)]
    assert rows(steps) == expected
    with pytest.raises(UserError, match="prompt 1 has 1 after 600 earlier ones"):
        chat.generate([[1], [1], [1]])
    assert chat.tokens == [a + b for a, b in zip(prompts, expected, strict=True)]
    assert rows(generator.generate(prompts[1:2], 3)) == expected[1:2]  # It fits exactly.


def test_a_seed_gives_the_same_tokens_however_they_are_fetched(generator):
    options = {"temperature": 1.5, "seed": 7}
    whole = rows(generator.generate([[3], [3]], 8, **options))
    assert whole[0] != whole[1]
    chat = generator.conversation()
    list(chat.generate([[3], [3]], 3, **options))
    assert rows(chat.generate([[], []], 5, **options)) == [it[3:] for it in whole]
    assert rows(generator.generate([[3], [3]], 8, temperature=1.5, seed=8)) != whole
    unseeded = [rows(generator.generate([[3]], 20, temperature=9)) for _ in range(2)]
    assert unseeded[0] != unseeded[1]


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1, None, None), (3, None, None), (2, 2, None), (2, 9, None), (1.5, None, 0.6), (3, 20, 0.5)],
)
def test_tokens_are_drawn_with_the_right_probabilities(model, generator, temperature, top_k, top_p):
    chances, order = (logits_after(model, [3]) / temperature).softmax(0).sort(descending=True)
    chances = chances[:top_k] / chances[:top_k].sum()
    chances = chances[chances.cumsum(0) - chances < (top_p or 2)]
    wanted = torch.zeros(300).index_put((order[: len(chances)],), chances / chances.sum())
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    drawn = [next(generator.generate([[3]] * 100, seed=it, **options)) for it in range(30)]
    counts = torch.tensor(drawn).flatten().bincount(minlength=300)
    assert not counts[wanted == 0].any()
    assert ((counts - 3000 * wanted).abs() <= 4.5 * (3000 * wanted).sqrt() + 2).all()


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ([], {}, "no prompts"),
        ([[1], []], {}, "prompt 1 is empty"),
        ([[300]], {}, "the token 300, but the vocabulary has only 0 to 299"),
        ([[-1]], {}, "the token -1"),
        ([[2**70]], {}, "does not fit"),
        ([[1.5]], {}, "must be an integer"),
        ([1, 2], {}, "prompt 0 must be a list of token ids, not int"),
        (["Hello"], {}, "prompt 0 must be a list of token ids, not str"),
        ([[1]], {"temperature": -1}, "temperature is -1"),
        ([[1]], {"top_k": 0}, "top_k is 0"),
        ([[1]], {"top_p": 1.5}, "top_p is 1.5"),
        ([[1]], {"max_new_tokens": -1}, "max_new_tokens is -1"),
        ([[1]], {"start": [1]}, "for models with an encoder"),
        ([[1]], {"do_sample": True}, "no option 'do_sample'"),
    ],
)
def test_bad_requests_are_refused_at_the_call(generator, prompts, options, message):
    with pytest.raises(UserError, match=message):
        generator.generate(prompts, **options)


def test_other_files_are_refused(path, tmp_path):
    tilestitch.export(torch.nn.ReLU(), (torch.ones(2),), other := tmp_path / "other.tsg")
    with pytest.raises(UserError, match=r"other\.tsg: it is a saved program, but no generator"):
        tilestitch.load_generator(other)
    other.write_text(path.read_text().replace("generator=1", "generator=2"))
    with pytest.raises(UserError, match="format version is 2"):
        tilestitch.load_generator(other)
    with pytest.raises(UserError, match="not a"):
        tilestitch.load_generator(path.with_suffix(".safetensors"))


@pytest.mark.parametrize("precision", ["int8", *map(long, ("full", "high", "bf16", "int4"))])
def test_one_warm_serves_any_request_without_pytorch(model, path, precision, tmp_path):
    variables = {"TILESTITCH_CACHE_DIR": str(tmp_path), "TILESTITCH_PRECISION": precision}
    script = f"""
import sys, tilestitch
generator = tilestitch.load_generator(sys.argv[1], compile="error")
for batch, length in [(1, 1), (2, 300), (13, 7)]:
    assert len(list(generator.generate([[5] * length] * batch, 3))) == 3
assert "torch" not in sys.modules
print(*next(generator.generate({PROMPTS})))"""
    for words in (["-m", "tilestitch", "warm", path], ["-c", script, path]):
        printed = subprocess.check_output([sys.executable, *words], env=os.environ | variables)
    for prompt, token in zip(PROMPTS, printed.split(), strict=True):
        assert int(token) in logits_after(model, prompt).topk(3).indices
    held = "f32" if precision in ("full", "high") else "bf16"
    decode = tilestitch.load(path, precision=precision).entry("decode")
    assert decode.inputs["values_1"] == f"{held}[1, 2, 600, 16]"


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.long
def test_a_quantised_copy_is_a_generator_too(path, precision, tmp_path):
    tilestitch.quantize(path, small := tmp_path / "small.tsg", precision)
    by_option = tilestitch.load_generator(path, precision=precision)
    stored = tilestitch.load_generator(small, precision="bf16")
    assert next(stored.generate(PROMPTS)) == next(by_option.generate(PROMPTS))
    assert collectives_of(small) == (5, 1)


@pytest.mark.parametrize("shape", [(2,), long((3,)), long((2, 2))])
def test_a_mesh_divides_the_work_and_gives_the_same_tokens(path, generator, shape):
    sharded = tilestitch.load_generator(path, Mesh(shape))
    options = {"seed": 1, "stop": rows(generator.generate(PROMPTS, 2, seed=1))[0][1:]}
    assert list(sharded.generate(PROMPTS, 8, **options)) == list(
        generator.generate(PROMPTS, 8, **options)
    )
    if shape == (2,):
        alone, in_all_ranks = (
            sum(it.flops for it in kernels_of_decoding(one, PROMPTS) if "matmul" in it.name)
            for one in (generator, sharded)
        )
        assert in_all_ranks == alone > 0
        assert collectives_of(path) == (5, 1)


@pytest.mark.long
def test_one_warm_serves_a_mesh(path, generator, tmp_path):
    words = ["-m", "tilestitch", "warm", path, "--mesh", "2", "--cache-dir", tmp_path]
    subprocess.run([sys.executable, *words], check=True)
    sharded = tilestitch.load_generator(path, Mesh((2,)), cache_dir=tmp_path, compile="error")
    sharded.preload()
    assert list(sharded.generate(PROMPTS, 3)) == list(generator.generate(PROMPTS, 3))


def test_the_chat_example_keeps_one_conversation(path, generator, tmp_path, monkeypatch, capsys):
    import tokenizers  # noqa: PLC0415

    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    from chat import Chat  # noqa: PLC0415

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(300)}))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "w0"}')
    template = "{% for it in messages %}{{ it.content }} {{ eos_token }} {% endfor %}"
    (tmp_path / "chat_template.jinja").write_text(template)
    chat, text = Chat(generator, tmp_path), []
    for question, added in [("w5 w6", [5, 6, 0]), ("w7", [0, 7, 0])]:
        chat.answer(question, max_new_tokens=3)
        (reply,) = rows(generator.generate([text + added], 3))
        text += added + reply
        assert capsys.readouterr().out.split() == [f"w{it}" for it in reply]
    assert chat._conversation.tokens == [text]
