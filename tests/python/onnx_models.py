"""Makes small ONNX files for tests, and compares what they give with ONNX Runtime's answers."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import tilestitch


def model_of(text, opset=21, **weights):
    """`text` is a graph in ONNX's text syntax, which may be followed by functions."""
    opsets = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def saved(model, folder, name="model.onnx"):
    path = folder / name
    path.write_bytes(model.SerializeToString())
    return path


def reference(path, *inputs):
    """Without optimisations, which would replace some operators by approximations."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, settings)
    return session.run(
        None, dict(zip([it.name for it in session.get_inputs()], inputs, strict=True))
    )


def assert_same(results, expected, tolerance=1e-5):
    """Floats may be off by `tolerance` of the largest one."""
    for result, right in zip(results, expected, strict=True):
        largest = np.abs(right[np.isfinite(right)]).max(initial=0) if right.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, right, rtol=0, atol=tolerance * largest, strict=True)


def check(model, folder, *calls, tolerance=1e-5, **options):
    """Runs the model on each tuple of inputs, and returns the loaded program."""
    path = saved(model, folder)
    program = tilestitch.load(path, tune="off", **options)
    assert calls
    for inputs in calls:
        assert_same(program(*inputs), reference(path, *inputs), tolerance)
    return program


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
