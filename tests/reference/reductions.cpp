// The ops that work on whole lanes: reductions, scans, sorting, softmax and the norms.
#include <numeric>

#include "reference/op.hpp"

namespace reference {
namespace {
using Lane = std::vector<Number>;
using Reducer = Number (*)(const Lane&, const Call&);

Real length_of(const Lane& lane, const Call& call) { return Real(lane.size()) * call.repeats; }

Number sum_of(const Lane& lane, const Call& call) {
  Sum sum;
  for (const Number& number : lane) sum.add(number);
  return sum.repeat(call.repeats).total();
}

Number mean_of(const Lane& lane, const Call& call) {
  return sum_of(lane, call) / length_of(lane, call);
}

Lane each(Lane lane, const std::function<Number(Number)>& function) {
  for (Number& number : lane) number = function(number);
  return lane;
}

Lane squares(const Lane& lane) {
  return each(lane, [](Number x) { return x * x; });
}

Lane centred(const Lane& lane, const Call& call) {
  const Number mean = mean_of(lane, call);
  return each(lane, [&](Number x) { return x - mean; });
}

Number largest(const Lane& lane) {
  return std::accumulate(lane.begin(), lane.end(), Number{-infinity}, larger);
}

Number variance_of(const Lane& lane, const Call& call) {
  const Real freedom = length_of(lane, call) - call.options.real("correction");
  return sum_of(squares(centred(lane, call)), call) / std::max<Real>(freedom, 0);
}

Number log_sum_exp(const Lane& lane, Real shift, const Call& call) {
  return log(sum_of(each(lane, [&](Number x) { return exp(x - shift); }), call));
}

Number total(const Lane& lane, const Call& call) {
  const bool multiplies = call.op == "prod";
  if (!is_floating(call.x().type)) {
    std::uint64_t bits = multiplies ? 1 : 0;
    for (const Number& x : lane) bits = multiplies ? bits * bits_of(x) : bits + bits_of(x);
    return wrapped(Type::s64, bits * call.repeats);
  }
  if (!multiplies) return sum_of(lane, call);
  Number product = std::accumulate(lane.begin(), lane.end(), Number{1}, std::multiplies{});
  // In some order it may leave the range of its type on the way.
  double most = 1, least = 1;
  for (const Number& x : lane)
    if (std::isnormal(x.real())) (x.size() > 1 ? most : least) *= x.size();
  if (std::min(1 / most, least) < smallest_normal()) product.error = infinity;
  return product;
}

Number quantified(const Lane& lane, const Call& call) {
  const auto hits = std::ranges::count_if(lane, [](Number x) { return x.value != 0; });
  return Number(call.op == "any" ? hits > 0 : hits == std::ssize(lane),
                std::ranges::any_of(lane, [](Number x) { return too_close(x, 0); }));
}

/// The stable order, with NaN above everything. An index is uncertain if a neighbour is too close.
Lane ranking(const Lane& lane, bool descending) {
  Index order(lane.size());
  std::iota(order.begin(), order.end(), 0);
  const auto below = [&](Extent a, Extent b) {
    return std::isnan(lane[b].value) ? !std::isnan(lane[a].value) : lane[a].value < lane[b].value;
  };
  std::ranges::stable_sort(
      order, [&](Extent a, Extent b) { return descending ? below(b, a) : below(a, b); });
  const bool uncertain = std::ranges::adjacent_find(order, [&](Extent a, Extent b) {
                           return too_close(lane[a], lane[b]);
                         }) != order.end();
  Lane out;
  for (const Extent at : order) out.emplace_back(at, uncertain ? lane.size() : 0);
  return out;
}

Number position(const Lane& lane, const Call& call) {
  return ranking(call.op == "argmax" ? lane : each(lane, std::negate{}), true)[0];
}

/// The input's shape with 1 on the reduced axes. No axes means all.
Shape kept_shape(const Call& call, const Index& axes) {
  Shape shape = axes.empty() ? Shape(call.x().rank(), 1) : call.x().shape;
  for (const Extent axis : axes) shape = with(shape, axis, 1);
  return shape;
}

/// The elements of `x` by their place in an array of the shape `kept`.
std::vector<Lane> lanes_of(const Array& x, const Shape& kept) {
  const Array places{.shape = kept};
  std::vector<Lane> lanes(size_of(kept));
  for_each_index(x.shape, [&](const Index& i) { lanes[places.offset(i)].push_back(x[i]); });
  return lanes;
}

Type same(Type type) { return type; }
Type widened(Type type) { return is_floating(type) ? type : Type::s64; }

Op reduction(const std::string& name, Kind kind, Reducer reduce, Type (*type_of)(Type) = same) {
  const bool indexes = name.starts_with("arg"),
             needs_elements = indexes || name == "max" || name == "min";
  const auto complete = [=](Draw& draw, Call& call) {
    Index axes = call.x().rank() == 0 || draw.chance(0.15) ? Index{} : draw.axes(call.x().rank());
    if (indexes && !axes.empty()) axes.resize(1);
    call.options.set("axes", axes);
    call.options.set("keep", draw.chance(0.5));
    if (name == "variance" || name == "stddev") call.options.set("correction", draw.between(0, 1));
    Extent count = axes.empty() ? size_of(call.x().shape) : 1;
    for (const Extent axis : axes) count *= call.x().extent(axis);
    // A long product of floats leaves the range of f32 on its way.
    if (name == "prod" && is_floating(call.x().type)) return count <= 8;
    return count > 0 || !needs_elements;
  };
  const auto evaluate = [=](const Call& call) {
    const Index axes = call.options.list("axes");
    const Shape kept = kept_shape(call, axes);
    Array out{type_of(call.x().type)};
    for (const Lane& lane : lanes_of(call.x(), kept))
      out.values.push_back(stored(out.type, reduce(lane, call)));
    for (Extent axis = 0; axis < call.x().rank(); ++axis) {
      const bool reduced =
          axes.empty() ||
          std::ranges::count(axes, axis) + std::ranges::count(axes, axis - call.x().rank()) > 0;
      if (!reduced || call.options.flag("keep")) out.shape.push_back(kept[axis]);
    }
    return out;
  };
  return {name, kind, 0, 12, complete, evaluate};
}

/// Replaces each lane along an axis by one of `length` elements.
Array along(const Array& x, Extent axis, Extent length, Type type,
            const std::function<Lane(const Lane&)>& function) {
  const Array places{.shape = with(x.shape, axis, 1)};
  std::vector<Lane> lanes = lanes_of(x, places.shape);
  for (Lane& lane : lanes) lane = function(lane);
  return computed(type, with(x.shape, axis, length),
                  [&](const Index& i) { return lanes[places.offset(i)][i[axis]]; });
}

bool complete_axis(Draw& draw, Call& call) {
  call.options.set("axis", draw.chance(0.4) ? -1 : draw.axis(call.x().rank()));
  if (call.op != "argsort") return true;
  const Extent length = call.x().shape[call.axis()];
  call.options.set("count", draw.chance(0.5) ? length : draw.between(0, length));
  call.options.set("descending", draw.chance(0.5));
  return true;
}

Array argsort(const Call& call) {
  return along(call.x(), call.axis(), call.options.integer("count"), Type::s64,
               [&](const Lane& lane) { return ranking(lane, call.options.flag("descending")); });
}

Array cumsum(const Call& call) {
  const Type type = widened(call.x().type);
  return along(call.x(), call.axis(), call.x().shape[call.axis()], type, [&](const Lane& lane) {
    Sum sum;
    std::uint64_t bits = 0;
    return each(lane, [&](Number x) -> Number {
      if (!is_floating(type)) return wrapped(type, bits += bits_of(x));
      sum.add(x);
      return sum.total(Order::wide);
    });
  });
}

Array softmax(const Call& call) {
  return along(call.x(), call.axis(), call.x().shape[call.axis()], call.x().type,
               [&](const Lane& lane) {
                 const Real top = largest(lane).value;
                 if (call.op == "log_softmax") {
                   const Number log_total = log_sum_exp(lane, top, call);
                   return each(lane, [&](Number x) { return x - top - log_total; });
                 }
                 const Lane powers = each(lane, [&](Number x) { return exp(x - top); });
                 const Number sum = sum_of(powers, call);
                 return each(powers, [&](Number power) { return power / sum; });
               });
}

/// The inputs of a norm are x, weight, bias, mean and variance, as far as it has them.
bool complete_norm(Draw& draw, Call& call) {
  const Type type = call.x().type;
  const Shape vector{call.x().extent(call.op == "group_norm" || call.op == "batch_norm" ? 1 : -1)};
  call.options.set("eps", draw.setting(type, {0x1p-17, 0.125}));
  call.add(draw.maybe(draw.array(type, vector, -2, 2)));
  if (call.op != "rms_norm") call.add(draw.maybe(draw.array(type, vector, -1, 1)));
  if (call.op == "batch_norm") {
    call.add(draw.array(type, vector, -1, 1));
    call.add(draw.array(type, vector, 0.25, 2));
  }
  if (call.op == "group_norm") {
    Extent groups = draw.between(1, std::clamp<Extent>(vector[0], 1, 8));
    while (vector[0] % groups != 0) --groups;
    call.options.set("groups", groups);
  }
  return true;
}

Number parameter(const Call& call, std::size_t input, Extent at, Number otherwise) {
  return input < call.inputs.size() && call.inputs[input].present() ? call.inputs[input].values[at]
                                                                    : otherwise;
}

/// Normalises each run of `length` elements, and scales and shifts along `axis`.
Array normalised(const Call& call, Extent length, Extent axis) {
  Array normal{Type::f32, call.x().shape};
  for (auto first = call.x().values.begin(); first != call.x().values.end(); first += length) {
    const Lane lane = call.op == "rms_norm" ? Lane(first, first + length)
                                            : centred(Lane(first, first + length), call);
    const Number deviation = root(mean_of(squares(lane), call) + call.options.real("eps"));
    for (const Number& x : lane) normal.values.push_back(x / deviation);
  }
  return computed(call.x().type, normal.shape, [&](const Index& i) {
    return normal[i] * parameter(call, 1, i[axis], 1) + parameter(call, 2, i[axis], 0);
  });
}

Array last_axis_norm(const Call& call) {
  return normalised(call, call.x().extent(-1), call.x().rank() - 1);
}

Array group_norm(const Call& call) {
  return normalised(call, size_of(with(call.x().shape, 0, 1)) / call.options.integer("groups"), 1);
}

// Multiplied out, because that is how it is folded, and the bound must cover the cancellation.
Array batch_norm(const Call& call) {
  const double eps = call.options.real("eps");
  return computed(call.x().type, call.x().shape, [&](const Index& i) {
    const Number variance = call.inputs[4].values[i[1]] + eps;
    const Number scale =
        parameter(call, 1, i[1], 1) / through([](double v) { return std::sqrt(v); }, variance, 2);
    Number x = call.x()[i];
    x.error = std::max(x.error, x.error_if_scaled);
    return x * scale + (parameter(call, 2, i[1], 0) - call.inputs[3].values[i[1]] * scale);
  });
}
}  // namespace

void add_reductions(std::vector<Op>& ops) {
  using enum Kind;
  const auto truth = [](Type) { return Type::boolean; };
  const auto index = [](Type) { return Type::s64; };
  const Op family[] = {
      reduction("sum", any, total, widened),
      reduction("prod", any, total, widened),
      reduction("mean", floating, mean_of),
      reduction("max", any, [](const Lane& lane, const Call&) { return largest(lane); }),
      reduction("min", any,
                [](const Lane& lane, const Call&) { return -largest(each(lane, std::negate{})); }),
      reduction("any", any, quantified, truth),
      reduction("all", any, quantified, truth),
      reduction("variance", floating, variance_of),
      reduction("stddev", floating,
                [](const Lane& lane, const Call& call) { return root(variance_of(lane, call)); }),
      reduction("l1_norm", floating,
                [](const Lane& lane, const Call& call) {
                  return sum_of(each(lane, [](Number x) { return x.value < 0 ? -x : x; }), call);
                }),
      reduction(
          "l2_norm", floating,
          [](const Lane& lane, const Call& call) { return root(sum_of(squares(lane), call)); }),
      reduction("logsumexp", floating,
                [](const Lane& lane, const Call& call) {
                  const Real top = largest(lane).value;
                  return std::isfinite(top) ? log_sum_exp(lane, top, call) + top : top;
                }),
      reduction("argmax", numeric, position, index),
      reduction("argmin", numeric, position, index),
      {"argsort", any, 1, 12, complete_axis, argsort},
      {"cumsum", any, 1, 12, complete_axis, cumsum},
      {"softmax", floating, 1, 12, complete_axis, softmax},
      {"log_softmax", floating, 1, 12, complete_axis, softmax},
      {"layer_norm", floating, 1, 12, complete_norm, last_axis_norm},
      {"rms_norm", floating, 1, 12, complete_norm, last_axis_norm},
      {"group_norm", floating, 2, 12, complete_norm, group_norm},
      {"batch_norm", floating, 2, 12, complete_norm, batch_norm}};
  ops.insert(ops.end(), std::begin(family), std::end(family));
}
}  // namespace reference
