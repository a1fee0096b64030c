"""The workloads by name, their sizes on each device, and the order in which they race."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from racing import kernels, pretrained, resnet, transformers
from racing.terms import Heat, Rules
from racing.transformers import Shape
from racing.workload import Workload


@dataclass(frozen=True)
class Entry:
    #: A "memory" kernel is judged by the bandwidth, and a "product" by cuBLAS.
    kind: Literal["memory", "product", "compute", "model", "pretrained"]
    #: The lowest tell most for the time that they take, and go first.
    rank: int
    make: Callable[..., Workload]
    small: tuple[Any, ...]
    cpu: tuple[Any, ...]
    #: In bfloat16 a memory-bound kernel moves at least 512 MiB: ten times an H100's L2, and long
    #: enough to hide the cost of a call from Python.
    cuda: tuple[Any, ...]

    @property
    def suite(self) -> str:
        return {"model": "models", "pretrained": "pretrained"}.get(self.kind, "kernels")

    @property
    def trains(self) -> bool:
        return self.make is transformers.gpt_training

    def build(self, rules: Rules) -> Workload:
        sizes = self.small if rules.small else self.cuda if rules.device == "cuda" else self.cpu
        return self.make(*sizes)


def _from_hub(make: Callable[..., Workload], name: str, batch: int, size: int) -> Entry:
    return Entry("pretrained", 3, make, (name, 1, size), (name, batch, size), (name, 64, size))


TOY = Shape(layers=1, width=64, heads=4, hidden=128, vocabulary=200, kv_heads=2)
BERT_BASE = Shape(layers=12, width=768, heads=12, hidden=3072, vocabulary=30522)
VIT_BASE = Shape(layers=12, width=768, heads=12, hidden=3072, vocabulary=1000)
SHORT_GPT = Shape(layers=4, width=384, heads=6, hidden=1536, vocabulary=8192)
GPT2 = Shape(layers=12, width=768, heads=12, hidden=3072, vocabulary=50304)
SMOLLM2 = Shape(layers=30, width=576, heads=9, hidden=1536, vocabulary=49152, kv_heads=3)
LLAMA_1B = Shape(layers=16, width=2048, heads=32, hidden=8192, vocabulary=128256, kv_heads=8)
RESNET_50 = ((3, 4, 6, 3), 64)

# fmt: off
CATALOG = {
    "matmul": Entry("product", 0, kernels.matmul,
                    (48, 64, 32), (1024, 1024, 1024), (8192, 8192, 4096)),
    "bias-gelu": Entry("memory", 0, kernels.bias_gelu, (32, 64), (512, 3072), (32768, 4096)),
    "softmax": Entry("memory", 0, kernels.softmax, (32, 50), (1024, 1000), (32768, 4096)),
    "layernorm": Entry("memory", 0, kernels.layernorm, (32, 64), (1024, 768), (32768, 4096)),
    "attention": Entry("compute", 0, kernels.attention,
                       (1, 2, 32, 32), (1, 12, 512, 64), (4, 32, 4096, 128)),
    "decode-attention": Entry("memory", 0, kernels.decode_attention,
                              (2, 4, 2, 64, 32), (8, 9, 3, 1024, 64), (32, 32, 8, 4096, 128)),
    "bert": Entry("model", 1, transformers.bert,
                  (TOY, 2, 16), (BERT_BASE, 1, 128), (BERT_BASE, 32, 512)),
    "llama-token": Entry("model", 1, transformers.llama_token,
                         (TOY, 2, 16), (SMOLLM2, 1, 1024), (LLAMA_1B, 32, 2048)),
    "linear-gelu": Entry("product", 2, kernels.linear_gelu,
                         (16, 64, 32), (128, 3072, 768), (16384, 4096, 1024)),
    "conv-bn-relu": Entry("compute", 2, kernels.conv_bn_relu,
                          (1, 16, 8), (1, 128, 28), (256, 128, 28)),
    "residual-rmsnorm": Entry("memory", 2, kernels.residual_rmsnorm,
                              (32, 64), (1024, 576), (32768, 4096)),
    "transpose-add": Entry("memory", 2, kernels.transpose_add,
                           (40, 24), (1000, 1000), (16384, 8192)),
    "column-sum": Entry("memory", 2, kernels.column_sum, (64, 32), (2048, 768), (65536, 4096)),
    "swiglu": Entry("memory", 2, kernels.swiglu, (32, 64), (512, 1536), (16384, 8192)),
    "rope": Entry("memory", 2, kernels.rope, (1, 2, 16, 32), (2, 12, 512, 64), (8, 32, 4096, 128)),
    "cross-entropy": Entry("memory", 2, kernels.cross_entropy,
                           (16, 200), (256, 32000), (8192, 32768)),
    "llama-prefill": Entry("model", 3, transformers.llama_prefill,
                           (TOY, 2, 16), (SMOLLM2, 1, 128), (LLAMA_1B, 4, 2048)),
    "resnet": Entry("model", 3, resnet.resnet,
                    ((1, 2), 8, 1, 32), (*RESNET_50, 1, 224), (*RESNET_50, 128, 224)),
    "vit": Entry("model", 3, transformers.vit,
                 (TOY, 2, 32), (VIT_BASE, 1, 224), (VIT_BASE, 64, 224)),
    "gpt-training": Entry("model", 3, transformers.gpt_training,
                          (TOY, 2, 16), (SHORT_GPT, 4, 128), (GPT2, 8, 1024)),
    "minilm": _from_hub(pretrained.sentences, "sentence-transformers/all-MiniLM-L6-v2", 32, 64),
    "bert-base": _from_hub(pretrained.sentences, "google-bert/bert-base-uncased", 4, 64),
    "smollm2": _from_hub(pretrained.prompts, "HuggingFaceTB/SmolLM2-135M-Instruct", 1, 128),
    "vit-base": _from_hub(pretrained.photographs, "google/vit-base-patch16-224", 1, 224),
    "resnet-50": _from_hub(pretrained.photographs, "microsoft/resnet-50", 1, 224),
}
# fmt: on
OFFLINE_SUITES = ("kernels", "models")
SUITES = (*OFFLINE_SUITES, "pretrained")
OFFLINE = {name: it for name, it in CATALOG.items() if it.suite in OFFLINE_SUITES}


def heats(names: list[str], dtypes: list[str]) -> list[Heat]:
    """`names` are of workloads or suites. A further dtype tells less, so it ranks two lower."""
    chosen = [name for name, it in CATALOG.items() if name in names or it.suite in names]
    every = [Heat(name, dtype) for dtype in dtypes for name in chosen]
    return sorted(every, key=lambda it: CATALOG[it.workload].rank + 2 * dtypes.index(it.dtype))
