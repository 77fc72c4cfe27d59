// Native attention, recurrent layers, norms, pools, gathers, copies and gradients of filters, on
// either side of their blocks and their shares for threads.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "harness/program.hpp"
#include "reference/text.hpp"

using namespace reference;

namespace {
/// Each test has its own numbers, whichever have run before it.
Draw& own_draw() {
  static std::map<std::string, Draw> draws;
  return draws.try_emplace(Catch::getResultCapture().getCurrentTestName(), 2).first->second;
}

Array drawn(const Shape& shape, double size = 1) {
  return own_draw().array(Type::f32, shape, -size, size);
}

/// With a NaN and both infinities.
Array spoiled(Array x) {
  constexpr double endless = std::numeric_limits<double>::infinity();
  x.values[x.values.size() / 7] = Number{NAN};
  x.values[x.values.size() / 2] = Number{endless};
  x.values.back() = Number{-endless};
  return x;
}

Call call_of(const std::string& text, const std::vector<Array>& inputs) {
  Call call = parse_call(text).call;
  for (const Array& input : inputs) call.add(input);
  return call;
}

/// With the other inputs as variables and as constants, on each count of threads and in several
/// layouts. On the CPU, the plan must name `kernel`.
void check_native(const std::string& kernel, const std::string& text,
                  const std::vector<Array>& inputs) {
  INFO(text << " of " << describe(inputs[0]));
  const Call call = call_of(text, inputs);
  const harness::Program program = harness::Program::of(call, evaluate(call));
  if (!harness::is_on_gpu_engine())
    CHECK(harness::run(program, harness::ways[2], {.explain = true, .favourite = "native"})
              .plan.find("[native " + kernel) != std::string::npos);
  for (const int way : {1, 2})
    for (const int threads : {1, 2, 3})
      CHECK(harness::fault(
                program, harness::ways[way],
                {.layout_seed = own_draw().bits(), .threads = threads, .favourite = "native"}) ==
            "");
}
}  // namespace

TEST_CASE("attention is right for each shape of a tile, and across runs of keys", "[vectors]") {
  struct Case {
    Extent heads, queries, keys, depth, value_depth;
  };
  for (const auto& [heads, queries, keys, depth, value_depth] : {Case{9, 49, 49, 8, 32},
                                                                 {2, 8, 17, 5, 48},
                                                                 {1, 11, 97, 19, 80},
                                                                 {2, 27, 259, 6, 16},
                                                                 {1, 5, 64, 4, 7}}) {
    const Array q = drawn({1, heads, queries, depth}, 3), k = drawn({1, heads, keys, depth}),
                v = drawn({1, heads, keys, value_depth});
    check_native("attention", "attention causal=0", {q, k, v, absent, absent});
    check_native("attention", "attention causal=1", {q, k, v, drawn({queries, keys}), absent});
    check_native("attention", "attention causal=0", {spoiled(q), k, spoiled(v), absent, absent});
  }
}

TEST_CASE("a query that sees no key gives zeros times the values, as in PyTorch", "[vectors]") {
  Array mask = drawn({5, 7});
  std::fill_n(mask.values.begin(), 7, Number{-std::numeric_limits<double>::infinity()});
  check_native(
      "attention", "attention causal=0",
      {drawn({1, 1, 5, 4}), drawn({1, 1, 7, 4}), spoiled(drawn({1, 1, 7, 16})), mask, absent});
}

TEST_CASE("a query's attention has the same bits alone and among others", "[vectors]") {
  if (harness::is_on_gpu_engine()) return;
  for (const Extent keys : {7, 100, 300}) {
    const Array q = drawn({1, 1, 31, 12}, 3), k = drawn({1, 1, keys, 12}),
                v = drawn({1, 1, keys, 32});
    const auto result = [&](const Array& queries) {
      const Call call = call_of("attention causal=0", {queries, k, v, absent, absent});
      return harness::run(harness::Program::of(call, evaluate(call)), harness::ways[1],
                          {.favourite = "native"})
          .outputs.at(0);
    };
    const Array all = result(q);
    for (const Extent row : {0, 13, 30}) {
      const auto row_of = [&](const Array& x) {
        return copied(Type::f32, with(x.shape, 2, 1),
                      [&](const Index& i) { return x[with(i, 2, row)]; });
      };
      CHECK(difference(result(row_of(q)), row_of(all)) == "");
    }
  }
}

