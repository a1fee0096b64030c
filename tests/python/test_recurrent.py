"""nn.RNN, nn.GRU and nn.LSTM."""

import copy

import pytest
import torch
from helpers import assert_close, check, compiled, error_of, launched, long
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.export import Dim
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves

import tilestitch

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

FEATURES, HIDDEN = 5, 19


@pytest.fixture(autouse=True)
def _allow_rnn():
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


def calling(module):
    return lambda *arguments: module(*arguments)


def arguments_for(module, time, *batch):
    dtype = module.weight_ih_l0.dtype
    count = module.num_layers * (1 + module.bidirectional)
    x = torch.randn(*((*batch, time) if module.batch_first else (time, *batch)), module.input_size)
    h = torch.randn(count, *batch, module.proj_size or module.hidden_size, dtype=dtype)
    c = torch.randn(count, *batch, module.hidden_size, dtype=dtype)
    return x.to(dtype), (h, c) if isinstance(module, nn.LSTM) else h


def with_gradients(run, module, arguments):
    leaves = [it.requires_grad_() for it in tree_leaves(arguments)]
    results = tree_leaves(run(*arguments))
    loss = sum((it * torch.arange(it.numel()).view(it.shape).cos()).sum() for it in results)
    return *results, *torch.autograd.grad(loss, [*leaves, *module.parameters()])


def check_training(run, module, arguments):
    assert_close(with_gradients(run, module, arguments), with_gradients(module, module, arguments))


LAYERS = [
    (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}, [3]),
    (nn.LSTM, {"proj_size": 7, "bidirectional": True, "bias": False}, [2]),
    (nn.GRU, {"bidirectional": True}, [3]),
    (nn.RNN, {"nonlinearity": "relu"}, []),
    long(nn.LSTM, {"proj_size": 7, "num_layers": 2, "dtype": torch.float64}, [1]),
    long(nn.GRU, {"num_layers": 3, "bias": False, "batch_first": True}, []),
    long(nn.RNN, {"num_layers": 2, "bidirectional": True}, [17]),
]


@pytest.mark.parametrize(("kind", "options", "batch"), LAYERS)
def test_inference(kind, options, batch):
    module = kind(FEATURES, HIDDEN, **options)
    with torch.no_grad():
        check(calling(module), lambda: arguments_for(module, 6, *batch))


@pytest.mark.parametrize(("kind", "options", "batch"), LAYERS)
def test_training(kind, options, batch):
    module = kind(FEATURES, HIDDEN, **options)
    check_training(compiled(calling(module)), module, arguments_for(module, 6, *batch))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_one_compilation_serves_every_length_and_batch(mode):
    module = nn.GRU(FEATURES, HIDDEN, bidirectional=True)
    run = compiled(calling(module), dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True), mode():
        for time, batch in (6, 3), (2, 2), (41, 7):
            arguments = arguments_for(module, time, batch)
            if torch.is_grad_enabled():
                check_training(run, module, arguments)
            else:
                assert_close(run(*arguments), module(*arguments))


def test_only_the_last_state_may_be_wanted():
    module = nn.LSTM(FEATURES, HIDDEN)
    x = torch.randn(1, 2, FEATURES)

    def last(x):
        return module(x)[1][0]

    assert_close(with_gradients(compiled(last), module, [x]), with_gradients(last, module, [x]))


def test_weights_in_training_are_packed_before_the_loop():
    module = nn.RNN(FEATURES, HIDDEN)
    arguments = arguments_for(module, 6, 3)
    kernels = launched(with_gradients, compiled(calling(module)), module, arguments)
    assert "packed_matmul" in kernels


def test_dropout_acts_between_layers_and_only_in_training():
    module = nn.RNN(64, 64, 2, nonlinearity="relu", bias=False, dropout=0.25)
    with torch.no_grad():
        for name, it in module.named_parameters():
            it.copy_(torch.eye(64) * ("ih" in name))
    run = compiled(lambda x: module(x)[0])
    x = torch.ones(8, 8, 64, requires_grad=True)
    y = run(x)
    assert_close(y.unique(), torch.tensor([0, 4 / 3]))
    assert 0.2 < (y == 0).float().mean() < 0.3
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    module.eval()
    assert_close(run(x), x)


def test_bfloat16():
    module = nn.LSTM(FEATURES, HIDDEN, bidirectional=True, dtype=torch.bfloat16)
    exact = copy.deepcopy(module).float()
    x = torch.randn(6, 3, FEATURES, dtype=torch.bfloat16)
    found = with_gradients(compiled(calling(module)), module, [x])
    for actual, expected in zip(found, with_gradients(exact, exact, [x.float()]), strict=True):
        assert actual.dtype == torch.bfloat16
        assert error_of(actual.detach(), expected.detach()) < 0.02


