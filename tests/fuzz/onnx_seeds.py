"""Writes the small models of ONNX's operator tests into a folder, for the fuzzer to start from."""

import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

warnings.simplefilter("ignore")
for case in load_model_tests(kind="node"):
    graph = case.model.graph
    # As initializers, axes and sizes are read at once, and get mutated too.
    for port, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
        if isinstance(value, np.ndarray | np.generic) and value.size <= 16:
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
    if case.model.ByteSize() < 2000:
        Path(sys.argv[1], case.name).write_bytes(case.model.SerializeToString())
