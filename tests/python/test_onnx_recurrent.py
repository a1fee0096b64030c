"""RNN, GRU and LSTM."""

import numpy as np
import onnx
import pytest
import torch
from onnx_models import assert_same, check, floats, model_of, reference, saved

import tilestitch

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES, HIDDEN = 5, 19


def weights_of(op, directions):
    width = GATES[op] * HIDDEN
    return {
        "w": floats(directions, width, FEATURES) / 2,
        "r": floats(directions, width, HIDDEN) / 5,
        "b": floats(directions, 2 * width) / 2,
        "p": floats(directions, 3 * HIDDEN) / 2,
    }


def with_everything(op, direction, attributes="", layout=0):
    """It takes the sequence, its lengths and the first state."""
    directions = 2 if direction == "bidirectional" else 1
    state = f"batch, {directions}" if layout else f"{directions}, batch"
    is_lstm = op == "LSTM"
    return model_of(
        f"""g (float[{"batch, time" if layout else "time, batch"}, {FEATURES}] x, int32[batch] n,
               float[{state}, {HIDDEN}] h) => (y, last {", memory" * is_lstm}) {{
            c = Neg(h)
            y, last {", memory" * is_lstm} = {op}<hidden_size = {HIDDEN}, layout = {layout},
                direction = "{direction}" {attributes}>(x, w, r, b, n, h {", c, p" * is_lstm})
        }}""",
        **weights_of(op, directions),
    )


def inputs_for(directions, time, *lengths):
    batch = len(lengths)
    return floats(time, batch, FEATURES), np.int32(lengths), floats(directions, batch, HIDDEN)


@pytest.mark.parametrize(
    ("op", "direction", "attributes"),
    [
        ("LSTM", "bidirectional", ", clip = 1.5"),
        ("LSTM", "forward", ', input_forget = 1, activations = ["HardSigmoid", "Elu", "Softsign"]'),
        ("GRU", "reverse", ", clip = 1.5"),
        (
            "GRU",
            "bidirectional",
            """, linear_before_reset = 1, activation_alpha = [0.3, 0.1, 0.7],
            activation_beta = [0.4, 1.2],
            activations = ["HardSigmoid", "LeakyRelu", "Sigmoid", "ScaledTanh"]""",
        ),
        ("RNN", "bidirectional", ', activations = ["Relu", "Softplus"]'),
    ],
)
def test_every_input_and_attribute(tmp_path, op, direction, attributes):
    directions = 2 if direction == "bidirectional" else 1
    calls = inputs_for(directions, 6, 6, 2, 0, 5), inputs_for(directions, 1, 1)
    check(with_everything(op, direction, attributes), tmp_path, *calls)


def test_the_batch_may_come_first(tmp_path):
    x, lengths, state = inputs_for(2, 5, 3, 5, 1)
    usual = saved(with_everything("GRU", "bidirectional"), tmp_path, "usual.onnx")
    y, last = reference(usual, x, lengths, state)
    path = saved(with_everything("GRU", "bidirectional", layout=1), tmp_path)
    results = tilestitch.load(path, tune="off")(x.swapaxes(0, 1), lengths, state.swapaxes(0, 1))
    assert_same(results, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


def test_weights_may_be_arguments_and_the_sequence_unwanted(tmp_path):
    model = model_of(
        f"""g (float[time, 1, {FEATURES}] x, float[1, 57, {FEATURES}] w, float[1, 57, {HIDDEN}] r)
            => (last) {{ "", last = GRU<hidden_size = {HIDDEN}>(x, w, r) }}"""
    )
    weights = weights_of("GRU", 1)
    check(model, tmp_path, (floats(4, 1, FEATURES), weights["w"], weights["r"]))


@pytest.mark.filterwarnings("ignore")
def test_one_plan_serves_an_exported_lstm_at_every_size(tmp_path):
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(8, 24, 2, bidirectional=True, batch_first=True)
    path = tmp_path / "lstm.onnx"
    axes = {"x": {0: "batch", 1: "time"}}
    torch.onnx.export(
        lstm, (torch.ones(1, 3, 8),), path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    program = check(onnx.load(path), tmp_path, (floats(3, 7, 8),))
    before = tilestitch.stats()
    for x in floats(1, 1, 8), floats(9, 40, 8):
        assert_same(program(x), reference(path, x))
    assert tilestitch.stats() == before


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_must_be_within_the_sequence(tmp_path, length):
    program = tilestitch.load(saved(with_everything("RNN", "forward"), tmp_path), tune="off")
    with pytest.raises(tilestitch.UserError, match="sequence_lens is negative, or longer"):
        program(*inputs_for(1, 3, 2, length))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('LSTM<activations = ["Tanh"]>(x, w, r)', r"needs 3 activation\(s\), but has 1"),
        ('LSTM<activations = ["Tanh", "Tanh", "Gelu"]>(x, w, r)', "'Gelu' must be one of"),
        ('LSTM<direction = "bidirectional">(x, w, r)', "the sizes 1 and 2 differ"),
        ("LSTM<hidden_size = 0>(x, w, r)", "the sizes 19 and 0 differ"),
        ("LSTM<clip = -1.0>(x, w, r)", "'clip' must be positive"),
        ("LSTM(x, w, b)", "must have at least 3 axes"),
        ("GRU(x, w, r)", "the sizes 76 and 57 differ"),
    ],
)
def test_malformed_nodes_are_refused(tmp_path, node, message):
    model = model_of(f"g (float[2, 1, 5] x) => (y) {{ y = {node} }}", **weights_of("LSTM", 1))
    with pytest.raises(tilestitch.UserError, match=message):
        tilestitch.load(saved(model, tmp_path), tune="off")
