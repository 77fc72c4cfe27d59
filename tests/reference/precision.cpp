#include "reference/precision.hpp"

#include <set>
#include <span>

namespace reference {
namespace {
constexpr double bf16_unit = 0x1p-8;

void round_to_bf16(Array& array) {
  for (Number& x : array.values)
    if (std::isfinite(x.value)) x.error += bf16_unit * (x.size() + x.error);
}

/// Operands and result are all rounded, which covers every CPU and weights that vary.
Array in_bf16(Call& call, bool after_conv) {
  static const std::set<std::string> products{"matmul", "linear", "conv", "conv_transpose"},
      followers{"batch_norm", "add", "relu", "leaky_relu", "clamp", "silu", "hardswish"};
  if (!products.contains(call.op) && !(after_conv && followers.contains(call.op)))
    return evaluate(call);
  for (Array& input : call.inputs) round_to_bf16(input);
  Array result = evaluate(call);
  round_to_bf16(result);
  return result;
}

/// The weight of a product or a convolution as [outputs, inputs, taps], and the channels of x.
struct Layer {
  Array &x, &weight;
  bool by_columns;
  Extent outputs, inputs, taps, channels, places;

  explicit Layer(Call& call)
      : x(call.inputs[0]),
        weight(call.inputs[1]),
        by_columns(call.op == "matmul"),
        outputs(weight.rank() == 1 ? 1 : weight.shape[by_columns ? 1 : 0]),
        inputs(weight.shape[by_columns ? 0 : 1]),
        taps(size_of(part(weight.shape, 2, weight.rank()))),
        channels(x.extent(call.op == "conv" ? 1 : -1)),
        places(call.op == "conv" ? size_of(part(x.shape, 2, x.rank())) : 1) {}

