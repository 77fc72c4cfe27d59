// Matrix products, and the two loops that all products and convolutions share.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
using ops::Layer;

// A group computes 64 by 64 sums, 16 terms at a time, and each thread 4 by 4 of them. Rows and
// columns past the end repeat the last one, so that what finds them stays out of the loop. Every
// 256 terms go into a second total, which keeps long sums accurate.
constexpr std::string_view tiled = R"(SHARED T left[16][68];
SHARED T right[16][68];
const int low = THREAD & 15, high = THREAD >> 4;
const idx first_n = REST(GROUP, column_tiles) * 64;
const idx first_m = REST(QUOTIENT(GROUP, column_tiles), row_tiles) * 64;
const idx batch = QUOTIENT(QUOTIENT(GROUP, column_tiles), row_tiles);
const int left_k = left_runs_deep ? low : high, left_m = left_runs_deep ? high : low;
const int right_k = right_runs_deep ? low : high, right_n = right_runs_deep ? high : low;
T recent[16], totals[16];
for (int j = 0; j < 16; ++j) recent[j] = totals[j] = 0;
for (idx first_k = 0; first_k < depth; first_k += 16) {
  for (int j = 0; j < 64; j += 16) {
    const idx m = LESSER(first_m + left_m + j, rows - 1), k = first_k + left_k;
    left[left_k][left_m + j] = k < depth ? (T)LEFT(batch, m, k) : 0;
  }
  for (int j = 0; j < 64; j += 16) {
    const idx n = LESSER(first_n + right_n + j, columns - 1), k = first_k + right_k;
    right[right_k][right_n + j] = k < depth ? (T)RIGHT(batch, k, n) : 0;
  }
  BARRIER;
  for (int k = 0; k < 16; ++k) {
#pragma unroll
    for (int j = 0; j < 16; ++j)
      recent[j] = ADD_PRODUCT(left[k][high * 4 + (j >> 2)], right[k][low * 4 + (j & 3)], recent[j]);
  }
  if ((first_k & 255) == 240 || first_k + 16 >= depth) {
#pragma unroll
    for (int j = 0; j < 16; ++j) totals[j] = ADD(totals[j], recent[j]), recent[j] = 0;
  }
  BARRIER;
}
for (int j = 0; j < 16; ++j) {
  const idx m = first_m + high * 4 + (j >> 2), n = first_n + low * 4 + (j & 3);
  if (m < rows && n < columns) PUT(batch, m, n, totals[j]);
})";

// Where a tile would be mostly empty, each sum is a line of its own.
constexpr std::string_view thin = R"(SHARED T shared[256];
const idx n = REST(line, columns), m = REST(QUOTIENT(line, columns), rows);
const idx batch = QUOTIENT(QUOTIENT(line, columns), rows);
T total = 0;
for (idx k = lane; is_real && k < length; k += lanes)
  total = ADD_PRODUCT((T)LEFT(batch, m, k), (T)RIGHT(batch, k, n), total);
COMBINE(shared, total, ADD);
if (is_real && lane == 0) PUT(batch, m, n, total);)";

bool has_codes(const Task& task) { return task.first().op.is<ops::CodedMatmul>(); }

