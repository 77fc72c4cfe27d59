// The native kernels, on either side of their blocks, which random calls are too small to reach.
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "harness/program.hpp"
#include "reference/text.hpp"

using namespace reference;

namespace {
/// Runs the op and options of `text` on random inputs, followed by each kind of chain that a kernel
/// treats in a way of its own. On the CPU, the plan for constant weights must name `kernel`.
void check_kernel(const std::string& kernel, const std::string& text,
                  const std::vector<Shape>& shapes) {
  INFO(text);
  const char* favourite = kernel.starts_with("Winograd") ? "native Winograd" : "native";
  Draw draw{1};
  Call call = parse_call(text).call;
  for (const Shape& shape : shapes)
    call.add(shape.empty() ? absent : draw.array(Type::f32, shape, -1, 1));
  const harness::Program head = harness::Program::of(call, evaluate(call));
  if (!harness::is_on_gpu_engine())
    CHECK(harness::run(head, harness::ways[2], {.explain = true, .favourite = favourite})
              .plan.find(kernel) != std::string::npos);

  const std::vector<std::string> chains[] = {
      {"relu"}, {"add", "relu"}, {"add"}, {"abs"}, {"multiply", "neg"}};
  for (int threads = 0; const auto& chain : chains) {
    harness::Program program = head;
    for (const std::string& name : chain) {
      Call next{name, {program.values[program.outputs[0]]}};
      if (name == "add" || name == "multiply")
        next.add(draw.array(Type::f32, next.x().shape, -1, 1));
      program.outputs[0] = program.add(next, evaluate(next));
    }
    // Several draws of the layouts, so that some addend is laid out as the result.
    for (const int way : {1, 2, 2, 2})
      CHECK(harness::fault(program, harness::ways[way],
                           {.layout_seed = draw.bits(),
                            .threads = threads++ % 3 + 1,
                            .favourite = favourite}) == "");
  }
}

/// A program of several calls, whose first random tensor is its input and the others constants.
class Network {
 public:
  Array random(const Shape& shape) { return draw_.array(Type::f32, shape, -1, 1); }

  Array call(const std::string& text, const std::vector<Array>& inputs) {
    Call next = parse_call(text).call;
    for (const Array& input : inputs) next.add(input);
    return program_.values[program_.add(next, evaluate(next))];
  }

  /// With a square window, and padding that keeps the size at a stride of 1.
  Array conv(const Array& x, Extent outputs, Extent window, Extent groups = 1) {
    const std::string pad = std::to_string(window / 2), pads = pad + "," + pad;
    return call("conv stride=1,1 dilation=1,1 padding=" + pads + " padding_end=" + pads +
                    " groups=" + std::to_string(groups),
                {x, random({outputs, x.shape[1] / groups, window, window}), random({outputs})});
  }

  Array linear(const Array& x, Extent outputs) {
    return call("linear", {x, random({outputs, x.extent(-1)}), random({outputs})});
  }

  /// Checks the outputs on each count of threads, and returns the plan.
  std::string check(const std::vector<Array>& outputs) {
    program_.outputs.clear();
    for (const Array& output : outputs) program_.outputs.push_back(output.id);
    for (const int threads : {1, 2, 3})
      CHECK(harness::fault(program_, harness::ways[2], {draw_.bits(), threads}) == "");
    return harness::run(program_, harness::ways[2], {.explain = true}).plan;
  }

 private:
  Draw draw_{1};
  harness::Program program_;
};

/// Whether a plan moves elements between its first and its last kernel of this name.
bool copies_between(const std::string& plan, const std::string& kernel) {
  const std::size_t first = plan.find(kernel);
  const std::string middle = plan.substr(first, plan.rfind(kernel) - first);
  return middle.find(" copy]") != std::string::npos || middle.find(" concat]") != std::string::npos;
}

bool names(const std::string& plan, const std::string& text) {
  return plan.find(text) != std::string::npos;
}

const std::string pool_options =
    " ceil_mode=0 dilation=1,1 padding=1,1 padding_end=1,1 stride=1,1 window=3,3";
}  // namespace

