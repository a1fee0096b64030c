import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from urllib.parse import urlencode

import pytest

import compare
import dashboard
import suite
from report import views
from report.results import read_run, read_runs

STEADY = (100, 101, 99, 100, 100)
NOISY = (100, 130, 75, 115, 90)
OURS = "softmax/float32/tilestitch"
MARKUP = '</script><b>bold</b><a href="#x">link</a>&amp;'


def results(commit=1, hardware="one box", times=STEADY, ours=1.0, peer=2.0, heat="softmax/float32"):
    name = f"{heat}/tilestitch"
    rows = [
        {"name": f"{heat}/{contender}", "run_type": "iteration", "heat": heat}
        | {"contender": contender, "real_time": factor * it, "time_unit": "us"}
        | {"cold_seconds": 3, "warm_seconds": 0.5, "relative_error": 1e-6 * factor}
        for contender, factor in (("inductor", peer), ("tilestitch", ours))
        for it in times
    ]
    kernel = {"benchmark": name, "name": heat, "seconds": 1e-4, "bytes": 1e6}
    seconds = {f"{heat},a": 2e-4, "tile=6x4": 1e-4, "tile=8x8": None}
    problems = [
        {"name": heat, "family": heat, "dtype": "float32", "text": heat, "floor_seconds": 1}
        | {"seconds": {"eager": eager, "onnxruntime": 8, "tilestitch": 1}}
        for eager in (2, 9)
    ]
    return {
        "context": {"tilestitch_format": "1", "hardware": hardware, "commit": f"{commit}e5"}
        | {"commit_date": f"2026-01-0{commit}T00:00:00Z", "date": "2026-02-01T00:00:00+01:00"},
        "benchmarks": rows,
        "tilestitch": {
            "limits": {"bytes_per_second": 5e10, "flops_per_second": {"float32": 4e11}},
            "kernels": [kernel | {"flops": flops} for flops in (0, 1e6, 2e7)],
            "tuning": [{"benchmark": name, "kernel": heat, "best": "tile=6x4", "seconds": seconds}],
            "survey": {"settings": heat, "problems": problems},
            "untimed": [{"benchmark": f"{heat}/openvino", "status": "skipped", "reason": heat}],
        },
    }


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / f"{len(list(tmp_path.glob('*.json')))}.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.mark.parametrize(
    ("both", "new", "status", "verdict"),
    [
        ({}, {"ours": 1.2}, 1, "REGRESSION"),
        ({}, {"ours": 1.02}, 0, "within noise"),
        ({}, {"ours": 0.8}, 0, "improvement"),
        ({}, {"peer": 9.0}, 0, "within noise"),
        ({"times": NOISY}, {"ours": 1.2}, 0, "within noise"),
        ({"times": NOISY}, {"ours": 2.0}, 1, "REGRESSION"),
        ({"times": [100]}, {"ours": 2.0}, 0, "noise unknown"),
    ],
)
def test_compare_fails_only_on_our_slowdown_beyond_noise(both, new, status, verdict, write, capsys):
    files = [write(results(1, **both)), write(results(2, **both, **new))]
    assert compare.main([*map(str, files)]) == status
    assert verdict in capsys.readouterr().out


def test_compare_fails_on_a_benchmark_that_has_turned_wrong(write, capsys):
    new = results(2) | {"benchmarks": []}
    new["tilestitch"]["untimed"] = [{"benchmark": OURS, "status": "wrong", "reason": "by far"}]
    assert compare.main([str(write(results(1))), str(write(new))]) == 1
    assert "wrong: by far" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("new", "message"),
    [({"hardware": "another"}, "from 'another'"), ({"heat": "rope/float32"}, "share no benchmark")],
)
def test_compare_refuses_what_cannot_be_compared(new, message, write, capsys):
    assert compare.main([str(write(results(1))), str(write(results(2, **new)))]) == 2
    assert message in capsys.readouterr().err


def test_runs_of_one_commit_that_disagree_widen_its_noise(write):
    files = [write(results(1, ours=it)) for it in (1, 1, 1.4)] + [write(results(2, ours=1.2))]
    (machine,) = views.machines(read_runs(files))
    line = next(it for it in machine["history"] if it["name"] == OURS)
    assert line["points"][1]["change"]["verdict"] == "within noise"


def with_row(**fields):
    document = results()
    document["benchmarks"][3] |= fields
    return document


