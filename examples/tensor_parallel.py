"""Runs a Llama-style model with its heads and its hidden units split among ranks.

python examples/tensor_parallel.py                          # two ranks, as threads
mpirun -n 2 python examples/tensor_parallel.py
torchrun --standalone --nproc-per-node 2 examples/tensor_parallel.py
"""

import os
from typing import Any

import torch
import transformers
from torch.distributed import destroy_process_group, is_initialized
from torch.distributed.device_mesh import init_device_mesh

import tilestitch
from tilestitch import Shard

#: A weight is [outputs, inputs].
PLACEMENTS = {
    "*.[qkv]_proj.weight": Shard(0),
    "*.o_proj.weight": Shard(1),
    "*.gate_proj.weight": Shard(0),
    "*.up_proj.weight": Shard(0),
    "*.down_proj.weight": Shard(1),
    "lm_head.weight": Shard(0),
}


def llama(width: int, layers: int, vocabulary: int) -> Any:
    """Every process makes the same."""
    torch.manual_seed(0)
    sizes: dict[str, Any] = {
        "hidden_size": width,
        "intermediate_size": width * 11 // 4,
        "num_attention_heads": width // 64,
        "num_key_value_heads": width // 128,
    }
    config = transformers.LlamaConfig(
        num_hidden_layers=layers, vocab_size=vocabulary, use_cache=False, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


def make_mesh() -> tilestitch.Mesh:
    if "RANK" in os.environ:
        return tilestitch.Mesh.from_torch(init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),)))
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        return tilestitch.Mesh.from_mpi()
    return tilestitch.Mesh((2,), ("tp",))


def main() -> None:
    torch.set_grad_enabled(False)
    mesh = make_mesh()
    model, ids = llama(256, 2, 1001), torch.randint(1001, (2, 24))
    sharded = tilestitch.distribute_module(model, mesh, PLACEMENTS, freeze=True)

    logits = sharded(ids).logits
    torch.testing.assert_close(torch.from_numpy(logits.full()), model(ids).logits)
    if 0 in mesh.local_ranks:
        print(f"{logits} equals one device's")
        for it in tilestitch.explain(sharded, ids).collectives:
            print(f"{it.kind} of {it.bytes} bytes: {it.causes[0]}")
    if is_initialized():
        destroy_process_group()


if __name__ == "__main__":
    main()
