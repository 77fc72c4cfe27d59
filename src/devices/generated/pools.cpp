// Pooling and its gradients. Each thread has one element of the result, so none adds to another's.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
using core::text;

/// The indices of the input that a window covers on one axis, and its share of a mean's divisor.
/// What ceil mode adds beyond the padding never counts.
constexpr std::string_view cover = R"(Cover cover(idx place, Axis axis) {
  Cover on;
  if (axis.size == 0) {
    on.first = (idx)((s64)place * axis.length / axis.places);
    on.end = (idx)(((s64)(place + 1) * axis.length + axis.places - 1) / axis.places);
    on.divisor = on.end - on.first;
    return on;
  }
  const idx start = place * axis.stride - axis.before, step = axis.dilation;
  const idx reach = start + (axis.size - 1) * step + 1;
  on.first = start < 0 ? start + QUOTIENT(step - 1 - start, step) * step : start;
  on.end = LESSER(reach, axis.length);
  const idx counted = axis.counted > 0 ? LESSER(reach, axis.counted) - start : GREATER(on.end - on.first, 0);
  on.divisor = QUOTIENT(counted + step - 1, step);
  return on;
})";

/// The places whose windows may cover an index.
constexpr std::string_view covering = R"(Cover covering(idx index, Axis axis) {
  Cover on;
  if (axis.size == 0) {
    on.first = (idx)((s64)index * axis.places / axis.length);
    on.end = (idx)(((s64)(index + 1) * axis.places + axis.length - 1) / axis.length);
    return on;
  }
  const idx padded = index + axis.before, earliest = padded - (axis.size - 1) * axis.dilation;
  on.first = earliest <= 0 ? 0 : QUOTIENT(earliest + axis.stride - 1, axis.stride);
  on.end = LESSER(QUOTIENT(padded, axis.stride) + 1, axis.places);
  return on;
})";

/// A pool over three axes, of which the first may have extent 1.
struct Pooling {
  ops::Pool pool;
  Dims input, output;

  /// `SPLIT(i, extent)` declares the `image`, the `channel` and `at0` to `at2` of element i of the
  /// input or the result, with the channels innermost. `EACH_TAP` loops over a result's window.
  Writer writer(Job& job) const {
    Writer writer = job.writer();
    writer.type("T", job.widest());
    writer.type("L", lane_of(job.head().dtype));
    writer.structure("Cover", "idx first, end, divisor;");
    writer.structure("Axis", "idx length, places, size, stride, dilation, before, counted;");
    writer.function(std::string{cover});
    writer.function(std::string{covering});
    writer.index("channels", input[1]);
    for (int slot = 0; slot < 3; ++slot) {
      const int axis = slot + input.rank() - 3;
      const core::Window window =
          axis < 2 || pool.adaptive ? core::Window{} : pool.windows[axis - 2];
      const Extent length = axis < 2 ? 1 : input[axis];
      const Extent fields[] = {length,
                               axis < 2 ? 1 : output[axis],
                               pool.adaptive ? 0 : window.size,
                               window.stride,
                               window.dilation,
                               window.before,
                               pool.counts_padding ? length + window.after : 0};
      writer.reach(window.reach());
      std::string list;
      for (const Extent& field : fields) {
        const std::string name = text("axis{}_{}", slot, &field - fields);
        writer.index(name, field);
        list += name + ", ";
      }
      writer.statement(text("const Axis axis{} = {{{}}};", slot, list));
    }
    writer.define("SPLIT(i, extent)",
                  R"(const idx channel = REST(i, channels), pixel = QUOTIENT(i, channels);
const idx at2 = REST(pixel, axis2.extent), line = QUOTIENT(pixel, axis2.extent);
const idx at1 = REST(line, axis1.extent), plane = QUOTIENT(line, axis1.extent);
const idx at0 = REST(plane, axis0.extent), image = QUOTIENT(plane, axis0.extent))");
    writer.define(
        "COVERS(a, b, c)",
        "const Cover on0 = cover(a, axis0), on1 = cover(b, axis1), on2 = cover(c, axis2)");
    writer.define("DIVISOR", "((T)on0.divisor * (T)on1.divisor * (T)on2.divisor)");
    writer.define("EACH_TAP", R"(for (idx a = on0.first; a < on0.end; a += axis0.dilation)
for (idx b = on1.first; b < on1.end; b += axis1.dilation)
for (idx c = on2.first; c < on2.end; c += axis2.dilation))");
    writer.define("NUMBER(a, b, c, extent)",
                  "((((image * axis0.extent + (a)) * axis1.extent + (b)) * axis2.extent + (c)) * "
                  "channels + channel)");
    return writer;
  }

  Dims order() const { return channels_inside(input.rank()); }

