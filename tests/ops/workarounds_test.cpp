// Calls that oneDNN gets wrong when it is given them as they are.
#include <catch2/catch_test_macros.hpp>

#include "harness/program.hpp"
#include "reference/text.hpp"

using namespace reference;

namespace {
/// Runs the op and options of `text` on random f32 inputs; an empty shape is an absent one.
void check_call(const std::string& text, const std::vector<Shape>& shapes, double range = 1) {
  Draw draw{1};
  Call call = parse_call(text).call;
  for (const Shape& shape : shapes)
    call.add(shape.empty() ? absent : draw.array(Type::f32, shape, -range, range));
  const auto program = harness::Program::of(call, evaluate(call));
  for (const harness::Way& way : harness::usable_ways())
    for (const int threads : {1, 2, 3}) CHECK(harness::fault(program, way, {0, threads}) == "");
}
}  // namespace

TEST_CASE("each row of an AUGRU's batch gets its own attention, in either direction") {
  for (const char* call : {"augru reverse=0", "augru reverse=1"})
    check_call(call, {{3, 16, 16}, {16, 5}, {3, 16}, {15, 16}, {15, 5}, {15}, {15}}, 0.5);
}

TEST_CASE("a strided transposed convolution stays in its scratch memory") {
  check_call("conv_transpose stride=3 dilation=1 padding=2 padding_end=0 output_padding=2 groups=1",
             {{1, 8022, 6}, {8022, 5, 4}, {5}});
}

TEST_CASE("a dilated transposed convolution takes more output padding than its stride") {
  check_call("conv_transpose stride=1 dilation=3 padding=0 padding_end=0 output_padding=2 groups=1",
             {{2, 3, 4}, {3, 2, 2}, {2}});
}

TEST_CASE("log_softmax is accurate where one class is nearly certain") {
  check_call("log_softmax axis=1", {{500, 2}}, 3);
}