TEST_CASE("products are right across their blocks of rows, columns and depth") {
  check_kernel("packed f32", "linear", {{1, 70}, {229, 70}, {229}});
  check_kernel("packed f32", "linear", {{37, 1031}, {35, 1031}, {}});
  check_kernel("packed f32", "linear", {{149, 9}, {67, 9}, {67}});
  check_kernel("packed f32", "matmul", {{131, 263}, {263, 33}});
  check_kernel("native matmul", "matmul", {{2, 75, 259}, {2, 259, 19}});
}

TEST_CASE("a convolution reads its windows across images, taps and blocks of depth") {
  const std::string kernel = "packed convolution";
  check_kernel(kernel, "conv stride=2,2 dilation=1,1 padding=3,3 padding_end=3,2 groups=1",
               {{2, 3, 15, 14}, {17, 3, 7, 7}, {17}});
  check_kernel(kernel, "conv stride=2,1 dilation=1,2 padding=1,2 padding_end=1,0 groups=1",
               {{1, 61, 5, 7}, {35, 61, 3, 3}, {}});
  check_kernel(kernel, "conv stride=1,1 dilation=1,1 padding=0,0 padding_end=0,0 groups=1",
               {{2, 24, 7, 7}, {40, 24, 1, 1}, {40}});
  check_kernel(kernel, "conv stride=1,1 dilation=1,1 padding=0,0 padding_end=0,1 groups=1",
               {{1, 5, 3, 3}, {4, 5, 1, 1}, {4}});
  check_kernel(kernel, "conv stride=3 dilation=1 padding=1 padding_end=1 groups=1",
               {{2, 300, 10}, {9, 300, 2}, {9}});
}

TEST_CASE("a convolution reads the windows of a long line where they lie") {
  const std::string kernel = "packed convolution";
  check_kernel(kernel, "conv stride=1 dilation=3 padding=9 padding_end=9 groups=1",
               {{2, 41, 230}, {5, 41, 7}, {5}});
  check_kernel(kernel, "conv stride=2,2 dilation=2,1 padding=1,1 padding_end=2,0 groups=1",
               {{2, 3, 6, 331}, {2, 3, 3, 3}, {}});
  check_kernel(kernel, "conv stride=1 dilation=2 padding=0 padding_end=0 groups=1",
               {{1, 2, 200}, {2, 2, 19}, {}});
}

TEST_CASE("a convolution with few filters sums along its windows") {
  const std::string kernel = "packed convolution";
  check_kernel(kernel, "conv stride=3 dilation=1 padding=19 padding_end=22 groups=1",
               {{2, 1, 700}, {1, 1, 41}, {}});
  check_kernel(kernel, "conv stride=1 dilation=2 padding=6 padding_end=6 groups=1",
               {{1, 45, 227}, {2, 45, 7}, {2}});
}

TEST_CASE("a convolution skips its padding, in volumes and in groups") {
  const std::string kernel = "packed convolution";
  check_kernel(kernel, "conv stride=1,1 dilation=5,7 padding=5,7 padding_end=11,7 groups=1",
               {{1, 91, 7, 9}, {5, 91, 3, 3}, {5}});
  check_kernel(kernel, "conv stride=2,1,2 dilation=1,2,1 padding=1,2,3 padding_end=1,0,1 groups=1",
               {{2, 5, 4, 5, 6}, {33, 5, 3, 2, 3}, {33}});
  check_kernel(kernel, "conv stride=1,2 dilation=1,1 padding=1,1 padding_end=1,1 groups=3",
               {{1, 21, 4, 9}, {99, 7, 3, 3}, {99}});
  check_kernel(kernel, "conv stride=1 dilation=2 padding=280 padding_end=3 groups=2",
               {{1, 2, 340}, {10, 1, 300}, {}});
  for (const Extent filters : {3, 4})
    check_kernel(kernel, "conv stride=1,1 dilation=1,1 padding=1,1 padding_end=1,1 groups=2",
                 {{1, 38, 3, 5}, {2 * filters, 19, 3, 3}, {2 * filters}});
}

