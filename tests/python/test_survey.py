import pytest
import torch

from report.results import read_run
from surveying import command, families
from surveying.dice import Problem

QUICK = ["--cpu-time", "--rounds", "1", "--scale", "0.01"]


@pytest.fixture(autouse=True)
def _spare_the_process(monkeypatch):
    monkeypatch.setattr("surveying.timing.keep_freed_memory", lambda: None)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("family", families.FAMILIES)
@torch.no_grad()
def test_a_name_always_draws_the_same_problem_and_another_name_another(family):
    def result(name):
        problem, _ = families.draw(name, scale=0.01)
        return problem(*problem.inputs).double()

    first, second = families.names([family], seed=3, count=2)
    assert torch.equal(result(first), result(first))
    assert not torch.equal(result(first), result(second))


def test_a_survey_times_every_contender_and_its_file_opens(tmp_path, capsys):
    path = tmp_path / "survey.json"
    arguments = ["linear.5.0", "softmax", "--seed", "2", "--count", "1", "--json", str(path)]
    assert command.main([*arguments, *QUICK]) == 0
    problems = read_run(path).survey.problems
    assert [it.name for it in problems] == ["linear.5.0", "softmax.2.0"]
    assert set(problems[0].seconds) == {"eager", "onnxruntime", "tilestitch"}
    assert f"{min(it.lead for it in problems):.2f}x" in capsys.readouterr().out.split("\nall")[1]


def test_a_wrong_result_gets_no_time_and_fails_the_survey(monkeypatch, capsys):
    problem = Problem("two-faced", lambda x: x + torch.compiler.is_compiling(), (8,))
    monkeypatch.setitem(families.FAMILIES, "scan", lambda _: problem)
    assert command.main(["scan.0.0", *QUICK]) == 1
    printed = capsys.readouterr().out
    assert "scan.0.0/tilestitch wrong" in printed
    assert "Nothing was timed." in printed


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit):
        command.main(["softmax.x.1"])
    assert "'softmax.x.1' is no group, family or problem" in capsys.readouterr().err
