"""Options, freezing, fallback, errors, explain and the cache."""

import gc
import json
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, check, compiled, launched

import tilestitch


def network():
    layers = [torch.nn.Linear(20, 70), torch.nn.GELU(), torch.nn.Linear(70, 5)]
    return torch.nn.Sequential(*layers).requires_grad_(False)


def python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_second_process_compiles_and_measures_nothing(tmp_path, monkeypatch):
    code = """if True:
        import json, sys, torch
        options = {"tune": "quick", "cache_dir": sys.argv[1]}
        layer = lambda x: (x @ x).softmax(-1)
        x = torch.randn(256, 256) / 8
        fast = torch.compile(layer, backend="tilestitch", options=options)
        torch.testing.assert_close(fast(x), layer(x))
        import tilestitch
        print(json.dumps(tilestitch.stats()))"""
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    before = tilestitch.stats()
    exec(code, {"__name__": "__main__"})
    assert tilestitch.stats()["kernels_compiled"] > before["kernels_compiled"] + 2
    assert tilestitch.stats()["configs_measured"] > before["configs_measured"] + 1
    assert python(code, str(tmp_path)) == {
        "kernels_compiled": 0,
        "cache_hits": 2,
        "configs_measured": 0,
        "fallback_ops": 0,
    }


def test_the_package_does_not_load_pytorch():
    code = """if True:
        import json, sys, tilestitch
        print(json.dumps(["torch" in sys.modules, "libtorch" in open("/proc/self/maps").read()]))"""
    assert python(code) == [False, False]


def test_frozen_instances_never_see_each_others_weights():
    x = torch.randn(9, 20)
    models = [network() for _ in range(3)]
    fast = [compiled(model, freeze=True) for model in models]
    for _ in range(2):
        for model, function in zip(models, fast, strict=True):
            assert_close(function(x), model(x))
            assert "packed_matmul" in launched(function, x)
    for _ in range(5):  # Each may get the address of the one before.
        model = network()
        assert_close(compiled(model, freeze=True)(x), model(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight[3, 4].add_(5),
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: setattr(layer.weight, "data", torch.randn(70, 20)),
        lambda layer: layer.bias.data[7].add_(5),
        lambda layer: layer.load_state_dict(network()[0].state_dict()),
    ],
)
def test_frozen_weights_are_packed_again_when_they_change(change):
    model, x = network(), torch.randn(9, 20)
    fast = compiled(model, freeze=True)
    before = fast(x)
    change(model[0])
    assert_close(fast(x), model(x))
    assert not torch.allclose(fast(x), before)


def test_weights_made_in_inference_mode_are_read_at_each_call():
    x = torch.randn(9, 20)
    with torch.inference_mode():
        model = network()
        fast = compiled(model, freeze=True)
        fast(x)
        model[0].weight[3].zero_()
        assert_close(fast(x), model(x))


def test_freezing_does_not_keep_weights_alive():
    x = torch.randn(9, 20)
    first, second = network(), network()
    compiled(first, freeze=True)(x)
    assert "packed_matmul" in launched(compiled(second, freeze=True), x)
    storage = weakref.ref(second[0].weight.untyped_storage())
    del second
    gc.collect()
    assert storage() is None


@torch.library.custom_op("tilestitch_test::count_up", mutates_args=["counter"])
def count_up(x: torch.Tensor, counter: torch.Tensor) -> torch.Tensor:
    if counter > 100:
        raise OverflowError("the counter is full")
    counter.add_(1)
    return x * counter


count_up.register_fake(lambda x, counter: torch.empty_like(x))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, n: torch.linalg.qr((x * 2).t()).R.exp() + 1,
        lambda x, n: torch.fft.irfft(torch.fft.rfft(x + 1).sqrt() * 2).tanh(),
        lambda x, n: (torch.bincount(x.abs().long()[0]) * 2)[1:].exp(),
        lambda x, n: count_up(count_up(x + 1, n) + 1, n) - n,
        lambda x, n: torch.cond(x.sum() > 0, torch.special.airy_ai, torch.sin, (x * 3,)) + 1,
        lambda x, n: ((x + 1).view(torch.int32) + 1, torch.poisson(x.abs()) * 2),
    ],
)
def test_what_cannot_be_lowered_runs_in_pytorch(fn):
    before = tilestitch.stats()["fallback_ops"]
    check(fn, lambda: (torch.randn(4, 6), torch.zeros(())), fallback="allow")
    assert tilestitch.stats()["fallback_ops"] > before


def test_an_error_in_a_fallback_reaches_the_caller():
    fast = compiled(lambda x, n: count_up(x + 1, n) + 1, fallback="allow")
    with pytest.raises(OverflowError, match="counter is full"):
        fast(torch.ones(3), torch.tensor(200.0))
    assert fast(torch.ones(3), torch.tensor(1.0)).tolist() == [5, 5, 5]


