"""Runs a Llama-style model with its heads and its hidden units split between two ranks.

python examples/tensor_parallel.py                          # the ranks are threads
torchrun --standalone --nproc-per-node 2 examples/tensor_parallel.py
"""

import os
from typing import Any

import torch
import transformers
from torch.distributed import destroy_process_group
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


def main() -> None:
    torch.set_grad_enabled(False)
    is_launched = "RANK" in os.environ
    mesh = (
        tilestitch.Mesh.from_torch(init_device_mesh("cpu", (2,)))
        if is_launched
        else tilestitch.Mesh((2,), ("tp",))
    )
    model, ids = llama(256, 2, 1001), torch.randint(1001, (2, 24))
    sharded = tilestitch.distribute_module(model, mesh, PLACEMENTS, freeze=True)

    logits = sharded(ids).logits
    torch.testing.assert_close(torch.from_numpy(logits.full()), model(ids).logits)
    if 0 in mesh.local_ranks:
        print(f"{logits} equals one device's")
        for it in tilestitch.explain(sharded, ids).collectives:
            print(f"{it.kind} of {it.bytes} bytes: {it.causes[0]}")
    if is_launched:
        destroy_process_group()


if __name__ == "__main__":
    main()