  /// Declares `X(a, b, c)`.
  void declare_input(Writer& writer, const Array& x) const {
    writer.array("x", x);
    writer.index("x_image", x.strides[0]);
    writer.index("x_channel", x.strides[1]);
    for (int slot = 0; slot < 3; ++slot) {
      const int axis = slot + input.rank() - 3;
      writer.index(text("x_step{}", slot), axis < 2 ? 0 : x.strides[axis]);
    }
    writer.define("X(a, b, c)",
                  "x(image * x_image + channel * x_channel + (a) * x_step0 + (b) * x_step1 + (c) * "
                  "x_step2)");
  }

  /// A body that finds `winner`, the number of the element that a max pool took, or -1.
  std::string find_winner(Writer& writer, const Array& x, const Array& pooled) const {
    declare_input(writer, x);
    writer.array("pooled", pooled, order());
    return R"(SPLIT(i, places);
COVERS(at0, at1, at2);
const L top = pooled(pooled_at(i));
idx winner = -1;
EACH_TAP {
  const L next = X(a, b, c);
  if (winner < 0 && (next == top || next != next)) winner = NUMBER(a, b, c, length);
}
)";
  }
};

void write_pool(Job& job) {
  const Node& node = job.head();
  const Pooling p{node.op.as<ops::Pool>(), job.task[0].shape, node.shape};
  Writer writer = p.writer(job);
  p.declare_input(writer, job.input(0));
  declare_store(job, writer);
  const Extent lowest = core::with_type(node.dtype, []<class T>(T) -> Extent {
    if constexpr (std::is_integral_v<T>) return std::numeric_limits<T>::lowest();
    return 0;
  });
  writer.integer("lowest", lowest);
  writer.define("LOWEST", core::is_floating(node.dtype) ? "-INF" : "lowest");
  writer.each(node.shape.product(), std::string{"SPLIT(i, places);\nCOVERS(at0, at1, at2);\n"} +
                                        (p.pool.averages ? R"(T total = 0;
EACH_TAP total += X(a, b, c);
STORE(i, total / DIVISOR);)"
                                                         : R"(L top = LOWEST;
EACH_TAP {
  const L next = X(a, b, c);
  if (next != next || next > top) top = next;
}
STORE(i, top);)"));
}

void write_unpool(Job& job) {
  const Array upstream = job.input(ops::Unpool::upstream);
  const Pooling p{job.head().op.as<ops::Unpool>().pool, job.head().shape, upstream.shape};
  std::optional<Array> winners;
  if (!p.pool.averages) {
    Writer writer = p.writer(job);
    writer.array("winners", winners.emplace(job.recipe.scratch(DType::s64, p.output)));
    writer.each(p.output.product(),
                p.find_winner(writer, job.input(ops::Unpool::x), job.input(ops::Unpool::pooled)) +
                    "set_winners(i, winner);");
  }
  Writer writer = p.writer(job);
  writer.array("upstream", upstream, p.order());
  if (winners) writer.array("winners", *winners);
  writer.define("HOLDS(n)",
                "(at##n >= on##n.first && at##n < on##n.end && REST(at##n - on##n.first, "
                "axis##n.dilation) == 0)");
  writer.define("ADD_SHARE",
                winners ? "if (winners(window) == i) total += upstream(upstream_at(window))"
                        : R"(COVERS(a, b, c);
if (HOLDS(0) && HOLDS(1) && HOLDS(2)) total += upstream(upstream_at(window)) / (L)DIVISOR)");
  declare_store(job, writer);
  writer.each(p.input.product(), R"(SPLIT(i, length);
const Cover near0 = covering(at0, axis0), near1 = covering(at1, axis1), near2 = covering(at2, axis2);
T total = 0;
for (idx a = near0.first; a < near0.end; ++a)
  for (idx b = near1.first; b < near1.end; ++b)
    for (idx c = near2.first; c < near2.end; ++c) {
      const idx window = NUMBER(a, b, c, places);
      ADD_SHARE;
    }
STORE(i, total);)");
}

void write_pick(Job& job) {
  const Array x = job.input(ops::MaxPick::x);
  const Pooling p{job.head().op.as<ops::MaxPick>().pool, x.shape, job.head().shape};
  Writer writer = p.writer(job);
  writer.array("source", job.input(ops::MaxPick::source), p.order());
  declare_store(job, writer);
  writer.each(p.output.product(), p.find_winner(writer, x, job.input(ops::MaxPick::pooled)) +
                                      "STORE(i, winner < 0 ? 0 : source(source_at(winner)));");
}
}  // namespace

std::optional<Method> pool_method(const Task& task) {
  const Node& node = task.first();
  const auto write = node.op.is<ops::Pool>()      ? write_pool
                     : node.op.is<ops::Unpool>()  ? write_unpool
                     : node.op.is<ops::MaxPick>() ? write_pick
                                                  : nullptr;
  if (!write) return std::nullopt;
  return Method{node.op->name, channels_inside(node.shape.rank()), write};
}
}  // namespace onednnl::generated
