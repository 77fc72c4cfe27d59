// Convolutions, pools and interpolation.
#include "reference/op.hpp"

namespace reference {
namespace {
Shape image_of(const Array& x) { return part(x.shape, 2, x.rank()); }

/// The options that move a window, each with one number for every spatial axis.
struct Geometry {
  Index size, stride, dilation, before, after;

  Geometry(const Call& call, Index window)
      : size(std::move(window)),
        stride(call.options.list("stride")),
        dilation(call.options.list("dilation")),
        before(call.options.list("padding")),
        after(call.options.list("padding_end")) {}

  Extent reach(std::size_t axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  Extent source(std::size_t axis, Extent place, Extent tap) const {
    return place * stride[axis] + tap * dilation[axis] - before[axis];
  }

  /// How often the window fits. In ceil mode the last may overhang, if it starts before the end.
  Shape places(const Shape& image, bool ceil_mode) const {
    Shape out(image.size());
    for (std::size_t axis = 0; axis < image.size(); ++axis) {
      const Extent end = image[axis] + after[axis] + (ceil_mode ? stride[axis] - 1 : 0);
      while (source(axis, out[axis], size[axis] - 1) < end) ++out[axis];
      if (ceil_mode && out[axis] > 0 && source(axis, out[axis] - 1, 0) >= image[axis]) --out[axis];
    }
    return out;
  }

  /// For each tap of the window at a place, its offset in the image, or one of these two.
  static constexpr Extent in_padding = -1, beyond = -2;
  Index taps(const Index& place, const Shape& image) const {
    Index out;
    for_each_index(size, [&](const Index& tap) {
      Extent offset = 0, outside = 0;
      for (std::size_t axis = 0; axis < image.size(); ++axis) {
        const Extent at = source(axis, place[axis], tap[axis]);
        if (at < 0 || at >= image[axis])
          outside = std::min(outside, at < image[axis] + after[axis] ? in_padding : beyond);
        offset = offset * image[axis] + at;
      }
      out.push_back(outside < 0 ? outside : offset);
    });
    return out;
  }
};

/// Draws the options of a `Geometry`, and returns the window.
Index draw_geometry(Draw& draw, Call& call, bool pools) {
  const bool plain = draw.chance(0.4), uneven = draw.chance(0.3);
  const Extent side = draw.pick({1, 2, 3, 3}), step = draw.pick({1, 1, 2});
  Index size, stride, dilation, before, after;
  for (Extent axis = 2; axis < call.x().rank(); ++axis) {
    size.push_back(plain ? side : draw.between(1, call.x().rank() == 3 ? 5 : 3));
    stride.push_back(plain ? step : draw.between(1, 3));
    dilation.push_back(plain ? 1 : draw.pick({1, 1, 2}));
    const Extent most = pools ? size.back() / 2 : draw.pick<Extent>({size.back() - 1, 3});
    before.push_back(plain ? side / 2 : draw.between(0, most));
    after.push_back(uneven ? draw.between(0, most) : before.back());
  }
  call.options.set("stride", stride);
  call.options.set("dilation", dilation);
  call.options.set("padding", before);
  call.options.set("padding_end", after);
  return size;
}

Shape transposed_image(const Call& call, const Geometry& geometry) {
  Shape image = call.options.list("output_padding");
  for (std::size_t axis = 0; axis < image.size(); ++axis)
    image[axis] += geometry.source(axis, call.x().shape[axis + 2] - 1, geometry.size[axis] - 1) +
                   1 - geometry.after[axis];
  return image;
}

bool complete_conv(Draw& draw, Call& call) {
  const Array x = call.x();
  const bool transposed = call.op == "conv_transpose";
  if (size_of(with(x.shape, 0, 1)) == 0) return false;
  const Geometry geometry{call, draw_geometry(draw, call, false)};
  Extent groups = draw.chance(0.6) ? 1 : draw.pick<Extent>({2, 3, 4, x.shape[1]});
  if (x.shape[1] % groups != 0) groups = 1;
  call.options.set("groups", groups);
  Index extra;
  for (std::size_t axis = 0; axis < geometry.size.size(); ++axis)
    extra.push_back(draw.between(0, std::max(geometry.stride[axis], geometry.dilation[axis]) - 1));
  if (transposed) call.options.set("output_padding", extra);
  const Shape image =
      transposed ? transposed_image(call, geometry) : geometry.places(image_of(x), false);
  if (std::ranges::min(image) < 1) return false;

  const Extent terms = x.shape[1] / groups * size_of(geometry.size),
               places = std::max<Extent>(x.shape[0], 1) * size_of(image) * groups;
  const Extent most = std::min({100 * draw.budget() / (places * terms), 3 * draw.budget() / places,
                                4 * draw.budget() / (terms * groups)});
  if (most == 0) return false;
  const Extent each =
      groups == x.shape[1] && groups > 1 && draw.chance(0.7) ? 1 : draw.positive(most);
  const double bound =
      std::max(1.5 / std::sqrt(static_cast<double>(terms)), draw.style.coarse ? 0.25 : 0);
  const Shape channels =
      transposed ? Shape{x.shape[1], each} : Shape{each * groups, x.shape[1] / groups};
  call.add(draw.array(x.type, channels + geometry.size, -bound, bound));
  call.add(draw.maybe(draw.array(x.type, {each * groups}, -1, 1)));
  return true;
}

/// Winograd's transforms may serve a wide convolution of 3 by 3, unless it is one of integers.
Order order_of(const Call& call, const Geometry& geometry) {
  const Array& weight = call.inputs[1];
  const auto is_whole = [](const Array& array) {
    return std::ranges::all_of(array.values,
                               [](Number x) { return x.value == std::trunc(x.value); });
  };
  const bool suits = weight.type != Type::f64 && geometry.size == Index{3, 3} &&
                     geometry.stride == Index{1, 1} &&
                     std::min(weight.shape[0], weight.shape[1]) >= 16;
  return suits && !(is_whole(weight) && is_whole(call.x())) ? Order::winograd : Order::blocked;
}

// A transposed convolution has the same products, with the roles of the two images exchanged.
Array conv(const Call& call) {
  const Array &x = call.x(), &weight = call.inputs[1], &bias = call.inputs[2];
  const bool transposed = call.op == "conv_transpose";
  const Geometry geometry{call, image_of(weight)};
  const Shape from = image_of(x),
              to = transposed ? transposed_image(call, geometry) : geometry.places(from, false);
  const Extent groups = call.options.integer("groups"), inputs = x.shape[1] / groups;
  const Extent outputs = transposed ? weight.shape[1] : weight.shape[0] / groups;
  const Extent from_size = size_of(from), to_size = size_of(to), window = size_of(geometry.size);

  struct Term {
    Extent source, tap;
  };
  std::vector<std::vector<Term>> terms(to_size);
  Extent place = 0;
  for_each_index(transposed ? from : to, [&](const Index& index) {
    const Index taps = geometry.taps(index, transposed ? to : from);
    for (Extent tap = 0; tap < window; ++tap)
      if (taps[tap] >= 0)
        terms[transposed ? taps[tap] : place].push_back({transposed ? place : taps[tap], tap});
    ++place;
  });

  const Order order = order_of(call, geometry);
  Array out = computed(x.type, {x.shape[0], groups, outputs, to_size}, [&](const Index& i) {
    Sum sum;
    for (Extent input = 0; input < inputs; ++input) {
      const Extent channel = i[1] * inputs + input;
      const Extent filter =
          transposed ? channel * outputs + i[2] : (i[1] * outputs + i[2]) * inputs + input;
      for (const Term& term : terms[i[3]])
        sum.add_product(x.values[(i[0] * x.shape[1] + channel) * from_size + term.source],
                        weight.values[filter * window + term.tap]);
    }
    sum.repeat(call.repeats);
    if (bias.present()) sum.add(bias.values[i[1] * outputs + i[2]]);
    return sum.total(order);
  });
  out.shape = Shape{x.shape[0], groups * outputs} + to;
  return out;
}

bool complete_pool(Draw& draw, Call& call) {
  if (size_of(image_of(call.x())) == 0) return false;
  const Geometry geometry{call, draw_geometry(draw, call, true)};
  call.options.set("window", geometry.size);
  call.options.set("ceil_mode", draw.chance(0.35));
  if (call.op == "avg_pool") call.options.set("count_include_pad", draw.chance(0.5));
  return size_of(geometry.places(image_of(call.x()), call.options.flag("ceil_mode"))) > 0;
}

/// Pools each channel over the taps that `taps_at` gives for each place.
Array pooled(const Call& call, const Shape& to, const std::function<Index(const Index&)>& taps_at) {
  const Array& x = call.x();
  const bool averages = call.op.ends_with("avg_pool");
  const bool counts_padding = call.op == "avg_pool" && call.options.flag("count_include_pad");
  const Extent area = size_of(image_of(x));
  std::vector<Index> taps;
  for_each_index(to, [&](const Index& place) { taps.push_back(taps_at(place)); });
  Array out = computed(x.type, {x.shape[0] * x.shape[1], size_of(to)}, [&](const Index& i) {
    Number top = is_floating(x.type) ? -infinity : lowest(x.type);
    Sum sum;
    Real count = 0;
    for (const Extent tap : taps[i[1]]) {
      if (tap >= 0 || (tap == Geometry::in_padding && counts_padding)) ++count;
      if (tap < 0) continue;
      top = larger(top, x.values[i[0] * area + tap]);
      sum.add(x.values[i[0] * area + tap]);
    }
    return averages ? sum.repeat(call.repeats).total() / (count * call.repeats) : top;
  });
  out.shape = part(x.shape, 0, 2) + to;
  return out;
}

Array pool(const Call& call) {
  const Geometry geometry{call, call.options.list("window")};
  const Shape image = image_of(call.x());
  return pooled(call, geometry.places(image, call.options.flag("ceil_mode")),
                [&](const Index& place) { return geometry.taps(place, image); });
}

bool complete_resize(Draw& draw, Call& call) {
  Shape size = image_of(call.x());
  if (size_of(size) == 0) return false;
  const bool to_one = call.op.starts_with("adaptive") && draw.chance(0.2);
  for (Extent& extent : size)
    extent = to_one ? 1
                    : draw.pick({extent, 2 * extent, draw.between(1, extent),
                                 draw.between(1, 2 * extent + 1)});
  call.options.set("size", size);
  if (call.op == "interpolate_nearest") call.options.set("exact", draw.chance(0.5));
  if (call.op == "interpolate_linear") call.options.set("align_corners", draw.chance(0.5));
  return size_of(part(call.x().shape, 0, 2) + size) <= 3 * draw.budget();
}

Array adaptive_pool(const Call& call) {
  const Shape from = image_of(call.x()), to = call.options.list("size");
  return pooled(call, to, [&](const Index& place) {
    Index taps{0};
    for (std::size_t axis = 0; axis < from.size(); ++axis) {
      Index longer;
      for (const Extent tap : taps)
        for (Extent at = place[axis] * from[axis] / to[axis];
             at * to[axis] < (place[axis] + 1) * from[axis]; ++at)
          longer.push_back(tap * from[axis] + at);
      taps = longer;
    }
    return taps;
  });
}

Array interpolate_nearest(const Call& call) {
  const Array& x = call.x();
  const Shape shape = part(x.shape, 0, 2) + call.options.list("size");
  const bool exact = call.options.flag("exact");
  return copied(x.type, shape, [&](Index i) {
    for (Extent axis = 2; axis < x.rank(); ++axis)
      i[axis] = nearest_source(x.shape[axis], shape[axis], i[axis], exact);
    return x[i];
  });
}

Array interpolate_linear(const Call& call) {
  Array out = call.x();
  const Shape size = call.options.list("size");
  const bool corners = call.options.flag("align_corners");
  for (Extent axis = 2; axis < out.rank(); ++axis) {
    out = copied(out.type, with(out.shape, axis, size[axis - 2]), [&](const Index& i) {
      return interpolated([&](Extent at) { return out[with(i, axis, at)]; }, out.shape[axis],
                          size[axis - 2], i[axis], corners);
    });
  }
  return computed(out.type, out.shape, [&](const Index& i) { return out[i]; });
}

/// Where linear interpolation reads. Far along it may be off by as much as PyTorch's f32 is at
/// that place, which for a whole ratio is nothing.
Number linear_source(Extent from, Extent to, Extent place, bool corners) {
  const Real centre = corners ? 0 : 0.5,
             scale = corners ? Real(from - 1) / std::max<Extent>(to - 1, 1) : Real(from) / to;
  const Real at = (place + centre) * scale - centre;
  const auto narrow = [](Real value) { return nearest(Type::f32, value); };
  const Real product = narrow(place + centre) * narrow(scale);
  const Real drift = std::max(std::abs(narrow(product - centre) - at),
                              std::abs(narrow(narrow(product) - centre) - at));
  const Real error = WorkingType::is_f64() ? 6 * unit() * (at + 1)
                                           : drift + 6 * unit() * std::min<Real>(at + 1, 1024);
  return {std::clamp<Real>(at, 0, from - 1), static_cast<double>(error)};
}
}  // namespace

// Whether a neighbour of weight 0 spreads its NaN differs even among PyTorch's kernels. Some take
// the element itself for that neighbour, which makes NaN of its infinity.
Number interpolated(const std::function<Number(Extent)>& line, Extent from, Extent to, Extent place,
                    bool align_corners) {
  if (from == to)
    return std::isinf(line(place).value) ? Number{line(place).value, infinity} : line(place);
  const Number at = linear_source(from, to, place, align_corners);
  Sum sum;
  for (Extent i = std::max<Extent>(at.integer() - 2, 0); i < std::min(at.integer() + 4, from);
       ++i) {
    const Number weight{1 - std::abs(at.value - i), at.error}, x = line(i);
    if (weight.value < -weight.error) continue;
    if (!std::isfinite(x.value) &&
        (too_close(weight, 0) || (too_close(weight, 1) && std::isinf(x.value))))
      return {x.value, infinity};
    sum.add_product(x, larger(weight, 0));
  }
  return sum.total();
}

// PyTorch finds the source in f32, and that decides ties.
Extent nearest_source(Extent from, Extent to, Extent place, bool exact) {
  const float scale = static_cast<float>(from) / static_cast<float>(to);
  return std::min(static_cast<Extent>((static_cast<float>(place) + (exact ? 0.5F : 0.0F)) * scale),
                  from - 1);
}

void add_spatial(std::vector<Op>& ops) {
  using enum Kind;
  const Op family[] = {{"conv", floating, 3, 5, complete_conv, conv},
                       {"conv_transpose", floating, 3, 5, complete_conv, conv},
                       {"max_pool", numeric, 3, 5, complete_pool, pool},
                       {"avg_pool", floating, 3, 5, complete_pool, pool},
                       {"adaptive_max_pool", numeric, 3, 5, complete_resize, adaptive_pool},
                       {"adaptive_avg_pool", floating, 3, 5, complete_resize, adaptive_pool},
                       {"interpolate_nearest", any, 3, 5, complete_resize, interpolate_nearest},
                       {"interpolate_linear", floating, 3, 5, complete_resize, interpolate_linear}};
  ops.insert(ops.end(), std::begin(family), std::end(family));
}
}  // namespace reference