  /// Visits each weight with its output and the channel that it reads.
  void each_weight(const std::function<void(Number&, Extent, Extent)>& visit) const {
    for (Extent i = 0; i < std::ssize(weight.values); ++i) {
      const Extent output = by_columns ? i % outputs : i / taps / inputs,
                   input = by_columns ? i / outputs : i / taps % inputs;
      visit(weight.values[i], output, output / (outputs * inputs / channels) * inputs + input);
    }
  }
  Extent channel_of(Extent element) const { return element / places % channels; }
};

struct Coding {
  Extent group;
  double top;  ///< The highest code.
};
Coding coding_of(Precision precision) {
  return precision == Precision::int8 ? Coding{128, 255} : Coding{32, 15};
}

/// Allows for the coding of weights that share a scale and an offset, both of them bf16.
void code(const std::vector<Number*>& group, double top) {
  double low = infinity, high = -infinity;
  for (const Number* w : group) {
    low = std::fmin(low, w->real() - w->error);
    high = std::fmax(high, w->real() + w->error);
  }
  if (low > high) return;
  const double step = (high - low) / top, reach = std::abs(low) + high - low;
  const bool on_grid = nearest(Type::bf16, low) == low && nearest(Type::bf16, step) == step &&
                       std::ranges::all_of(group, [&](const Number* w) {
                         return w->error == 0 && (step == 0 || std::fmod(w->real(), step) == 0);
                       });
  // At four bits the grid is fitted, and may give up the extremes. Even on the grid, the codes and
  // the offset are summed apart, and those sums cancel.
  const double error =
      on_grid ? 0x1p-18 * reach : (top == 15 ? 1.5 : 0.5) * step + bf16_unit * reach;
  for (Number* w : group)
    if (std::isfinite(w->value)) w->error += error;
}

Array with_coded_weights(Call& call, Precision precision) {
  const Layer layer{call};
  const auto [length, top] = coding_of(precision);
  std::map<std::pair<Extent, Extent>, std::vector<Number*>> groups;
  layer.each_weight([&](Number& w, Extent output, Extent input) {
    groups[{output, input / length}].push_back(&w);
  });
  for (const auto& [place, group] : groups) code(group, top);
  // Each row is rounded to 16 bits, by the largest value of each group.
  for (Extent start = 0, count = 0; start < std::ssize(layer.x.values); start += count) {
    count = std::min(length, layer.inputs - start % layer.inputs);
    const auto run = std::span{layer.x.values}.subspan(start, count);
    double largest = 0;
    for (const Number& x : run) largest = std::fmax(largest, x.size() + x.error);
    for (Number& x : run)
      if (x.size() + x.error > 0) x.error += 0x1p-14 * largest;
  }
  return evaluate(call);
}

void raise(double& most, double value) { most = std::max(most, value); }

/// The step of each channel's 8 bits. As in SmoothQuant, a channel and its weights share the gap
/// between their ranges and the others'.
std::vector<double> input_steps(const Layer& layer) {
  std::vector<double> reach(layer.channels, 1e-30), filters(layer.outputs, 1e-30), shares = reach;
  for (Extent i = 0; const Number& x : layer.x.values)
    raise(reach[layer.channel_of(i++)], x.size());
  layer.each_weight([&](Number& w, Extent output, Extent) { raise(filters[output], w.size()); });
  layer.each_weight([&](Number& w, Extent output, Extent channel) {
    raise(shares[channel], w.size() / filters[output]);
  });
  const double least_reach = std::ranges::max(reach) / 64,
               least_share = std::ranges::max(shares) / 64;
  std::vector<double> steps;
  double widest = 0;
  for (Extent c = 0; c < layer.channels; ++c) {
    steps.push_back(std::sqrt(std::max(reach[c], least_reach) / std::max(shares[c], least_share)));
    raise(widest, reach[c] / steps[c]);
  }
  for (double& step : steps) step *= widest / 127;
  return steps;
}

Array in_static_int8(Call& call) {
  constexpr double half = 0.51;
  const Layer layer{call};
  const std::vector<double> steps = input_steps(layer);
  std::vector<double> means(layer.channels), scales(layer.outputs), offsets(layer.outputs);
  const auto count =
      static_cast<double>(size_of(layer.x.shape)) / static_cast<double>(layer.channels);
  for (Extent i = 0; Number& x : layer.x.values) {
    const Extent channel = layer.channel_of(i++);
    means[channel] += x.real() / count;
    if (x.size() + x.error > 0) x.error += half * steps[channel];
  }
  layer.each_weight([&](Number& w, Extent output, Extent channel) {
    raise(scales[output], w.size() * steps[channel] / 63);
  });
  // A tap takes over the rounding of the one before. What is left shifts the output's mean, and
  // its correction is added everywhere, also where the input is 0.
  layer.each_weight([&](Number& w, Extent output, Extent channel) {
    const double rounding = half * scales[output] / steps[channel];
    w.error += layer.taps > 1 ? 2 * rounding : rounding;
    offsets[output] += rounding * std::abs(means[channel]) / static_cast<double>(layer.taps);
  });
  Array result = evaluate(call);
  const Extent places = call.op == "conv" ? size_of(part(result.shape, 2, result.rank())) : 1;
  for (Extent i = 0; Number& y : result.values) y.error += offsets[i++ / places % layer.outputs];
  return result;
}

bool has_infinity(const Array& array) {
  return std::ranges::any_of(array.values, [](Number x) { return std::isinf(x.value); });
}
}  // namespace

const char* name_of(Precision precision) {
  constexpr const char* names[] = {"f32", "bf16", "int8", "int4", "static_int8"};
  return names[static_cast<int>(precision)];
}

std::optional<Array> evaluate(Call call, Precision precision, bool after_conv) {
  if (precision == Precision::bf16) return in_bf16(call, after_conv);
  const bool product = call.op == "linear" || (call.op == "matmul" && call.inputs[1].rank() <= 2);
  if (precision == Precision::f32 || !(product || call.op == "conv") || call.x().values.empty() ||
      call.inputs[1].values.empty())
    return evaluate(call);
  const Layer layer{call};
  if (precision == Precision::static_int8) {
    if (layer.channels < 8 && std::ssize(layer.weight.values) < 128 * layer.outputs)
      return evaluate(call);
    // Calibration refuses what is not finite, and joins the ranges of all uses of one weight.
    if (!is_finite(layer.x) || !is_finite(layer.weight) || layer.weight.id >= 0) return {};
    return in_static_int8(call);
  }
  if (!product || layer.inputs < 32) return evaluate(call);
  // No code stands for infinity, in a weight or in a rounded row.
  if (has_infinity(layer.x) || has_infinity(layer.weight)) return {};
  return with_coded_weights(call, layer.outputs >= 16 * layer.inputs ? Precision::int8 : precision);
}

Array codable_weights(Draw& draw, const Shape& shape, Precision precision) {
  const Coding coding = coding_of(precision);
  const auto top = static_cast<Extent>(coding.top);
  Extent zero = 0;
  double step = 0;
  // Each group has a grid of its own, and starts with its two ends.
  return copied(Type::f32, shape, [&](const Index& i) {
    const Extent at = i[1] % coding.group;
    if (at == 0) {
      zero = draw.between(top / 3, 2 * top / 3);
      step = draw.pick({0.25, 0.5}) / (coding.top + 1);
    }
    return Real((at < 2 ? at * top : draw.between(0, top)) - zero) * step;
  });
}
}  // namespace reference
