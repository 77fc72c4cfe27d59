// Weights in few bits. In our own formats a row starts with a bf16 scale and offset for each block,
// and its codes stand for `code * scale + offset`. Rows have any length, so they are read byte by
// byte.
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
  declare_codes(writer, job.input(ops::Decode::codes), format, node.shape[1]);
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

/// Element j of a block of GGUF's, whose bytes are `B(at)` and whose f16 numbers are `H(at)`.
constexpr std::pair<std::string_view, std::string_view> gguf_weights[] = {
    {"Q8_0", "H(0) * (f32)((B(2 + j) ^ 128) - 128)"},
    {"Q4_0", "H(0) * (f32)(LOW(2) - 8)"},
    {"Q4_1", "H(0) * (f32)LOW(4) + H(2)"},
    {"Q5_0", "H(0) * (f32)(LOW(6) + FIFTH(2) - 16)"},
    {"Q5_1", "H(0) * (f32)(LOW(8) + FIFTH(4)) + H(2)"},
    {"Q4_K", "H(0) * (f32)SIX(4, 0) * (f32)PAIRED(16) - H(2) * (f32)SIX(8, 4)"},
    {"Q5_K",
     "H(0) * (f32)SIX(4, 0) * (f32)(PAIRED(48) + (B(16 + j % 32) >> j / 32 & 1) * 16) - H(2) * "
     "(f32)SIX(8, 4)"},
    {"Q6_K",
     "H(208) * (f32)((B(192 + j / 16) ^ 128) - 128) * (f32)((B(j / 128 * 64 + j % 64) >> j % 128 / "
     "64 * 4 & 15) + (B(128 + j / 128 * 32 + j % 32) >> j % 128 / 32 * 2 & 3) * 16 - 32)"},
};

void declare_gguf(Writer& writer, ops::WeightFormat format) {
  const auto* found = std::find_if(std::begin(gguf_weights), std::end(gguf_weights),
                                   [&](const auto& row) { return row.first == format->name; });
  writer.function(core::text(R"(f32 weight_of_{}(GLOBAL u8* block, idx step, int j) {{
#define B(at) ((int)block[(at) * step])
#define H(at) from_f16((f16)(B(at) | B((at) + 1) << 8))
#define LOW(at) (B((at) + j % 16) >> j / 16 * 4 & 15)
#define FIFTH(at) ((B((at) + j / 8) >> j % 8 & 1) * 16)
#define PAIRED(at) (B((at) + j / 64 * 32 + j % 32) >> j / 32 % 2 * 4 & 15)
#define SIX(at, shift) (j < 128 ? B((at) + j / 32) & 63 : (B(8 + j / 32) >> (shift) & 15) | B((at) + j / 32 - 4) >> 6 << 4)
  return {};
#undef B
#undef H
#undef LOW
#undef FIFTH
#undef PAIRED
#undef SIX
}})",
                             format->name, found->second));
  writer.define("WEIGHT(row, column)", core::text("weight_of_{}(&BYTE(row, QUOTIENT(column, BLOCK) "
                                                  "* {}), codes_step, (int)REST(column, BLOCK))",
                                                  format->name, format->row_bytes(format->block)));
}
}  // namespace

void declare_codes(Writer& writer, const Array& codes, ops::WeightFormat format, Extent depth) {
  const Extent bits = format->bits;
  declare_blocks(writer, codes, bits, format->block, depth);
  if (format->block == 0)
    return writer.define("WEIGHT(row, column)", widening(format->dtype) + "(BYTE(row, column))");
  if (format->has_whole_blocks()) return declare_gguf(writer, format);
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