void write_matmul(Job& job) {
  const Node& node = job.head();
  const Array x = job.input(Layer::x), weight = job.input(Layer::weight);
  const int rank = node.shape.rank();
  const Extent depth = x.shape[-1], columns = node.shape[-1];
  const Extent rows = weight.shape.rank() == 2 ? node.shape.product() / columns : node.shape[-2];
  Product product{node.shape.product() / rows / columns,
                  rows,
                  columns,
                  depth,
                  sums_of(job.task, depth),
                  x.strides[-1] == 1,
                  true};
  Writer writer = job.writer();
  writer.array("x", x.broadcast_to(node.shape.with(-1, depth)), Dims::iota(rank - 1));
  writer.index("x_step", x.strides[-1]);
  writer.index("zero_point", node.op.as<Layer>().zero_point);
  writer.define("LEFT(batch, m, k)", std::string{"(x(x_at((batch) * rows + (m)) + (k) * x_step)"} +
                                         (x.dtype == DType::u8 ? " - zero_point)" : ")"));
  if (has_codes(job.task)) {
    const ops::WeightFormat format = node.op.as<ops::CodedMatmul>().format;
    declare_codes(writer, weight, format, depth);
    writer.define("RIGHT(batch, k, n)", "WEIGHT(n, k)");
  } else {
    const Dims stack = weight.shape.rank() == 2 ? Dims{} : node.shape.slice(0, rank - 2);
    writer.array("weight", weight.broadcast_to(stack + Dims{depth, columns}),
                 Dims::iota(stack.rank()));
    writer.index("weight_step", weight.strides[-2]);
    writer.index("weight_column", weight.strides[-1]);
    writer.define("RIGHT(batch, k, n)",
                  "weight(weight_at(batch) + (k) * weight_step + (n) * weight_column)");
    product.right_runs_deep = weight.strides[-2] == 1 || columns == 1;
  }
  declare_finish(job, writer);
  declare_store(job, writer);
  writer.define("PUT(batch, m, n, sum)",
                "STORE(((batch) * rows + (m)) * columns + (n), FINISH(sum, n))");
  product.write(writer);
}
}  // namespace

void Product::write(Writer& writer) const {
  const bool is_float = core::is_floating(sums);
  writer.type("T", sums);
  writer.define("ADD(a, b)", is_float ? "((a) + (b))" : "((T)((u64)(a) + (u64)(b)))");
  writer.define("ADD_PRODUCT(a, b, sum)",
                is_float ? "fma(a, b, sum)" : "ADD((u64)(a) * (u64)(b), sum)");
  writer.index("rows", rows);
  writer.index("columns", columns);
  const bool fills_tiles = std::min<Extent>(rows, 64) * std::min<Extent>(columns, 64) > 256;
  if (!shares_rows || (!fills_tiles && !is_left_costly)) {
    Lines{batches * rows * columns, depth, !right_runs_deep}.write(writer, thin);
    return;
  }
  const Extent row_tiles = core::ceil_div(rows, 64), column_tiles = core::ceil_div(columns, 64);
  writer.index("depth", depth);
  writer.index("row_tiles", row_tiles);
  writer.index("column_tiles", column_tiles);
  writer.index("left_runs_deep", left_runs_deep);
  writer.index("right_runs_deep", right_runs_deep);
  writer.groups(batches * row_tiles * column_tiles, tiled);
}

DType sums_of(const Task& task, Extent depth) {
  const bool fits_s32 = core::size_of(task[Layer::x].dtype) == 1 && depth < 1 << 15;
  return fits_s32 ? DType::s32 : lane_of(task[Layer::x].dtype);
}

void declare_finish(Job& job, Writer& writer) {
  std::string value = core::text("({})(sum)", lane_of(job.head().dtype));
  const bool is_layer = job.head().op->layer.has_value();
  if (is_layer && job.task.has(Layer::scale)) {
    writer.array("scale", job.input(Layer::scale), {0});
    value += " * scale(scale_at(channel))";
  }
  if (is_layer && job.task.has(Layer::bias)) {
    writer.array("bias", job.input(Layer::bias), {0});
    value += " + bias(bias_at(channel))";
  }
  writer.define("FINISH(sum, channel)", "(" + value + ")");
}

void write_finish(Job& job, const Array& bare) {
  Writer writer = job.writer();
  job.order = order_of(bare);
  const auto& layer = job.head().op->layer;
  const int axis = layer ? layer->channels : 0;
  writer.array("bare", bare);
  writer.index("channel_step", bare.strides[axis]);
  writer.index("channels", bare.shape[axis]);
  declare_finish(job, writer);
  declare_store(job, writer);
  writer.each(bare.shape.product(),
              "STORE(i, FINISH(bare(i), REST(QUOTIENT(i, channel_step), channels)));");
}

std::optional<Method> product_method(const Task& task) {
  const Node& node = task.first();
  if (!node.op.is<ops::Matmul>() && !has_codes(task)) return std::nullopt;
  const std::string codes =
      has_codes(task) ? std::string{node.op.as<ops::CodedMatmul>().format->name} + " " : "";
  return Method{codes + "matmul", Dims::iota(node.shape.rank()), write_matmul};
}
}  // namespace onednnl::generated
