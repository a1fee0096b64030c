"""Arrays and files that a program does not take, and the .npy files that it must."""

import gzip
import pickle
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import tilestitch

NAMES = {"?": "bool", "B": "u8", "b": "i8", "h": "i16", "i": "i32", "l": "i64"}
NAMES |= {"e": "f16", "f": "f32", "d": "f64"}


def write_identity(dtype="f32"):
    text = f'tilestitch graph 1\n%x = input() name="x" strides=[3, 1] : {dtype}[2, 3]\nreturn(%x)\n'
    Path("a.tsg").write_text(text)


def command(words, status):
    done = subprocess.run(["tilestitch", *words.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_identity()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones((2, 3), ">f4"), "big-endian ('>f4'); convert it with astype('float32')"),
        (np.ones((2, 3), object), "Python objects"),
        (np.ones((2, 3), "U2"), "the dtype <U2"),
        (np.ones((2, 3), "M8[s]"), "datetime64"),
        (np.ones((2, 3), "u2"), "uint16, which is not supported; cast it"),
        (np.ones((2, 3), "c8"), "complex64"),
        (np.ones((2, 3)), "f64[2, 3], but must be f32[2, 3]; inputs are not converted"),
        (np.ones((2, 3), "f4,u1")["f0"], "strides that are not whole elements"),
        (torch.ones(2, 3).to(torch.float8_e4m3fn), "float8"),
        (torch.ones(2, 3).to_sparse(), "sparse"),
        (torch.ones(2, 3, device="meta"), "the device 'meta'"),
        ([[1.0] * 3] * 2, "a list, not an array; make one with numpy.asarray"),
        ({"x": np.ones((2, 3), "f4")}, "in the order of the inputs"),
        (None, "is None"),
    ],
)
def test_a_refused_array_is_named_with_its_cause(value, message):
    with pytest.raises(tilestitch.UserError, match="'x' .*" + re.escape(message)):
        tilestitch.load("a.tsg")(value)


def raw(content):
    return lambda file: file.write(content)


def save_exported(file):
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), file)


@pytest.mark.parametrize(
    ("write", "name", "advice"),
    [
        (lambda it: torch.save({}, it), "a PyTorch checkpoint", "tilestitch.export(model"),
        (save_exported, "an exported PyTorch program", "torch.export.load"),
        (raw(pickle.dumps({})), "a Python pickle", "tilestitch.export(model"),
        (raw(b"GGUF\3\0\0\0"), "a GGUF model", "tilestitch.export(model"),
        (lambda it: np.savez(it, x=1), "a NumPy .npz archive", "tilestitch.export(model"),
        (raw(b"version https://git-lfs.github.com/spec/v1\n"), "a Git LFS pointer", "git lfs pull"),
        (raw(gzip.compress(b"text")), "compressed", "decompress it"),
        (raw(b"version = 1\r[[graph]]\r"), "text whose lines end in CR", "LF or CRLF"),
        (raw(b"```toml\nversion = 1\n```\n"), "Markdown", "backticks"),
        (raw(b""), "empty", "failed"),
    ],
)
def test_a_file_in_another_format_is_named_wherever_it_is_given(write, name, advice):
    with open("w.safetensors", "wb") as file:
        write(file)
    with pytest.raises(tilestitch.UserError, match=f"it is {name}.*{re.escape(advice)}"):
        tilestitch.load("w.safetensors")
    Path("w.tsg").write_text(Path("a.tsg").read_text().replace("strides", "weight=1 strides"))
    Path("w.toml").symlink_to("w.safetensors")
    for words in ("run w.tsg", "run a.tsg --input w.toml", "warm w.toml", "cache unpack w.toml"):
        assert f"it is {name}" in command(words, status=1)


def test_one_of_our_files_in_the_place_of_another():
    safetensors.numpy.save_file({"x": np.ones((2, 3), "f4")}, "x.weights")
    Path("all.toml").write_text('version = 1\n[[graph]]\npath = "a.tsg"\n')
    assert "give the .tsg file" in command("run x.weights", status=1)
    assert "only `tilestitch warm`" in command("run all.toml", status=1)
    assert "it is a folder" in command("run .", status=1)
    command("run a.tsg --input x.weights", status=0)


def write_npy(header, data, version=1):
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    Path("x.npy").write_bytes(b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + data)


def check_read_as_numpy_does():
    command("run a.tsg --input x.npy --output y.npy", status=0)
    given, found = np.load("x.npy"), np.load("y.npy")
    assert (found.dtype.name, found.tolist()) == (given.dtype.name, given.tolist())


@pytest.mark.parametrize("code", NAMES)
def test_every_spelling_of_a_dtype_is_read(code):
    dtype = np.dtype(code)
    write_identity(NAMES[code])
    short = [it for it in (*np.typecodes["All"], dtype.str[1:]) if np.dtype(it) == dtype]
    names = [name for name, it in np.sctypeDict.items() if np.dtype(it) == dtype]
    spellings = [order + it for order in ("", "<", ">", "=", "|") for it in short] + names
    for turn, spelling in enumerate(spellings):
        data = np.arange(6).astype(spelling).tobytes()
        header = {"descr": spelling, "fortran_order": turn % 2 == 0, "shape": (2, 3)}
        write_npy(repr(header), data, version=1 + turn % 3)
        check_read_as_numpy_does()


@pytest.mark.filterwarnings("ignore:Reading")
@pytest.mark.parametrize(
    "header",
    [
        '{"shape":(2,3,),"descr":"<f4","fortran_order":True}',
        "{ 'fortran_order' : False ,\n 'shape' : ( 2L , 3L ) , u'descr' : u'<f4' }  \n",
    ],
)
def test_a_header_may_be_any_python_dict(header):
    write_npy(header, np.arange(6, dtype="f4").tobytes())
    check_read_as_numpy_does()


@pytest.mark.parametrize(
    ("dtype", "cause"),
    [([("f4", "i4")], "a structured dtype"), (object, "Python objects"), ("u4", "'<u4'")],
)
def test_a_npy_file_of_another_dtype_is_refused(dtype, cause):
    np.save("x.npy", np.zeros((2, 3), dtype))
    assert cause in command("run a.tsg --input x.npy", status=1)
