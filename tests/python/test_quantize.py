"""tilestitch.quantize and `tilestitch quantize`."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import launched, long
from torch import nn
from torch.export import Dim

import tilestitch

pytestmark = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    reason="this CPU may have no engine for int8",
)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Function(nn.Module):
    def __init__(self, function, **weights):
        super().__init__()
        self.function, self.weights = function, nn.ParameterDict(weights)

    def forward(self, x):
        return self.function(x, **self.weights)


def save(function, x, **weights):
    tilestitch.export(Function(function, **weights), (x,), "model.tsg")


def error_of(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def error_on(x):
    return error_of(tilestitch.load("small.tsg")(x)[0], tilestitch.load("model.tsg")(x)[0])


def stored():
    return safetensors.torch.load_file("small.safetensors")


def command(words, status=0):
    done = subprocess.run(["tilestitch", *words.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


conv = nn.functional.conv2d
#: The function, and the shapes of its argument and its weights.
LAYERS = {
    "linear": (lambda x, w: x @ w.T, (5, 100), (112, 100)),
    "transposed": (lambda x, w: x @ w, (5, 100), (100, 112)),
    "on the left": (lambda x, w: w @ x, (2, 100, 5), (112, 100)),
    "sliced": (lambda x, w: x @ w[1, :, 16:], (5, 100), (2, 100, 128)),
    "image": (lambda x, w: conv(x, w, padding=1), (1, 72, 6, 6), (48, 72, 3, 3)),
    "patches": (lambda x, w: conv(x, w, stride=2), (1, 24, 6, 6), (112, 24, 2, 2)),
    "bf16": (lambda x, w: (x.bfloat16() @ w.T).float(), (5, 100), (112, 100)),
}


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        ("linear", "int8"),
        *((it, "int4") for it in ("linear", "transposed", "image", "patches")),
        *(long(it, "int4") for it in ("on the left", "sliced", "bf16")),
    ],
)
def test_a_file_computes_what_the_option_does(kind, precision):
    function, argument, shape = LAYERS[kind]
    x, w = torch.randn(argument), torch.randn(shape)
    save(function, x, w=w.bfloat16() if kind == "bf16" else w)
    report = tilestitch.quantize("model.tsg", "small.tsg", precision)
    assert [(it.name, it.precision) for it in report.layers] == [("weights.w", precision)]
    assert stored().keys() == {"weights.w.codes", "weights.w.scales"}
    small = tilestitch.load("small.tsg")
    assert f" in {precision}" in launched(small, x)
    assert np.array_equal(small(x)[0], tilestitch.load("model.tsg", precision=precision)(x)[0])


@pytest.mark.long
def test_a_picture_keeps_eight_bits_for_its_few_colours():
    x = torch.randn(1, 3, 12, 12)
    save(lambda x, w: conv(x, w, padding=2), x, w=torch.randn(64, 3, 5, 5))
    assert tilestitch.quantize("model.tsg", "small.tsg", "int4").layers[0].precision == "int8"
    assert " in int8" in launched(tilestitch.load("small.tsg"), x)
    assert 1e-3 < error_on(x) < 0.015


def test_a_tied_table_is_stored_once():
    ids = torch.tensor([[7, 4095, 0]])
    save(lambda ids, w: nn.functional.embedding(ids, w) @ w.T, ids, w=torch.randn(4096, 64))
    report = tilestitch.quantize("model.tsg", "small.tsg")
    assert report.bytes_after == sum(it.stat().st_size for it in Path().glob("small.*"))
    assert report.bytes_after < 0.28 * report.bytes_before
    assert report.error is None
    expected = tilestitch.load("model.tsg", precision="int8")(ids)[0]
    assert np.array_equal(tilestitch.load("small.tsg")(ids)[0], expected)


def test_other_uses_of_a_weight_read_what_is_stored():
    x = torch.randn(5, 100)
    save(lambda x, w: (x @ w.T) @ w + w[3], x, w=torch.randn(112, 100) / 11)
    tilestitch.quantize("model.tsg", "small.tsg")
    assert len(stored()) == 2
    assert 1e-3 < error_on(x) < 0.02


def test_a_cpu_without_an_engine_computes_in_floats():
    x = torch.randn(5, 100)
    save(lambda x, w: x @ w.T, x, w=torch.randn(112, 100))
    tilestitch.quantize("model.tsg", "small.tsg", "int4")
    old = tilestitch.load("small.tsg", target="x86-64")
    assert " in int" not in launched(old, x)
    assert error_of(old(x)[0], tilestitch.load("small.tsg")(x)[0]) < 0.01


def test_bf16_rounds_both_operands():
    x, w = torch.randn(5, 100), torch.randn(112, 100)
    save(lambda x, w: x @ w.T, x, w=w)
    tilestitch.quantize("model.tsg", "small.tsg", "bf16")
    assert [it.dtype for it in stored().values()] == [torch.bfloat16]
    expected = x.bfloat16().float() @ w.bfloat16().float().T
    assert error_of(tilestitch.load("small.tsg")(x)[0], expected.numpy()) < 1e-6


class Memory(nn.Linear):
    """Like a KV cache, it reads a part of its state whose size depends on data."""

    def __init__(self):
        super().__init__(100, 112)
        self.rows, self.filled = nn.Buffer(torch.ones(8, 100)), nn.Buffer(torch.tensor(1))

    def forward(self, x):
        start = self.filled.item()
        torch._check(start >= 0)
        torch._check(start + len(x) <= 8)
        self.rows.narrow(0, start, len(x)).copy_(x)
        self.filled.add_(len(x))
        return super().forward(self.rows.narrow(0, 0, start + len(x)))


def test_entry_points_share_weights_and_keep_their_state():
    model, x = Memory(), torch.randn(5, 100)
    entries = {"prefill": (x,), "decode": (x[:1].clone(),)}
    tilestitch.export({k: torch.export.export(model, v) for k, v in entries.items()}, "model.tsg")
    with pytest.raises(tilestitch.UserError, match="choose an entry point"):
        tilestitch.quantize("model.tsg", "small.tsg", samples=x)
    # Two calls with one state would overfill it.
    report = tilestitch.quantize("model.tsg", "small.tsg", "int4", [x, x], entry="prefill")
    assert stored().keys() == {"weight.codes", "weight.scales", "bias", "rows", "filled"}

    def results_of(path):
        program = tilestitch.load(path)
        state = program.new_state()
        return [program.entry(k)(*v, state=state)[0] for k, v in entries.items()]

    prefill, decode = map(error_of, results_of("small.tsg"), results_of("model.tsg"))
    assert report.error == pytest.approx(prefill, rel=1e-3)
    assert 0 < decode < 0.1


@pytest.mark.parametrize("kind", ["linear", long("image")])
def test_samples_round_int4_better_for_other_inputs_too(kind):
    function, shape, weights = LAYERS[kind]
    mixing = torch.randn(8, shape[1])

    def draw():
        x = torch.randn(5, *shape[2:], 8) @ mixing
        return (x + 0.1 * torch.randn_like(x)).movedim(-1, 1).contiguous()

    unseen = draw()
    save(function, unseen, w=torch.randn(weights))
    tilestitch.quantize("model.tsg", "small.tsg", "int4")
    plain = error_on(unseen)
    tilestitch.quantize("model.tsg", "small.tsg", "int4", [draw() for _ in range(64)])
    assert error_on(unseen) < 0.4 * plain


def test_samples_of_zeros_round_as_none_do():
    x = torch.randn(5, 100)
    save(lambda x, w: x @ w.T, x, w=torch.randn(112, 100))
    tilestitch.quantize("model.tsg", "small.tsg", "int4")
    plain = Path("small.safetensors").read_bytes()
    assert tilestitch.quantize("model.tsg", "small.tsg", "int4", 0 * x).error == 0
    assert Path("small.safetensors").read_bytes() == plain


def save_branches(count, loud):
    """Each layer is as wrong as the others, but one counts for much more in the result."""
    x = torch.randn(5, 100)
    weights = {f"w{i}": torch.randn(112, 100) for i in range(count)}

    def total(x, **weights):
        return sum(x @ w.T * (30 if name == loud else 1) for name, w in weights.items())

    save(total, x, **weights)
    return x


@pytest.mark.parametrize("count", [2, long(66)])  # 66 are too many to try each alone.
def test_the_report_names_the_layer_that_causes_the_error(count, capsys):
    x = save_branches(count, "w1")
    report = tilestitch.quantize("model.tsg", "small.tsg", samples=[(x,)])
    assert report.error == pytest.approx(error_on(x), rel=1e-3)
    worst, second, *_ = report.layers
    assert worst.name == "weights.w1"
    assert 0.9 * report.error < worst.error > 10 * second.error > 0
    assert capsys.readouterr().out == f"{report}\n"
    assert f"{worst.error:<9.3g} int8  weights.w1\n" in str(report)


def test_a_mix_stays_within_its_budget():
    """Lookups are not timed, so the smallest mix counts as the fastest."""
    ids, look_up = torch.arange(50), nn.functional.embedding
    tables = {name: torch.randn(4096, 64) for name in ("loud", "quiet")}
    save(lambda ids, loud, quiet: 30 * look_up(ids, loud) + look_up(ids, quiet), ids, **tables)
    for budget, expected in [(1, "int4 int4"), (0.02, "int8 int4"), (0, "full full")]:
        report = tilestitch.quantize("model.tsg", "small.tsg", "int4", ids, budget)
        assert " ".join(it.precision for it in sorted(report.layers, key=str)) == expected
        assert report.error == pytest.approx(error_on(ids), rel=1e-3)
        assert report.error <= budget


def test_a_mix_of_products_stays_within_its_budget():
    x = save_branches(2, "w1")
    report = tilestitch.quantize("model.tsg", "small.tsg", "int8", x, max_error=0.004)
    assert error_on(x) <= 0.004
    assert {it.name: it.precision for it in report.layers}["weights.w1"] in ("full", "bf16")


def test_masked_scores_hide_no_error_and_integers_count_by_share():
    samples, w = torch.randn(40, 5, 100).unbind(), torch.randn(112, 100)
    x = samples[0]
    hidden = torch.arange(112) < 9
    save(lambda x, w: (x @ w.T).masked_fill(hidden, -torch.inf), x, w=w)
    assert 0.005 < tilestitch.quantize("model.tsg", "small.tsg", samples=x).error < 0.015
    save(lambda x, w: (x @ w.T).argmax(-1), x, w=w)
    report = tilestitch.quantize("model.tsg", "small.tsg", samples=samples)
    small, original = map(tilestitch.load, ("small.tsg", "model.tsg"))
    assert report.error == np.mean([small(it)[0] != original(it)[0] for it in samples]) > 0


class Pair(nn.Linear):
    def forward(self, x, y):
        return super().forward(x) + y


def save_pair():
    arguments, sizes = (torch.randn(5, 100), torch.randn(5, 112)), {0: Dim("rows")}
    tilestitch.export(Pair(100, 112), arguments, "model.tsg", (sizes, sizes))
    return arguments


def test_samples_in_every_spelling():
    x, y = save_pair()
    spellings = [[(x, y)], (x, y), {"y": y, "x": x}, iter([[x.numpy(), y.numpy()]])]
    errors = {tilestitch.quantize("model.tsg", "small.tsg", "int4", it).error for it in spellings}
    assert len(errors) == 1
    assert errors.pop() > 0

    np.save("x", x)
    np.save("y", y)
    safetensors.torch.save_file({"x": x[:2], "y": y[:2]}, "both.safetensors")
    report = tilestitch.quantize("model.tsg", "small.tsg", "int4", [(x, y), (x[:2], y[:2])])
    start = "quantize model.tsg other.tsg --precision int4 --input y=y.npy"
    assert command(f"{start} --input x.npy --input both.safetensors") == f"{report}\n"
    assert Path("other.safetensors").read_bytes() == Path("small.safetensors").read_bytes()
    assert "sample 1 needs an --input for: x" in command(start, status=1)
    assert "needs samples" in command("quantize model.tsg other.tsg --max-error 0.1", status=1)


def test_mistakes_are_refused_and_nothing_is_written():
    x, y = save_pair()
    Path("link.tsg").symlink_to("model.tsg")
    Path("twin.safetensors").symlink_to("model.safetensors")
    tilestitch.quantize("model.tsg", "done.tsg")
    before = {it: it.read_bytes() for it in Path().iterdir()}
    same = ("model.tsg", "model.small", "model.safetensors", "link.tsg", "twin.tsg")
    for given, message in [
        *(({"destination": it}, "which is the original") for it in same),
        ({"destination": "none/small.tsg"}, "no such folder"),
        ({"source": "done.tsg"}, "quantised already"),
        ({"precision": "high"}, "bf16, int8 or int4"),
        ({"entry": "other"}, "no entry point 'other'"),
        ({"max_error": 0.1}, "needs samples"),
        ({"max_error": "1%", "samples": (x, y)}, "must be a number"),
        ({"max_error": -1, "samples": (x, y)}, "0 or more"),
        ({"samples": []}, "is empty"),
        ({"samples": "x.npy"}, "list of tuples"),
        ({"samples": {"x": x}}, "the inputs are"),
        ({"samples": [(x, [1.0])]}, "argument 2 of sample 1 is a list"),
        ({"samples": [(x, y), (x.double(), y)]}, "sample 2: the input 'x' is f64"),
    ]:
        with pytest.raises(tilestitch.UserError, match=message):
            tilestitch.quantize(**{"source": "model.tsg", "destination": "small.tsg", **given})
    assert {it: it.read_bytes() for it in Path().iterdir()} == before


def test_a_program_with_nothing_to_quantise_is_copied():
    x = torch.randn(2, 4)
    save(lambda x, w: x @ w, x, w=torch.randn(4, 4))
    report = tilestitch.quantize("model.tsg", "small.tsg", "int4", x, 0.01)
    assert (report.layers, report.error, error_on(x)) == ([], 0, 0)
    assert "none is large enough" in str(report)
