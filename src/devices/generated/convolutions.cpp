// Convolutions and the gradients of their weights, as products whose operands are never unfolded.
// Transposed convolutions are decomposed into these.
module;
#include "base/standard.hpp"
module onednnl.generated;
import onednnl.ops;

namespace onednnl::generated {
namespace {
using core::text;
using ops::Layer;

/// Declares `IMAGE(group, pixel, tap)`: what a tap reads for a pixel of the result, and 0 in the
/// padding. Pixels count through the whole batch, and the channel is a tap's innermost axis.
void declare_image(Writer& writer, const Array& x, const Dims& result, const ops::Windows& windows,
                   Extent groups, Extent zero_point) {
  writer.array("x", x);
  writer.index("channels", x.shape[1] / groups);
  writer.index("x_image", x.strides[0]);
  writer.index("x_channel", x.strides[1]);
  writer.index("zero_point", zero_point);
  std::string pixel = "(pixel)", tap = "QUOTIENT(tap, channels)", inside, offset;
  // One axis is taken for two, which saves programs.
  for (int axis = std::max(x.shape.rank(), 4) - 1; axis >= 2; --axis) {
    const bool is_real = axis < x.shape.rank();
    const core::Window window = is_real ? windows[axis - 2] : core::Window{};
    const auto declare = [&](const char* name, Extent value) {
      writer.index(text("{}{}", name, axis), value);
    };
    declare("extent", is_real ? x.shape[axis] : 1);
    declare("x_step", is_real ? x.strides[axis] : 0);
    declare("places", is_real ? result[axis] : 1);
    declare("taps", window.size);
    declare("stride", window.stride);
    declare("dilation", window.dilation);
    declare("before", window.before);
    writer.reach(window.after);
    const std::string place =
        text("(REST({0}, places{2}) * stride{2} - before{2} + REST({1}, taps{2}) * dilation{2})",
             pixel, tap, axis);
    inside += text("{}(uidx){} < (uidx)extent{}", inside.empty() ? "" : " && ", place, axis);
    offset += text(" + {} * x_step{}", place, axis);
    pixel = text("QUOTIENT({}, places{})", pixel, axis);
    tap = text("QUOTIENT({}, taps{})", tap, axis);
  }
  writer.define("IMAGE(group, pixel, tap)",
                text("({} ? x({} * x_image + ((group) * channels + REST(tap, channels)) * "
                     "x_channel{}){} : 0)",
                     inside, pixel, offset, x.dtype == DType::u8 ? " - zero_point" : ""));
}

void write_convolution(Job& job) {
  const Node& node = job.head();
  const auto& op = node.op.as<ops::Conv>();
  const Array x = job.input(Layer::x), weight = job.input(Layer::weight);
  const Extent depth = weight.shape.without(0).product(), outputs = node.shape[1];
  Writer writer = job.writer();
  declare_image(writer, x, node.shape, op.windows, op.groups, op.zero_point);
  writer.array("weight", weight, channels_inside(weight.shape.rank()).without(0));
  writer.index("weight_filter", weight.strides[0]);
  writer.index("outputs", outputs);
  declare_finish(job, writer);
  declare_store(job, writer);
  const auto filters = [&](const std::string& channel) {
    writer.define("RIGHT(batch, k, n)", "weight((" + channel + ") * weight_filter + weight_at(k))");
    writer.define("PUT(batch, m, n, sum)",
                  text("STORE((m) * outputs + {0}, FINISH(sum, {0}))", channel));
  };
  Product product{op.groups, node.shape.product() / outputs, outputs / op.groups,
                  depth,     sums_of(job.task, depth),       x.strides[1] == 1,
                  true};
  if (product.columns == 1) {
    // Each filter has a group of its own. Neighbouring threads then take neighbouring channels.
    writer.define("LEFT(batch, m, k)", "IMAGE(n, m, k)");
    filters("(n)");
    product.batches = 1;
    product.columns = outputs;
    product.shares_rows = product.right_runs_deep = false;
  } else {
    writer.define("LEFT(batch, m, k)", "IMAGE(batch, m, k)");
    filters("(batch) * columns + (n)");
  }
  product.write(writer);
}

void write_weight_gradient(Job& job) {
  const Node& node = job.head();
  const auto& op = node.op.as<ops::ConvWeightGradient>();
  const Array x = job.input(ops::ConvWeightGradient::x),
              upstream = job.input(ops::ConvWeightGradient::upstream);
  Writer writer = job.writer();
  declare_image(writer, x, upstream.shape, op.windows, op.groups, 0);
  writer.array("upstream", upstream, Dims::iota(x.shape.rank()).without(1));
  writer.index("upstream_channel", upstream.strides[1]);
  declare_store(job, writer);
  writer.define("LEFT(batch, m, k)",
                "upstream(upstream_at(k) + ((batch) * rows + (m)) * upstream_channel)");
  writer.define("RIGHT(batch, k, n)", "IMAGE(batch, k, n)");
  writer.define("PUT(batch, m, n, sum)", "STORE(((batch) * rows + (m)) * columns + (n), sum)");
  Product{op.groups,
          node.shape[0] / op.groups,
          node.shape.without(0).product(),
          upstream.shape.without(1).product(),
          lane_of(node.dtype),
          upstream.strides[1] != 1,
          x.strides[1] != 1}
      .write(writer);
}
}  // namespace

std::optional<Method> convolution_method(const Task& task) {
  const Node& node = task.first();
  if (node.op.is<ops::Conv>())
    return Method{"convolution", channels_inside(node.shape.rank()), write_convolution};
  if (node.op.is<ops::ConvWeightGradient>())
    return Method{"filter gradient", channels_inside(node.shape.rank()), write_weight_gradient};
  return std::nullopt;
}
}  // namespace onednnl::generated
