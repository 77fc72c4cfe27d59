// Ops that rearrange elements: `concat`, and compositions of it and of the views.
module;
#include "base/standard.hpp"
module onednnl.ops;

namespace onednnl::ops {
namespace {
Value padded(const Value& x, int axis, Extent before, Extent after, const PadOptions& options) {
  const Extent length = x.shape()[axis];
  for (const Extent count : {before, after})
    check(count >= -length && count <= core::max_elements, Errc::invalid_arguments,
          "cannot pad axis {} of {} by {}", axis, x, count);
  const Extent total = length + before + after;
  check(total >= 0, Errc::invalid_arguments, "cannot cut {} elements from axis {} of {}",
        -before - after, axis, x);
  if (options.mode == PadMode::constant) {
    const auto margin = [&](Extent count) {
      return filled_like(x, x.dtype(), x.shape().with(axis, std::max<Extent>(count, 0)),
                         options.value);
    };
    const Extent start = std::max<Extent>(-before, 0);
    return slice(concat({margin(before), x, margin(after)}, axis), axis, start, start + total);
  }
  // As in PyTorch, the circle is what is left after cutting.
  if (options.mode == PadMode::circular && std::min(before, after) < 0) {
    const Value kept =
        slice(x, axis, std::max<Extent>(-before, 0), length + std::min<Extent>(after, 0));
    if (std::max(before, after) <= 0) return kept;
    return padded(kept, axis, std::max<Extent>(before, 0), std::max<Extent>(after, 0), options);
  }
  const Extent widest = options.mode == PadMode::reflect    ? length - 1
                        : options.mode == PadMode::circular ? length
                                                            : core::max_elements;
  check(length > 0 && std::max(before, after) <= widest, Errc::invalid_arguments,
        "axis {} of {} is too short to pad by {} in this mode", axis, x, std::max(before, after));
  const Value at = iota(total, x) - before;
  if (options.mode == PadMode::replicate) return take(x, axis, clamp(at, 0, length - 1));
  if (options.mode == PadMode::circular) return take(x, axis, remainder(at, length));
  return take(x, axis, widest - abs(widest - abs(at)));
}

/// Parts that are neighbouring slices of one value become one, which may then be written in place.
Value with_slices_joined(const Node& node, const Inputs& in, bool is_final) {
  if (!is_final) return {};
  const auto axis = static_cast<int>(node.op.as<Concat>().axis);
  std::vector<Value> parts;
  core::NodeId source = -1;
  Extent start = 0, end = 0;
  for (const Value& part : in.all()) {
    const Node& view = (*part.graph())[part.node()];
    const auto* cut = view.op.get_if<Slice>();
    const bool is_run = cut && cut->axis == axis && cut->step == 1;
    if (is_run && view.inputs[0] == source && cut->start == end) {
      end += cut->count;
      parts.back() = slice({part.graph(), source}, axis, start, end);
      continue;
    }
    source = is_run ? view.inputs[0] : -1;
    if (is_run) start = cut->start, end = start + cut->count;
    parts.push_back(part);
  }
  return parts.size() < in.all().size() ? concat(parts, axis) : Value{};
}
}  // namespace

void check_extents(const Dims& shape, const Dims& extents) {
  core::check_shape(shape);
  check(bool(rules::same(shape, extents)), Errc::invalid_shape, "the shape {} is not the type's {}",
        shape, extents);
  for (int i = 0; i < shape.rank(); ++i)
    for (int j = 0; j < i; ++j)
      check(!core::is_name(extents[i]) || extents[i] != extents[j] || shape[i] == shape[j],
            Errc::invalid_shape, "the shape {} gives one name of {} two sizes", shape, extents);
}

Value claim(const Value& x, const Dims& extents) {
  check_extents(x.shape(), extents);
  return x;
}

Value require(const Value& x, bool condition, std::string_view message) {
  if (!condition) core::raise(Errc::requirement_failed, message);
  return x;
}

Value flatten(const Value& x, int first, int last) {
  first = checked_axis(first, x.rank());
  last = checked_axis(last, x.rank());
  check(first <= last, Errc::invalid_arguments, "the axis {} comes after {}", first, last);
  return reshape(x, rules::flatten(x.shape(), first, last));
}

Value swap_axes(const Value& x, int a, int b) {
  a = checked_axis(a, x.rank());
  b = checked_axis(b, x.rank());
  return transpose(x, Dims::iota(x.rank()).with(a, b).with(b, a));
}

Value squeeze(const Value& x, int axis) {
  axis = checked_axis(axis, x.rank());
  check(x.shape()[axis] == 1, Errc::invalid_shape, "axis {} of {} is not of extent 1", axis, x);
  return reshape(x, x.shape().without(axis));
}

Value unsqueeze(const Value& x, int axis) {
  check_rank(x, 0, max_rank - 1);
  return reshape(x, x.shape().inserted(checked_axis(axis, x.rank() + 1), 1));
}

Value per_channel(const Value& vector, int rank) {
  return reshape(vector, vector.shape() + Dims::filled(rank - 2, 1));
}

Value select(const Value& x, int axis, Extent index) {
  axis = checked_axis(axis, x.rank());
  const Extent length = x.shape()[axis];
  check(index >= -length && index < length, Errc::out_of_range,
        "the index {} is out of range for axis {} of {}", index, axis, x);
  if (index < 0) index += length;
  return squeeze(slice(x, axis, index, index + 1), axis);
}

Value split(const Value& x, int axis, std::span<const Extent> sizes, int index) {
  axis = checked_axis(axis, x.rank());
  Extent start = 0, total = 0;
  for (int i = 0; i < std::ssize(sizes); ++i) {
    check(sizes[i] >= 0 && sizes[i] <= x.shape()[axis], Errc::invalid_shape,
          "the size {} does not fit axis {} of {}", sizes[i], axis, x);
    if (i == index) start = total;
    total += sizes[i];
  }
  check(total == x.shape()[axis], Errc::invalid_shape,
        "the sizes add up to {}, which is not axis {} of {}", total, axis, x);
  return slice(x, axis, start, start + sizes[index]);
}

Value chunk(const Value& x, int axis, int count, int index) {
  axis = checked_axis(axis, x.rank());
  check(count > 0 && x.shape()[axis] % count == 0, Errc::invalid_shape,
        "axis {} of {} does not divide into {} equal parts", axis, x, count);
  const Extent size = x.shape()[axis] / count;
  return slice(x, axis, index * size, (index + 1) * size);
}

constinit const OpDef Concat::def{
    .name = "concat",
    .infer =
        [](Node& node, const Inputs& in) {
          const Extent along = node.op.as<Concat>().axis;
          for (const Value& part : in.all().subspan(1)) node.shape[along] += part.shape()[along];
        },
    .gradient =
        [](const Backward& b) {
          const auto along = static_cast<int>(b.node.op.as<Concat>().axis);
          Gradients parts;
          for (Extent start = 0; const Value& part : b.inputs.all()) {
            parts.push_back(slice(b.upstream, along, start, start + part.shape()[along]));
            start += part.shape()[along];
          }
          return parts;
        },
    .simplify = with_slices_joined,
    .joined_axis = [](const Op& op) { return op.as<Concat>().axis; }};

Value concat(std::span<const Value> parts, int axis) {
  check(!parts.empty(), Errc::invalid_arguments, "there are no tensors to join");
  axis = checked_axis(axis, parts[0].rank());
  Dims shape = parts[0].shape().with(axis, 0);
  std::vector<Value> filled;
  for (const Value& part : parts) {
    check_same_dtype(parts[0], part);
    shape = checked(rules::concat(shape, part.shape(), axis), parts[0], part);
    core::check_shape(shape);
    if (part.shape()[axis] > 0) filled.push_back(part);
  }
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  return ops::apply(Concat{axis}, filled);
}

Value stack(std::span<const Value> parts, int axis) {
  std::vector<Value> raised;
  for (const Value& part : parts) {
    checked(rules::same(parts[0].shape(), part.shape()), parts[0], part);
    raised.push_back(unsqueeze(part, axis));
  }
  return concat(raised, axis);
}

Value tile(const Value& x, const Dims& repeats) {
  check(repeats.rank() == x.rank(), Errc::invalid_arguments, "{} needs one count for each axis", x);
  Value out = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    check(repeats[axis] >= 0, Errc::invalid_arguments, "the count {} is negative", repeats[axis]);
    if (repeats[axis] == 1) continue;
    const Dims shape = out.shape();
    core::check_shape({repeats[axis], shape[axis]});
    const Extent outer = shape.slice(0, axis).product();
    const Extent inner = shape.slice(axis, x.rank()).product();
    out = broadcast_to(reshape(out, {outer, 1, inner}), {outer, repeats[axis], inner});
    out = reshape(out, shape.with(axis, shape[axis] * repeats[axis]));
  }
  return out;
}

Value flip(const Value& x, const Dims& axes) {
  Value out = x;
  for (const Extent given : axes) {
    const int axis = checked_axis(given, x.rank());
    const Extent length = x.shape()[axis];
    if (length > 1 && x.size() > 0) out = take(out, axis, length - 1 - iota(length, x));
  }
  return out;
}

Value pad(const Value& x, const Dims& axes, Extent before, Extent after,
          const PadOptions& options) {
  check(core::is_one_of(options.mode, PadMode::constant, PadMode::reflect, PadMode::replicate,
                        PadMode::circular),
        Errc::invalid_arguments, "the mode is none of its enumerators");
  Value out = x;
  for (const Extent axis : axes)
    out = padded(out, checked_axis(axis, x.rank()), before, after, options);
  return out;
}

Value triangle(const Value& x, bool upper, Extent diagonal) {
  check_rank(x, 2, max_rank);
  if (x.size() == 0) return x;
  const Value above = iota(x.shape()[-1], x) - unsqueeze(iota(x.shape()[-2], x), 1);
  return where((upper ? greater_equal : less_equal)(above, diagonal), x, 0);
}

}  // namespace onednnl::ops
