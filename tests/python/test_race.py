import json
import time
from dataclasses import replace

import pytest
import torch
from releases import RELEASES, fields_of

from racing import catalog, checking, command, contenders, devices, insight, text
from racing.entrant import Process
from racing.record import Record
from racing.referee import Referee, Schedule
from racing.runner import Runner
from racing.terms import Check, Heat, Landscape, Lap, Limits, Result, Rules, WithdrawnError
from racing.workload import Workload, cast, normal
from report.results import read_run


@pytest.fixture(autouse=True)
def _restore_switches():
    """A runner expects a process of its own."""
    threads = torch.get_num_threads()
    with torch.enable_grad():
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def rules(tmp_path):
    return Rules("cpu", small=True, tf32=False, scratch=tmp_path)


class Scripted:
    """Answers for every runner at once. Each start takes ten seconds of a clock of its own."""

    def __init__(self, monkeypatch, seconds=None, faults=None, first_use=0):
        self.now, self.requests = 0.0, []
        self._costs = {"start": 10, "first_use": first_use}
        self._seconds, self._faults = seconds or {}, faults or {}
        monkeypatch.setattr("racing.referee.time.monotonic", lambda: self.now)

    def enlist(self, name, _rules):
        script = self

        class Entrant:
            def ask(self, timeout, method, *_):
                return script.answer(name, timeout, method)

            def close(self):
                script.requests.append((name, "close"))

        return Entrant()

    def answer(self, name, timeout, method):
        self.requests.append((name, method))
        fault = self._faults.pop((name, method), None)
        cost = 1e9 if fault == "hang" else self._costs.get(method, 0)
        self.now += min(cost, timeout)
        if cost > timeout:
            raise TimeoutError
        if isinstance(fault, Exception):
            raise fault
        answers = {
            "gpu_name": "Some GPU",
            "limits": Limits(1e12, {"bfloat16": 1e14}),
            "first_use": cost,
            "start": 10.0,
            "check": Check(1.0 if fault == "wrong" else 0.0, 0.01, bytes=10**9),
            "lap": Lap(5, self._seconds.get(name, 2e-3), 1e-4),
            "describe": ([], []),
        }
        return answers.get(method)


def race(script, tmp_path, names, field, seconds=float("inf"), announce=lambda _: None):
    rules = Rules("cuda", small=False, tf32=False, scratch=tmp_path)
    heats = catalog.heats(names, ["bfloat16"])
    record = Record(rules, heats, tmp_path / "race.json")
    schedule = Schedule(heats, field, rounds=3, started=0, seconds=seconds)
    Referee(rules, schedule, record, lambda _: None, script.enlist).run(announce)
    return record


def statuses(record):
    return [(it.contender, it.withdrawn and it.withdrawn.status) for it in record.results]


def test_the_command_races_in_processes_and_writes_what_the_dashboard_reads(tmp_path, capsys):
    path = tmp_path / "race.json"
    arguments = ["matmul", "--small", "--rounds", "3", "--no-warm", "--with", "tilestitch"]
    assert command.main(time.monotonic(), [*arguments, "--json", str(path)]) == 0
    assert "tilestitch, by geometric mean" in capsys.readouterr().out
    run = read_run(path)
    eager, ours = run.benchmarks
    assert (eager.contender, ours.name) == ("eager", "matmul-small/float32/tilestitch")
    assert len(ours.samples) == 3
    assert ours.cold_seconds > 0
    assert [it.flops for it in ours.kernels] == [2 * 48 * 64 * 32]
    assert run.bytes_per_second > 0
    assert list(run.flops_per_second) == ["float32"]
    written = fields_of(json.loads(path.read_text()))
    for release in RELEASES:
        assert written >= fields_of(json.loads((release / "race.json").read_text()))


@pytest.mark.parametrize(
    "name",
    [*catalog.OFFLINE, *(pytest.param(it, marks=pytest.mark.long) for it in ("minilm", "smollm2"))],
)
def test_a_workload_depends_on_its_inputs_and_keeps_its_dtype(name, rules):
    work = catalog.CATALOG[name].build(rules)
    work.module.bfloat16()
    first, second = (work.call(work.module, cast(work.draw(), torch.bfloat16)) for _ in range(2))
    assert work.trains == catalog.CATALOG[name].trains
    assert all(it.dtype == torch.bfloat16 and it.isfinite().all() for it in first)
    assert not torch.equal(first[-1], second[-1])


