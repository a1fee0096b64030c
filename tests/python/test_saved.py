import json
import logging
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from cache_as_state import export_with_cache
from helpers import assert_close, launched
from torch import nn
from torch.export import Dim

import tilestitch


class Function(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, *args):
        return self.fn(*args)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my modèle.tsg"


def check_program(program, module, *args):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*args))
    assert_close([torch.from_dlpack(it) for it in program(*args)], expected)


def test_bert_runs_at_any_batch_and_length(path):
    config = transformers.BertConfig(
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=300,
        vocab_size=99,
    )
    model = transformers.BertModel(config).eval()
    sizes = {0: Dim("batch"), 1: Dim("length", max=512)}
    ids = torch.randint(99, (2, 9))
    tilestitch.export(
        model, (ids, torch.ones_like(ids)), path, {"input_ids": sizes, "attention_mask": sizes}
    )
    program = tilestitch.load(path)
    assert program.inputs == dict.fromkeys(["input_ids", "attention_mask"], "i64[batch, length]")
    for shape in [(1, 1), (1, 40), (3, 17)]:
        mask = torch.ones(shape, dtype=torch.int64)
        mask[1:, 5:] = 0
        check_program(program, model, torch.randint(99, shape), mask)
    with pytest.raises(tilestitch.UserError, match="length <= 512"):
        program(*np.ones((2, 1, 513), np.int64))
    with pytest.raises(
        tilestitch.UserError, match=r"'attention_mask' is i64\[2, 4\].*batch=2 length=3"
    ):
        program(np.ones((2, 3), np.int64), np.ones((2, 4), np.int64))
    with pytest.raises(IndexError, match="index 99 is out of bounds"):
        program(*np.full((2, 1, 3), 99))
    saved = safetensors.torch.load_file(path.with_suffix(".safetensors"))
    assert torch.equal(saved["pooler.dense.weight"], model.pooler.dense.weight)


def test_a_convolutional_network_with_symbolic_sides(path):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, 2),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3),
        nn.AdaptiveAvgPool2d(1),
    )
    model = model.eval().to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 40, 44).to(memory_format=torch.channels_last)
    tilestitch.export(model, (x,), path, ({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},))
    for shape in [(1, 3, 21, 30), (3, 3, 50, 19)]:
        check_program(tilestitch.load(path), model, torch.randn(shape))


def test_loading_needs_no_pytorch(path):
    layer = nn.Linear(3, 2)
    tilestitch.export(torch.export.export(layer, (torch.ones(1, 3),)), path)
    code = """if True:
        import sys, numpy, tilestitch
        (y,) = tilestitch.load(sys.argv[1])(numpy.ones((1, 3), numpy.float32))
        assert "torch" not in sys.modules
        print(y.tolist())"""
    printed = subprocess.check_output([sys.executable, "-c", code, path])
    assert_close(torch.tensor(json.loads(printed)), layer(torch.ones(1, 3)))


def test_generation_follows_pytorch_and_reads_only_the_filled_cache(path):
    config = transformers.LlamaConfig(
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        intermediate_size=96,
        vocab_size=300,
        tie_word_embeddings=True,
        initializer_range=0.3,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config)
    export_with_cache(model, 8192, str(path))
    program = tilestitch.load(path)
    weights = sum(it.nbytes for it in model.parameters())
    assert path.with_suffix(".safetensors").stat().st_size < weights + 8192

    prompts = [torch.randint(300, (1, length)) for length in (1, 7)]
    states = [program.new_state() for _ in prompts]
    texts = [
        list(program.entry("prefill")(ids, state=it))
        for ids, it in zip(prompts, states, strict=True)
    ]
    for _ in range(9):
        for text, state in zip(texts, states, strict=True):
            with tilestitch.Profile() as profile:
                text += program.entry("decode")(text[-1], state=state)
    for ids, text in zip(prompts, texts, strict=True):
        expected = model.generate(ids, max_new_tokens=10, do_sample=False)[0, -10:]
        assert [it.item() for it in text] == expected.tolist()
    assert len({it.item() for it in texts[1]}) > 3
    assert sum(it.bytes for it in profile.kernels) < weights + states[0]["cache.0.keys_"].nbytes / 2

    states[0]["filled"][...] = 8192
    with pytest.raises(tilestitch.UserError, match=r"8192|8191"):
        program.entry("decode")(texts[0][-1], state=states[0])


