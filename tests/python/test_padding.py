"""The option skip_padding: what it leaves out, and what it must leave alone."""

import os
import re
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import assert_close, error_of
from torch import nn
from torch.export import Dim

import tilestitch

SKIP = {"skip_padding": True, "tune": "off", "fallback": "error"}
LENGTH, WIDTH = 20, 32
#: On the right, on the left, in holes, everywhere and nowhere.
ROWS = ["1" * 7, "0" * 13 + "1" * 7, "110011100000000001", "", "1" * LENGTH]
MASK = torch.tensor([[int(it) for it in row.ljust(LENGTH, "0")] for row in ROWS])
LOWEST = torch.finfo(torch.float32).min
long = pytest.mark.long


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def unpadded(fn, dynamic=False, **options):
    return torch.compile(
        fn, backend="tilestitch", fullgraph=True, dynamic=dynamic, options=SKIP | options
    )


def note_on(fn, *args):
    (graph,) = tilestitch.explain(fn, *args, options=SKIP).graphs
    assert graph.padding in str(graph)
    return graph.padding


def zeroed(states, mask):
    return torch.where(mask[..., None] != 0, states, 0)


def work_of(fn, *args):
    """The operations in products, and those in attention."""
    with tilestitch.Profile() as profile:
        fn(*args)
    return [
        sum(it.flops for it in profile.kernels if kind in it.name.split()[0])
        for kind in ("matmul", "attention")
    ]


def encoder(name, attention, width=WIDTH, layers=2):
    sizes = {"vocab_size": 99, "hidden_size": width, "num_hidden_layers": layers}
    sizes |= {"num_attention_heads": 2, "intermediate_size": 2 * width, "pad_token_id": 1}
    sizes |= {
        "t5": {"d_kv": 16, "d_ff": 2 * width},
        "distilbert": {"hidden_dim": 2 * width},
        "modernbert": {"local_attention": 6},
    }.get(name, {})
    config = transformers.AutoConfig.for_model(name, **sizes, attn_implementation=attention)
    if name == "t5":
        return transformers.T5EncoderModel(config).eval()
    model = transformers.AutoModel.from_config(config).eval()
    for it in model.parameters():  # Or else attention would be nearly uniform.
        it.add_(0.1 * torch.randn_like(it))
    return model


