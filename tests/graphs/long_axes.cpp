// Runs each op that sums or counts along an axis on one of 10^4 to 10^7 elements.
// Usage: long_axes [CALLS_OF_EACH_KIND [FIRST_SEED [KIND]]]
//
// A long operand is a short one, tiled. The reference reads the short one alone and counts each of
// its terms many times, so that only the library does work in proportion to the length.
#include <malloc.h>

#include <iostream>

#include "harness/program.hpp"

namespace {
using namespace reference;
using harness::Program;

/// For inputs of a call, the axis along which each is tiled.
using Tiling = std::map<std::size_t, Extent>;

class LongCall {
 public:
  /// Seeds take turns at four lengths. The last is for f32, in which the other types are summed.
  explicit LongCall(std::uint64_t seed) : draw(seed) {
    constexpr Extent lengths[] = {10'000, 100'000, 1'000'000, 5'000'000};
    const Extent length = lengths[seed % 4];
    if (seed % 4 < 3 && draw.chance(0.6)) type = draw.pick({Type::bf16, Type::f16, Type::f64});
    period = draw.pick({37, 64, 101});
    repeats = (draw.between(length, 2 * length) / period / 6 + 1) * 6;
  }

  /// An extent for another axis, which is the smaller the longer the long one is.
  Extent beside(std::initializer_list<Extent> choices) {
    const Extent room = (2 + 2'000'000 / (period * repeats)) / width_,
                 extent = std::clamp<Extent>(room, 1, draw.pick(choices));
    width_ *= extent;
    return extent;
  }

  /// For an op that pays for each short row.
  void shorten() { repeats = std::min(repeats, 1'000'000 / period); }

  /// The long axis between two others, either of which may be 1.
  Shape lanes() {
    const Extent inner = beside({1, 1, 2, 9});
    return {beside({1, 2}), period, inner};
  }

  /// Values whose roundings do not cancel: a constant with a few zeros, or noise about it.
  Array biased(const Shape& shape, double scale = 1) {
    const double level = scale * static_cast<double>(draw.between(300, 999)) / 1000;
    if (draw.chance(0.3)) return draw.array(type, shape, 0.75 * level, level);
    return copied(type, shape,
                  [&](const Index&) { return draw.chance(0.02) ? 0 : nearest(type, level); });
  }
  /// The same, and so small that f16 holds their sum.
  Array summable(const Shape& shape) { return biased(shape, type == Type::f16 ? 0x1p-10 : 1); }

  /// Adds a step whose result the reference does not know.
  Array step(const Call& call, Type result, const Shape& shape) {
    return program.values[program.add(call, {result, shape})];
  }

  /// Sometimes the long axis is made as the first or the last, and then swapped into place.
  Array tiled(const Array& brief, Extent axis, Extent times) {
    const Extent made = draw.chance(0.25) ? draw.pick<Extent>({0, brief.rank() - 1}) : axis;
    Call swap{"swap_axes", {brief}}, tile{"tile"};
    swap.options.lists = {{"axis", {Real(axis)}}, {"other", {Real(made)}}};
    tile.add(evaluate(swap));
    tile.options.set("repeats", with(Shape(brief.rank(), 1), made, times));
    const Extent length = brief.shape[axis] * times;
    swap.inputs[0] = step(tile, brief.type, with(tile.x().shape, made, length));
    return made == axis ? swap.x() : step(swap, brief.type, with(brief.shape, axis, length));
  }

  Call lengthened(Call call, const Tiling& tiling) {
    for (const auto& [input, axis] : tiling)
      if (call.inputs[input].present())
        call.inputs[input] = tiled(call.inputs[input], axis, repeats);
    return call;
  }

  /// The result of a call whose sums run over the tiled axes.
  Array summed(Call brief) const {
    brief.repeats = repeats;
    return evaluate(brief);
  }

  /// For a call whose result is short.
  void expect(const Call& brief, const Tiling& tiling) {
    program.outputs.push_back(program.add(lengthened(brief, tiling), summed(brief)));
  }