TEST_CASE("recurrent layers share their units or their sequences among threads", "[vectors]") {
  struct Case {
    Extent steps, batch, hidden;
  };
  // The last is projected in two runs of steps.
  for (const auto& [steps, batch, hidden] :
       {Case{3, 1, 171}, {2, 4, 150}, {2, 7, 65}, {4, 101, 5}}) {
    for (const std::string op : {"lstm", "gru", "augru"}) {
      const Extent rows = (op == "lstm" ? 4 : 3) * hidden;
      const Array extra =
          op == "gru" ? absent : drawn(op == "lstm" ? Shape{batch, hidden} : Shape{steps, batch});
      const Array x = drawn({steps, batch, 3});
      check_native("recurrent layer",
                   op + ((op == "gru") == (batch == 1) ? " reverse=1" : " reverse=0"),
                   {batch == 7 ? spoiled(x) : x, drawn({batch, hidden}), extra, drawn({rows, 3}),
                    drawn({rows, hidden}, 0.05), drawn({rows}), drawn({rows})});
    }
  }
}

TEST_CASE("the gradient of filters takes parts of a line, lines or images as a block",
          "[vectors]") {
  struct Case {
    Shape x, weight;
    Extent stride, dilation, padding;
  };
  for (const auto& [image, filters, stride, dilation, padding] :
       {Case{{1, 3, 2, 530}, {5, 3, 2, 5}, 2, 1, 2},
        {{2, 1, 19, 18}, {83, 1, 3, 3}, 1, 1, 1},
        {{7, 67, 7, 6}, {2, 67, 3, 3}, 1, 1, 1},
        {{3, 17, 10, 9}, {35, 17, 1, 1}, 1, 1, 0},
        {{2, 18, 9, 41}, {3, 18, 1, 1}, 2, 1, 0},
        {{1, 2, 4, 5}, {131, 2, 3, 3}, 1, 7, 7}}) {
    std::string text = "conv groups=1";
    for (const auto& [name, number] : {std::pair{"stride", stride},
                                       {"dilation", dilation},
                                       {"padding", padding},
                                       {"padding_end", padding}})
      text += std::string{" "} + name + "=" + std::to_string(number) + "," + std::to_string(number);
    INFO(text);
    const Array x = drawn(image), weight = drawn(filters);
    const Call call = call_of(text, {x, weight, absent});
    const Array y = evaluate(call), upstream = drawn(y.shape);
    std::vector<Sum> to_x(x.values.size()), to_weight(weight.values.size());
    for_each_index(y.shape + part(filters, 1, 4), [&](const Index& i) {
      const Index pixel{i[0], i[4], i[2] * stride + i[5] * dilation - padding,
                        i[3] * stride + i[6] * dilation - padding},
          tap{i[1], i[4], i[5], i[6]};
      if (pixel[2] < 0 || pixel[2] >= x.shape[2] || pixel[3] < 0 || pixel[3] >= x.shape[3]) return;
      const Number slope = upstream[part(i, 0, 4)];
      to_x[x.offset(pixel)].add_product(slope, weight[tap]);
      to_weight[weight.offset(tap)].add_product(slope, x[pixel]);
    });
    const auto totals = [](const Array& of, const std::vector<Sum>& sums) {
      return computed(Type::f32, of.shape,
                      [&](const Index& i) { return sums[of.offset(i)].total(Order::blocked); });
    };
    harness::Program program = harness::Program::of(call, y);
    program.weights = {{upstream}};
    program.gradients = {totals(x, to_x), totals(weight, to_weight)};
    if (!harness::is_on_gpu_engine())
      CHECK(harness::run(program, harness::ways[1], {.explain = true, .favourite = "native"})
                .plan.find("[native filter gradient") != std::string::npos);
    for (const int threads : {1, 3})
      CHECK(harness::fault(program, harness::ways[1],
                           {.threads = threads, .favourite = "native"}) == "");
  }
}

