"""Races Tilestitch against eager PyTorch, Inductor, ONNX Runtime and OpenVINO. Try --help."""

import time

if __name__ == "__main__":
    started = time.monotonic()  # Importing PyTorch counts against --seconds too.
    from racing.command import main

    raise SystemExit(main(started))