def test_integers_updates_and_outputs_of_the_caller(path):
    def fn(x, count, scale):
        x[:count].mul_(scale)
        return {"sum": x.sum(), "rest": x.size(0) - count, "nothing": None}

    tilestitch.export(
        Function(fn), (torch.ones(9), 3, 2.0), path, (({0: Dim.DYNAMIC}, Dim.DYNAMIC, None),)
    )
    program, x = tilestitch.load(path), np.ones(12, np.float32)
    out = (np.empty((), np.float32), torch.empty((), dtype=torch.int64))
    assert all(a is b for a, b in zip(program(x[::2], 4, out=out), out, strict=True))
    assert (out[0], out[1], x.tolist()) == (10, 2, [2, 1] * 4 + [1] * 4)
    x.flags.writeable = False
    with pytest.raises(tilestitch.UserError, match="read-only"):
        program(x, 4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_dtypes_and_lazy_tensors(path, dtype):
    layer = nn.Linear(200, 300, dtype=dtype)
    for it in layer.parameters():
        it.data = torch.randint(-1, 2, it.shape).to(dtype)
    x = torch.randint(-1, 2, (5, 200)).to(dtype)
    tilestitch.export(layer, (x,), path)
    check_program(tilestitch.load(path), layer, x.requires_grad_()._neg_view())


@pytest.mark.parametrize("through_a_file", [False, True])
def test_what_tracing_assumed_is_checked(path, through_a_file):
    module = Function(lambda x: x + 1 if x.size(0) % 3 == 0 and x.size(0) % 5 < 3 else x - 1)
    exported = torch.export.export(module, (torch.ones(6),), dynamic_shapes=(({0: Dim.AUTO},),))
    if through_a_file:
        torch.export.save(exported, path.with_suffix(".pt2"))
        exported = torch.export.load(path.with_suffix(".pt2"))
    tilestitch.export(exported, path)
    check_program(tilestitch.load(path), module, torch.ones(12))
    for size in (7, 18):
        with pytest.raises(tilestitch.UserError, match="needs"):
            tilestitch.load(path)(torch.ones(size))


def test_sizes_that_depend_on_data_and_branches(path):
    module = Function(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))[x > 0.5])
    tilestitch.export(module, (torch.ones(6),), path, (({0: 2 * Dim("half", min=2)},),))
    for shift in (-1, 1):
        check_program(tilestitch.load(path), module, torch.randn(40) + shift)


@pytest.mark.parametrize(
    "extreme",
    [
        lambda x: x.amax(0),
        lambda x: x.min(),
        lambda x: x.argmax(0),
        lambda x: x.max(0),
        lambda x: torch.cond(x.sum() < 1, lambda y: y.amin(0), lambda y: y.sum(0), (x,)),
    ],
)
def test_no_elements_have_no_extreme(path, extreme):
    module = Function(extreme)
    tilestitch.export(module, (torch.ones(4, 3),), path, (({0: Dim("rows")},),))
    program = tilestitch.load(path)
    check_program(program, module, -torch.rand(1, 3))
    with pytest.raises(tilestitch.UserError, match="no extreme of zero elements"):
        program(torch.ones(0, 3))


def test_other_reductions_take_no_elements(path):
    module = Function(lambda x: (x.logsumexp(0), x.softmax(0), x.sum(0), x.amax(1)))
    tilestitch.export(module, (torch.ones(4, 3),), path, (({0: Dim("rows")},),))
    for rows in (0, 5):
        check_program(tilestitch.load(path), module, torch.randn(rows, 3))


def test_operators_that_need_pytorch_are_refused_by_name(path):
    module = Function(lambda x: torch.special.airy_ai(x) + torch.linalg.svd(x)[0].sum())
    with pytest.raises(tilestitch.UserError, match=r"(?s)airy_ai.* at .*test_saved.py.*svd"):
        tilestitch.export(module, (torch.ones(3, 3),), path)
    assert not list(path.parent.iterdir())


