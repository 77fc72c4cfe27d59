"""Writes tests/data/ops.txt: calls of every op, each with PyTorch's result in double precision.

Needs torch. Build the target tests/reference/print_calls, and run:

    print_calls | python tests/expected/ops.py

`--all FILE` keeps every call instead; the test reads the file that ONEDNNL_TORCH_RESULTS names.
The format is described in tests/reference/text.hpp.
"""

import math
import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

OUT = Path(__file__).resolve().parents[1] / "data/ops.txt"
TYPES = {
    "f32": torch.float64,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f64": torch.float64,
    "s8": torch.int8,
    "u8": torch.uint8,
    "s32": torch.int32,
    "s64": torch.int64,
    "boolean": torch.bool,
}
LISTS = {"axes", "shape", "sizes", "repeats", "size", "window"}
LISTS |= {"stride", "dilation", "padding", "padding_end", "output_padding"}


def number(word):
    return int(word) if word.lstrip("-").isdigit() and word != "-0" else float(word)


def parse(line):
    op, *words = line.split()
    inputs, options = [], {}
    for word in words:
        head, _, tail = word.removeprefix("number:").partition("=")
        values = [number(each) for each in tail.split(",") if each]
        if word == "none":
            inputs.append(None)
        elif head.endswith("]"):
            name, shape = head[:-1].split("[")
            shape = [int(extent) for extent in shape.split(",") if extent]
            inputs.append(torch.tensor(values, dtype=TYPES[name]).reshape(shape))
        else:
            options[head] = values if head in LISTS else values[0]
    return op, inputs, options


def text(tensor, name=None):
    name = name or next(name for name, dtype in TYPES.items() if dtype == tensor.dtype)
    if tensor.is_floating_point():
        overflowed = tensor.float().isinf()
        values = torch.where(overflowed, tensor.float().to(tensor.dtype), tensor).flatten()
        words = [f"{value:.9g}" for value in values.tolist()]
    else:
        words = [str(int(value)) for value in tensor.flatten().tolist()]
    return f"{name}[{','.join(map(str, tensor.shape))}]={','.join(words)}"


def cast(x, type):
    to = list(TYPES.values())[type]
    if list(TYPES)[type] == "f64":
        return x.to(to)
    if to.is_floating_point:
        return x.float().to(to)
    if not x.is_floating_point() or to == torch.bool:
        return x.to(to)
    # Out of range, PyTorch's result is undefined. Ours saturates.
    info = torch.iinfo(to)
    inside = x.nan_to_num(0).clamp(info.min, info.max).to(to)
    return torch.where(x >= info.max, info.max, inside)


def quantize(x, scale, zero_point, type):
    return cast((x / scale).round() + zero_point, type)


def reduction(function):
    """Reduces over the named axes after joining them, which every PyTorch reduction takes."""

    def reduce(x, axes, keep, **options):
        axes = sorted(axis % x.dim() for axis in axes) or list(range(x.dim()))
        others = [axis for axis in range(x.dim()) if axis not in axes]
        shape = [x.shape[axis] for axis in others]
        lanes = x.permute(others + axes).reshape([*shape, math.prod(x.shape[a] for a in axes)])
        kept = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        return function(lanes, dim=-1, **options).reshape(kept if keep else shape)

    return reduce


def pad(x, axes, before, after, mode, value):
    for axis in axes:
        moved = x.movedim(axis, -1)
        rows = moved.reshape(1, math.prod(moved.shape[:-1]), moved.shape[-1])
        name = ("constant", "reflect", "replicate", "circular")[mode]
        rows = F.pad(rows, (before, after), name, value if mode == 0 else None)
        x = rows.reshape(*moved.shape[:-1], rows.shape[-1]).movedim(-1, axis)
    return x


def take(x, indices, axis):
    axis %= x.dim()
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    return x.index_select(axis, indices.flatten()).reshape(shape)


def attention(q, k, v, mask, key_length, causal, scale=None):
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -math.inf)
    added = torch.zeros(*q.shape[:-1], k.shape[-2]) + (0 if mask is None else mask)
    keys = k.shape[-2] if key_length is None else int(key_length)
    k, v, added = k[..., :keys, :], v[..., :keys, :], added[..., :keys]
    if (causal or keys == 0) and not q.isfinite().all():
        raise NotImplementedError("an added mask lets NaN through from keys that are not seen")
    if causal:
        seen = torch.ones(q.shape[-2], keys, dtype=torch.bool).tril(keys - q.shape[-2])
        added = added.masked_fill(~seen, -math.inf)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return F.scaled_dot_product_attention(q, k, v, added, scale=scale, enable_gqa=q.dim() > 2)


