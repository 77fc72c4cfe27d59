// The native kernels, on either side of their blocks, which random calls are too small to reach.
#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "harness/program.hpp"
#include "reference/text.hpp"

using namespace reference;

namespace {
/// Runs the op and options of `text` on random inputs, followed by each kind of chain that a kernel
/// treats in a way of its own. The plan for constant weights must name `kernel`.
void check_kernel(const std::string& kernel, const std::string& text,
                  const std::vector<Shape>& shapes) {
  INFO(text);
  Draw draw{1};
  Call call = parse_call(text).call;
  for (const Shape& shape : shapes)
    call.add(shape.empty() ? absent : draw.array(Type::f32, shape, -1, 1));
  const harness::Program head = harness::Program::of(call, evaluate(call));
  CHECK(harness::run(head, harness::ways[2], {.explain = true}).plan.find(kernel) !=
        std::string::npos);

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
      CHECK(harness::fault(program, harness::ways[way], {draw.bits(), threads++ % 3 + 1}) == "");
  }
}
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

TEST_CASE("a depthwise convolution is right at its borders and in its last channels") {
  const std::string kernel = "depthwise convolution";
  check_kernel(kernel, "conv stride=1,1 dilation=1,1 padding=2,2 padding_end=2,2 groups=75",
               {{2, 75, 4, 11}, {75, 1, 5, 5}, {75}});
  check_kernel(kernel, "conv stride=2,2 dilation=2,3 padding=5,1 padding_end=0,7 groups=19",
               {{1, 19, 6, 23}, {19, 1, 3, 3}, {}});
  for (const Extent size : {3, 5, 7})
    for (const std::string stride : {"1", "2"})
      check_kernel(
          kernel, "conv stride=2," + stride + " dilation=1,1 padding=1,2 padding_end=1,2 groups=21",
          {{1, 21, 3, 17}, {21, 1, 3, size}, {21}});
}
