"""ONNX's own operator tests: those whose inputs and results are arrays of NumPy's plain types."""

import random
import warnings

import numpy as np
import pytest
from helpers import long
from onnx.backend.test.loader import load_model_tests
from onnx_models import saved

import tilestitch

#: Their results are random numbers.
LEFT_OUT = ("training_dropout", "bernoulli")
#: Of 1,942. The others need a type or an operator that docs/onnx.md lists as missing.
LEAST_RIGHT = 1700


def is_plain(value):
    is_array = isinstance(value, np.ndarray | np.generic)
    return is_array and value.dtype.isbuiltin == 1 and value.dtype.kind in "biuf"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = load_model_tests(kind="node")
    return [
        case
        for case in sorted(every, key=lambda it: it.name)
        if all(is_plain(it) for values in case.data_sets[0] for it in values)
        and not any(it in case.name for it in LEFT_OUT)
    ]


def assert_right(case, results):
    for result, right in zip(results, map(np.asarray, case.data_sets[0][1]), strict=True):
        scale = np.abs(right[np.isfinite(right)]).max(initial=1) if right.dtype.kind == "f" else 0
        slack = max(case.atol, float(scale) * (1e-3 if right.dtype == np.float16 else 1e-5))
        np.testing.assert_allclose(result, right, case.rtol, slack, err_msg=case.name, strict=True)


@pytest.mark.parametrize("count", [150, long(None)])
def test_none_is_wrong_and_few_are_refused(cases, count, tmp_path):
    chosen = random.Random(0).sample(cases, count or len(cases))
    refused = {}
    for case in chosen:
        try:
            program = tilestitch.load(saved(case.model, tmp_path, f"{case.name}.onnx"))
            results = program(*map(np.array, case.data_sets[0][0]))
        except tilestitch.UserError as error:
            refused[case.name] = str(error)
        else:
            assert_right(case, results)
    assert 1 - len(refused) / len(chosen) >= LEAST_RIGHT / 1942, refused