def test_memory_bound_kernels_for_a_gpu_move_far_more_than_its_cache(tmp_path):
    for entry in (it for it in catalog.CATALOG.values() if it.kind == "memory"):
        with torch.device("meta"):
            work = entry.build(Rules("cuda", False, False, tmp_path))
            inputs = cast(work.draw(), torch.bfloat16)
        assert sum(it.nbytes for it in (*inputs, *work.call(work.module, inputs))) >= 512 << 20


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_in_integers_ours_is_quantised_and_held_to_a_bound(precision, rules, monkeypatch):
    layer = torch.nn.Linear(64, 128).eval()
    entry = replace(catalog.CATALOG["matmul"], make=lambda *_: Workload(layer, normal((5, 64))))
    monkeypatch.setitem(catalog.CATALOG, "matmul", entry)
    ours, eager = Runner("tilestitch", rules), Runner("eager", rules)
    for runner in (ours, eager):
        runner.start(Heat("matmul", precision))
    assert 1e-3 < ours.check().error < ours.check().allowed < eager.check().allowed
    assert eager.check().error == 0
    assert "no int8" in contenders.excuse("inductor", "cpu", "int8", trains=False)
    assert "inference" in contenders.excuse("tilestitch", "cpu", "int8", trains=True)


def one_element_off(y):
    y[3, 5] += y.abs().max() / 4
    return y


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("spoil", "passes"),
    [
        (lambda y: y, True),
        (one_element_off, False),
        (lambda y: y * 1.1, False),
        (lambda y: y * torch.nan, False),
        (lambda y: y[:1], False),
        (lambda y: y.double(), False),
    ],
)
def test_the_check_passes_only_eagers_answer(dtype, spoil, passes, rules):
    work = catalog.CATALOG["bias-gelu"].build(rules)
    inputs = cast(work.draw(), getattr(torch, dtype))
    check = checking.check(work, lambda *x: spoil(work.module(*x)), inputs, dtype)
    assert (check.error <= check.allowed) == passes


def test_a_contender_that_remembers_its_answer_is_caught(rules, monkeypatch):
    def remembering(task):
        answers = {}
        return lambda *inputs: answers.setdefault("only", task.work.module(*inputs))

    monkeypatch.setitem(contenders.CONTENDERS, "cheat", contenders.Contender(remembering))
    runner = Runner("cheat", rules)
    runner.start(Heat("softmax", "float32"))
    check = runner.check()
    assert check.error > check.allowed


def test_a_wrong_result_of_ours_leaves_its_source_if_asked(rules, monkeypatch, tmp_path):
    monkeypatch.setenv("GPU_CHECK_EVIDENCE", str(tmp_path / "evidence"))
    runner = Runner("tilestitch-untuned", rules)
    runner.start(Heat("softmax", "float32"))
    for error in (0, 1):
        monkeypatch.setattr(checking, "check", lambda *_, error=error: Check(error, 0.1, 0))
        runner.check()
        assert len(list(tmp_path.glob("evidence/*/kernel0.*"))) == error


@pytest.mark.parametrize(("culprit", "status"), [("inductor", 0), ("tilestitch", 1)])
def test_a_wrong_contender_is_reported_and_never_timed(culprit, status, monkeypatch, tmp_path):
    script = Scripted(monkeypatch, faults={(culprit, "check"): "wrong"})
    record = race(script, tmp_path, ["softmax"], ["eager", "inductor", "tilestitch"])
    assert (culprit, "lap") not in script.requests
    assert command.exit_status(record) == status
    assert f"WRONG: {culprit} on softmax/bfloat16" in text.summary(record)
    assert [it.status for it in read_run(record.path).untimed] == ["wrong"]


@pytest.mark.parametrize("fault", [WithdrawnError("failed", "its process died"), "hang"])
def test_a_crash_or_a_hang_costs_one_heat(fault, monkeypatch, tmp_path):
    script = Scripted(monkeypatch, faults={("tilestitch", "start"): fault})
    record = race(script, tmp_path, ["softmax", "layernorm"], ["tilestitch"], seconds=300)
    assert statuses(record) == [("tilestitch", "failed"), ("tilestitch", None)]
    assert script.requests.count(("tilestitch", "first_use")) == 3  # The last is for warm starts.
    assert command.exit_status(record) == 1


def test_contenders_take_turns(monkeypatch, tmp_path):
    script = Scripted(monkeypatch)
    race(script, tmp_path, ["softmax"], ["eager", "tilestitch"])
    laps = [name for name, method in script.requests if method == "lap"]
    assert [set(laps[i : i + 2]) for i in range(0, len(laps), 2)] == 3 * [{"eager", "tilestitch"}]


def test_a_budget_holds_and_what_did_not_fit_is_listed(monkeypatch, tmp_path):
    script, saved = Scripted(monkeypatch), []

    def announce(_):
        saved.append(len(read_run(tmp_path / "race.json").benchmarks))

    names = ["vit", "swiglu", "bert", "softmax", "layernorm"]
    record = race(script, tmp_path, names, ["eager", "tilestitch"], 85, announce)
    assert script.now <= 85
    assert saved == [2, 4, 6]
    assert "did not fit: swiglu/bfloat16, vit/bfloat16" in text.summary(record)
    warm = [it.warm_seconds for it in read_run(record.path).benchmarks if it.contender != "eager"]
    assert warm == [10, 10, None]
    assert command.exit_status(record) == 0


