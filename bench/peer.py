"""The peers that are called from Python. contest.py describes the arguments and the protocol."""

import ctypes
import importlib
import statistics
import sys
import sysconfig
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from safetensors.numpy import load_file

# Runs the input with this index. Each maker imports its own library alone, for the peak memory.
Contestant = Callable[[int], Any]
kind, model, inputs_file, output_file, threads, precision = sys.argv[1:]
inputs = [x for _, x in sorted(load_file(inputs_file).items(), key=lambda item: int(item[0]))]
feeds = [(x, np.ones_like(x)) if x.dtype == np.int64 else (x,) for x in inputs]


def openvino() -> Contestant:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(dict(enumerate(list(x.shape) for x in feeds[0])))
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda index: request.infer(feeds[index], share_inputs=True, share_outputs=True)[0]


def torch_module() -> tuple[Any, list[list[Any]]]:
    """The pickled module that export.py wrote, and the feeds, with images channels last."""
    import torch

    torch.set_num_threads(int(threads))
    net = torch.load(model, weights_only=False)
    tensors = [list(map(torch.from_numpy, feed)) for feed in feeds]
    if inputs[0].ndim == 4:
        net = net.to(memory_format=torch.channels_last)
        tensors = [[x.contiguous(memory_format=torch.channels_last)] for (x,) in tensors]
    return net, tensors


def torch_inference() -> Contestant:
    import torch

    net, tensors = torch_module()
    torch.set_grad_enabled(False)
    if kind.endswith("compile"):
        net = torch.compile(net, options={"freezing": True})
    return lambda index: net(*tensors[index])


def torch_training() -> Contestant:
    import torch

    net, ((x, *_),) = torch_module()
    labels = torch.from_numpy(load_file(inputs_file + ".labels")["0"])
    optimizer = (
        torch.optim.SGD(net.train().parameters(), momentum=0.9, fused=True)
        if x.ndim == 4
        else torch.optim.AdamW(net.train().parameters(), fused=True)
    )

    def loss_of() -> torch.Tensor:
        return torch.nn.functional.cross_entropy(net(x), labels)

    forward = torch.compile(loss_of) if kind.endswith("compile") else loss_of

    def step(_: int) -> float:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def llama_cpp() -> Contestant:
    """Each input goes on from those before it."""
    import llama_cpp as c

    c._logger.set_verbose(False)
    c.llama_backend_init()
    weights = c.llama_model_load_from_file(model.encode(), c.llama_model_default_params())
    settings = c.llama_context_default_params()
    settings.n_threads = settings.n_threads_batch = int(threads)
    starts = np.cumsum([0, *(x.size for x in inputs)]).tolist()
    settings.n_ctx = max(settings.n_ctx, starts[-1])
    settings.n_batch = max(settings.n_batch, inputs[0].size)
    context = c.llama_init_from_model(weights, settings)
    cache = c.llama_get_memory(context)
    size = c.llama_vocab_n_tokens(c.llama_model_get_vocab(weights))
    texts = [(c.llama_token * x.size)(*x.flat) for x in inputs]

    def run(index: int) -> np.ndarray:
        c.llama_memory_seq_rm(cache, 0, starts[index], -1)
        assert c.llama_decode(context, c.llama_batch_get_one(texts[index], len(texts[index]))) == 0
        return np.ctypeslib.as_array(c.llama_get_logits_ith(context, -1), (size,))

    return run


def whisper_cpp() -> Contestant:
    from pywhispercpp.model import Model

    options = {
        "language": "en",
        "no_timestamps": True,
        "temperature_inc": 0,
        "print_progress": False,
    }
    whisper = Model(
        model,
        redirect_whispercpp_logs_to=None,
        n_threads=int(threads),
        greedy={"best_of": 1},
        **options,
    )
    return lambda index: list(
        "".join(part.text for part in whisper.transcribe(inputs[index])).encode()
    )


def ctranslate2() -> Contestant:
    """Its inputs are the features, which the others compute in their time."""
    import ctranslate2 as c
    from tokenizers import Tokenizer

    whisper = c.models.Whisper(
        model,
        compute_type="float32" if precision == "f32" else precision,
        intra_threads=int(threads),
    )
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def run(index: int) -> list[int]:
        [result] = whisper.generate(c.StorageView.from_array(inputs[index]), [prompt], beam_size=1)
        return list(tokenizer.decode(result.sequences_ids[0]).encode())

    return run


def main() -> None:
    library, make = {
        "openvino": ("openvino", openvino),
        "torch": ("torch", torch_inference),
        "torch-train": ("torch", torch_training),
        "llama.cpp": ("llama_cpp", llama_cpp),
        "llama.cpp-idle": ("llama_cpp", lambda: lambda index: 0),
        "whisper.cpp": ("pywhispercpp.model", whisper_cpp),
        "ctranslate2": ("ctranslate2", ctranslate2),
    }[kind.removesuffix("-compile")]
    if kind == "whisper.cpp":
        # Built from source, its module looks for these in a folder that is gone.
        for name in ("ggml-base.so.0", "ggml-cpu.so.0", "ggml.so.0", "whisper.so.1"):
            ctypes.CDLL(f"{sysconfig.get_path('platlib')}/lib{name}")
    importlib.import_module(library)
    start = time.perf_counter()
    run = make()
    run(0)
    print((time.perf_counter() - start) * 1000, flush=True)

    for line in sys.stdin:
        begin, end, passes = map(int, line.split())
        if passes == 0:
            results = [np.asarray(run(index), np.float32).copy() for index in range(begin, end)]
            np.stack(results).tofile(output_file)
        times = []
        for _ in range(passes):
            start = time.perf_counter()
            for index in range(begin, end):
                run(index)
            times.append(time.perf_counter() - start)
        print(statistics.median_high(times or [0]) * 1000, flush=True)


if __name__ == "__main__":
    main()