@pytest.mark.parametrize(
    "make", [nn.GRU, long(nn.RNN), long(lambda *it: nn.LSTM(*it, proj_size=7))]
)
def test_autocast(make):
    module = make(FEATURES, HIDDEN)
    x = torch.randn(6, 3, FEATURES)
    runs = map(torch.autocast("cpu"), (compiled(calling(module)), calling(module)))
    for actual, expected in zip(*(with_gradients(it, module, [x]) for it in runs), strict=True):
        assert actual.dtype == expected.dtype
        assert error_of(actual.detach(), expected.detach()) < 0.02


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [({"freeze": True}, 0, 1e-5), ({"precision": "int8"}, 1e-4, 0.03)],
)
def test_frozen_weights(options, least, most):
    module = nn.LSTM(FEATURES, 128, bidirectional=True)  # Only the loop's weights are quantised.
    run = compiled(lambda x: module(x)[0], **options)
    x = torch.randn(6, 3, FEATURES)
    with torch.no_grad():
        for _ in range(2):
            assert least <= error_of(run(x), module(x)[0]) < most
            module.weight_hh_l0_reverse.neg_()


@pytest.mark.parametrize("refused", ["recur", "recur_back"])
@pytest.mark.parametrize(
    ("kind", "options", "batch"), [LAYERS[1], long(*LAYERS[2]), long(*LAYERS[3])]
)
def test_either_pass_may_be_left_to_pytorch(refused, kind, options, batch):
    module = kind(FEATURES, HIDDEN, **options)
    asked = set()

    def lowers(node):
        asked.add(str(node.target))
        return str(node.target) != f"tilestitch.{refused}.default"

    run = compiled(calling(module), fallback="allow", lower_operator=lowers)
    check_training(run, module, arguments_for(module, 4, *batch))
    assert f"tilestitch.{refused}.default" in asked


def test_other_back_ends_get_pytorchs_own_expansion():
    compiled(torch.neg)  # It loads the back end.
    calls = []

    def note(graph, _):
        calls.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    run = torch.compile(calling(nn.RNN(FEATURES, HIDDEN)), backend=aot_autograd(fw_compiler=note))
    with torch.no_grad():
        run(torch.randn(3, 2, FEATURES))
    assert calls.count("aten.tanh.default") == 3


def test_explain_tells_of_a_layer_that_dynamo_leaves_out():
    module = nn.GRU(FEATURES, HIDDEN)
    with torch._dynamo.config.patch(allow_rnn=False):
        explanation = tilestitch.explain(calling(module), torch.randn(3, 2, FEATURES))
    (only,) = explanation.breaks
    assert "torch._dynamo.config.allow_rnn = True" in only.reason
    assert only.origin.location.startswith(__file__)


def test_a_packed_sequence_is_left_to_pytorch():
    module = nn.LSTM(FEATURES, HIDDEN, bidirectional=True)

    def run(x, lengths):
        packed, last = module(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed)[0], last

    x = torch.randn(4, 3, FEATURES)
    ours = compiled(run, fullgraph=False)
    with torch.no_grad():
        for lengths in torch.tensor([[2, 4, 1], [1, 3, 3]]):
            assert_close(ours(x, lengths), run(x, lengths))
        assert tilestitch.explain(run, x, lengths).graph_breaks


def test_an_empty_sequence_is_refused():
    with pytest.raises(RuntimeError, match="sequence length to be larger than 0"):
        compiled(calling(nn.GRU(FEATURES, HIDDEN)))(torch.ones(0, 2, FEATURES))


@pytest.mark.parametrize("kind", [nn.LSTM, long(nn.GRU)])
def test_a_saved_program_takes_every_length_and_batch(tmp_path, kind):
    module = kind(FEATURES, HIDDEN, 2, bidirectional=True, batch_first=True)
    sizes = [{0: Dim("batch"), 1: Dim("time")}]
    path = tmp_path / "layers.tsg"
    tilestitch.export(module, (torch.randn(3, 6, FEATURES),), path, sizes)
    assert path.read_text().count("while_loop") == 4
    program = tilestitch.load(path)
    for x in torch.randn(1, 1, FEATURES), torch.randn(4, 23, FEATURES):
        assert_close([*map(torch.as_tensor, program(x))], tree_leaves(module(x)))
