// Importers of ONNX Runtime's ops on weights that have a scale for each block.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/quantized.hpp"

namespace onednnl::importer {
namespace {
Extent checked_block(Extent block) {
  check(block >= 16 && block <= 1 << 24 && (block & (block - 1)) == 0, Errc::invalid_arguments,
        "block_size is {}, and must be a power of two from 16 to 2^24", block);
  return block;
}

Extent bits_of_codes(In n) {
  const Extent bits = n.integer("bits", 4);
  check(bits == 2 || bits == 4 || bits == 8, Errc::unimplemented, "bits is {}, and not 2, 4 or 8",
        bits);
  return bits;
}

Extent stated_extent(In n, const char* name) {
  const Extent extent = n.integer(name, 0);
  check(extent > 0 && extent <= 1 << 24, Errc::invalid_arguments, "{} must be from 1 to 2^24",
        name);
  return extent;
}

/// An operand as an array of this dtype and shape. Files may hold it in fewer axes.
Value as_array(In n, int operand, const char* name, DType dtype, const Dims& shape) {
  check(n[operand].dtype() == dtype, Errc::invalid_data_type, "its {}, {}, should be of {}", name,
        n[operand], dtype);
  check(n[operand].size() == shape.product(), Errc::invalid_shape,
        "its {}, {}, should have the shape {}", name, n[operand], shape);
  return ops::reshape(n[operand], shape);
}

const Value& rows_of_depth(In n, Extent depth) {
  const Value& x = n.ranked(0, 1);
  check(x.dtype() == DType::f32, Errc::invalid_data_type, "{} is not of f32, f16 or bf16", x);
  check(x.shape()[-1] == depth, Errc::invalid_shape, "the last axis of {} should have {} elements",
        x, depth);
  return x;
}

/// The first `count` codes of each row of bytes, as f32.
Value first_codes(const Value& bytes, Extent bits, Extent count) {
  return ops::cast(ops::slice(ops::unpacked_codes(bytes, bits), -1, 0, count), DType::f32);
}

/// For each of the `depth` inputs, the block that g_idx gives it.
Value stated_blocks(In n, Extent depth, Extent blocks) {
  const Value& given = n.ranked(4, 1, 1);
  check(given.dtype() == DType::s32 && !is_variable(given), Errc::unimplemented,
        "g_idx must be a constant of s32");
  check(given.size() >= depth, Errc::invalid_shape, "g_idx, {}, is shorter than K", given);
  const Value used = ops::slice(given, 0, 0, depth);
  check(
      extreme(Reducer::min, used) >= 0 && extreme(Reducer::max, used) < static_cast<double>(blocks),
      Errc::invalid_arguments, "g_idx names a block that there is not");
  return ops::cast(used, DType::s64);
}

/// Whether a table is of uint8, with several codes in a byte. One of uint4 is u8 by now too, with
/// one code in each, and so the two are told apart by their attributes and their scales.
bool holds_packed_codes(In n, int axis, int blocked, Extent block) {
  const Value& data = n[0];
  if (data.dtype() != DType::u8) return false;
  const bool may_be_packed = axis == 0 && blocked > 0 && blocked == data.rank() - 1;
  if (bits_of_codes(n) != 4) {
    check(may_be_packed, Errc::invalid_arguments,
          "for uint8, gather_axis must be the first axis and quantize_axis the last");
    return true;
  }
  const Extent length = data.shape()[blocked];
  check(!may_be_packed || 2 * length > block, Errc::unimplemented,
        "a table of uint4 or uint8 whose rows have half of block_size elements or fewer is not "
        "supported");
  return may_be_packed && n[2].shape()[blocked] != core::ceil_div(length, block);
}

/// What the codes of bitsandbytes stand for, before their block's largest magnitude.
constexpr float four_bit_floats[] = {0,         1.0F / 192, 2.0F / 3,  1,           1.0F / 3,  0.5F,
                                     1.0F / 6,  0.25F,      -0.0F,     -1.0F / 192, -2.0F / 3, -1,
                                     -1.0F / 3, -0.5F,      -1.0F / 6, -0.25F};
/// The quantiles of a normal distribution in QLoRA (Dettmers et al.).
constexpr float normal_floats[] = {-1,           -0.6961928F,  -0.52507305F,  -0.39491749F,
                                   -0.28444138F, -0.18477343F, -0.091050036F, 0,
                                   0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
                                   0.44070983F,  0.562617F,    0.72295684F,   1};
}  // namespace

Value product_of_blocks(In n) {
  const Extent depth = stated_extent(n, "K"), outputs = stated_extent(n, "N");
  const Extent block = checked_block(n.integer("block_size", 0)),
               blocks = core::ceil_div(depth, block);
  const Extent bits = bits_of_codes(n), level = n.integer("accuracy_level", 0);
  check(level >= 0 && level <= 4, Errc::invalid_arguments, "accuracy_level is {}, and not 0 to 4",
        level);
  check(!n.flag("weight_prepacked"), Errc::unimplemented, "weight_prepacked is not supported");
  const Value& x = rows_of_depth(n, depth);
  Value codes = as_array(n, 1, "weight", DType::u8, {outputs, blocks * block * bits / 8});
  const Value steps = as_array(n, 2, "scales", DType::f32, {outputs, blocks});
  const Value bias = n.optional(5) ? as_array(n, 5, "bias", DType::f32, {outputs}) : Value{};
  Value zeros;
  if (n.optional(3) && n[3].dtype() == DType::u8) {
    const Dims packed{outputs, core::ceil_div(blocks * bits, 8)};
    zeros = first_codes(as_array(n, 3, "zero points", DType::u8, packed), bits, blocks);
  } else if (n.optional(3)) {
    zeros = as_array(n, 3, "zero points", DType::f32, steps.shape());
  } else if (bits == 2 || n.optional(4)) {
    zeros = filled(DType::f32, steps.shape(), 1 << (bits - 1));
  }

  if (n.optional(4)) {
    const Value which = stated_blocks(n, depth, blocks);
    const Value levels = first_codes(codes, bits, depth) - ops::take(zeros, 1, which);
    return ops::linear(x, levels * ops::take(steps, 1, which), bias.ok() ? &bias : nullptr);
  }
  if (bits == 2) {  // No kernel takes fewer bits than four.
    const Value each = first_codes(codes, bits, blocks * block);
    const auto half = [&](Extent first) { return ops::slice(each, 1, first, blocks * block, 2); };
    codes = ops::cast(half(0) + half(1) * 16, DType::u8);
  }
  const Extent row_bits = level == 4 ? 8 : level >= 2 ? 16 : 32;
  return ops::apply(ops::BlockMatmul{{}, std::max<Extent>(bits, 4), block, row_bits},
                    {x, codes, bias, Value{}, steps, zeros});
}

Value product_of_listed_numbers(In n) {
  const Extent depth = stated_extent(n, "K"), outputs = stated_extent(n, "N");
  const Extent block = checked_block(n.integer("block_size", 0)),
               kind = n.integer("quant_type", -1);
  check(kind == 0 || kind == 1, Errc::invalid_arguments, "quant_type must be 0 or 1");
  const Extent count = depth * outputs, blocks = core::ceil_div(count, block);
  const Value bytes = as_array(n, 1, "weight", DType::u8, {core::ceil_div(count, 2), 1});
  const Value largest = as_array(n, 2, "absmax", DType::f32, {blocks, 1});
  // The first of two codes is the high half of their byte.
  const Value codes = ops::cast(ops::flip(ops::unpacked_codes(bytes, 4), {1}), DType::s64);
  const Value list =
      tensor_of(std::span<const float>{kind == 0 ? four_bit_floats : normal_floats}, {16});
  const auto as_weight = [&](const Value& all) {
    return ops::reshape(ops::slice(ops::reshape(all, {-1}), 0, 0, count), {outputs, depth});
  };
  const Value weight =
      ops::take(list, 0, as_weight(codes)) * as_weight(ops::broadcast_to(largest, {blocks, block}));
  return n.flag("transB", true) ? ops::linear(rows_of_depth(n, depth), weight, nullptr)
                                : ops::matmul(rows_of_depth(n, outputs), weight);
}

Value gather_from_blocks(In n) {
  const Value &data = n.ranked(0, 1), &scales = n.ranked(2, data.rank(), data.rank());
  const int axis = checked_axis(n.integer("gather_axis", 0), data.rank());
  const int blocked = checked_axis(n.integer("quantize_axis", 1), data.rank());
  const Extent block = checked_block(n.integer("block_size", 128));
  check(data.dtype() == DType::u8 || data.dtype() == DType::s8, Errc::invalid_data_type,
        "{} holds no codes", data);
  const bool is_packed = holds_packed_codes(n, axis, blocked, block);
  check(scales.dtype() == DType::f32, Errc::invalid_data_type, "the scales {} are not floats",
        scales);
  check(n[1].dtype() == DType::s32 || n[1].dtype() == DType::s64, Errc::invalid_data_type,
        "the indices {} are neither s32 nor s64", n[1]);
  const Extent bits = is_packed ? bits_of_codes(n) : 8, count = data.shape()[axis];
  const Extent length = data.shape()[blocked] * 8 / bits, blocks = core::ceil_div(length, block);
  check(data.size() > 0 && scales.shape() == data.shape().with(blocked, blocks),
        Errc::invalid_shape, "the scales {} do not fit {} in blocks of {}", scales, data, block);
  if (const Value* zeros = n.optional(3))
    check(zeros->dtype() == data.dtype() &&
              zeros->shape() == data.shape().with(blocked, core::ceil_div(blocks * bits, 8)),
          Errc::invalid_shape, "the zero points {} do not fit the scales {}", *zeros, scales);

  const Value given = ops::cast(ops::reshape(n[1], {n[1].size()}), DType::s64);
  const Value from_start = ops::where(ops::less(given, 0), given + count, given);
  const Value rows = ops::minimum(ops::maximum(from_start, 0), count - 1);
  const auto of_blocks = [&](const Value& numbers) {
    return ops::take(numbers, axis, axis == blocked ? ops::floor_divide(rows, block) : rows);
  };
  const auto of_elements = [&](const Value& numbers) {
    return axis == blocked
               ? numbers
               : ops::take(numbers, blocked, ops::floor_divide(positions(length), block));
  };
  const auto codes_in = [&](const Value& bytes) {
    return ops::cast(ops::unpacked_codes(bytes, bits), DType::f32);
  };
  const Value codes = codes_in(ops::take(data, axis, rows));
  const Value levels = n.optional(3) ? codes - of_elements(codes_in(of_blocks(n[3])))
                                     : codes - (is_packed ? 1 << (bits - 1) : 0);
  // An index that is out of range gives zeros.
  const Value y = ops::where(along(ops::equal(rows, from_start), axis, data.rank()),
                             levels * of_elements(of_blocks(scales)), 0);
  check(y.rank() - 1 + n[1].rank() <= max_rank, Errc::invalid_shape,
        "the result has too many axes");
  return ops::reshape(
      y, y.shape().slice(0, axis) + n[1].shape() + y.shape().slice(axis + 1, y.rank()));
}
}  // namespace onednnl::importer