def test_fallback_error_names_the_operator():
    with pytest.raises(Exception, match=r"aten\.linalg_matrix_exp\.default: it has no lowering"):
        compiled(torch.matrix_exp)(torch.randn(3, 3))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"tune": "hard"}}, "'hard'.*off, quick, full"),
        ({"options": {"frozen": True}}, "unknown option 'frozen'"),
        ({"mode": "fastest"}, "unknown mode 'fastest'"),
    ],
)
def test_a_bad_option_is_named(keywords, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.exp, backend="tilestitch", **keywords)(torch.ones(2))


def test_a_deterministic_program_takes_no_plan_that_was_tuned(tmp_path):
    def configs_measured(**options):
        options["cache_dir"] = str(tmp_path)
        (kernel,) = tilestitch.explain(torch.tanh, torch.ones(1 << 20), options=options).kernels
        return kernel.configs_measured

    assert configs_measured(tune="quick") > 1
    assert configs_measured(tune="off") > 1
    assert configs_measured(tune="off", deterministic=True) == 0
    assert configs_measured(deterministic=True, compile="error") == 0
    assert configs_measured(tune="off") > 1


def test_max_autotune_measures_without_touching_the_arguments():
    def accumulate(total, x):
        return total.add_(x @ x)

    total, x = torch.zeros(90, 90), torch.ones(90, 90)
    before = tilestitch.stats()["configs_measured"]
    torch.compile(accumulate, backend="tilestitch", mode="max-autotune")(total, x)
    assert tilestitch.stats()["configs_measured"] > before + 4
    assert total.unique().tolist() == [90]
    assert x.unique().tolist() == [1]


@pytest.mark.parametrize("index", [30, -1])
def test_a_bad_index_raises_and_the_program_lives_on(index):
    table, tokens = torch.randn(30, 200), torch.randint(30, (500,))
    fast = compiled(lambda tokens: F.embedding(tokens, table).tanh())
    bad = tokens.clone()
    bad[444] = index
    with pytest.raises(IndexError, match=f"index {index} is out of bounds .* size 30") as caught:
        fast(bad)
    assert isinstance(caught.value, tilestitch.UserError)
    assert not isinstance(caught.value, tilestitch.InternalError)
    assert_close(fast(tokens), table[tokens].tanh())


def test_integer_division_by_zero_raises_only_where_it_happens():
    fast = compiled(lambda a, b: torch.cat([a, a // b]))
    numbers = torch.arange(1, 20)
    assert fast(numbers, numbers.clone())[19:].unique().tolist() == [1]
    with pytest.raises(tilestitch.UserError, match="division by zero"):
        fast(numbers, numbers - 19)


def test_explain_shows_kernels_configs_and_breaks():
    def fn(x, weight):
        y = torch.special.airy_ai(F.layer_norm(x + x.sin(), (40,), weight)).softmax(-1)
        torch._dynamo.graph_break()
        return y @ y.t()

    explanation = tilestitch.explain(fn, torch.randn(8, 40), torch.randn(40))
    assert [len(subgraph) for subgraph in explanation.subgraphs] == [1, 1, 1]
    assert explanation.kernels[2].config.startswith("tile=")
    assert "exp_below_peak(" in explanation.kernels[1].source
    airy, graph_break = explanation.breaks
    assert airy.op == "aten.special_airy_ai.default"
    assert airy.origin.location == f"{__file__}:{fn.__code__.co_firstlineno + 1}"
    assert __file__ in graph_break.origin.location
    assert "graph_break" in graph_break.reason
    for fragment in ("subgraph_1", "rows [8] of [40]", "cost model", "it has no lowering"):
        assert fragment in str(explanation)


def test_explain_can_be_asked_again_and_again():
    for size in range(2, 14):
        assert len(tilestitch.explain(torch.relu, torch.ones(size)).kernels) == 1


def test_threads_may_call_at_once():
    model = network()
    fast = compiled(model, freeze=True)
    inputs = [torch.randn(300, 20) for _ in range(64)]
    fast(inputs[0])
    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(fast, inputs)), [model(x) for x in inputs])


def test_the_thread_count_follows_pytorchs():
    code = """if True:
        import json, os, torch
        torch.set_num_threads(1)
        fast = torch.compile(lambda x: x.expand(999, 999).exp(), backend="tilestitch")
        torch.compile(torch.sin, backend="aot_eager")(torch.ones(1))
        started = []
        for threads in (1, 2):
            torch.set_num_threads(threads)
            before = len(os.listdir("/proc/self/task"))
            fast(torch.ones(1))
            started.append(len(os.listdir("/proc/self/task")) > before)
        print(json.dumps(started))"""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("there is one CPU")
    assert python(code) == [False, True]
