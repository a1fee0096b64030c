"""Follows the tutorial word for word, on the real model."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from manual import PAGES

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WITHOUT_PYTORCH = """
import runpy, sys
sys.modules.update(torch=None, transformers=None)  # Importing either now fails.
runpy.run_path("serve.py", run_name="__main__")
"""


def steps():
    """Each block, with the file that the text before it names, or None for commands."""
    pattern = r"(.*?)^```(\w+)\n(.*?)^```"
    for prose, language, code in re.findall(pattern, PAGES["tutorial"].read_text(), re.M | re.S):
        yield None if language == "sh" else re.search(r"Put this in `(.*?)`", prose)[1], code


def test_every_file_is_named_and_then_used():
    files = [Path(file) for file, _ in steps() if file]
    code = "".join(code for _, code in steps())
    assert len(set(files)) == len(files) > 0
    for file in files:
        assert f"python {file}\n" in code or f"from {file.stem} import" in code


@pytest.mark.long
def test_the_tutorial_ends_in_a_service_that_needs_no_pytorch(tmp_path, monkeypatch):
    try:
        huggingface_hub.hf_hub_download(MODEL, "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TILESTITCH_TUNE")
    monkeypatch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    printed = ""
    for file, code in steps():
        if file:
            Path(file).write_text(code)
        else:
            printed += subprocess.check_output(["bash", "-eo", "pipefail", "-c", code], text=True)
    assert re.search(r"It prints `(.*?)`", PAGES["tutorial"].read_text())[1] in printed
    assert "error on the samples" in printed

    # As on a server, which has only that folder.
    server = shutil.move("service", tmp_path / "server")
    monkeypatch.setenv("TILESTITCH_CACHE_DIR", str(tmp_path / "empty"))
    expected = np.load("expected.npz")
    sentences = expected["sentences"].tolist()
    requests = [sentences, sentences[:1], [*sentences * 6, "word " * 600]]
    lines = "".join(json.dumps(it) + "\n" for it in requests)
    command = [sys.executable, "-c", WITHOUT_PYTORCH]
    answers = subprocess.check_output(command, input=lines, cwd=server, text=True).splitlines()
    for request, answer in zip(requests, answers, strict=True):
        vectors = np.array(json.loads(answer))
        assert len(vectors) == len(request)
        assert (vectors[:3] * expected["vectors"][: len(request)]).sum(1).min() > 0.999
    weights = "minilm.safetensors"
    assert (server / weights).stat().st_size < 0.3 * Path(weights).stat().st_size
