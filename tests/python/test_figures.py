"""The manual's tables are those that the stored measurements give."""

import re

import pytest

from publishing import measurements, pages, tables


def test_the_pages_have_the_stored_figures_and_all_of_them():
    rewritten = pages.rewritten()
    assert rewritten == {it: it.read_text() for it in rewritten}
    shown = re.findall("<!-- figures: (.+?) -->", "".join(rewritten.values()))
    assert sorted(shown) == sorted(tables.BLOCKS)


def test_a_lead_is_over_the_fastest_peer_and_not_over_ourselves():
    heat = measurements.heats("models")["minilm"]
    peers = [heat[it].seconds for it in ("eager", "inductor", "onnxruntime", "openvino")]
    assert measurements.lead(heat, "tilestitch") == min(peers) / heat["tilestitch"].seconds


def test_a_race_in_which_a_peer_failed_is_not_stored(tmp_path, monkeypatch):
    untimed = [{"benchmark": "bert/float32/openvino", "status": "failed", "reason": "it died"}]
    results = {"tilestitch": {"untimed": untimed}}
    script = f"import json, sys\njson.dump({results}, open(sys.argv[-1], 'w'))"
    (tmp_path / "bench").mkdir()
    (tmp_path / "bench/race.py").write_text(script)
    for name, value in {"ROOT": tmp_path, "_STORE": tmp_path / "store", "_PACKAGES": ()}.items():
        monkeypatch.setattr(measurements, name, value)
    with pytest.raises(SystemExit, match="bert/float32/openvino: it died"):
        measurements.measure(["kernels"])
    assert not (tmp_path / "store").exists()
