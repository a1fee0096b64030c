"""Mixtures of experts: products that read only the matrices that their rows choose."""

import platform

import pytest
import torch
import transformers
from helpers import assert_close, check, compiled, error_of, long, whole_numbers
from torch import nn
from torch.export import Dim

import tilestitch

EXPERTS, DEPTH, COLUMNS = 8, 128, 200
ERRORS = {"full": 1e-6, "high": 1e-4, "bf16": 6e-3, "int8": 0.02, "int4": 0.12}


class Experts(nn.Module):
    """One product, in each of the ways in which models spell it."""

    def __init__(self, spelling, dtype=torch.float32):
        super().__init__()
        shape = (DEPTH, COLUMNS) if spelling == "rows" else (COLUMNS, DEPTH)
        self.weights = nn.Parameter(torch.randn(EXPERTS, *shape, dtype=dtype), requires_grad=False)
        self.spelling = spelling

    def forward(self, x, which):
        if self.spelling == "rows":
            return (x[:, None] @ self.weights[which])[:, 0]
        if self.spelling == "columns":
            return (self.weights[which] @ x[..., None])[..., 0]
        ends = (which[:, None] <= torch.arange(EXPERTS)).sum(0, dtype=torch.int32)
        return torch._grouped_mm(x, self.weights.mT, ends)


def routed_rows(count, spelling="grouped", dtype=torch.float32):
    which = torch.randint(EXPERTS, (count,))
    return torch.randn(count, DEPTH, dtype=dtype), (
        which.sort()[0] if spelling == "grouped" else which
    )


def profiled(run, *args):
    run(*args)  # The first call packs.
    with tilestitch.Profile() as profile:
        result = run(*args)
    return result, profile.kernels


def product_among(kernels):
    (product,) = [it for it in kernels if "routed" in it.name]
    return product


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("spelling", ["grouped", long("rows"), "columns"])
def test_a_token_reads_only_its_experts(spelling, freeze):
    experts, given = Experts(spelling), routed_rows(2, spelling)
    result, kernels = profiled(compiled(experts, freeze=freeze), *given)
    assert error_of(result, experts(*given)) < ERRORS["full"]
    chosen = 2 * experts.weights[0].nbytes
    assert chosen <= sum(it.bytes for it in kernels) < 1.05 * chosen