class Pooled(nn.Module):
    """Returns the states, their mean by the mask, and the first one whether it is hidden or not."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        states = self.model(ids, attention_mask=mask)[0]
        weights = mask[..., None].to(states.dtype)
        return states, (states * weights).sum(1) / weights.sum(1).clamp(min=1), states[:, 0].tanh()


def ids_for(mask):
    return torch.where(mask != 0, torch.randint(2, 99, mask.shape), 1)


def check(fn, model, mask, **tolerances):
    ids = ids_for(mask)
    states, *pooled = model(ids, mask)
    actual = [torch.as_tensor(it) for it in fn(ids, mask)]
    assert not actual[0][mask == 0].any()
    assert_close(actual, [zeroed(states, mask), *pooled], **tolerances)


@pytest.mark.parametrize(
    ("name", "attention"),
    [
        ("bert", "sdpa"),
        ("mpnet", "eager"),
        pytest.param("modernbert", "sdpa", marks=long),
        pytest.param("modernbert", "eager", marks=long),
        pytest.param("bert", "eager", marks=long),
        pytest.param("roberta", "sdpa", marks=long),
        pytest.param("distilbert", "sdpa", marks=long),
        pytest.param("distilbert", "eager", marks=long),
        pytest.param("t5", "sdpa", marks=long),
        pytest.param("t5", "eager", marks=long),
        pytest.param("albert", "sdpa", marks=long),
    ],
)
def test_an_encoder_gives_eagers_results_for_any_padding(name, attention):
    model = Pooled(encoder(name, attention))
    fn = unpadded(model)
    full, right = torch.ones_like(MASK), MASK[[0] * 5]
    for mask in (MASK, full, right, torch.zeros_like(MASK)):
        check(fn, model, mask)
    (products, attentions), (all_products, all_attentions) = (
        work_of(fn, ids_for(it), it) for it in (right, full)
    )
    assert products / all_products == pytest.approx(7 / 20)
    assert attentions / all_attentions == pytest.approx((7 / 20) ** 2)


@long
@pytest.mark.parametrize(
    ("name", "attention"), [("bert", "eager"), ("modernbert", "sdpa"), ("t5", "sdpa")]
)
def test_sizes_may_be_dynamic(name, attention):
    model = Pooled(encoder(name, attention))
    fn = unpadded(model, dynamic=True)
    for mask in (MASK, MASK[:2, :9].clone(), MASK.repeat(2, 4), MASK[2:3].clone()):
        check(fn, model, mask)


@long
@pytest.mark.parametrize(("name", "attention"), [("bert", "sdpa"), ("mpnet", "eager")])
def test_a_model_may_be_in_16_bits(name, attention):
    model, arguments = Pooled(encoder(name, attention)).bfloat16(), (ids_for(MASK), MASK)
    (states, *pooled), actual = model(*arguments), unpadded(model)(*arguments)
    assert not actual[0][MASK == 0].any()
    assert max(map(error_of, actual, [zeroed(states, MASK), *pooled])) < 0.02


@long
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_length_may_be_a_sum(dynamic):
    def with_prefix(x, mask):
        x, mask = torch.cat([x[:, :1].cos(), x], 1), F.pad(mask, (1, 0), value=1)
        return attend(attend(x, mask) + x, mask), mask

    arguments = torch.randn(*MASK.shape, WIDTH), MASK
    assert_close(unpadded(with_prefix, dynamic)(*arguments)[0], zeroed(*with_prefix(*arguments)))


@long
@pytest.mark.parametrize(
    ("precision", "error"), [("high", 1e-3), ("bf16", 0.03), ("int8", 0.06), ("int4", 0.5)]
)
def test_lower_precisions_work_on_packed_rows(precision, error):
    model = Pooled(encoder("bert", "sdpa", width=128, layers=1))
    arguments = ids_for(MASK), MASK
    results, kinds = [], []
    for skips in (True, False):
        fn = unpadded(model, precision=precision, freeze=True, skip_padding=skips)
        with tilestitch.Profile() as profile:
            results.append(fn(*arguments)[0])
        kinds.append(sum(it.launches for it in profile.kernels if f"in {precision}" in it.name))
    expected = zeroed(model(*arguments)[0], MASK)
    assert not results[0][MASK == 0].any()
    assert error_of(results[0], expected) < error
    assert kinds[0] >= kinds[1]


def command(*words, **variables):
    done = subprocess.run(
        ["tilestitch", *map(str, words)], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_warmed_program_skips_padding_at_any_size_and_says_so(tmp_path):
    model, path, cache = Pooled(Block()), tmp_path / "model.tsg", tmp_path / "cache"
    sizes = {0: Dim("batch"), 1: Dim("length")}
    tilestitch.export(model, (ids_for(MASK), MASK), path, dynamic_shapes=(sizes, sizes))
    manifest = tmp_path / "warm.toml"
    manifest.write_text(
        'version = 1\n[[graph]]\npath = "model.tsg"\ntune = "off"\nskip_padding = true\n'
    )
    command("warm", manifest, "--cache-dir", cache)
    program = tilestitch.load(path, skip_padding=True, compile="error", cache_dir=cache)
    for mask in (MASK, MASK[2:3, :5], MASK.repeat(2, 4), MASK[:, :1], MASK[:0]):
        check(program, model, mask)
    flags = ["--skip-padding", "true", "--compile", "error", "--cache-dir", cache]
    assert "padding is skipped" in command("explain", path, *flags)
    with pytest.raises(tilestitch.Error, match="compile is 'error'"):
        tilestitch.load(path, compile="error", cache_dir=cache)(ids_for(MASK), MASK)


def attend(x, mask, keys=None, fill=-torch.inf):
    added = torch.where(mask[:, None, None] != 0, 0, fill)
    q, k = (it.unflatten(-1, (2, -1)).transpose(1, 2) for it in (x, x if keys is None else keys))
    return F.scaled_dot_product_attention(q, k, k, added).transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(99, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, ids, attention_mask):
        return [self.linear(attend(self.table(ids), attention_mask, fill=LOWEST))]


def filled_attention(x, mask):
    scores = (x @ x.mT / 6).masked_fill(mask[:, None] == 0, -1e9)
    return scores.softmax(-1) @ x


def causal_attention(x, mask):
    added, x = torch.where(mask[:, None, None] != 0, 0, LOWEST), x[:, None]
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return flash(x, x, x, is_causal=True, attn_mask=added)[0][:, 0]


def sequence_first(x, mask):
    eye = torch.eye(WIDTH)
    x = x.transpose(0, 1)
    arguments = [WIDTH, 2, eye.repeat(3, 1), None, None, None, False, 0.0, eye, None, False]
    return F.multi_head_attention_forward(x, x, x, *arguments, mask == 0, False)[0][0] + 1


def gated_convolution(x, mask):
    states = attend(x, mask) * mask[..., None]
    return F.avg_pool1d(states.mT, 3, 1, 1).mT[:, 4]


READERS = {
    "maximum": lambda x, m: attend(x, m).masked_fill(m[..., None] == 0, -9).amax(1),
    "other weights": lambda x, m: (attend(x, m, fill=LOWEST) * m.roll(1, 0)[..., None]).sum(1),
    "last token": lambda x, m: attend(x, m, fill=-1e4)[torch.arange(len(x)), m.sum(1) - 1],
    "replaced scores": lambda x, m: filled_attention(x, m)[:, -1] + 1,
    "causal": lambda x, m: causal_attention(x, m)[:, 1] + 1,
    "two towers": lambda x, m: attend(x, m)[:, 0] * attend(x.sin(), m.flip(0))[:, 0],
    "no heads": lambda x, m: F.scaled_dot_product_attention(x, x, x, m[:, None] > 0)[:, 0] + 1,
    "sequence first": sequence_first,
    "gated convolution": gated_convolution,
}


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=long if i > 1 else ()) for i, it in enumerate(READERS)]
)
def test_whatever_reads_a_hidden_position_gets_its_value(name):
    arguments = torch.randn(*MASK.shape, WIDTH), MASK
    assert note_on(READERS[name], *arguments).startswith("padding is skipped")
    assert_close(unpadded(READERS[name])(*arguments), READERS[name](*arguments))


MIXES = "could carry hidden positions"
OBSTACLES = {
    "mean": (lambda x, m: (attend(x, m) * x[0, 0]).mean(1), "without the mask .*test_padding.py"),
    "cross": (lambda x, m: attend(x.flip(0), m, keys=x), "another sequence"),
    "pooling": (lambda x, m: F.avg_pool1d(attend(x, m).mT, 3, 1, 1), MIXES),
    "convolution": (lambda x, m: F.conv1d(attend(x, m).mT, x[:2, :3].mT), MIXES),
    "later cross": (lambda x, m: attend(x.cos(), m, keys=attend(x, m)), "another sequence"),
    "looked up": (lambda x, m: attend(x[m[:, 0]], m, keys=x[m[:, 1]]), "another sequence"),
    "running sum": (lambda x, m: attend(x, m).cumsum(1), MIXES),
    "shift": (lambda x, m: attend(x, m)[:, 1:] + 1, MIXES),
    "batch": (lambda x, m: attend(x, m).sum(0), "without the mask"),
    "unmasked": (lambda x, m: F.scaled_dot_product_attention(*[attend(x, m)] * 3), "no mask"),
    "no attention": (lambda x, m: x * m[..., None], "no attention"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=long if i > 2 else ()) for i, it in enumerate(OBSTACLES)]
)
def test_a_graph_that_needs_its_padding_is_left_alone_and_explain_says_why(name):
    (fn, reason), arguments = OBSTACLES[name], (torch.randn(*MASK.shape, WIDTH), MASK)
    assert_close(unpadded(fn)(*arguments), fn(*arguments))
    before = tilestitch.stats()["kernels_compiled"]
    assert re.match(f"padding is not skipped: .*{reason}", note_on(fn, *arguments))
    assert tilestitch.stats()["kernels_compiled"] == before


@long
def test_attention_whose_weights_are_returned_is_left_alone():
    model, ids = encoder("bert", "eager"), ids_for(MASK)
    fn = lambda: model(ids, attention_mask=MASK, output_attentions=True).to_tuple()  # noqa: E731
    fn()  # The first call installs hooks, which Dynamo cannot trace.
    assert re.match("padding is not skipped: .*could carry", note_on(fn))


@long
def test_all_hidden_states_are_zero_where_they_are_hidden():
    model, ids = encoder("bert", "sdpa"), ids_for(MASK)
    expected, actual = (
        it(ids, attention_mask=MASK, output_hidden_states=True) for it in (model, unpadded(model))
    )
    assert_close(actual.hidden_states, [zeroed(it, MASK) for it in expected.hidden_states])
    assert_close(actual.pooler_output, expected.pooler_output)


@long
@pytest.mark.parametrize(("name", "attention"), [("roberta", "sdpa"), ("mpnet", "eager")])
def test_a_saved_encoder_skips_padding_once_it_is_quantised(name, attention, tmp_path):
    model, arguments = Pooled(encoder(name, attention, width=128)), (ids_for(MASK), MASK)
    path, small = tmp_path / "model.tsg", tmp_path / "small.tsg"
    sizes = {0: Dim("batch"), 1: Dim("length", max=500)}
    tilestitch.export(model, arguments, path, dynamic_shapes=(sizes, sizes))
    check(tilestitch.load(path, skip_padding=True), model, MASK[1:].repeat(1, 2))
    assert tilestitch.quantize(path, small).layers
    states = torch.as_tensor(tilestitch.load(small, skip_padding=True)(*arguments)[0])
    assert not states[MASK == 0].any()
    assert error_of(states, zeroed(model(*arguments)[0], MASK)) < 0.1


def test_training_is_left_alone():
    x = torch.randn(*MASK.shape, WIDTH, requires_grad=True)
    with torch.enable_grad():
        assert "for training" in note_on(attend, x, MASK)
        assert_close(unpadded(attend)(x, MASK), attend(x, MASK))


@long
def test_a_record_warms_the_plan_that_skips_padding(tmp_path):
    arguments = torch.randn(*MASK.shape, WIDTH), MASK
    unpadded(filled_attention, record=tmp_path / "record")(*arguments)
    command("warm", tmp_path / "record", "--cache-dir", tmp_path / "cache")
    torch._dynamo.reset()
    fn = unpadded(filled_attention, compile="error", cache_dir=tmp_path / "cache")
    assert_close(fn(*arguments), zeroed(filled_attention(*arguments), MASK))


@long
def test_tuned_attention_is_right():
    x, mask = torch.randn(10, 4 * LENGTH, WIDTH), MASK.repeat(2, 4)
    explained = tilestitch.explain(attend, x, mask, options=SKIP | {"tune": "full"})
    assert [it.configs_measured > 1 for it in explained.kernels if "attention" in it.summary] == [1]
    assert_close(unpadded(attend, tune="full")(x, mask), zeroed(attend(x, mask), mask))


@long
def test_each_rank_packs_its_own_sequences(tmp_path):
    model, path = Pooled(Block()), tmp_path / "model.tsg"
    mask = MASK[:4]
    tilestitch.export(model, (ids_for(mask), mask), path)
    placements = dict.fromkeys(["ids", "mask"], tilestitch.Shard(0))
    program = tilestitch.load_sharded(path, tilestitch.Mesh(2), placements, **SKIP)
    assert "padding is skipped" in program.explain()
    check(lambda *it: [np.asarray(each.full()) for each in program(*it)], model, mask)
