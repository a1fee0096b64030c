"""Trains one model in three ways, and checks each against one device.

python examples/sharded_training.py                         # the ranks are threads
mpirun -n 4 python examples/sharded_training.py
torchrun --standalone --nproc-per-node 4 examples/sharded_training.py
"""

import os
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributed import destroy_process_group, is_initialized
from torch.distributed.device_mesh import init_device_mesh

import tilestitch
from tilestitch import Mesh, Replicate, Shard

Weights = dict[str, Tensor]
R = Replicate()
SHAPES = {"up": (50, 16), "up_bias": (50,), "down": (7, 50), "down_bias": (7,)}


def step(weights: Weights, x: Tensor, labels: Tensor) -> tuple[Weights, Tensor]:
    """Written for one device."""
    weights = {name: it.detach().requires_grad_() for name, it in weights.items()}
    hidden = F.gelu(F.linear(x, weights["up"], weights["up_bias"]))
    loss = F.cross_entropy(F.linear(hidden, weights["down"], weights["down_bias"]), labels)
    gradients = dict(zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True))
    return {
        name: it.detach() - 0.5 * gradients[name] for name, it in weights.items()
    }, loss.detach()


def train(title: str, mesh: Mesh, placed: Any, batches: Any) -> None:
    torch.manual_seed(0)
    alone = {name: torch.randn(shape) / 4 for name, shape in SHAPES.items()}
    x, labels = torch.randn(301, 16), torch.randint(7, (301,))
    sharded_step = tilestitch.spmd(step, mesh, [placed, batches, batches], [placed, None])
    weights: Any = alone
    for _ in range(20):
        weights, loss = sharded_step(weights, x, labels)
        alone, expected = step(alone, x, labels)
        torch.testing.assert_close(torch.from_numpy(loss.local()), expected)
    if 0 in mesh.local_ranks:
        kinds = [it.kind for it in tilestitch.explain(sharded_step, weights, x, labels).collectives]
        print(f"{title}: the loss is {expected:.4f} after 20 steps, as on one device;", *kinds)


def make_mesh() -> Mesh:
    shape, names = (2, 2), ("dp", "tp")
    if "RANK" in os.environ:
        return Mesh.from_torch(init_device_mesh("cpu", shape, mesh_dim_names=names))
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        return Mesh.from_mpi(shape, names)
    return Mesh(shape, names)


def main() -> None:
    mesh = make_mesh()
    train("data parallel", mesh["dp"], R, Shard(0))
    train("fully sharded", mesh["dp"], Shard(0), Shard(0))
    by_units = {
        "up": (R, Shard(0)),
        "up_bias": (R, Shard(0)),
        "down": (R, Shard(1)),
        "down_bias": (R, R),
    }
    train("data and tensor parallel", mesh, by_units, (Shard(0), R))
    if is_initialized():
        destroy_process_group()


if __name__ == "__main__":
    main()
