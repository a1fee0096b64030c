"""Input beyond a limit is refused clearly, within a cap on memory and on CPU time."""

import json
import resource
import struct
import subprocess

import pytest

HEADER = "tilestitch graph 1\n"
SYMBOLS = "".join(f"symbol s{i} = 1\n" for i in range(64))
WEIGHTED = HEADER + '%w = input() name="w" weight=1 strides=[] : f32[]\nreturn(%w)\n'
PLAIN = HEADER + '%x = input() name="x" strides=[] : f32[]\nreturn(%x)\n'


def graph(lines):
    return {"a.tsg": HEADER + lines + "return()\n"}


def sized(size):
    return graph(SYMBOLS + f"%i = iota() : i64[{size}]\n")


def weights(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return {"a.tsg": WEIGHTED, "a.safetensors": struct.pack("<Q", len(text)) + text + data}


def tensor(shape, start=0, end=0):
    return {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}


def array(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}".encode()
    return {"a.tsg": PLAIN, "x.npy": b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header}


def manifest(lines):
    return {"a.toml": 'version = 1\n[[graph]]\npath = "a.tsg"\n' + lines}


def doubling(levels):
    size = "s0 + s1"
    for _ in range(levels):
        size = f"floor_div(floor_div(s2, s3 + s4), {size}) * min(s5 + s6, s5 + s6 + 1) + s7"
    return size


CASES = {
    "bytes in a graph file": lambda: {"a.tsg": 1 << 40},
    "1000000 nodes": lambda: graph("".join(f"%{i}=iota():i64[1]\n" for i in range(1_000_001))),
    "entry points": lambda: graph("".join(f'entry "{i}"\nreturn()\n' for i in range(9999))),
    "levels of nesting": lambda: graph("call() body=(\n" * 1_000_000),
    "64 levels of nesting": lambda: sized("min(1, " * 1_000_000),
    "axes in a tensor": lambda: sized("1, " * 1_000_000 + "1"),
    "elements in a tensor": lambda: sized(1 << 60),
    "items in a list": lambda: graph("%c = constant() data={" + "0," * 20_000_000),
    "symbols and functions": lambda: sized("s0*" * 1_000_000 + "s0"),
    "functions in a size": lambda: sized(doubling(60)),
    "terms in a product": lambda: graph(
        SYMBOLS
        + "%x = literal() value=0.0 : f32[]\n%y = reshape(%x) : f32["
        + ", ".join(f"s{i} + s{i + 1} - 1" for i in range(0, 64, 2))
        + "]\n"
    ),
    "bytes in the header": lambda: weights(" " * (17 << 20)),
    "tensors in a file": lambda: weights("[" * 16_000_000),
    "64 axes": lambda: weights({"w": tensor([1] * 100_000)}),
    "tensors overlap": lambda: weights(
        {str(i): tensor([1 << 20], 1, 1 + (4 << 20)) for i in range(9999)}, bytes(5 << 20)
    ),
    "limit of 64 axes": lambda: array("1," * 1_000_000),
    "do not hold f32": lambda: array(f"{1 << 40}, {1 << 40}"),
    "bytes in a manifest": lambda: {"a.toml": 1 << 40},
    "of 64 levels": lambda: manifest("a." * 400_000 + "a = 1\n"),
    "line 4, column 1: the limit": lambda: manifest('"#,".' * 99_000 + "a = 1 #" + "." * 99_000),
    "sizes in a manifest": lambda: manifest("dims.n = [" + '"0..4000:1",\n' * 60_000 + "]\n"),
}


def cap_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize("cause", CASES)
def test_input_beyond_a_limit_is_refused(cause, tmp_path):
    files = CASES[cause]()
    for name, content in files.items():
        with (tmp_path / name).open("wb") as file:
            if isinstance(content, int):
                file.truncate(content)
            else:
                file.write(content.encode() if isinstance(content, str) else content)
    words = ["warm", "a.toml"] if "a.toml" in files else ["run", "a.tsg"]
    words += ["--input", "x=x.npy"] * ("x.npy" in files)
    done = subprocess.run(
        ["tilestitch", *words], cwd=tmp_path, capture_output=True, preexec_fn=cap_resources
    )
    assert done.returncode == 1
    assert cause in done.stderr.decode()


def test_dots_in_strings_and_comments_are_no_nesting(tmp_path):
    (tmp_path / "a.tsg").write_text(PLAIN)
    here = "./" * 99
    graphs = f"""{{path = "{here}a.tsg"}}, {{path = '''{here}a.tsg'''}}"""
    (tmp_path / "a.toml").write_text(f"version = 1  # {here}\ngraph = [{graphs}]\n")
    subprocess.run(["tilestitch", "warm", "a.toml"], cwd=tmp_path, check=True)
