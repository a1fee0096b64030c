"""Published models on English text and photographs.

Trained weights have outliers that random ones lack, so only these show what a lower precision
really costs. They are downloaded from the Hugging Face hub.
"""

import json
import re
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from racing.workload import Tensors, Workload

#: The last positions of a prompt, whose predictions are compared.
_PREDICTED = 8


def _load(kind: str, name: str) -> Any:
    import transformers  # noqa: PLC0415 (the other suites can race without it)

    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def _english(count: int) -> list[str]:
    """Random sentences of the language reference, which every Python has."""
    text = " ".join(" ".join(topics.values()).split())
    found = re.findall(r"(?<=\. )[A-Z][\w ,'()-]{30,400}\.", text)
    return [found[i] for i in torch.randint(len(found), (count,))]


class _Embedder(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = _load("AutoModel", name)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        states: Tensor = self.encoder(ids, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class _Predictor(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.decoder = _load("AutoModelForCausalLM", name)

    def forward(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.decoder(ids, use_cache=False, logits_to_keep=_PREDICTED).logits
        return logits.log_softmax(-1)


class _Classifier(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = _load("AutoModelForImageClassification", name)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(images).logits
        return logits


def sentences(name: str, batch: int, length: int) -> Workload:
    tokenizer = _load("AutoTokenizer", name)

    def draw() -> Tensors:
        settings = {"padding": "max_length", "truncation": True, "max_length": length}
        tokens = tokenizer(_english(batch), return_tensors="pt", **settings)
        return tokens.input_ids, tokens.attention_mask

    return Workload(_Embedder(name).eval(), draw)


def prompts(name: str, batch: int, length: int) -> Workload:
    tokenizer = _load("AutoTokenizer", name)

    def draw() -> Tensors:
        texts = [" ".join(_english(length)) for _ in range(batch)]
        return (
            tokenizer(texts, return_tensors="pt", truncation=True, max_length=length).input_ids,
        )

    return Workload(_Predictor(name).eval(), draw)


def photographs(name: str, batch: int, side: int) -> Workload:
    from huggingface_hub import hf_hub_download  # noqa: PLC0415 (only for these)
    from sklearn.datasets import load_sample_images  # noqa: PLC0415 (only for these)

    settings = json.loads(Path(hf_hub_download(name, "preprocessor_config.json")).read_text())
    mean, spread = (torch.tensor(settings[it])[:, None, None] for it in ("image_mean", "image_std"))
    scenes = [torch.tensor(it).permute(2, 0, 1) for it in load_sample_images().images]

    def square_of_a_scene() -> Tensor:
        scene = scenes[int(torch.randint(len(scenes), ()))]
        _, height, width = scene.shape
        left = int(torch.randint(width - height, ()))
        return scene[:, :, left : left + height]

    def draw() -> Tensors:
        pixels = torch.stack([square_of_a_scene() for _ in range(batch)]).contiguous()
        return (
            F.interpolate((pixels / 255 - mean) / spread, side, mode="bilinear", antialias=True),
        )

    return Workload(_Classifier(name).eval(), draw)