TEST_CASE("a convolution of narrow groups gives each lane the channels of its own") {
  for (const auto& [width, stride] : {std::pair{2, "1"}, {4, "2"}, {8, "1"}, {16, "2"}}) {
    const Extent count = width == 16 ? 32 : 24;
    check_kernel(
        width == 2 ? "grouped convolution" : " convolution, ",
        "conv stride=1," + std::string{stride} +
            " dilation=1,1 padding=1,1 padding_end=1,1 groups=" + std::to_string(count / width),
        {{1, count, 3, 17}, {count, width, 3, 3}, {count}});
  }
}

TEST_CASE("a transposed convolution unfolds its phases from the channels") {
  const std::string kernel = "packed convolution", rest = " groups=1 output_padding=";
  check_kernel(kernel,
               "conv_transpose stride=2,3 dilation=1,1 padding=1,4 padding_end=3,0" + rest + "1,0",
               {{2, 5, 4, 3}, {5, 3, 4, 6}, {3}});
  check_kernel(kernel, "conv_transpose stride=4 dilation=1 padding=2 padding_end=9" + rest + "0",
               {{1, 6, 7}, {6, 5, 8}, {}});
  check_kernel(
      kernel,
      "conv_transpose stride=2,1,2 dilation=1,1,1 padding=0,1,0 padding_end=1,1,0" + rest + "0,0,0",
      {{1, 3, 2, 3, 2}, {3, 2, 2, 3, 2}, {2}});
}

TEST_CASE("Winograd's convolution is right across its tiles, pieces, chunks and blocks") {
  const std::string kernel = "Winograd convolution";
  check_kernel(kernel, "conv stride=1,1 dilation=2,3 padding=2,3 padding_end=1,3 groups=1",
               {{1, 16, 11, 13}, {17, 16, 3, 3}, {17}});
  check_kernel(kernel, "conv stride=1,1 dilation=1,1 padding=2,1 padding_end=2,2 groups=1",
               {{1, 19, 8, 11}, {16, 19, 5, 4}, {}});
  check_kernel(kernel, "conv stride=2,1,1 dilation=1,1,1 padding=1,1,1 padding_end=2,1,1 groups=1",
               {{1, 17, 3, 4, 7}, {16, 17, 3, 3, 3}, {16}});
  check_kernel(kernel, "conv stride=1,1 dilation=1,1 padding=1,1 padding_end=1,1 groups=1",
               {{1, 67, 4, 7}, {35, 67, 3, 3}, {35}});
  check_kernel(kernel, "conv stride=1 dilation=5 padding=15 padding_end=0 groups=1",
               {{1, 16, 420}, {16, 16, 7}, {16}});
  check_kernel(kernel, "conv stride=1 dilation=1 padding=1 padding_end=1 groups=1",
               {{1, 263, 30}, {16, 263, 3}, {}});
  check_kernel(kernel, "conv stride=1,2 dilation=1,1 padding=1,0 padding_end=1,0 groups=1",
               {{2, 21, 9, 3}, {33, 21, 3, 1}, {33}});
}

TEST_CASE("interpolation grows, shrinks and keeps each axis") {
  for (const std::string size : {"11,37", "2,3", "5,23", "13,7", "1,1"})
    for (const std::string corners : {"0", "1"})
      check_kernel("native interpolation",
                   "interpolate_linear size=" + size + " align_corners=" + corners,
                   {{2, 19, 5, 7}});
}

TEST_CASE("a depthwise convolution is right at its borders and in its last channels") {
  const std::string kernel = "depthwise convolution";
  check_kernel(kernel, "conv stride=1,1 dilation=1,1 padding=2,2 padding_end=2,2 groups=75",
               {{2, 75, 4, 11}, {75, 1, 5, 5}, {75}});
  check_kernel(kernel, "conv stride=2,2 dilation=2,3 padding=5,1 padding_end=0,7 groups=19",
               {{1, 19, 6, 23}, {19, 1, 3, 3}, {}});
  check_kernel(kernel, "conv stride=1 dilation=1 padding=1 padding_end=1 groups=131",
               {{1, 131, 50}, {131, 1, 3}, {131}});
  for (const Extent size : {3, 5, 7})
    for (const std::string stride : {"1", "2"})
      check_kernel(
          kernel, "conv stride=2," + stride + " dilation=1,1 padding=1,2 padding_end=1,2 groups=21",
          {{1, 21, 3, 17}, {21, 1, 3, size}, {21}});
}

