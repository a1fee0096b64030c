"""What the demo makes of its times."""

import runpy

import pytest
from manual import ROOT


@pytest.mark.parametrize(
    ("eager", "running", "verdict"),
    [
        ((1.9, 2, 2.2), 1, "2.00x (1.90x to 2.20x in 3 pairs"),
        ((2, 37, 37), 1, "unknown (2.00x to 37.00x"),
        ((37, 37, 37), 0.5, "unknown (37.00x to 37.00x"),
    ],
)
def test_a_busy_machine_gets_a_remark_in_place_of_a_speed_up(eager, running, verdict):
    demo = runpy.run_path(str(ROOT / "examples/embed_sentences.py"))
    turn = demo["Turn"]
    text = demo["describe_race"]([(turn(it, running), turn(1, 1)) for it in eager])
    assert f"Speed-up: {verdict}" in text
    assert ("too busy" in text) == verdict.startswith("unknown")
