// The ops that move no elements: their results are layouts over their inputs.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
using core::Layout;

// Walks both shapes from the inside, in runs of old axes that are contiguous with each other. Each
// run must be split exactly by new axes.
std::optional<Layout> reshaped(const Node& node, const Layout& from) {
  const Dims& shape = node.shape;
  Layout to{shape, core::row_major(shape), from.offset};
  if (from.is_row_major()) return to;
  int next = shape.rank() - 1;
  for (int axis = from.shape.rank() - 1; axis >= 0;) {
    if (from.shape[axis] == 1) {
      --axis;
      continue;
    }
    const Extent unit = from.strides[axis];
    Extent run = 1;
    while (axis >= 0 && (from.shape[axis] == 1 || from.strides[axis] == unit * run))
      run *= from.shape[axis--];
    Extent covered = 1;
    while (covered < run) {
      to.strides[next] = unit * covered;
      covered *= shape[next--];
    }
    if (covered != run) return std::nullopt;
  }
  return to;
}

constexpr OpDef detach_def{.name = "detach",
                           .view = reshaped,
                           .simplify = [](const Node&, const Inputs& in,
                                          bool is_final) { return is_final ? in[0] : Value{}; },
                           .stops_gradient = true};
}  // namespace

constinit const OpDef Reshape::def{
    .name = "reshape",
    .infer = infer_as_stated<Reshape>,
    .view = reshaped,
    .gradient = [](const Backward& b) -> Gradients {
      return {reshape(b.upstream, b.inputs[0].shape())};
    },
    .simplify =
        [](const Node& node, const Inputs& in, bool) {
          const Value& x = in[0];
          if (x.shape() == node.shape) return x;
          const Node& before = (*x.graph())[x.node()];
          return before.op.is<Reshape>() ? reshape({x.graph(), before.inputs[0]}, node.shape)
                                         : Value{};
        }};

constinit const OpDef Transpose::def{
    .name = "transpose",
    .infer = [](Node& node,
                const Inputs&) { node.shape = node.shape.permuted(node.op.as<Transpose>().order); },
    .view = [](const Node& node, const Layout& from) -> std::optional<Layout> {
      return Layout{node.shape, from.strides.permuted(node.op.as<Transpose>().order), from.offset};
    },
    .gradient = [](const Backward& b) -> Gradients {
      const Dims& forth = b.node.op.as<Transpose>().order;
      Dims back = forth;
      for (int i = 0; i < back.rank(); ++i) back[forth[i]] = i;
      return {transpose(b.upstream, back)};
    }};

constinit const OpDef Broadcast::def{
    .name = "broadcast",
    .infer = infer_as_stated<Broadcast>,
    .view = [](const Node& node, const Layout& from) -> std::optional<Layout> {
      return Layout{node.shape, core::broadcast_strides(from.shape, from.strides, node.shape),
                    from.offset};
    },
    .gradient = [](const Backward& b) -> Gradients { return {b.upstream}; }};

constinit const OpDef Slice::def{
    .name = "slice",
    .infer =
        [](Node& node, const Inputs&) {
          node.shape[node.op.as<Slice>().axis] = node.op.as<Slice>().count;
        },
    .view = [](const Node& node, const Layout& from) -> std::optional<Layout> {
      const auto& op = node.op.as<Slice>();
      const Extent stride = from.strides[op.axis];
      return Layout{node.shape, from.strides.with(op.axis, stride * op.step),
                    from.offset + stride * op.start};
    },
    .gradient = [](const Backward& b) -> Gradients {
      const auto& op = b.node.op.as<Slice>();
      const Value places = iota(op.count, b.upstream) * op.step + op.start;
      return {untake(b.upstream, static_cast<int>(op.axis), places, b.inputs[0])};
    }};

Value reshape(const Value& x, const Dims& shape) {
  const auto open = std::find(shape.begin(), shape.end(), -1) - shape.begin();
  Dims to = open < shape.rank() ? shape.with(open, 1) : shape;
  check(!to.contains(-1), Errc::invalid_shape, "only one extent may be -1");
  core::check_shape(to);
  if (open < shape.rank()) {
    check(to.product() > 0, Errc::invalid_shape, "-1 is ambiguous beside an extent of 0");
    to[open] = x.size() / to.product();
  }
  check(to.product() == x.size(), Errc::invalid_shape, "the {} elements of {} do not fill {}",
        x.size(), x, shape);
  return to == x.shape() ? x : apply(Reshape{to}, {x});
}

Value alias(const Value& x) { return apply(Reshape{x.shape()}, {x}); }
Value detach(const Value& x) { return apply(detach_def, {x}); }

Value transpose(const Value& x, const Dims& order) {
  Dims axes;
  for (const Extent axis : order) axes.push_back(checked_axis(axis, x.rank()));
  check(axes.rank() == x.rank() && rules::distinct(axes, x.rank()), Errc::invalid_arguments,
        "{} is no order of the axes of {}", axes, x);
  if (axes == Dims::iota(x.rank())) return x;
  return apply(Transpose{axes}, {x});
}

Value broadcast_to(const Value& x, const Dims& shape) {
  core::check_shape(shape);
  check(bool(rules::broadcast_to(x.shape(), shape)), Errc::invalid_shape,
        "{} does not broadcast to {}", x, shape);
  return shape == x.shape() ? x : apply(Broadcast{shape}, {x});
}

Value slice(const Value& x, int axis, Extent start, Extent end, Extent step) {
  axis = checked_axis(axis, x.rank());
  check(step > 0, Errc::invalid_arguments, "the step {} is not positive", step);
  const Extent length = x.shape()[axis];
  const auto bound = [&](Extent at) {
    return std::clamp<Extent>(at < 0 ? at + length : at, 0, length);
  };
  const Extent count = core::ceil_div(std::max<Extent>(bound(end) - bound(start), 0), step);
  if (count == length) return x;
  return apply(Slice{axis, bound(start), count > 1 ? step : 1, count}, {x});
}
}  // namespace onednnl::ops