@pytest.mark.parametrize(
    ("spelling", "freeze"),
    [("grouped", True), ("columns", False), long("rows", True), long("grouped", False)],
)
def test_a_prompt_is_one_product(spelling, freeze):
    experts, rows = Experts(spelling), 301
    fast = compiled(experts, freeze=freeze)
    x, which = routed_rows(rows, spelling)
    # Some experts get no row, and one gets more than any block holds.
    for routes in (which, which // 4 * 3, torch.full_like(which, EXPERTS - 1)):
        result, kernels = profiled(fast, x, routes)
        assert error_of(result, experts(x, routes)) < ERRORS["full"]
    product = product_among(kernels)
    assert product.flops == 2 * rows * DEPTH * COLUMNS
    in_whole_panels = 1.3 * experts.weights.nbytes
    assert product.bytes < in_whole_panels + x.nbytes + result.nbytes
    # The others sort the rows, and put the results back.
    assert all(it.bytes < 2.1 * result.nbytes for it in kernels if it is not product)


@pytest.mark.parametrize(
    ("precision", "bits", "rows", "target"),
    [
        long("bf16", 16, 2, None),
        ("bf16", 16, 70, None),
        long("int8", 8, 2, None),
        ("int8", 8, 70, None),
        ("int4", 4.5, 2, None),
        long("int4", 4.5, 70, None),
        long("int8", 8, 70, "x86-64-v3"),
        long("int4", 4.5, 3, "x86-64-v3"),
        long("high", 32, 70, "x86-64~amx-bf16~amx-int8"),
        long("bf16", 16, 70, "x86-64~amx-bf16~amx-int8"),
        long("int8", 8, 70, "x86-64~amx-bf16~amx-int8"),
    ],
)
def test_experts_are_made_small_once(precision, bits, rows, target):
    if target and platform.machine() != "x86_64":
        pytest.skip("the target is for x86")
    experts, given = Experts("grouped"), routed_rows(rows)
    fast = compiled(experts, freeze=True, precision=precision, target=target)
    result, kernels = profiled(fast, *given)
    assert ERRORS["full"] < error_of(result, experts(*given)) < ERRORS[precision]
    read = min(rows, EXPERTS) * DEPTH * COLUMNS * bits / 8
    assert read <= sum(it.bytes for it in kernels) < 1.2 * read + 5 * result.nbytes


@pytest.mark.parametrize("dtype", [torch.bfloat16, long(torch.float16)])
@pytest.mark.parametrize("freeze", [False, long(True)])
def test_16_bit_experts_are_read_as_they_are(dtype, freeze):
    experts, given = Experts("grouped", dtype), routed_rows(40, dtype=dtype)
    result, kernels = profiled(compiled(experts, freeze=freeze), *given)
    assert error_of(result, experts(*given)) < 1e-3
    assert sum(it.bytes for it in kernels) < 1.5 * experts.weights.nbytes


def test_blocks_of_rows_can_share_a_matrix():
    def arguments():
        return whole_numbers(2, 3, 5, 40), whole_numbers(4, 40, 24), torch.randint(-4, 4, (2, 3))

    with tilestitch.Profile() as profile:
        check(lambda x, table, which: x @ table[which], arguments, exact=True)
    assert "routed among 4" in product_among(profile.kernels).name


@pytest.mark.parametrize(
    "take",
    [lambda table, i: table[i][:, :, 3:], lambda table, i: table[:, i].transpose(0, 1)],
)
def test_other_lookups_are_left_as_they_are(take):
    def arguments():
        return whole_numbers(5, 1, 32), whole_numbers(32, 32, 32), torch.randint(32, (5,))

    check(lambda x, table, i: x @ take(table, i), arguments, exact=True)


@pytest.mark.parametrize("rows", [2, 9])
def test_a_bad_expert_is_an_error(rows):
    x, which = routed_rows(rows, "rows")
    which[1] = EXPERTS
    with pytest.raises(IndexError, match="index 8 is out of bounds"):
        compiled(Experts("rows"), freeze=True)(x, which)


def test_rows_after_the_last_group_are_zeros():
    x, table = whole_numbers(9, 32), whole_numbers(3, 32, 16)
    ends = torch.tensor([4, 4, 7], dtype=torch.int32)
    expected = torch.cat([x[:4] @ table[0], x[4:7] @ table[2], torch.zeros(2, 16)])
    assert_close(compiled(torch._grouped_mm)(x, table, ends), expected, exact=True)


@pytest.mark.long
def test_the_product_is_tuned():
    experts, given = Experts("grouped"), routed_rows(2000)
    before = tilestitch.stats()["configs_measured"]
    assert error_of(compiled(experts, freeze=True, tune="quick")(*given), experts(*given)) < 1e-6
    assert tilestitch.stats()["configs_measured"] > before


@pytest.mark.parametrize("axis", [long(0), 1, long(2)])
def test_experts_can_be_sharded(axis):
    experts, (x, which) = Experts("grouped"), routed_rows(30)
    mesh = tilestitch.Mesh((2,), ("tp",))
    placements = {"weights": tilestitch.Shard(axis)}
    expected = experts(x, which)
    sharded = tilestitch.distribute_module(experts, mesh, placements, freeze=True)
    result, kernels = profiled(sharded, x, which)
    assert error_of(torch.from_numpy(result.full()), expected) < ERRORS["full"]
    assert any("routed" in it.name for it in kernels)


@pytest.mark.long
def test_gradients_reach_the_chosen_experts():
    experts, (x, which) = Experts("columns").requires_grad_(), routed_rows(30, "columns")
    ours, theirs = (
        torch.autograd.grad(it(x, which).square().sum(), experts.weights)[0]
        for it in (compiled(experts), experts)
    )
    assert error_of(ours, theirs) < 1e-5


@pytest.mark.parametrize(("bins", "low", "high"), [(60, 0, 59), (7, -1.3, 2.1)])
def test_histograms(bins, low, high):
    def arguments():
        odd = torch.tensor([low, high, torch.nan, torch.inf, -torch.inf])
        return (torch.cat([torch.arange(-2.0, 62), torch.linspace(low, high, 50), odd]),)

    check(lambda x: torch.histc(x, bins, low, high), arguments, exact=True)


@pytest.mark.parametrize(
    ("spelling", "precision", "bits"),
    [("grouped", "int4", 4.5), long("rows", "int8", 8), long("columns", "bf16", 16)],
)
def test_experts_are_stored_small(spelling, precision, bits, tmp_path):
    experts, (x, which) = Experts(spelling), routed_rows(20, spelling)
    rows = {0: Dim("rows")}
    tilestitch.export(experts, (x, which), tmp_path / "a.tsg", dynamic_shapes=(rows, rows))
    samples = [(x.numpy(), which.numpy())]
    tilestitch.quantize(
        tmp_path / "a.tsg", tmp_path / "small.tsg", precision=precision, samples=samples
    )
    size = experts.weights.numel() * bits / 8
    assert sum(it.stat().st_size for it in tmp_path.glob("small*")) < 1.15 * size
    (result,), kernels = profiled(tilestitch.load(tmp_path / "small.tsg"), x[:2], which[:2])
    assert error_of(torch.from_numpy(result), experts(x[:2], which[:2])) < ERRORS[precision]
    assert product_among(kernels).bytes < 0.35 * size


def mixture(kind, implementation, **changes):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2} | changes
    more = {
        "Mixtral": {"num_local_experts": 8},
        "Olmoe": {"num_experts": 12, "num_experts_per_tok": 3, "eos_token_id": 1},
        "Qwen2Moe": {
            "num_experts": 6,
            "moe_intermediate_size": 48,
            "shared_expert_intermediate_size": 32,
        },
        "Qwen3Moe": {"num_experts": 16, "moe_intermediate_size": 48},
        "GptOss": {"num_local_experts": 8, "head_dim": 32},
    }
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=50, num_hidden_layers=1, num_key_value_heads=1, **sizes, **more[kind]
    )
    config.use_cache, config.initializer_range = False, 0.2
    model = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation=implementation
    )
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("kind", "implementation"),
    [
        *[("Mixtral", it) for it in (None, "batched_mm")],
        *[(it, None) for it in ("Olmoe", "Qwen2Moe", "Qwen3Moe", "GptOss")],
    ],
)
@pytest.mark.long
def test_a_model_compiles_as_it_comes(kind, implementation):
    model, ids = mixture(kind, implementation), torch.randint(50, (2, 9))
    result, kernels = profiled(compiled(model, freeze=True), ids)
    assert error_of(result.logits, model(ids).logits) < 1e-5
    assert sum("routed" in it.name for it in kernels) == 2