TEST_CASE("convolutions and their epilogues write into a concat, and read from it") {
  struct Case {
    const char* kernel;
    Shape input;
    Extent window, groups;
  };
  const Case cases[] = {{"packed convolution", {2, 35, 3, 5}, 1, 1},
                        {"packed convolution", {1, 37, 1, 1}, 1, 1},
                        {"packed convolution", {2, 11, 4, 3}, 5, 1},
                        {"depthwise convolution", {2, 21, 3, 9}, 3, 21},
                        {"depthwise convolution", {2, 5, 3, 4}, 5, 5},
                        {"Winograd convolution", {2, 17, 7, 7}, 3, 1}};
  for (const auto& [kernel, input, window, groups] : cases) {
    Network net;
    const Extent channels = input[1];
    const Array stem = net.conv(net.random({input[0], 2, input[2], input[3]}), channels, 1);
    const auto branch = [&] { return net.conv(stem, channels, window, groups); };
    // The residuals are a slice of the concat, and an array of their own.
    const Array apart = net.conv(stem, channels, 1);
    const Array joined =
        net.call("concat axis=1", {net.conv(stem, 3, 1), stem, branch(),
                                   net.call("relu", {net.call("add", {branch(), stem})}),
                                   net.call("add", {apart, branch()}), net.call("abs", {branch()}),
                                   net.call("neg", {net.call("multiply", {branch(), stem})})});
    const std::string plan = net.check({joined, net.conv(apart, 2, 1)});
    const std::string inner = net.check({net.conv(joined, 2, 1), net.conv(apart, 2, 1)});
    INFO(inner);
    if (!harness::is_on_gpu_engine()) CHECK(names(plan, kernel));
    CHECK_FALSE(copies_between(inner, "convolution"));
  }
}

TEST_CASE("a convolution of 1 by 1 computes the elementwise ops before it") {
  for (const Shape& shape : {Shape{2, 19, 7, 11}, Shape{1, 261, 2, 3}}) {
    Network net;
    const Extent channels = shape[1];
    const Array stem = net.conv(net.random({shape[0], 2, shape[2], shape[3]}), channels, 1);
    const Array joined = net.call("concat axis=1", {stem, net.conv(stem, 5, 1)});
    const Array gate = net.call("adaptive_avg_pool size=1,1", {stem});
    const Array gated = net.conv(net.call("multiply", {stem, gate}), channels, 1);
    const Array shifted = net.call("add", {joined, net.random({channels + 5, 1, 1})});
    const std::string plan =
        net.check({net.call("relu", {net.call("add", {gated, stem})}),
                   net.call("abs", {net.conv(net.call("relu", {shifted}), 37, 1)})});
    INFO(plan);
    if (harness::is_on_gpu_engine()) continue;
    CHECK(plan.find("elementwise and packed") < plan.rfind("elementwise and packed"));
  }
}

TEST_CASE("pools and elementwise ops write into a concat, and read from it") {
  for (const Shape& shape : {Shape{2, 17, 3, 4}, Shape{1, 261, 2, 3}, Shape{3, 1, 4, 2}}) {
    Network net;
    const Array stem = net.conv(net.random({shape[0], 2, shape[2], shape[3]}), shape[1], 1);
    const Array joined = net.call(
        "concat axis=1",
        {stem, net.call("max_pool" + pool_options, {stem}),
         net.call("abs", {net.call("avg_pool count_include_pad=0" + pool_options, {stem})}),
         net.call("subtract",
                  {net.call("max_pool" + pool_options, {net.call("neg", {stem})}), stem}),
         net.call("multiply", {stem, net.random({shape[1], 1, 1})}), net.conv(stem, 2, 1)});
    net.check({joined});
    const std::string plan = net.check({net.conv(joined, 2, 1)});
    INFO(plan);
    // An elementwise op does not scatter runs that are shorter than a cache line.
    CHECK(copies_between(plan, "convolution") == (shape[1] < 16));
  }
}

