"""Sets fl beside transformers, PEFT and timm, on real models: outputs, speed and memory.

Usage: python3 fl-models/pretrained/benches/references.py target/release/fl [outputs|speed|memory]

It needs those three libraries, and the text that configs/lora/cut.sh cuts. It downloads the models.
"""

import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import peft
import timm
import torch
import transformers
from safetensors.torch import load_file

ROOT = Path(__file__).parents[3]
CONFIG, TEXT = ROOT / "configs/lora/distilgpt2.toml", ROOT / "data/lora"
GPT2, LLAMA = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
RESNET = "timm/resnet18.a1_in1k"
LENGTH, BATCH, STEPS, REPEATS = 64, 4, 8, 3
PROMPT, TOKENS = "The capital of France is", 20


def fl(*arguments: object) -> str:
    command = [sys.argv[1], *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(ended.stderr)
    return ended.stdout


def run(scratch: Path, *flags: object, **keys: object) -> tuple[Path, Any]:
    """A run's folder and summary. In `keys`, `__` stands for a dot."""
    out = Path(tempfile.mkdtemp(dir=scratch)) / "run"
    sets = [f"--set={key.replace('__', '.')}={value}" for key, value in keys.items()]
    fl("run", *flags, *sets, "--out", out)
    return out, json.loads((out / "summary.json").read_text())


def language_model(name: str) -> Any:
    dropouts = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0} if name == GPT2 else {}
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **dropouts)


def ids(name: str, text: str) -> torch.Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return torch.tensor(tokenizer(text, add_special_tokens=False).input_ids)


@torch.no_grad()
def perplexity(model: Any, tokens: torch.Tensor) -> float:
    rows = zip(tokens[:-1].split(LENGTH), tokens[1:].split(LENGTH), strict=True)
    losses = (
        torch.nn.functional.cross_entropy(model(x[None]).logits[0], y, reduction="sum").item()
        for x, y in rows
    )
    return math.exp(sum(losses) / (len(tokens) - 1))


def outputs(scratch: Path) -> None:
    for name, rounds in [(GPT2, 5), (LLAMA, 1)]:
        model, test = language_model(name), ids(name, (TEXT / "test.txt").read_text())
        # A rate too small to change an output leaves the model as published.
        start, before = run(
            scratch, CONFIG, model__path=name, rounds=1, local__steps=1, local__lr=1e-30
        )
        due = perplexity(model, test)
        print(f"{name}: perplexity {before['test_perplexity']:.4f}; transformers {due:.4f}")
        own = fl("generate", start, "--prompt", PROMPT, "--tokens", TOKENS, "--temperature", 0)
        theirs = model.generate(ids(name, PROMPT)[None], max_new_tokens=TOKENS, do_sample=False)
        theirs = transformers.AutoTokenizer.from_pretrained(name).decode(
            theirs[0], skip_special_tokens=True
        )
        print(f"  the same greedy text: {own == theirs + chr(10)}")
        trained, after = run(scratch, CONFIG, model__path=name, rounds=rounds, eval__every=rounds)
        due = perplexity(peft.PeftModel.from_pretrained(model, trained / "adapter"), test)
        print(f"  after round {rounds}: {after['test_perplexity']:.4f}; PEFT {due:.4f}")

    pictures, x = scratch / "pictures.npz", torch.rand(20, 3, 224, 224)
    np.savez(pictures, x=x.numpy(), y=np.arange(len(x)) % 4)
    flags = ["--data", "npz", "--model", "pretrained", "--rounds", 1]
    folder, _ = run(
        scratch,
        *flags,
        data__path=pictures,
        data__scale="none",
        model__path=RESNET,
        model__train_only='["heads"]',
        partition__clients=1,
        local__lr=0.001,
    )
    fl("predict", folder, "--data", pictures, "--out", scratch / "own.csv")
    with (scratch / "own.csv").open() as file:
        found = torch.tensor([[float(it) for it in row[-4:]] for row in list(csv.reader(file))[1:]])
    model = timm.create_model(RESNET.removeprefix("timm/"), pretrained=True, num_classes=4).eval()
    head = load_file(folder / "model.safetensors")
    model.fc.load_state_dict({key.removeprefix("heads.0."): it for key, it in head.items()})
    mean, std = (torch.tensor(model.pretrained_cfg[it]).view(3, 1, 1) for it in ["mean", "std"])
    gap = (model((x - mean) / std).softmax(1) - found).abs().max()
    print(f"{RESNET}: probabilities under one head are within {gap:.1e} of timm's")


def speed(scratch: Path) -> None:
    """PyTorch trains one client on all the threads; fl one client for each worker."""
    config = peft.LoraConfig(r=4, lora_alpha=8, task_type="CAUSAL_LM", fan_in_fan_out=True)
    model = peft.get_peft_model(language_model(GPT2), config).train()
    optimizer = torch.optim.AdamW([it for it in model.parameters() if it.requires_grad], lr=0.003)
    tokens = ids(GPT2, (TEXT / "test.txt").read_text())[: BATCH * LENGTH + 1]

    def theirs() -> float:
        started = time.perf_counter()
        for _ in range(STEPS):
            logits = model(tokens[:-1].view(BATCH, LENGTH), use_cache=False).logits
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:]).backward()
            optimizer.step()
            optimizer.zero_grad()
        return (time.perf_counter() - started) / STEPS

    def own(cores: int) -> float:
        folder, _ = run(
            scratch,
            CONFIG,
            "--workers",
            cores,
            rounds=1,
            local__steps=STEPS,
            data__test=0,
            selection__name="uniform",
            selection__per_round=cores,
        )
        return json.loads((folder / "rounds.jsonl").read_text())["seconds"] / (cores * STEPS)

    theirs()
    for cores in sorted({1, min(4, os.cpu_count() or 1)}):
        torch.set_num_threads(cores)
        pairs = [(own(cores), theirs()) for _ in range(REPEATS)]
        ours, other = (1000 * statistics.median(it) for it in zip(*pairs, strict=True))
        print(f"on {cores} cores a step takes {ours:.0f} ms; PyTorch with PEFT {other:.0f} ms")


def memory(scratch: Path) -> None:
    folder, summary = run(
        scratch,
        CONFIG,
        "--workers",
        2,
        rounds=2,
        local__steps=1,
        partition__name="iid",
        partition__clients=100,
    )
    size = sum(it.stat().st_size for it in (folder / "checkpoint").rglob("*") if it.is_file())
    peak = summary["peak_memory_bytes"]
    print(f"100 clients on 2 workers: peak {peak / 1e6:.0f} MB; checkpoints {size / 1e6:.2f} MB")


def main() -> None:
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        for part in [outputs, speed, memory]:
            if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
                part(Path(scratch))


if __name__ == "__main__":
    main()
