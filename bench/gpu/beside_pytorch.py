"""Times our GPU worker beside PyTorch on the same card, in alternating turns.

Usage: beside_pytorch.py WORKER opencl|cuda [CASE...]

All weights are random. PyTorch runs on the first CUDA device, or on the CPU if it has none.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
import transformers

Step = Callable[[], object]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TURNS = 7
# The case, its batch, whether PyTorch compiles, and the speed that we aim at beside it.
CASES = {
    "resnet-50@1": ("resnet-50", 1, False, 1.5),
    "bert-base@1": ("bert-base", 1, False, 1.5),
    "decode": ("decode", 1, False, 3.0),
    "train-resnet-18": ("train-resnet-18", 32, False, 1.0),
    "resnet-50@64": ("resnet-50", 64, True, 1.0),
    "bert-base@64": ("bert-base", 64, True, 1.0),
}


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224).to(DEVICE, memory_format=torch.channels_last)


def training(batch: int) -> Step:
    net = torchvision.models.resnet18().to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), momentum=0.9, fused=True)
    x, labels = images(batch), torch.zeros(batch, dtype=torch.long, device=DEVICE)

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x), labels).backward()
        optimizer.step()

    return step


def decoding() -> Step:
    """The token after 128 others."""
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    net = transformers.LlamaForCausalLM(config).to(DEVICE).eval()
    ids = torch.ones(1, 128, dtype=torch.long, device=DEVICE)
    with torch.inference_mode():
        cache = net(ids).past_key_values

    def step() -> None:
        net(ids[:, :1], past_key_values=cache)
        cache.crop(-1)

    return step


def peer(kind: str, batch: int, compiles: bool) -> Step:
    if kind == "train-resnet-18":
        return training(batch)
    if kind == "decode":
        step = decoding()
    else:
        inputs: list[Any] = [images(batch)]
        net = torchvision.models.resnet50().to(DEVICE, memory_format=torch.channels_last)
        if kind == "bert-base":
            inputs = [torch.ones(batch, 128, dtype=torch.long, device=DEVICE)] * 2
            net = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
        net = net.to(DEVICE).eval()
        step = partial(torch.compile(net) if compiles else net, *inputs)
    inferring: Step = torch.inference_mode()(step)
    return inferring


def milliseconds(step: Step, passes: int) -> float:
    times = []
    for _ in range(passes):
        start = time.perf_counter()
        step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def race(name: str, precision: str) -> str:
    kind, batch, compiles, aim = CASES[name]
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    theirs = peer(kind, batch, compiles)
    command = [sys.argv[1], kind, sys.argv[2], str(batch), "", "0", precision]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:
        assert worker.stdout
        answers = map(float, worker.stdout)

        def ours(passes: int) -> float:
            print(0, 1, passes, file=worker.stdin, flush=True)
            return next(answers)

        next(answers)
        milliseconds(theirs, 3)
        passes = max(1, min(50, round(200 / ours(3))))
        turns = [(ours(passes), milliseconds(theirs, passes)) for _ in range(TURNS)]
    own, other = (statistics.median(times) for times in zip(*turns, strict=True))
    ratio = statistics.median(b / a for a, b in turns)
    return (
        f"{name} in {precision}: {own:.3f} ms, and {other:.3f} ms for PyTorch "
        f"{'compiled' if compiles else 'eager'}: {ratio:.2f} times as fast, of {aim} aimed at"
    )


def main() -> None:
    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__} on {DEVICE}", flush=True)
    for name in sys.argv[3:] or CASES:
        for precision in ["f32", "tf32"] if sys.argv[2] == "cuda" else ["f32"]:
            print(race(name, precision), flush=True)


if __name__ == "__main__":
    main()
