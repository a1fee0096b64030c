"""ONNX files as users have them, good and bad, wherever a saved program goes."""

import pickle
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, check, floats, model_of, reference, saved

import tilestitch

MLP = """m (float[batch, 64] x) => (y) {
    hidden = Gemm<transB=1>(x, up, bias)
    active = Relu(hidden)
    y = MatMul(active, down)
}"""


def mlp():
    return model_of(MLP, up=floats(256, 64), bias=floats(256), down=floats(256, 128))


def command(words, status=0):
    done = subprocess.run(["tilestitch", *words.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(mlp(), tmp_path)


def refusal(model):
    with pytest.raises(tilestitch.UserError) as error:
        tilestitch.load(saved(model, Path(), "bad.onnx"))
    return str(error.value)


X = floats(5, 64)


def test_a_warmed_model_compiles_nothing():
    Path("all.toml").write_text('version = 1\n[[graph]]\npath = "model.onnx"\ndims.batch = [1, 64]')
    assert "2 plan(s) warmed" in command("warm all.toml --cache-dir warmed")
    program = tilestitch.load("model.onnx", cache_dir="warmed", compile="error")
    assert_same([program(x=X)["y"]], reference("model.onnx", X))
    assert_same(pickle.loads(pickle.dumps(program))(X), program(X), tolerance=0)


def test_run_and_explain():
    np.save("x", X)
    command("run model.onnx --input x.npy --output y.npy")
    assert_same([np.load("y.npy")], reference("model.onnx", X))
    assert "returns y: f32[batch, 128]" in command("explain model.onnx --dim batch=3")
    assert "that is the program's graph" in command("run model.onnx --json model.onnx", 1)


def test_convert_writes_a_saved_program():
    command("convert model.onnx model.tsg")
    assert Path("model.tsg").read_text().startswith("tilestitch graph 1\n")
    assert_same(tilestitch.load("model.tsg")(X), tilestitch.load("model.onnx")(X), tolerance=0)
    assert "which is the original" in command("convert model.onnx model.onnx", 1)
    assert "should end in .tsg" in command("convert model.onnx other.onnx", 1)
    assert "is a saved program already" in command("convert model.tsg other.tsg", 1)


def test_convert_spares_a_checkpoint_beside_the_model():
    Path("model.safetensors").write_text("a model hub's")
    assert "belongs to something else" in command("convert model.onnx model.tsg", 1)


def test_quantize_and_precision():
    report = tilestitch.quantize("model.onnx", "small.tsg", samples=[(X,)])
    assert 0 < report.error < 0.02
    assert Path("small.safetensors").stat().st_size < Path("model.onnx").stat().st_size / 3
    for program in (tilestitch.load("small.tsg"), tilestitch.load("model.onnx", precision="int8")):
        assert_same(program(X), reference("model.onnx", X), tolerance=0.03)


def test_it_loads_onto_a_mesh():
    placements = {
        "up": tilestitch.Shard(0),
        "bias": tilestitch.Shard(0),
        "down": tilestitch.Shard(0),
    }
    program = tilestitch.load_sharded("model.onnx", tilestitch.Mesh(2), placements)
    assert_same([program(X)["y"].full()], reference("model.onnx", X))


def with_external_data(folder, location="weights.bin"):
    Path(folder).mkdir(exist_ok=True)
    path = Path(folder, "model.onnx")
    onnx.save(mlp(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    return saved(model, Path(folder))


def test_external_data_is_read_through_the_links_of_a_model_hub():
    with_external_data("blobs")
    Path("snapshot").mkdir()
    Path("blobs/weights.bin").rename("blobs/f00d")
    Path("snapshot/weights.bin").symlink_to("../blobs/f00d")
    Path("snapshot/model.onnx").symlink_to("../blobs/model.onnx")
    assert_same(tilestitch.load("snapshot/model.onnx")(X), reference("model.onnx", X))
    assert "the program's weights" in command("run snapshot/model.onnx --json blobs/f00d", 1)


def test_external_data_may_lie_past_four_gigabytes():
    model = onnx.load(with_external_data("big"), load_external_data=False)
    data = Path("big/weights.bin").read_bytes()
    with open("big/weights.bin", "wb") as file:  # The gap takes no room on the disk.
        file.seek(5 << 30)
        file.write(data)
    for tensor in model.graph.initializer:
        offset = next(it for it in tensor.external_data if it.key == "offset")
        offset.value = str(int(offset.value) + (5 << 30))
    assert_same(tilestitch.load(saved(model, Path("big")))(X), reference("model.onnx", X))


@pytest.mark.parametrize("location", ["../other/weights.bin", "{}/other/weights.bin", "link"])
def test_external_data_may_not_lie_outside_the_folder(location, tmp_path):
    with_external_data("other")
    path = with_external_data("own", location.format(tmp_path))
    Path("own/link").symlink_to("../other/weights.bin")
    with pytest.raises(tilestitch.UserError, match="lies outside the model's folder"):
        tilestitch.load(path)


def test_missing_or_short_external_data_is_named():
    path = with_external_data("own")
    Path("own/weights.bin").write_bytes(b"short")
    assert re.search("'up': it lies beyond the end of .*weights.bin", command(f"run {path}", 1))
    Path("own/weights.bin").unlink()
    assert "weights.bin' is missing" in command(f"run {path}", 1)


def test_all_that_is_missing_is_in_one_message():
    model = model_of(
        """m (float[2] x, string[2] words, bool c) => (y) {
            [first] a = local.Frobnicate(x)
            [second] b = Relu<leak=0.5>(a)
            y = If(c) <
                then_branch = t () => (u) { [inner] u = StringNormalizer(words) },
                else_branch = e () => (v) { v = local.Frobnicate(b) }
            >
        }"""
    )
    assert refusal(model).splitlines()[1:] == [
        "  the attribute 'leak' of Relu: node 'second' (Relu)",
        "  the operator StringNormalizer: node 'inner' (StringNormalizer)",
        "  the operator local.Frobnicate: node 'first' (local.Frobnicate), "
        "the node of 'v' (local.Frobnicate)",
        "  the type string: the input 'words'",
    ]


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("{ y = Relu(x) }", 99, "opset 99: the newest is"),
        ("{ y = Relu(nothing) }", 21, "nothing defines 'nothing'"),
        ("{ y = Add(x, z) z = Relu(y) }", 21, "the graph has a cycle"),
        ("{ y = Relu(x) y = Abs(x) }", 21, "'y' is defined twice"),
        ("{ y = Relu(x, x) }", 21, "its input 1, 'x', is not supported"),
        ("{ y = MatMul(x, x) }", 21, "the inner sizes 3 and 2 differ"),
        ("{ y = Softmax<axis=2>(x) }", 21, "there is no axis 2"),
        ('{ y = local.f(x) } <domain: "local"> f (a) => (b) { b = local.f(a) }', 21, "nesting"),
    ],
)
def test_a_wrong_graph_is_refused_with_its_cause(text, opset, message):
    assert message in refusal(model_of(f"m (float[2, 3] x) => (y) {text}", opset))


def test_an_input_beyond_the_limits_is_refused():
    model = model_of(f"m (float[{2**63 - 1}] x) => (y) {{ y = NonZero(x) }}")
    assert "elements in a tensor is exceeded" in refusal(model)


def test_a_damaged_file_is_refused_with_its_cause():
    whole = Path("model.onnx").read_bytes()
    short = mlp()
    short.graph.initializer[0].raw_data = b"1234"
    for content, message in [
        (whole[: len(whole) // 2], "cut short"),
        (b"", "it is empty, not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\xff" * 64, "it is damaged"),
        (short.SerializeToString(), "'up': it has 4 bytes, but float[256, 64] takes 65536"),
    ]:
        Path("bad.onnx").write_bytes(content)
        assert message in command("run bad.onnx", 1)


def test_files_that_stray_from_the_specification_as_exporters_do(tmp_path):
    model = mlp()
    nodes = list(model.graph.node)
    model.graph.ClearField("node")
    model.graph.node.extend(reversed(nodes))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", 1, [256]))
    model.graph.initializer[1].CopyFrom(onnx.helper.make_tensor("bias", 1, [256], floats(256)))
    program = tilestitch.load(saved(model, tmp_path, "no_ending"))
    assert_same(program(X), reference("model.onnx", X))


def test_functions_take_their_callers_attributes(tmp_path):
    model = model_of(
        """m (float[n] x) => (y) { a = local.twice<slope=0.25>(x) y = local.twice(a) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        twice <slope: float = 2.0> (a) => (c) {
            b = local.once<by: float = @slope>(a) c = Add(b, b)
        }
        <domain: "local", opset_import: ["" : 21]>
        once <by> (a) => (b) { b = LeakyRelu<alpha: float = @by>(a) }"""
    )
    results = tilestitch.load(saved(model, tmp_path))(np.array([-1, 3], "f4"))
    assert results["y"].tolist() == [-2, 12]


def test_names_stay_text(tmp_path):
    odd = 'a "b"\n*/ \\ %0 é'
    model = model_of("m (float[n, 4] x) => (y) { y = Mul(x, w) }", w=floats(4))
    node = model.graph.node[0]
    node.name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = odd
    node.input[0] = model.graph.input[0].name = f"x{odd}"
    node.input[1] = model.graph.initializer[0].name = f"w{odd}"
    node.output[0] = model.graph.output[0].name = f"y{odd}"
    expected = check(model, tmp_path, [floats(3, 4)])(floats(3, 4))
    command("convert model.onnx odd.tsg")
    assert_same([tilestitch.load("odd.tsg")(**{f"x{odd}": floats(3, 4)})[f"y{odd}"]], expected)


def test_random_numbers_differ_between_nodes_and_calls(tmp_path):
    text = "m (float[n] x) => (a, b) { a = RandomNormalLike<scale=3.0>(x) b = RandomNormalLike(x) }"
    program = tilestitch.load(saved(model_of(text), tmp_path))
    (a, b), (again, _) = program(floats(20000)), program(floats(20000))
    np.testing.assert_allclose(np.cov([a, b, again]), np.diag([9, 1, 9]), atol=0.4)