def test_weights_must_match_and_new_ones_are_packed_anew(path):
    layer, x = nn.Linear(200, 300), torch.randn(4, 200)
    tilestitch.export(layer, (x,), path)
    assert "packed_matmul" in launched(check_program, tilestitch.load(path), layer, x)
    file = path.with_suffix(".safetensors")
    layer.weight.data[77, 5] += 1
    safetensors.torch.save_file(layer.state_dict(), file)
    check_program(tilestitch.load(path), layer, x)
    whole = file.read_bytes()
    for content, cause in [
        (
            safetensors.torch.save({"weight": layer.weight}),
            "do not match the graph: 'bias' is missing",
        ),
        (safetensors.torch.save(nn.Linear(3, 300).state_dict()), r"'weight' is f32\[300, 3\]"),
        (whole[:-1], "cut short"),
        (whole[:20], "not a safetensors file"),
        (b"", "not a safetensors file"),
    ]:
        file.write_bytes(content)
        with pytest.raises(tilestitch.UserError, match=cause):
            tilestitch.load(path)


def test_a_program_has_its_own_log_and_says_what_is_no_array(path, caplog):
    tilestitch.export(nn.Tanh(), (torch.ones(2),), path)
    program = tilestitch.load(path, log=logging.getLogger("service"), threads=1)
    with caplog.at_level(logging.INFO):
        program.preload()
    assert {it.name for it in caplog.records if "torch" not in it.name} == {"service"}
    with pytest.raises(tilestitch.UserError, match="'input' is a list"):
        program([1.0, 2.0])


def test_one_example_for_two_arguments_and_the_names_of_sizes(path):
    class Model(nn.Module):
        def forward(self, a, b, *, c):
            return (a - 2 * b) / a.size(1) ** 0.5, c.squeeze()

    x, last = torch.ones(3, 4), {1: Dim("last")}
    sizes = {"c": {-2: Dim("rows", min=2)}, "a": last, "b": last}
    tilestitch.export(Model(), (x,), path, sizes, example_kwargs={"c": x, "b": x})
    program = tilestitch.load(path)
    assert program.inputs == {"a": "f32[3, last]", "c": "f32[rows, 4]", "b": "f32[3, last]"}
    assert program(x, x, 5 * x)[0].tolist() == [[-4.5] * 4] * 3
    with pytest.raises(tilestitch.UserError, match="rows=1"):
        program(x, x[:1], x)


def test_entry_points_that_have_been_through_files_share_their_state(path):
    class Counter(nn.Module):
        def __init__(self, step):
            super().__init__()
            self.step, self.count = step, nn.Buffer(torch.zeros(2))

        def forward(self, x):
            return x + (self.count.add_(self.step) if self.step else self.count)

    x = torch.zeros(2)
    entries = {
        name: torch.export.export(Counter(it), (x,)) for name, it in [("add", 3), ("main", 0)]
    }
    tilestitch.export(entries, path)
    program = tilestitch.load(path)
    state = program.new_state()
    program.entry("add")(x, state=state)
    assert program(x, state=state)[0].tolist() == [3, 3]
    entries["main"].state_dict["count"].fill_(1)
    with pytest.raises(tilestitch.UserError, match="different tensors named 'count'"):
        tilestitch.export(entries, path)


def test_the_weights_of_something_else_are_not_replaced(path):
    path.with_suffix(".safetensors").write_text("precious")
    with pytest.raises(tilestitch.UserError, match="belongs to something else"):
        tilestitch.export(nn.Linear(2, 2), (torch.ones(2),), path)
    assert [it.read_text() for it in path.parent.iterdir()] == ["precious"]


def test_files_spell_whole_operators_in_primitives_that_every_release_reads(path):
    model, x = nn.Sequential(nn.Conv2d(2, 5, 3), nn.Softmax(1)).eval(), torch.randn(1, 2, 6, 6)
    tilestitch.export(model, (x,), path)
    with torch.no_grad():
        torch.compile(model, backend="tilestitch", options={"record": path.parent / "record"})(x)
    (recorded,) = path.parent.glob("record/*.tsg")
    for file in (path, recorded):
        operators = set(re.findall(r"= (\w+)\(", file.read_text()))
        assert {"matmul", "exp"} <= operators
        assert not {"convolution", "softmax"} & operators
    check_program(tilestitch.load(path), model, x)
