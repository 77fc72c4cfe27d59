"""What ONNX Runtime's tools make of a file."""

from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model

from published.case import Case, Source, Tensors, beside, calls_of

Tool = Callable[[Path, Path], object]


def rewritten(case: Case, ending: str, text: str, tool: Tool, rounds: bool = False) -> Case:
    """It has the calls of the original. `rounds` says whether its activations are rounded."""
    return Case(
        f"{case.name}-{ending}",
        case.kind,
        Source(f"{case.name}, {text}", lambda path: tool(beside(path, case), path)),
        lambda path: calls_of(beside(path, case)),
        unrounded=case if rounds else None,
    )


def halved(case: Case) -> Case:
    def tool(original: Path, path: Path) -> None:
        model = float16.convert_float_to_float16(onnx.load(original), keep_io_types=True)
        OnnxModel(model).save_model_to_file(str(path))  # It sorts the new casts into place.

    return rewritten(case, "f16", "converted to f16", tool, rounds=True)


def four_bit(case: Case) -> Case:
    def tool(original: Path, path: Path) -> None:
        quantiser = MatMulNBitsQuantizer(onnx.load(original), block_size=32, is_symmetric=True)
        quantiser.process()
        quantiser.model.save_model_to_file(str(path))

    return rewritten(case, "4bit", "4-bit quantiser", tool)


def fused(case: Case, family: str, heads: int, width: int) -> Case:
    def tool(original: Path, path: Path) -> None:
        model = optimize_model(str(original), family, heads, width, opt_level=0)
        model.save_model_to_file(str(path))

    return rewritten(case, "fused", "transformer optimiser", tool)


def extended(case: Case) -> Case:
    def tool(original: Path, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(original, options, ["CPUExecutionProvider"])

    return rewritten(case, "extended", "graph optimiser", tool)


def dynamic_int8(case: Case) -> Case:
    def tool(original: Path, path: Path) -> None:
        untyped = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(original, path, extra_options=untyped)

    return rewritten(case, "int8", "dynamic quantiser", tool, rounds=True)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, model: Path) -> None:
        self.left = calls_of(model)

    def get_next(self) -> Tensors | None:
        return self.left.pop() if self.left else None


def static_int8(case: Case, form: str) -> Case:
    """`form` is QDQ or QOperator."""

    def tool(original: Path, path: Path) -> None:
        quantization.quantize_static(
            original,
            path,
            Calibration(original),
            quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )

    return rewritten(case, form.lower(), f"static quantiser, {form}", tool, rounds=True)
