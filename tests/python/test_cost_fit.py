import cost_fit
import pytest
import torch
from helpers import compiled


def test_the_fit_finds_the_knob_that_the_model_misjudges():
    def kernel(scale):
        return [
            cost_fit.Timed("across,unroll=4", 100 * scale, 2.0 * scale),
            cost_fit.Timed("across,unroll=1", 120 * scale, 1.2 * scale),
        ]

    kernels = [kernel(scale) for scale in range(1, 41)]
    factors = cost_fit.fit(kernels)
    assert factors["unroll=4"] / factors["unroll=1"] == pytest.approx(2, rel=0.02)
    assert cost_fit.regret(kernels[0], {}) == pytest.approx(2 / 1.2)
    assert cost_fit.regret(kernels[0], factors) == 1


def test_it_reads_what_the_tuner_dumps(tmp_path, capsys):
    options = {
        "tune": "quick",
        "dump": str(tmp_path / "dump"),
        "cache_dir": str(tmp_path / "cache"),
    }
    compiled(torch.tanh, **options)(torch.randn(1 << 20))
    cost_fit.main([str(tmp_path / "dump")])
    assert "1 kernels with the knobs chunk, unroll" in capsys.readouterr().out


def test_a_folder_without_measurements_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        cost_fit.main([str(tmp_path)])
    assert "has no measurements" in capsys.readouterr().err
