"""Runs each recipe as the manual has it. Tiny models lie in folders named as the hub's are."""

import re
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from helpers import assert_close, error_of, launched
from manual import PAGES
from torch import nn

import tilestitch

TEXT = PAGES["recipes"].read_text()
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
LONGEST = 96


def recipe(heading, without=None):
    """Runs a section's code, but for the line that starts as given. Returns what it defines."""
    code = re.search(rf"^## {heading}\n.*?^```python\n(.*?)^```", TEXT, re.M | re.S)[1]
    if without:
        code, removed = re.subn(rf"^{re.escape(without)}.*\n", "", code, flags=re.M)
        assert removed == 1
    names = {}
    exec(compile(code, PAGES["recipes"], "exec"), names)
    return names


def stand_in(name, kind, config, **sizes):
    """With a token for each letter."""
    letters = string.ascii_lowercase + string.digits + "."
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{it}" for it in letters)]
    transformers.BertTokenizer(
        {word: i for i, word in enumerate(words)},
        model_max_length=LONGEST,
        model_input_names=["input_ids", "attention_mask"],
    ).save_pretrained(name)
    sizes |= {"vocab_size": len(words), "max_position_embeddings": LONGEST, **SIZES}
    kind(config(initializer_range=0.2, **sizes)).save_pretrained(name)


@pytest.fixture(autouse=True)
def _own_folder_and_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        torch.fx.experimental._config.patch(use_duck_shape=True),
        torch._dynamo.config.patch(allow_rnn=False, specialize_float=False),
        torch.compiler.set_stance("default"),
    ):
        yield


def test_a_sentence_transformer_runs_kernels_only_by_its_own_compile():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    stand_in(name, transformers.BertModel, transformers.BertConfig, intermediate_size=48)
    left_to_pytorch = tilestitch.stats()["fallback_ops"]
    model = recipe("SentenceTransformer")["model"]
    eager = recipe("SentenceTransformer", without="model.compile")["model"]
    texts = ["Three.", "Sentences of other", "lengths than those in the recipe."]
    with torch.compiler.set_stance("fail_on_recompile"):
        assert "matmul" in launched(model.encode, texts)
        assert_close(model.encode(texts), eager.encode(texts))
    assert tilestitch.stats()["fallback_ops"] == left_to_pytorch
    assert not launched(torch.compile(eager, backend="tilestitch").encode, texts)


def test_a_warmed_service_compiles_nothing_for_any_request():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    kind = transformers.DistilBertForSequenceClassification
    stand_in(name, kind, transformers.DistilBertConfig, hidden_dim=48)
    eager = recipe("Warming up a service", without="model.compile")["classify"]
    torch.compiler.set_stance("default")
    names = recipe("Warming up a service")
    classify, warmed = names["classify"], tilestitch.stats()
    requests = [[text] for text in ("", "a", "too long " * LONGEST)]
    requests += [["", ""], ["a", "bb", "cc", "d"], ["too long " * LONGEST, "short"], ["many"] * 33]
    with ThreadPoolExecutor(2) as pool:
        for texts, logits in zip(requests, pool.map(classify, requests), strict=True):
            assert_close(logits, eager(texts))
    assert "matmul" in launched(classify, ["one"])
    assert tilestitch.stats() == warmed
    with pytest.raises(RuntimeError, match="fail_on_recompile"):
        names["model"](torch.ones(2, 5, dtype=torch.int32))


def test_only_fullgraph_objects_to_the_recompile_limit():
    def call_with_two_sizes(fullgraph):
        torch._dynamo.reset()
        settings = {"dynamic": False, "fullgraph": fullgraph, "options": {"fallback": "error"}}
        fast = torch.compile(lambda x: x + 1, backend="tilestitch", **settings)
        return [bool(launched(fast, torch.ones(size))) for size in (2, 3)]

    assert f"{torch._dynamo.config.recompile_limit} by default" in TEXT
    with torch._dynamo.config.patch(recompile_limit=1):
        assert call_with_two_sizes(fullgraph=False) == [True, False]
        with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit):
            call_with_two_sizes(fullgraph=True)


def test_lora_under_a_trainer_learns_what_it_does_in_eager():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    stand_in(name, transformers.LlamaForCausalLM, transformers.LlamaConfig, intermediate_size=48)

    def train(without=None):
        torch.manual_seed(0)
        with tilestitch.Profile() as profile:
            trainer = recipe("`Trainer` and LoRA", without)["trainer"]
        weights = safetensors.torch.load(Path("adapter/adapter_model.safetensors").read_bytes())
        return trainer.state.log_history[-1]["train_loss"], weights, profile.kernels

    left_to_pytorch = tilestitch.stats()["fallback_ops"]
    loss, weights, kernels = train()
    eager_loss, eager_weights, no_kernels = train(without="model.compile")
    assert any("matmul" in it.name for it in kernels)
    assert not no_kernels
    assert tilestitch.stats()["fallback_ops"] == left_to_pytorch
    assert loss == pytest.approx(eager_loss, rel=1e-5)
    assert weights.keys() == eager_weights.keys()
    # Half of them start at zero, so all that they hold was learnt.
    assert all(error_of(weights[name], it) < 1e-3 for name, it in eager_weights.items())


def test_accelerate_still_refuses_the_name_of_the_backend(monkeypatch):
    monkeypatch.setattr("os.environ", {})  # TrainingArguments leaves the name there.
    arguments = transformers.TrainingArguments(torch_compile_backend="tilestitch", use_cpu=True)
    with pytest.raises(ValueError, match=r"TILESTITCH.*DynamoBackend"):
        transformers.Trainer(nn.Linear(2, 2), arguments)


def test_the_proof_passes_for_a_compiled_lstm_and_fails_for_a_skipped_one():
    heading = "Proving that nothing runs eagerly"
    with pytest.raises(torch._dynamo.exc.Unsupported, match="allow_rnn"):
        recipe(heading, without="torch._dynamo.config.allow_rnn")
    model, x = nn.LSTM(16, 32), torch.randn(10, 4, 16)
    unproven = torch.compile(model, backend="tilestitch", options={"fallback": "error"})
    assert not launched(unproven, x)
    assert f"```text\n{tilestitch.explain(model, x)}```" in TEXT

    names = recipe(heading)
    assert_close(names["states"], names["model"](names["x"])[0])
