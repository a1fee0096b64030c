"""Starts ranks as torchrun does, but forks them, so that the slow imports happen only once.

Usage: python forked_ranks.py COUNT MODULES_TO_IMPORT_FIRST SCRIPT [ARGUMENT...]
"""

import importlib
import os
import runpy
import signal
import socket
import sys

count, modules, *sys.argv = sys.argv[1:]
listener = socket.create_server(("127.0.0.1", 0))
address, port = listener.getsockname()
os.environ.update(
    MASTER_ADDR=address,
    MASTER_PORT=str(port),
    WORLD_SIZE=count,
    OMP_NUM_THREADS="1",
    TORCHELASTIC_USE_AGENT_STORE="True",  # So the store outlives every rank.
)
distributed = importlib.import_module("torch.distributed")
for name in modules.split(","):
    importlib.import_module(name)

running = set()
for rank in range(int(count)):
    if (child := os.fork()) == 0:
        listener.close()
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()
    running.add(child)

store = distributed.TCPStore(address, port, is_master=True, master_listen_fd=listener.detach())
status = 0
while running and not status:
    child, status = os.wait()
    running.remove(child)
for child in running:
    os.kill(child, signal.SIGKILL)
os._exit(1 if status else 0)
