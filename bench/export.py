"""Writes each model in the forms that the peers read, once."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import nets
import numpy as np
import safetensors.torch
import torch
from contest import WORK
from torch.utils.flop_counter import FlopCounterMode

Build = Callable[[], torch.nn.Module]


def is_chosen(name: str) -> bool:
    """$ONEDNNL_ONLY may hold a part of the names of the rows to run."""
    return os.environ.get("ONEDNNL_ONLY", "") in name


def once(name: str, write: Callable[[Path], object]) -> Path:
    path, done = WORK / name, WORK / f"{name}.done"
    if not done.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        write(path)
        done.touch()
    return path


def feed_of(x: np.ndarray) -> dict[str, np.ndarray]:
    return {"x": x, "mask": np.ones_like(x)} if x.dtype == np.int64 else {"x": x}


def pickled(name: str, build: Build) -> Path:
    return once(f"{name}.pt", lambda path: torch.save(build().eval(), path))


def weights(name: str, build: Build) -> Path:
    return once(
        f"{name}.safetensors",
        lambda path: safetensors.torch.save_file(nets.weights_of(build()), path),
    )


def onnx(name: str, build: Build, x: np.ndarray) -> Path:
    """The batch is left open, and the length of a text."""
    example = {"x": torch.from_numpy(x)}
    if x.dtype == np.int64:
        ids = torch.ones(2, 8, dtype=torch.int64)
        example = {"x": ids, "mask": ids.tril(6)}
    axes = {key: {axis: f"axis{axis}" for axis in range(len(example))} for key in example}
    return once(
        f"{name}.onnx",
        lambda path: torch.onnx.export(
            nets.spelled_out(build().eval()),
            tuple(example.values()),
            path,
            input_names=list(example),
            dynamic_axes=axes,
            dynamo=False,
        ),
    )


def operations(name: str, build: Build, x: np.ndarray) -> int:
    """The multiplications and additions in the products and the direct convolutions."""

    def count(path: Path) -> None:
        net, feed = nets.spelled_out(build().eval()), [*map(torch.from_numpy, feed_of(x).values())]
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            net(*feed[: 1 if isinstance(net, nets.Transformer) else 2])
        path.write_text(str(counter.get_total_flops()))

    return int(once(f"{name}-{x.size}.operations", count).read_text())


def ort_fused(model: Path, kind: str) -> Path:
    """A transformer after ONNX Runtime's own tool has fused what it can."""
    from onnxruntime.transformers.optimizer import optimize_model

    return once(
        f"{model.stem}-fused.onnx",
        lambda path: optimize_model(str(model), kind, opt_level=0).save_model_to_file(str(path)),
    )


def ort_int8(
    model: Path, samples: Sequence[np.ndarray], is_static: bool, seven_bits: bool = True
) -> Path:
    """As ONNX Runtime advises: static for convolutions, dynamic for transformers, per channel.

    Without VNNI its weights must have seven bits, or be unsigned.
    """
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.left = list(map(feed_of, samples))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return self.left.pop() if self.left else None

    def write(path: Path) -> None:
        kinds = quantization.QuantType
        options = {"per_channel": True, "reduce_range": seven_bits}
        options |= {"weight_type": kinds.QInt8 if seven_bits else kinds.QUInt8}
        if is_static:
            quantization.quantize_static(
                model, path, Samples(), activation_type=kinds.QUInt8, **options
            )
        else:
            quantization.quantize_dynamic(model, path, ["MatMul", "Gather"], **options)

    return once(f"{model.stem}-{'u8s8' if seven_bits else 'u8u8'}.onnx", write)


def openvino_int8(model: Path, samples: Sequence[np.ndarray]) -> Path:
    def write(path: Path) -> None:
        import nncf
        import openvino

        quantized = nncf.quantize(
            openvino.Core().read_model(model),
            nncf.Dataset(list(map(feed_of, samples))),
            subset_size=len(samples),
            model_type=None if samples[0].ndim == 4 else nncf.ModelType.TRANSFORMER,
        )
        openvino.save_model(quantized, path, compress_to_fp16=False)

    return once(f"{model.stem}-int8.xml", write)
