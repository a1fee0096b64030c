import random
import sys
import tarfile
import time

from gpu_check.trials import Trial, archive, run_all


def python(name, code, **more):
    return Trial(name, [sys.executable, "-c", code], **more)


def test_a_failure_or_a_hang_stops_nothing_else_and_leaves_its_files(tmp_path):
    keep = "import os, time; open(os.environ['GPU_CHECK_EVIDENCE'] + '/kernel.cu', 'w').close()\n"
    trials = [
        python("a crash", keep + "print('last words'); os.abort()"),
        Trial("a hang", ["sleep", "600"], seconds=0.1),
        Trial("a missing program", [tmp_path / "absent"]),
        python("a skip", "print('SKIPPED: there are too few GPUs')"),
        python("a success", keep),
    ]
    outcomes = list(run_all(trials, tmp_path, time.monotonic() + 600, jobs=1))
    assert [it.verdict for it in outcomes] == ["FAILED", "TIMED OUT", "FAILED", "skipped", "passed"]
    assert sorted(it.name[0] for it in tmp_path.iterdir()) == ["0", "1", "2"]
    assert (tmp_path / "0-a-crash/kernel.cu").exists()
    assert "last words" in (tmp_path / "0-a-crash/output.txt").read_text()
    assert next(run_all(trials, tmp_path, deadline=0, jobs=1)).verdict == "not run"


def test_the_archive_of_failures_leaves_out_the_largest_files(tmp_path):
    (folder := tmp_path / "failures").mkdir()
    for name, size in (("inputs.npy", 1 << 20), ("kernel.cu", 1000)):
        (folder / name).write_bytes(random.randbytes(size))
    assert archive(folder, tmp_path / "all.tar.gz", 1 << 19) == [folder / "inputs.npy"]
    with tarfile.open(tmp_path / "all.tar.gz") as tar:
        assert tar.getnames() == ["kernel.cu"]
