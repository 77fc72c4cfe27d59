// Weights in few bits. A row starts with a bf16 scale and offset for each block, and its codes
// stand for `code * scale + offset`. Rows have any length, so they are read byte by byte.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
void declare_blocks(Writer& writer, const Array& codes, Extent bits, Extent block, Extent depth) {
  writer.array("codes", codes);
  writer.index("codes_row", codes.strides[0]);
  writer.index("codes_step", codes.strides[1]);
  writer.define("BYTE(row, at)", "codes_data[(row) * codes_row + (at) * codes_step]");
  if (block == 0) return;
  writer.index("blocks", core::ceil_div(depth, block));
  writer.define("BLOCK", core::describe(block));
  writer.define("BITS", core::describe(bits));
}

void write_decode(Job& job) {
  const Node& node = job.head();
  const ops::WeightFormat format = node.op.as<ops::Decode>().format;
  Writer writer = job.writer();
  declare_codes(writer, job.input(ops::Decode::codes), format->bits, format->block, node.shape[1]);
  writer.index("depth", node.shape[1]);
  declare_store(job, writer);
  writer.each(node.shape.product(), "STORE(i, WEIGHT(QUOTIENT(i, depth), REST(i, depth)));");
}

// A thread finds the grid of one block as the CPU does. At four bits it tries a few that hold 0.
void write_encode(Job& job) {
  const ops::WeightFormat format = job.head().op.as<ops::Encode>().format;
  const Array x = job.input(0);
  Writer writer = job.writer();
  declare_blocks(writer, job.output(), format->bits, format->block, x.shape[1]);
  writer.array("x", x);
  writer.index("x_row", x.strides[0]);
  writer.index("x_step", x.strides[1]);
  writer.index("depth", x.shape[1]);
  writer.define("X(j)", "x(row * x_row + (first + (j)) * x_step)");
  writer.define("ROUNDED(number)", "from_bf16(to_bf16(number))");
  writer.define("CODE(j, scale, offset)",
                "fmin(fmax(rint((X(j) - (offset)) * ((scale) > 0 ? 1 / (scale) : 0)), 0.0f), top)");
  writer.each(
      x.shape[0] * core::ceil_div(x.shape[1], format->block),
      R"(const idx row = QUOTIENT(i, blocks), block = REST(i, blocks), first = block * BLOCK;
const int count = (int)LESSER(BLOCK, depth - first);
const f32 top = (1 << BITS) - 1;
f32 low = INF, high = -INF;
for (int j = 0; j < count; ++j) {
  low = fmin(low, X(j));
  high = X(j) != X(j) ? INF : fmax(high, X(j));
}
f32 offset = ROUNDED(low), least = INF;
const f32 unit = fmax(high - offset, 0.0f) / top;
f32 scale = ROUNDED(unit);
if (!(fabs(high - low) < INF)) {
  scale = 0;
  offset = NOT_A_NUMBER;
} else if (BITS == 4 && low < 0 && high > 0 && unit > 7.8886090522101181e-31f) {
  for (int side = 0; side < 2; ++side) {
    const f32 zero = side ? ceil(-low / unit) : floor(-low / unit);
    f32 trial = zero == 0 || zero >= top ? unit : -low > high ? -low / zero : high / (top - zero);
    for (int turn = 0; turn < 3; ++turn) {
      const f32 new_scale = ROUNDED(trial), new_offset = ROUNDED(-zero * new_scale);
      f32 squares = 0, products = 0, errors = 0;
      for (int j = 0; j < count; ++j) {
        const f32 level = CODE(j, new_scale, new_offset) - zero, units = X(j) * (1 / unit);
        const f32 error = fma(level, new_scale / unit, -units);
        squares = fma(level, level, squares);
        products = fma(level, units, products);
        errors = fma(error, error, errors);
      }
      if (errors < least) least = errors, scale = new_scale, offset = new_offset;
      trial = unit * (products / squares);
    }
  }
}
const u32 header = to_bf16(scale) | (u32)to_bf16(offset) << 16;
for (int j = 0; j < 4; ++j) BYTE(row, block * 4 + j) = (u8)(header >> j * 8);
for (int j = 0; j < count; j += 8 / BITS) {
  const int second = BITS == 4 && j + 1 < count ? (int)CODE(j + 1, scale, offset) : 0;
  BYTE(row, blocks * 4 + (first + j) / (8 / BITS)) = (u8)((int)CODE(j, scale, offset) | second << 4);
})");
}
}  // namespace

void declare_codes(Writer& writer, const Array& codes, Extent bits, Extent block, Extent depth) {
  declare_blocks(writer, codes, bits, block, depth);
  if (block == 0) return writer.define("WEIGHT(row, column)", "from_bf16(BYTE(row, column))");
  writer.define("HEADER(row, at)", "from_bf16((bf16)(BYTE(row, at) | BYTE(row, (at) + 1) << 8))");
  writer.define("CODE(row, column)",
                bits == 8 ? "BYTE(row, blocks * 4 + (column))"
                          : "(BYTE(row, blocks * 4 + ((column) >> 1)) >> ((column) & 1) * 4 & 15)");
  writer.define("WEIGHT(row, column)",
                "fma((f32)CODE(row, column), HEADER(row, QUOTIENT(column, BLOCK) * 4), "
                "HEADER(row, QUOTIENT(column, BLOCK) * 4 + 2))");
}

std::optional<Method> code_method(const Task& task) {
  const core::Op& op = task.first().op;
  if (op.is<ops::Encode>()) return Method{op->name, {0, 1}, write_encode, false};
  if (op.is<ops::Decode>() && op.as<ops::Decode>().format->block > 0)
    return Method{op->name, {0, 1}, write_decode};
  return std::nullopt;
}
}  // namespace onednnl::generated