def augru_cell(x, h, attention, weight_ih, weight_hh, bias_ih, bias_hh):
    """PyTorch has no AUGRU. This is its GRU cell with oneDNN's change to the update gate."""
    xr, xz, xn = F.linear(x, weight_ih, bias_ih).chunk(3, -1)
    hr, hz, hn = F.linear(h, weight_hh, bias_hh).chunk(3, -1)
    update = (1 - attention[:, None]) * torch.sigmoid(xz + hz)
    return update * h + (1 - update) * torch.tanh(xn + torch.sigmoid(xr + hr) * hn)


def recurrent(cell, x, h, extra, *weights, reverse):
    states = [None] * len(x)
    for step in reversed(range(len(x))) if reverse else range(len(x)):
        if cell == "lstm":
            h, extra = torch.lstm_cell(x[step], (h, extra), *weights)
        elif cell == "gru":
            h = torch.gru_cell(x[step], h, *weights)
        else:
            h = augru_cell(x[step], h, extra[step], *weights)
        states[step] = h
    return torch.stack([*states, h, *([extra] if cell == "lstm" else [])])


def spatial(name, x):
    return getattr(F, f"{name}{x.dim() - 2}d")


def padded(x, before, after, value=0):
    return F.pad(
        x, [n for pair in zip(before, after, strict=True) for n in pair[::-1]][::-1], value=value
    )


def conv(x, weight, bias, padding, padding_end, **options):
    return spatial("conv", x)(padded(x, padding, padding_end), weight, bias, **options)


def conv_transpose(x, weight, bias, padding, padding_end, **options):
    shared = list(map(min, padding, padding_end))
    y = spatial("conv_transpose", x)(x, weight, bias, padding=shared, **options)
    cut = [[s - n for s, n in zip(shared, side, strict=True)] for side in (padding, padding_end)]
    return padded(y, *cut)


def max_pool(x, window, padding, padding_end, ceil_mode, **options):
    if not x.is_floating_point():
        ranks = max_pool(
            x.flatten().sort().indices.argsort().double().view(x.shape),
            window,
            padding,
            padding_end,
            ceil_mode,
            **options,
        )
        ordered = torch.cat([x.new_tensor([torch.iinfo(x.dtype).min]), x.flatten().sort().values])
        return ordered[ranks.clamp(min=-1).long() + 1]
    if padding != padding_end:
        if ceil_mode:
            raise NotImplementedError("uneven padding in ceil mode")
        x, padding = padded(x, padding, padding_end, -math.inf), 0
    return spatial("max_pool", x)(x, window, padding=padding, ceil_mode=bool(ceil_mode), **options)


def avg_pool(x, window, stride, dilation, padding, padding_end, ceil_mode, count_include_pad):
    if padding == padding_end and max(dilation) == 1:
        return spatial("avg_pool", x)(
            x, window, stride, padding, bool(ceil_mode), bool(count_include_pad)
        )
    if ceil_mode:
        raise NotImplementedError("uneven padding or dilation in ceil mode")
    ones, channels = torch.ones(x.shape[1], 1, *window), x.shape[1]
    total = partial(
        spatial("conv", x), weight=ones, stride=stride, dilation=dilation, groups=channels
    )
    counted = padded(torch.ones_like(x), padding, padding_end, count_include_pad)
    return total(padded(x, padding, padding_end)) / total(counted)


def adaptive_max_pool(x, size):
    if x.is_floating_point():
        return spatial("adaptive_max_pool", x)(x, size)
    ordered, order = x.flatten().sort()
    return ordered[adaptive_max_pool(order.argsort().double().view(x.shape), size).long()]


def interpolate_nearest(x, size, exact):
    places = torch.arange(x.numel()).float().view(x.shape)
    return x.flatten()[
        F.interpolate(places, size, mode="nearest-exact" if exact else "nearest").long()
    ]


def interpolate_linear(x, size, align_corners):
    mode = ("linear", "bilinear", "trilinear")[x.dim() - 3]
    return F.interpolate(x, size, mode=mode, align_corners=bool(align_corners))


def group_norm(x, weight, bias, groups, eps):
    weight = torch.ones(x.shape[1]) if weight is None else weight
    return torch.group_norm(x, groups, weight, bias, eps)


def rotary(x, frequencies, position):
    """As in Hugging Face's Llama."""
    angles = torch.outer(position + torch.arange(x.shape[-2]), frequencies).tile(2)
    first, second = x.tensor_split(2, -1)
    return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()


def loss(function):
    def apply(x, target, reduction, **options):
        target = target if target.is_floating_point() else target.long()
        return function(x, target, reduction=("mean", "sum", "none")[reduction], **options)

    return apply


