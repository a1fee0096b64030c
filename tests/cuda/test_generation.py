"""Generating text on a GPU."""

from itertools import islice

import pytest
import torch

import tilestitch

ONE, SEVERAL = [[5, 6, 7]], [[5, 6, 7], [3]]


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.fixture(scope="module")
def model():
    """Its products are large enough to be quantised."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=96, num_hidden_layers=1, initializer_range=0.2, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("generator") / "chat.tsg"
    tilestitch.export_generator(model, path, 16)
    return path


@torch.no_grad()
def test_replayed_tokens_are_eagers(model, path):
    """It needs neither the simulator nor kernels for the CPU."""
    expected = [*ONE[0]]
    for _ in range(7):
        expected.append(int(model(torch.tensor([expected])).logits[0, -1].argmax()))
    steps = tilestitch.load_generator(path, target="cuda").generate(ONE, 7, stop=[])
    assert [token for (token,) in steps] == expected[3:]


def launches_of_step(steps, counters):
    before = counters()
    next(steps)
    after = counters()
    kernels = after.kernel_launches - before.kernel_launches
    return after.graph_launches - before.graph_launches, kernels


@pytest.mark.parametrize(
    ("precision", "prompts"),
    [
        ("full", SEVERAL),
        ("int4", ONE),
        *(long(it, ONE) for it in ("full", "high", "bf16", "int8")),
        *(long(it, SEVERAL) for it in ("high", "bf16", "int8", "int4")),
    ],
)
def test_each_token_is_one_graph_and_is_the_hosts(path, precision, prompts, counters):
    host, gpu = (
        tilestitch.load_generator(path, target=it, precision=precision) for it in ("host", "cuda")
    )
    chat = gpu.conversation()
    steps = chat.generate(prompts, 7, stop=[])
    # The prompts give the first token. The second is launched plainly, and the third is captured.
    list(islice(steps, 3))
    assert [launches_of_step(steps, counters) for _ in range(4)] == [(1, 0)] * 4
    expected = host.conversation()
    list(expected.generate(prompts, 7, stop=[]))
    assert chat.tokens == expected.tokens


def test_graphs_can_be_turned_off(path, counters):
    generator = tilestitch.load_generator(path, target="cuda", precision="int4", cuda_graphs=False)
    steps = generator.generate(ONE, 4, stop=[])
    list(islice(steps, 3))
    graphs, kernels = launches_of_step(steps, counters)
    assert graphs == 0
    assert kernels > 1