@pytest.mark.parametrize(
    ("kind", "implementation"),
    [("Mixtral", None), long("Mixtral", "batched_mm"), long("Qwen2Moe", None)],
)
def test_a_model_exports_for_any_batch_and_length(kind, implementation, tmp_path):
    model, path = mixture(kind, implementation), tmp_path / "model.tsg"
    sizes = {0: Dim("batch", max=64), 1: Dim("length", max=512)}
    tilestitch.export(model, (torch.randint(50, (2, 9)),), path, dynamic_shapes=(sizes,))
    program = tilestitch.load(path)
    for shape in [(3, 40), (1, 1)]:
        ids = torch.randint(50, shape)
        (logits,), kernels = profiled(program, ids.numpy())
        assert error_of(torch.from_numpy(logits), model(ids).logits) < 1e-5
    table = model.model.layers[0].mlp.experts.gate_up_proj
    largest = max(it.bytes for it in kernels if "routed" in it.name)
    assert largest < 1.1 * model.config.num_experts_per_tok * table[0].nbytes


@pytest.mark.long
@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.bfloat16, "full"), (torch.float32, "int8")]
)
def test_a_models_experts_take_fewer_bits(dtype, precision):
    model = mixture("Mixtral", None, hidden_size=128, intermediate_size=128).to(dtype)
    experts = model.model.layers[0].mlp.experts
    fast = compiled(experts, dynamic=True, freeze=True, precision=precision)
    for tokens in (1, 50):
        weights, chosen = torch.rand(tokens, 8).topk(2)
        given = (torch.randn(tokens, 128, dtype=dtype), chosen, weights)
        result, kernels = profiled(fast, *given)
        assert error_of(result, experts(*given)) < 0.03
        products = [it.name for it in kernels if "routed" in it.name]
        assert ["in int8" in it for it in products] == [precision == "int8"] * 2