# An op that is not listed has the same name and arguments in torch or torch.nn.functional.
OPS = {
    "leaky_relu": lambda x, alpha: F.leaky_relu(x, alpha),
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "softplus": lambda x, alpha: F.softplus(x, alpha, 40),
    # Its kernel holds 1 / 6 as an f32 even for doubles.
    "hardsigmoid": lambda x: F.relu6(x + 3) / 6,
    "equal": torch.eq,
    "cast": cast,
    "quantize": quantize,
    "dequantize": lambda x, scale, zero_point: (x.double() - zero_point) * scale,
    "reshape": lambda x, shape: x.reshape(shape),
    "flatten": lambda x, axis, last: x.flatten(axis, last),
    "transpose": lambda x, axes: x.permute(axes),
    "swap_axes": lambda x, axis, other: x.transpose(axis, other),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "slice": lambda x, axis, start, end, step: x.movedim(axis, 0)[start:end:step].movedim(0, axis),
    "select": lambda x, axis, index: x.select(axis, index),
    "split": lambda x, axis, sizes, index: x.split(sizes, axis)[index],
    "chunk": lambda x, axis, count, index: x.chunk(count, axis)[index],
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "stack": lambda *parts, axis: torch.stack(parts, axis),
    "tile": lambda x, repeats: x.tile(repeats),
    "flip": lambda x, axes: x.flip(axes),
    "pad": pad,
    "take": take,
    "gather": lambda x, indices, axis: x.gather(axis, indices.long()),
    "scatter": lambda x, indices, source, axis: x.scatter(axis, indices.long(), source),
    "scatter_add": lambda x, indices, source, axis: x.scatter_add(axis, indices.long(), source),
    "update_slice": lambda x, part, at, axis: x.slice_scatter(
        part, axis, at, at + part.shape[axis]
    ),
    **{
        name: reduction(getattr(torch, name))
        for name in ("sum", "prod", "mean", "logsumexp", "argmax", "argmin")
    },
    "max": reduction(torch.amax),
    "min": reduction(torch.amin),
    "any": reduction(lambda x, dim: x.any(dim).bool()),
    "all": reduction(lambda x, dim: x.all(dim).bool()),
    "variance": reduction(torch.var),
    "stddev": reduction(torch.std),
    "l1_norm": reduction(partial(torch.linalg.vector_norm, ord=1)),
    "l2_norm": reduction(torch.linalg.vector_norm),
    "argsort": lambda x, axis, count, descending: x.argsort(
        dim=axis, descending=bool(descending), stable=True
    ).narrow(axis, 0, count),
    "softmax": lambda x, axis: x.softmax(axis),
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "layer_norm": lambda x, weight, bias, eps: F.layer_norm(x, x.shape[-1:], weight, bias, eps),
    "rms_norm": lambda x, weight, eps: F.rms_norm(x, x.shape[-1:], weight, eps),
    "group_norm": group_norm,
    "batch_norm": lambda x, weight, bias, mean, variance, eps: F.batch_norm(
        x, mean, variance, weight, bias, eps=eps
    ),
    "attention": attention,
    "rotary": rotary,
    **{cell: partial(recurrent, cell) for cell in ("lstm", "gru", "augru")},
    "conv": conv,
    "conv_transpose": conv_transpose,
    "max_pool": max_pool,
    "avg_pool": avg_pool,
    "adaptive_max_pool": adaptive_max_pool,
    "adaptive_avg_pool": lambda x, size: spatial("adaptive_avg_pool", x)(x, size),
    "interpolate_nearest": interpolate_nearest,
    "interpolate_linear": interpolate_linear,
    **{
        name: loss(getattr(F, name))
        for name in ("mse_loss", "l1_loss", "huber_loss", "cross_entropy")
    },
    "binary_cross_entropy": loss(F.binary_cross_entropy_with_logits),
}
# These have more options to cover.
INTRICATE = {"conv", "conv_transpose", "max_pool", "avg_pool", "attention", "pad", "cast", "matmul"}


def traps(op, inputs):
    """PyTorch raises SIGFPE on the one integer division that overflows."""
    a, b = inputs[0], inputs[-1]
    if op not in ("floor_divide", "remainder") or a.is_floating_point():
        return False
    return bool(((a == torch.iinfo(a.dtype).min) & (b == -1)).any())


def main():
    torch.set_default_dtype(torch.float64)
    warnings.simplefilter("ignore")
    keep_all = sys.argv[1:2] == ["--all"]
    lines, kept, refused = [], Counter(), Counter()
    for line in sys.stdin:
        op, inputs, options = parse(line)
        if traps(op, inputs) or (not keep_all and kept[op] >= (32 if op in INTRICATE else 10)):
            continue
        function = OPS.get(op) or getattr(torch, op, None) or getattr(F, op)
        try:
            name = list(TYPES)[options["type"]] if op == "cast" else None
            lines.append(f"{line.strip()} -> {text(function(*inputs, **options), name)}\n")
            kept[op] += 1
        except (RuntimeError, IndexError, ValueError) as error:
            refused[op, "".join(c for c in str(error)[:70] if not c.isdigit())] += 1
    for (op, reason), count in refused.items():
        print(f"PyTorch refuses {count} calls of {op}: {reason}")
    (Path(sys.argv[2]) if keep_all else OUT).write_text("".join(lines))


if __name__ == "__main__":
    main()