TEST_CASE("packed products write into a concat of columns") {
  // The last is deep enough for its sums to pass through the output.
  for (const Shape& shape : {Shape{1, 9}, Shape{2, 41, 9}, Shape{3, 1031}}) {
    Network net;
    // Each has an input of its own, for products that share one are merged.
    Array x = net.linear(net.random(shape), shape.back());
    const auto branch = [&](Extent outputs) {
      return net.linear(x = net.call("abs", {x}), outputs);
    };
    const Array first = branch(35);
    const Array joined =
        net.call("concat axis=-1",
                 {branch(1), first, net.call("relu", {net.call("add", {branch(35), first})}),
                  net.call("abs", {branch(67)}), net.call("multiply", {branch(35), first})});
    const std::string plan = net.check({joined, net.linear(joined, 2)});
    INFO(plan);
    CHECK_FALSE(names(plan, " concat]"));
    CHECK_FALSE(copies_between(plan, "matmul"));
  }
}

TEST_CASE("an elementwise op writes each dtype into a concat") {
  for (const Type type : {Type::bf16, Type::f16, Type::f64, Type::s8, Type::s64}) {
    Network net;
    const Array x = net.call("multiply", {net.random({37, 67}), net.random({67})});
    const std::string cast = "cast type=" + std::to_string(static_cast<int>(type));
    const Array scaled = net.call("round", {net.call("exp", {x})});
    const std::string plan = net.check({net.call(
        "concat axis=1", {net.call(cast, {scaled}), net.call(cast, {net.call("neg", {scaled})})})});
    INFO(plan);
    CHECK_FALSE(names(plan, " concat]"));
  }
}

TEST_CASE("the elementwise ops after a kernel of any family run in it") {
  const auto check_epilogues = [](const std::string& text, const Shape& shape, const auto& others) {
    // One op, a chain with a row, and a chain that reads the input, which must then be kept.
    for (const int chain : {0, 1, 2}) {
      Network net;
      const Array x = net.conv(net.random({shape[0], 1, shape[2], shape[3]}), shape[1], 1);
      std::vector<Array> inputs = others(net);
      inputs.insert(inputs.begin(), x);
      Array y = net.call(text, inputs);
      if (chain == 1) y = net.call("multiply", {y, net.random({y.extent(-1)})});
      if (chain == 2) y = net.call("add", {y, y.shape == shape ? x : net.random(y.shape)});
      const std::string plan = net.check({net.call("neg", {y})});
      INFO(plan);
      CHECK_FALSE(names(plan, " elementwise"));
    }
  };
  const auto none = [](Network&) { return std::vector<Array>{}; };
  const auto indices = [](const Shape& shape, Extent length) {
    return [=](Network&) {
      Array picks{Type::s64, shape};
      for (Extent i = 0; i < size_of(shape); ++i)
        picks.values.emplace_back(static_cast<Real>(i * 11 % length));
      return std::vector{picks};
    };
  };
  // The larger is done in many blocks, and on several threads.
  for (const Shape& shape : {Shape{2, 3, 5, 7}, Shape{2, 19, 21, 23}}) {
    check_epilogues("softmax axis=1", shape, none);
    check_epilogues("layer_norm eps=0.125", shape, [&](Network& net) {
      return std::vector{net.random({shape[3]}), net.random({shape[3]})};
    });
    check_epilogues("max_pool" + pool_options, shape, none);
    check_epilogues("take axis=2", shape, indices({shape[2] + 1}, shape[2]));
    check_epilogues("gather axis=3", shape, indices(shape, shape[3]));
  }
  check_epilogues("mean axes=2 keep=1", {2, 9, 5, 7}, none);
  check_epilogues("max axes=1 keep=1", {2, 9, 5, 7}, none);
  check_epilogues("attention causal=0", {2, 3, 5, 7}, [](Network& net) {
    return std::vector{net.random({2, 3, 4, 7}), net.random({2, 3, 4, 7}), absent, absent, absent};
  });
}

TEST_CASE("a sum keeps the elementwise ops before it") {
  Network net;
  const Array squares = net.call("square", {net.random({5, 33})});
  const std::string plan =
      net.check({net.call("sqrt", {net.call("mean axes=1 keep=1", {squares})})});
  CHECK(names(plan, harness::is_on_gpu_engine() ? "square + mean" : "elementwise and sum"));
}