TEST_CASE("a group norm is right in either layout, whole or cut up", "[vectors]") {
  const auto check = [](const Array& x, int groups) {
    check_native("group_norm", "group_norm eps=0.001 groups=" + std::to_string(groups),
                 {x, drawn({x.shape[1]}), drawn({x.shape[1]})});
  };
  check(spoiled(drawn({3, 42, 5, 3})), 6);
  check(spoiled(drawn({2, 6, 301})), 6);
  check(drawn({1, 3, 107, 105}), 1);
  check(drawn({5, 70}), 2);
}

TEST_CASE("pools take runs of pixels, and their borders apart", "[vectors]") {
  for (const std::string op :
       {"max_pool", "avg_pool count_include_pad=0", "avg_pool count_include_pad=1"}) {
    check_native("pool",
                 op + " ceil_mode=1 dilation=1,1 padding=1,1 padding_end=1,0 stride=1,2 window=3,3",
                 {spoiled(drawn({2, 83, 4, 12}))});
    check_native(
        "pool",
        op +
            " ceil_mode=0 dilation=2,1,2 padding=1,0,1 padding_end=0,0,1 stride=1,2,1 window=2,2,3",
        {spoiled(drawn({1, 5, 4, 5, 9}))});
  }
}

TEST_CASE("short rows are normalised and summed several at a time", "[vectors]") {
  for (const Shape& shape : {Shape{37, 5}, Shape{35, 97}, Shape{3, 2049}}) {
    const Array x = spoiled(drawn(shape, 3));
    check_native("softmax", "softmax axis=1", {x});
    check_native("log_softmax", "log_softmax axis=1", {x});
    check_native("layer_norm", "layer_norm eps=0.001", {x, drawn({shape[1]}), drawn({shape[1]})});
  }
  check_native("sum", "sum axes=1 keep=0", {spoiled(drawn({301, 29}))});
}

TEST_CASE("a gather keeps constant indices without their repeats", "[vectors]") {
  for (const Extent axis : {1, 2}) {
    for (const Extent period : {1, 2, 3}) {
      const Array indices = copied(Type::s64, {3, 9, 11}, [&](const Index& i) {
        return Number{static_cast<Real>((i[0] % period + i[1] * 5 + i[2] * i[2]) % 9)};
      });
      check_native("gather", "gather axis=" + std::to_string(axis), {drawn({3, 9, 11}), indices});
    }
  }
}

TEST_CASE("a gather refuses a constant index that is out of range") {
  const auto gather = [](Real last) {
    const Array indices = copied(
        Type::s64, {2, 3}, [&](const Index& i) { return Number{i == Index{1, 2} ? last : 0}; });
    const Call call = call_of("gather axis=1", {drawn({2, 4}), indices});
    return harness::run(harness::Program::of(call, drawn({2, 3})), harness::ways[2], {}).error;
  };
  CHECK(gather(3).empty());
  CHECK(gather(4).find("index 4 is out of range") != std::string::npos);
  CHECK(gather(0x1p32).find("index 4294967296 is out of range") != std::string::npos);
}

TEST_CASE("copies transpose, interleave and pick out elements", "[vectors]") {
  for (const Shape& shape :
       {Shape{2, 2, 37}, {1, 3, 16}, {2, 4, 33}, {1, 5, 17}, {2, 17, 19}, {1, 131, 70}}) {
    for (const Shape& from : {shape, Shape{shape[0], shape[2], shape[1]}}) {
      const Call call = call_of("transpose axes=0,2,1", {spoiled(drawn(from))});
      const harness::Program program = harness::Program::of(call, evaluate(call));
      for (const std::uint64_t seed : {0, 1, 2, 3})
        CHECK(harness::fault(program, harness::ways[1], {seed, 2}) == "");
    }
  }
}