def with_context(**fields):
    return results() | {"context": results()["context"] | fields}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"context": {', "it is not JSON"),
        ([1, 2], "it is not Google Benchmark's JSON"),
        ({"context": {}, "benchmarks": []}, "its context has no tilestitch_format"),
        (with_context(tilestitch_format="2"), "its format is 2"),
        (with_context(hardware=None), "context.hardware is missing"),
        (with_context(date="Monday"), "context.date is 'Monday'"),
        (with_row(real_time="fast"), "benchmarks[3].real_time is 'fast'"),
        (with_row(real_time=float("nan")), "benchmarks[3].real_time is nan"),
        (with_row(time_unit="days"), "benchmarks[3].time_unit is 'days'"),
        (results() | {"benchmarks": [3]}, "benchmarks is [3], but must be a list of objects"),
        (results() | {"benchmarks": [{"name": "a", "run_type": "aggregate"}]}, "it has only agg"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(content, cause, write, tmp_path, capsys):
    path, page = write(content), tmp_path / "page.html"
    assert dashboard.main([str(path), "--output", str(page)]) == 2
    assert f"{path}: {cause}" in capsys.readouterr().err
    assert not page.exists()


def test_the_suites_file_gets_the_commit_and_its_kernels_reach_the_roofline(tmp_path):
    row = {"name": "gemm", "real_time": 2, "time_unit": "ms", "FLOP": 5e9, "bytes_per_second": 1e9}
    document = {"context": {"date": "2026-01-01T00:00:00+00:00"}, "benchmarks": [row]}
    stand_in = tmp_path / "suite"
    stand_in.write_text(
        f"#!{sys.executable}\nimport sys\nflags = dict(it.split('=') for it in sys.argv[1:])\n"
        f"open(flags['--benchmark_out'], 'w').write({json.dumps(document)!r})\n"
    )
    stand_in.chmod(0o700)
    assert suite.main([str(stand_in), "--json", str(tmp_path / "suite.json")]) == 0
    run = read_run(tmp_path / "suite.json")
    assert run.commit
    (kernel,) = run.benchmarks[0].kernels
    assert (kernel.flops, kernel.bytes) == pytest.approx((1e7, 2e6))


class Page(HTMLParser):
    """The tags, classes and text within each of the page's own elements that has an id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.classes, self.texts = {}, {}, {}
        self._place = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "section" or (tag in ("div", "select", "script") and "id" in attributes):
            self._place = attributes.get("id")
        self.tags.setdefault(self._place, set()).add(tag)
        self.classes.setdefault(self._place, []).append(attributes.get("class"))

    def handle_data(self, data):
        self.texts.setdefault(self._place, []).append(data)

    def marks(self, place):
        return self.classes[place].count("point")


def show(folder, documents, **choices):
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    for index, document in enumerate(documents):
        (folder / f"{index}.json").write_text(json.dumps(document))
    page = folder / "page.html"
    assert dashboard.main([str(folder), "--output", str(page)]) == 0
    flags = [
        *("--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        f"--user-data-dir={folder / 'profile'}",
    ]
    command = [chromium, *flags, "--dump-dom", f"{page.as_uri()}#{urlencode(choices)}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    # Both a script's error and a blocked request would be there.
    assert re.findall(r".*:CONSOLE.*", done.stderr) == []
    return Page(done.stdout)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Three commits, out of order and full of markup, and a newer one on other hardware."""
    documents = [
        results(commit, MARKUP, ours=ours, peer=3.0, heat=f"{MARKUP}/float32")
        for commit, ours in ((3, 1.5), (1, 1.0), (2, 1.01))
    ]
    other = results(4, "another box", ours=9.0, heat=f"{MARKUP}/float32")
    return show(tmp_path_factory.mktemp("results"), [*documents, other], hardware=MARKUP)


def test_the_page_draws_every_chart(page):
    assert "inductor (geometric mean 2.00x)" in page.texts["speed"]
    assert (page.marks("roofline"), page.marks("bandwidth"), page.marks("starts")) == (2, 1, 4)
    assert (page.marks("error"), page.marks("spread")) == (2, 2)
    assert "float32 (geometric mean 4.00x)" in page.texts["spread"]
    assert "400 GFLOP/s" in page.texts["roofline"]
    assert {"100 µs, chosen", "200 µs", "rejected"} <= set(page.texts["tuning"])


def test_a_history_keeps_to_one_kind_of_hardware_and_marks_only_the_regression(page):
    assert [it for it in page.texts["history"] if it.endswith("e5")] == ["1e5", "2e5", "3e5"]
    assert page.marks("history") == 2 * 3 + 1
    assert page.texts["regressions"][6:10] == ["3e5", "150 µs", "48.5%", "3.0%"]


def test_names_from_the_data_stay_text(page):
    charts = ("speed", "spread", "starts", "tuning")
    for place in ("hardware", "survey", "kernel", "regressions", "untimed", *charts):
        assert any(MARKUP in it for it in page.texts[place]), place
        assert not page.tags[place] & {"a", "b", "script"}, place


def test_a_run_with_nothing_in_it_still_gives_a_page(tmp_path):
    page = show(tmp_path, [results() | {"benchmarks": [], "tilestitch": {}}])
    assert "Nothing was timed." in page.texts["history"]
    assert "None." in page.texts["untimed"]