  /// For a result that is `count` pieces long on `axis`: compares the first, the last and some
  /// others.
  void expect_pieces(const Call& call, Extent axis, Extent count,
                     const std::function<Array(Extent)>& piece) {
    const Array first = piece(0);
    const Extent length = first.shape[axis];
    Call slice{"slice", {step(call, first.type, with(first.shape, axis, count * length))}};
    for (const Extent at :
         {Extent{0}, draw.between(0, count - 1), draw.between(count / 2, count - 1), count - 1}) {
      slice.options.lists = {{"axis", {Real(axis)}},
                             {"start", {Real(at * length)}},
                             {"end", {Real((at + 1) * length)}},
                             {"step", {1}}};
      program.outputs.push_back(program.add(slice, piece(at)));
    }
  }

  /// For a call whose result is tiled as its first input is.
  void expect_tiled(const Call& brief, const Tiling& tiling) {
    const Array each = summed(brief);
    expect_pieces(lengthened(brief, tiling), tiling.at(0), repeats,
                  [&](Extent) -> const Array& { return each; });
  }

  Draw draw;
  Type type = Type::f32;
  Extent period, repeats;
  Program program;

 private:
  Extent width_ = 1;
};

/// A call on `x` with whatever else the op needs.
Call completed(LongCall& c, const std::string& op, const Array& x) {
  while (true)
    if (const std::optional<Call> call = draw_call(c.draw, find_op(op), x)) return *call;
}

/// Gives a convolution or a pool windows that do not overlap the edges.
void set_windows(Call& call, const Index& stride, Extent padding = 0) {
  call.options.set("stride", stride);
  call.options.set("dilation", Index(stride.size(), 1));
  for (const char* name : {"padding", "padding_end"})
    call.options.set(name, Index(stride.size(), padding));
  call.options.set("output_padding", Index(stride.size(), 0));
  call.options.set("groups", 1);
}

void reduction(LongCall& c, const std::string& op) {
  const Shape shape = c.lanes();
  Call call =
      completed(c, op, op == "sum" || op == "l1_norm" ? c.summable(shape) : c.biased(shape));
  call.options.set("axes", c.draw.pick<Index>({{1}, {1}, {1, 2}, {0, 1}}));
  c.expect(call, {{0, 1}});
}

void count(LongCall& c, const std::string& /*kind*/) {
  Call call{"sum", {c.draw.array(c.draw.pick({Type::boolean, Type::u8, Type::s32}), c.lanes())}};
  call.options.lists = {{"axes", {1}}, {"keep", {0}}};
  c.expect(call, {{0, 1}});
}

void softmax(LongCall& c, const std::string& op) {
  Call call{op, {c.biased(c.lanes(), -1)}};
  call.options.set("axis", 1);
  c.expect_tiled(call, {{0, 1}});
}

void cumsum(LongCall& c, const std::string& op) {
  const Array x = c.summable(c.lanes());
  Call call{op, {x}};
  call.options.set("axis", 1);
  c.expect_pieces(c.lengthened(call, {{0, 1}}), 1, c.repeats, [&](Extent before) {
    return computed(c.type, x.shape, [&](const Index& i) {
      Sum sum;
      for (Extent at = 0; at < c.period; ++at) sum.add(x[with(i, 1, at)]);
      sum.repeat(before);
      for (Extent at = 0; at <= i[1]; ++at) sum.add(x[with(i, 1, at)]);
      return sum.total(Order::wide);
    });
  });
}

void norm(LongCall& c, const std::string& op) {
  if (op == "group_norm") {
    const Extent channels = c.beside({2, 4, 8});
    return c.expect_tiled(completed(c, op, c.biased({1, channels, c.period, c.beside({1, 2})})),
                          {{0, 2}});
  }
  const Call call = completed(c, op, c.biased({c.beside({1, 3}), c.period}));
  c.expect_tiled(call, op == "rms_norm" ? Tiling{{0, 1}, {1, 0}} : Tiling{{0, 1}, {1, 0}, {2, 0}});
}

void product(LongCall& c, const std::string& op) {
  const Extent columns = c.beside({1, 2, 17});
  const Array x = c.summable({c.draw.between(1, std::min<Extent>(columns + 1, 7)), c.period});
  if (op == "matmul") return c.expect({op, {x, c.biased({c.period, columns})}}, {{0, 1}, {1, 0}});
  c.expect({op, {x, c.biased({columns, c.period}), c.draw.maybe(c.biased({columns}))}},
           {{0, 1}, {1, 1}});
}

/// PyTorch's convolutions keep one running total, which drifts by up to a rounding for every three
/// terms. Ours may do so too, but only over 2^16 of them.
void allow_running_total(Number& sum, Extent terms) {
  sum.error += static_cast<double>(std::min<Extent>(terms, 1 << 16)) / 3 * unit() * sum.size();
}

/// Over many channels, or over a long window.
void conv(LongCall& c, const std::string& op) {
  const Extent axis = c.draw.between(1, 2), other = c.beside({1, 2});
  const Shape shape = with({1, other, other}, axis, c.period);
  Call call{op, {c.summable(shape), c.biased(with(shape, 0, c.beside({1, 3}))), absent}};
  set_windows(call, {1});
  c.expect(call, {{0, axis}, {1, axis}});
  for (Number& sum : c.program.values.back().values)
    allow_running_total(sum, size_of(shape) * c.repeats);
}

void attention(LongCall& c, const std::string& op) {
  const Extent depth = c.beside({1, 2, 8});
  Call call{op,
            {c.biased({c.draw.pick({1, 1, 5}), depth}), c.biased({c.period, depth}),
             c.biased({c.period, depth}), absent, absent}};
  call.options.set("causal", 0);
  c.expect(call, {{1, 0}, {2, 0}});
}

/// One, two or three windows that share the axis between them.
void pool(LongCall& c, const std::string& op) {
  const Extent windows = c.draw.between(1, 3);
  c.repeats /= windows;
  Call call{op, {c.biased({1, c.beside({1, 2, 9}), c.period})}};
  set_windows(call, {c.period});
  call.options.set("window", c.period);
  call.options.set("size", 1);
  for (const char* name : {"ceil_mode", "count_include_pad"}) call.options.set(name, 0);
  const Array each = c.summed(call);
  call.inputs[0] = c.tiled(call.x(), 2, windows * c.repeats);
  for (const char* name : {"window", "stride"}) call.options.set(name, c.period * c.repeats);
  call.options.set("size", windows);
  c.expect_pieces(call, 2, windows, [&](Extent) -> const Array& { return each; });
}

void interpolate(LongCall& c, const std::string& op) {
  const Array x = c.draw.array(c.type, {1, c.beside({1, 2}), c.period});
  // f32 holds the centre of each place up to 2^23.
  const Extent from = c.period * c.repeats,
               wanted = c.draw.pick(
                   {from / 3, from / 3, from / 2, 2 * from, c.draw.between(from / 4, from)}),
               to = std::min<Extent>(wanted, 8'000'000) / c.period * c.period;
  const bool linear = op == "interpolate_linear", flag = c.draw.chance(0.3);
  Call call{op, {c.tiled(x, 2, c.repeats)}};
  call.options.set("size", to);
  call.options.set(linear ? "align_corners" : "exact", flag);
  c.expect_pieces(call, 2, to / c.period, [&](Extent before) {
    return computed(c.type, x.shape, [&](const Index& i) {
      const auto line = [&](Extent at) { return x[with(i, 2, at % c.period)]; };
      const Extent place = before * c.period + i[2];
      return linear ? interpolated(line, from, to, place, flag)
                    : line(nearest_source(from, to, place, flag));
    });
  });
}

void arange(LongCall& c, const std::string& op) {
  const double step = c.draw.pick({1.0, 0.1, -0.003}) * (c.type == Type::f16 ? 0x1p-9 : 1),
               length = static_cast<double>(c.period * c.repeats),
               start = c.draw.pick({0.0, 0.7, -step * length / 2});
  Call call{op};
  call.options.lists = {{"type", {Real(c.type)}},
                        {"start", {start}},
                        {"step", {step}},
                        {"end", {start + (length - 0.5) * step}}};
  c.expect_pieces(call, 0, c.repeats, [&](Extent before) {
    return computed(c.type, {c.period}, [&](const Index& i) {
      // PyTorch finds the start of each vector in doubles, and steps on from there.
      const double moved = static_cast<double>(before * c.period + i[0]) * step;
      return inexact(start + moved, 0x1p-51 * std::abs(moved) + 32 * unit() * std::abs(step), 2);
    });
  });
}

void scatter_add(LongCall& c, const std::string& op) {
  const Shape shape = c.lanes();
  const Extent bins = c.draw.between(1, 3);
  Call call{op, {c.biased(with(shape, 1, bins)), c.draw.indices(shape, bins), c.summable(shape)}};
  call.options.set("axis", 1);
  c.expect(call, {{1, 1}, {2, 1}});
}

/// Frequencies that are powers of 2 leave the angles nothing to round.
void rotary(LongCall& c, const std::string& op) {
  Call brief = completed(c, op, c.draw.array(c.type, {c.period, 2 * c.beside({1, 1, 4})}));
  for (Number& frequency : brief.inputs[1].values)
    frequency = c.draw.pick({1.0, 0x1p-3, 0x1p-10, 1e-4F + 0.0});
  const Real position = brief.inputs[2].values[0].value;
  c.expect_pieces(c.lengthened(brief, {{0, 0}}), 0, c.repeats, [&](Extent before) {
    brief.inputs[2].values[0] = position + Real(before * c.period);
    return evaluate(brief);
  });
}

void loss(LongCall& c, const std::string& op) {
  if (op == "cross_entropy") c.shorten();
  Call call =
      completed(c, op, c.biased({c.period, op == "cross_entropy" ? 1 + c.beside({1, 2}) : 1}));
  if (op != "cross_entropy") call.inputs[1] = c.biased(call.x().shape, 0.25);
  call.options.set("reduction", c.type == Type::f16 ? 0 : c.draw.between(0, 1));
  c.expect(call, {{0, 0}, {1, 0}});
}

/// A layer on `period` samples. Its result is linear in the inputs from `first` to `last`.
struct Layer {
  Call call;
  std::size_t first = 1, last = 2;
  std::size_t batched = 0;  ///< The input that holds the samples.
};

Layer draw_layer(LongCall& c, const std::string& op) {
  if (op.starts_with("conv")) {
    // The sums run over the pixels too, so the batch is that much shorter.
    const bool wide = c.type != Type::f64 && c.draw.chance(0.5);
    const Extent channels = wide ? 16 : c.draw.between(1, 3),
                 window = wide ? 3 : c.draw.pick({1, 3});
    c.repeats = std::min(c.repeats * c.period, wide ? 200'000 : 10'000'000 / channels) / 64;
    Call call{op,
              {c.biased({1, channels, 8, 8}), c.biased({channels, channels, window, window}),
               c.biased({channels})}};
    set_windows(call, {1, 1}, window / 2);
    return {call};
  }
  if (op == "layer_norm") c.shorten();
  const Extent channels = c.beside({2, 2, 9});
  const Array x = c.biased({c.period, channels}), vector = c.biased({channels});
  if (op == "linear") return {{op, {x, c.biased({channels, channels}), vector}}};
  if (op == "add") return {{op, {x, vector}}, 0, 1};
  if (op == "multiply") return {{op, {x, vector}}, 1, 1};
  if (op == "take") {
    Call call{op, {c.biased({2, channels}), c.draw.indices({c.period}, 2)}};
    call.options.set("axis", 0);
    return {call, 0, 0, 1};
  }
  // Each channel keeps to one side of its row's mean, so that the terms do not cancel.
  Call call = completed(c, op, computed(c.type, x.shape, [&](const Index& i) {
                          return nearest(c.type, x[i].value + Real(i[1]));
                        }));
  call.inputs[1] = call.inputs[2] = vector;
  return {call};
}

/// The gradient of one element of a parameter is the weighted result with that element 1, and all
/// other parameters 0.
Number gradient_of(const LongCall& c, Layer layer, const Array& upstream, std::size_t input,
                   Extent element) {
  for (std::size_t i = layer.first; i <= layer.last; ++i)
    for (Number& number : layer.call.inputs[i].values) number = 0;
  layer.call.inputs[input].values[element] = 1;
  const bool multiplies = layer.call.op == "linear" || layer.call.op.starts_with("conv");
  Sum sum;
  const Array result = evaluate(layer.call);
  for (std::size_t i = 0; const Number& y : result.values) {
    const Number& weight = upstream.values[i++];
    if (y.value == 0) continue;
    if (multiplies)
      sum.add_product(y.value, weight);
    else
      sum.add(stored(c.type, y * weight));
  }
  return stored(c.type, sum.repeat(c.repeats).total(multiplies && input == 1 ? Order::blocked
                                                                             : Order::cascade));
}

void gradient(LongCall& c, const std::string& kind) {
  const Layer layer = draw_layer(c, kind.substr(0, kind.rfind('_')));
  const Array upstream = c.summable(evaluate(layer.call).shape),
              weights = c.tiled(upstream, 0, c.repeats);
  const Array y = c.step(c.lengthened(layer.call, {{layer.batched, 0}}), c.type, weights.shape);
  const Call applied = c.program.steps.back().call;
  Call total{"sum", {c.step({"multiply", {y, weights}}, c.type, y.shape)}};
  total.options.lists = {{"axes", {}}, {"keep", {0}}};
  c.program.outputs = {c.step(total, c.type, {}).id};
  c.program.weights = {{{c.type, {}, {1}}}};
  for (const int id : c.program.given) {
    Array& expected = c.program.gradients.emplace_back(c.program.values[id]);
    for (Number& unknown : expected.values) unknown.error = infinity;
    for (std::size_t input = layer.first; input <= layer.last; ++input) {
      for (int sample = 0; applied.inputs[input].id == id && sample < 3; ++sample) {
        const Extent element = c.draw.between(0, std::ssize(expected.values) - 1);
        expected.values[element] = gradient_of(c, layer, upstream, input, element);
        if (input == 1 && kind.starts_with("conv"))
          allow_running_total(expected.values[element], size_of(with(y.shape, 1, 1)));
      }
    }
  }
}

const std::pair<void (*)(LongCall&, const std::string&), std::vector<std::string>> families[] = {
    {reduction, {"sum", "mean", "variance", "stddev", "l1_norm", "l2_norm", "logsumexp"}},
    {count, {"count"}},
    {softmax, {"softmax", "log_softmax"}},
    {cumsum, {"cumsum"}},
    {norm, {"layer_norm", "rms_norm", "group_norm"}},
    {product, {"matmul", "linear"}},
    {conv, {"conv"}},
    {attention, {"attention"}},
    {pool, {"avg_pool", "adaptive_avg_pool"}},
    {interpolate, {"interpolate_linear", "interpolate_nearest"}},
    {arange, {"arange"}},
    {scatter_add, {"scatter_add"}},
    {rotary, {"rotary"}},
    {loss, {"binary_cross_entropy", "mse_loss", "l1_loss", "huber_loss", "cross_entropy"}},
    {gradient,
     {"add_gradient", "multiply_gradient", "take_gradient", "linear_gradient", "conv_gradient",
      "conv_transpose_gradient", "layer_norm_gradient", "batch_norm_gradient"}}};

/// Runs it eagerly, and compiled on each route. Nothing if all three are right.
std::string fault_in(LongCall& c) {
  const bool constants = c.program.given.size() > 1 && c.draw.chance(0.5);
  for (const harness::Way& way : harness::usable_ways()) {
    if (way.compiled && way.constants != constants) continue;
    const std::string fault = harness::fault(c.program, way,
                                             {.layout_seed = c.draw.bits(),
                                              .threads = c.draw.pick({1, 1, 2, 3}),
                                              .runs = 1,
                                              .largest_allocation = std::size_t{1} << 31});
    if (!fault.empty()) return fault + c.program.text();
  }
  return {};
}
}  // namespace

int main(int argc, char** argv) {
  const std::uint64_t calls = argc > 1 ? std::stoull(argv[1]) : 2,
                      first = argc > 2 ? std::stoull(argv[2]) : 0;
#ifdef __GLIBC__
  // Else a third of the time goes to fresh pages.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
#endif
  int made = 0, failures = 0;
  for (std::uint64_t salt = 0; const auto& [build, kinds] : families) {
    for (const std::string& kind : kinds) {
      salt += std::uint64_t{1} << 32;
      for (std::uint64_t seed = first; seed < first + calls && (argc <= 3 || kind == argv[3]);
           ++seed) {
        LongCall c{salt + seed};
        const WorkingType working{c.type == Type::f64};
        build(c, kind);
        ++made;
        const std::string fault = fault_in(c);
        if (fault.empty()) continue;
        std::cout << "seed " << seed << " of " << kind << ", " << fault << "\n" << std::flush;
        ++failures;
      }
    }
  }
  std::cout << made << " calls on long axes: " << failures << " failures\n";
  return failures > 0 || made == 0;
}
