import copy
import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import tilestitch
from tilestitch import _core
from tilestitch._torch.importing.decompositions import decompositions
from tilestitch._torch.importing.translation import translate
from tilestitch._torch.running.program import Program

aten = torch.ops.aten
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch needs a real GPU")


def compiled(fn, dynamic=None, **options):
    options = {"fallback": "error", **options}
    return torch.compile(fn, backend="tilestitch", dynamic=dynamic, options=options)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(50, 32), nn.LayerNorm(32)
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 50)

    def forward(self, ids):
        x = self.table(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(F.gelu(x + mixed.transpose(1, 2).flatten(2)))


@torch.no_grad()
def test_a_transformer_gives_eagers_answers_at_any_length(device):
    model = Block().to(device)
    fast = compiled(model, dynamic=True)
    for length in (19, 70):
        ids = torch.randint(50, (2, length), device=device)
        assert_close(fast(ids), model(ids))
    with pytest.raises(IndexError, match="index 50"):
        fast(ids * 0 + 50)
    assert_close(fast(ids), model(ids))


@torch.no_grad()
def test_a_loop_reads_frozen_weights_and_leaves_its_input_alone(device):
    layer = nn.Linear(8, 8).to(device)

    def repeat(x):
        start = torch.zeros((), dtype=torch.int64, device=device), x
        return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, layer(y) + y), start)[1]

    x = torch.randn(2, 8, device=device)
    result = compiled(repeat, freeze=True)(x)
    for _ in range(3):
        x = layer(x) + x
    assert_close(result, x)


@torch.no_grad()
def test_a_frozen_network_in_bfloat16_is_as_near_the_truth_as_eager(device):
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 24, 3, padding=1)
    model = nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(600, 10))
    model = model.to(device, torch.bfloat16).eval()
    x = torch.randn(2, 3, 12, 12, device=device, dtype=torch.bfloat16)
    truth = copy.deepcopy(model).double()(x.double())
    ours = compiled(model, freeze=True)(x)
    assert (ours - truth).abs().mean() <= 2 * (model(x) - truth).abs().mean()


def test_a_convolution_copies_no_windows_and_rounds_in_its_epilogue(device):
    def fn(x, weight):
        return F.conv2d(F.conv2d(x, weight, padding=1).relu(), weight, padding=1)

    shapes = (2, 16, 9, 9), (16, 16, 3, 3)
    arguments = [torch.randint(-1, 2, it, device=device).half() for it in shapes]
    kernels = tilestitch.explain(fn, *arguments).kernels
    products = [it.summary for it in kernels if it.summary.startswith("matmul")]
    assert products
    assert all(it.startswith("matmul [162, 16] depth 144, cast") for it in products)
    assert_close(compiled(fn)(*arguments), fn(*arguments))


def test_gradients_are_eagers(device):
    model = nn.Sequential(nn.Embedding(9, 16), nn.Conv1d(5, 8, 3), nn.LayerNorm(14)).to(device)
    ids = torch.randint(9, (4, 5), device=device)
    gradients = [
        torch.autograd.grad(it(ids).sin().sum(), list(model.parameters()))
        for it in (compiled(model), model)
    ]
    assert_close(*gradients)


def test_pytorch_runs_what_is_not_lowered_between_kernels(device):
    def fn(x, total):
        total += torch.special.airy_ai(x * 2).sum(0)
        return total.t() + 1

    x = torch.rand(4, 3, 5, device=device)
    ours, theirs = torch.zeros(3, 5, device=device), torch.zeros(3, 5, device=device)
    assert_close((compiled(fn, fallback="allow")(x, ours), ours), (fn(x, theirs), theirs))


def test_a_result_and_its_view_share_their_memory(device):
    whole, row = compiled(lambda x: (y := x + 1, y[1]))(torch.zeros(2, 3, device=device))
    row += 1
    assert whole.tolist() == [[1, 1, 1], [2, 2, 2]]


def test_the_source_is_cuda(device):
    report = tilestitch.explain(lambda x: x.softmax(0), torch.ones(8, device=device))
    assert "__global__" in report.kernels[0].source


def translated_for_cuda(fn, *arguments):
    """Traces with tensors that only claim to be on a GPU."""
    with FakeTensorMode():
        fakes = [torch.empty(it.shape, dtype=it.dtype, device="cuda:0") for it in arguments]
        module = make_fx(fn, decompositions())(*fakes)
    translation = translate(module, (), {})
    assert translation.gpu == 0
    return translation


def run_on_host_tensors(translation, *arguments):
    settings = _core.Settings({"target": "cuda", "fallback": "error"})
    return Program(dataclasses.replace(translation, gpu=None), settings, None).call([*arguments])


@pytest.mark.parametrize(
    "attend",
    [
        lambda *qkv: aten._scaled_dot_product_flash_attention(*qkv, 0.0, True),
        lambda *qkv: aten._scaled_dot_product_efficient_attention(*qkv, None, False, 0.0, True),
        lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, False, 0.0, True),
    ],
)
def test_each_of_pytorchs_attention_kernels_for_cuda_is_lowered(attend):
    qkv = torch.randn(3, 1, 2, 24, 16, dtype=torch.float16).unbind()
    translation = translated_for_cuda(lambda q, k, v: (attend(q, k, v)[0],), *qkv)
    expected = F.scaled_dot_product_attention(*(it.double() for it in qkv), is_causal=True)
    (actual,) = run_on_host_tensors(translation, *qkv)
    torch.testing.assert_close(actual.double(), expected, rtol=2**-10, atol=2**-10)


def test_a_result_that_eager_has_on_the_cpu_is_moved_there():
    translation = translated_for_cuda(lambda x: (x + 1, (x * 2).cpu()), torch.ones(3))
    assert [type(it).__name__ for it in translation.outputs.items] == ["Operand", "OnCpu"]


@needs_gpu
def test_tensors_of_both_devices_mix_as_in_eager():
    def fn(x, scale, small):
        return x * scale + small.cuda(), x.sum().cpu() + small

    arguments = torch.randn(5, device="cuda"), torch.tensor(3.0), torch.randn(5)
    assert_close(compiled(fn)(*arguments), fn(*arguments))


@needs_gpu
def test_work_goes_to_the_current_stream():
    fast, side = compiled(lambda x: x * 2 + 1), torch.cuda.Stream()
    with torch.cuda.stream(side):
        fast(x := torch.zeros(1 << 20, device="cuda"))
        torch.cuda._sleep(100_000_000)
        assert fast(x.fill_(3)).eq(7).all()


@needs_gpu
@torch.no_grad()
def test_calls_are_replayed_by_our_graphs_and_within_pytorchs():
    model = Block().cuda()
    fast = torch.compile(model, backend="tilestitch", mode="reduce-overhead")
    ids = torch.zeros(2, 16, dtype=torch.int64, device="cuda")
    for _ in range(5):
        assert_close(fast(ids.random_(50)), model(ids))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = fast(ids)
    ids.random_(50)
    graph.replay()
    assert_close(result, model(ids))