def test_a_slow_first_use_does_not_make_later_heats_seem_too_long(monkeypatch, tmp_path):
    script = Scripted(monkeypatch, first_use=40)
    record = race(script, tmp_path, ["softmax", "layernorm"], ["tilestitch"], seconds=80)
    assert len(record.timed()) == 2


def test_a_gpu_race_shows_cublas_our_own_kernel_and_the_share_of_a_copy(monkeypatch, tmp_path):
    script = Scripted(monkeypatch, seconds={"tilestitch": 1.25e-3})
    record = race(script, tmp_path, ["matmul", "softmax"], ["eager", "openvino", "tilestitch"])
    run = read_run(record.path)
    assert run.hardware.startswith("Some GPU on ")
    assert {it.name: it.label for it in run.benchmarks if it.label} == {
        "matmul/bfloat16/eager": "cuBLAS",
        "matmul/bfloat16/tilestitch-untuned": "own kernel",
    }
    assert {(it.status, it.reason) for it in run.untimed} == {
        ("skipped", "it takes only float32 models, on the CPU")
    }
    assert "0 of 1 reach 90% of the copy bandwidth; not softmax/bfloat16 80%" in text.summary(
        record
    )


def test_a_gpu_race_judges_each_goal_by_the_right_peer(monkeypatch, tmp_path):
    seconds = {"tilestitch": 2.5e-3, "tilestitch-sm90a": 1e-3, "eager-cudnn": 0.8e-3}
    field = ["eager", "inductor", "tilestitch", "tilestitch-sm90a"]
    names = ["linear-gelu", "attention", "bert"]
    summary = text.summary(race(Scripted(monkeypatch, seconds), tmp_path, names, field))
    plain, hopper, *_ = summary.split(", by geometric mean:")[1:]
    assert "products: 0 of 1 reach 100% of the speed of cuBLAS" in plain
    assert "run 0.80x as fast as Inductor: it misses 1.1x" in plain
    assert "products: 1 of 1" in hopper
    assert "PyTorch's fastest; not attention/bfloat16 80%" in hopper
    assert "run 2.00x as fast as Inductor: it meets 1.1x" in hopper
    assert "compile 1.00x as fast as Inductor: it misses 5x" in hopper
    assert "tilestitch-sm90a-untuned, by geometric mean" in summary


def test_a_gpu_is_timed_by_events_around_all_calls(monkeypatch):
    log = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            log.append("record")

        def elapsed_time(self, _):
            log.append("read")
            return 6.0

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: log.append("wait"))
    lap = devices.time_calls("cuda", lambda: log.append("call"), 2)
    assert log == ["call", "record", "call", "call", "record", "wait", "read"]
    assert lap.seconds == pytest.approx(3e-3)


def test_other_sizes_and_tf32_get_other_names(tmp_path):
    heat, path = Heat("matmul", "float32"), tmp_path / "race.json"
    record = Record(Rules("cuda", True, True, tmp_path), [heat], path)
    record.add([Result(heat, "eager", laps=[Lap(1, 1.0, 1.0)])])
    names = [it["name"] for it in json.loads(path.read_text())["benchmarks"]]
    assert names == ["matmul-small/tf32/eager", "matmul-small/tf32/eager_median"]


def test_a_missing_peer_is_skipped_with_the_reason(monkeypatch):
    absent = contenders.Contender(lambda task: task.work.module, ("no_such_runtime",))
    monkeypatch.setitem(contenders.CONTENDERS, "absent", absent)
    assert "pip install no_such_runtime" in contenders.excuse("absent", "cpu", "float32", False)
    assert contenders.excuse("openvino", "cpu", "float32", True) == "it does not train"


def test_a_process_that_dies_leaves_its_last_words(rules, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "no number")
    entrant = Process("eager", rules)
    with pytest.raises(WithdrawnError, match="its process died") as caught:
        entrant.ask(60, "gpu_name")
    entrant.close()
    assert "PYTHONHASHSEED" in caught.value.detail


def test_a_landscape_is_read_from_a_tuning_record(tmp_path):
    path = tmp_path / "0123456789.tuning"
    record = "tilestitch tuning 1\nsome-cpu 2\nquick tile=6x4\ntile=4x4 inf\ntile=6x4 0.5\n"
    path.write_text("tilestitch cache 1".ljust(64) + record)
    expected = Landscape("kernel 012345", "tile=6x4", {"tile=4x4": None, "tile=6x4": 0.5})
    assert insight.landscapes([path], []) == [expected]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sofmax"], "'sofmax' is none of kernels, models, pretrained"),
        (["--with", "eager,tvm"], "'tvm' is none of eager"),
        (["--seconds", "nan"], "--seconds must be positive"),
        (["--rounds", "2"], "at least 3"),
        (["--tf32"], "needs --device cuda"),
        (["--json", "no/such/folder.json"], "not a file in a folder that exists"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main(0, arguments)
    assert message in capsys.readouterr().err
