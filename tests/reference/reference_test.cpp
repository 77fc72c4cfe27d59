// The reference against PyTorch, and its means of comparing against numbers that follow by hand.
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <map>

#include "reference/text.hpp"

using namespace reference;

TEST_CASE("the reference gives PyTorch's result for every op") {
  const char* other = std::getenv("ONEDNNL_TORCH_RESULTS");
  std::map<std::string, int> counts;
  for (const auto& [call, results] :
       read_calls(other ? other : ONEDNNL_SOURCE_DIR "/tests/data/ops.txt")) {
    INFO(to_text(call, 100));
    // The file has nine digits, and the reference's own bounds play no part here.
    const Array actual = evaluate(call);
    Array expected = results.at(0);
    REQUIRE(describe(actual) == describe(expected));
    for (std::size_t i = 0; is_floating(expected.type) && i < expected.values.size(); ++i) {
      Number& number = expected.values[i];
      if (std::isfinite(number.value)) number.error = 1e-8 * number.size() + 1e-13;
      // PyTorch's own kernels disagree there.
      if (call.op == "interpolate_linear" && std::isinf(actual.values[i].error))
        number.error = infinity;
    }
    CHECK(difference(actual, expected) == "");
    ++counts[call.op];
  }
  for (const Op& op : all_ops()) {
    INFO(op.name);
    CHECK(counts[op.name] >= 8);
  }
}

TEST_CASE("a difference is reported unless it is within the bound") {
  const auto differs = [](Real actual, Number expected) {
    return !difference({Type::f32, {}, {actual}}, {Type::f32, {}, {expected}}).empty();
  };
  const Number third = Number{1} / 3;
  CHECK(!differs(1.0F / 3, third));
  CHECK(differs(0.3333335F, third));
  CHECK(differs(not_a_number, {1, 100}));
  CHECK(differs(1, not_a_number));
  CHECK(differs(highest(Type::f32), infinity));
  CHECK(differs(0x1p62L + 1, 0x1p62L));
  CHECK(!difference({Type::f32, {1}, {1}}, {Type::f32, {}, {1}}).empty());
  CHECK(!difference({Type::f16, {}, {1}}, {Type::f32, {}, {1}}).empty());
}

TEST_CASE("the bound of an f64 op leaves no room for a detour through f32") {
  const Array third = evaluate(parse_call("divide f64[]=1 f64[]=3").call);
  CHECK(difference({Type::f64, {}, {1.0 / 3}}, third).empty());
  CHECK(!difference({Type::f64, {}, {1.0F / 3}}, third).empty());
}

TEST_CASE("the bound of a long sum admits runs and blocks, and not one running total") {
  const auto in_runs_of = [](int run, int count) {
    float part = 0, total = 0;
    for (int i = 0; i < run; ++i) part += 0.7F;
    for (int i = 0; i < count / run; ++i) total += part;
    return total;
  };
  Sum sum;
  sum.add(0.7F);
  sum.repeat(10000);
  CHECK(too_close(in_runs_of(100, 10000), sum.total(Order::cascade)));
  CHECK(too_close(in_runs_of(250, 10000), sum.total(Order::blocked)));
  CHECK(!too_close(in_runs_of(1, 10000), sum.total(Order::blocked)));
  CHECK(!too_close(in_runs_of(16, 1000000), sum.repeat(100).total(Order::cascade)));
}

TEST_CASE("a window of zeros, or of small integers, leaves a convolution no error") {
  const std::string conv = "conv stride=1 dilation=1 padding=0 padding_end=0 groups=1 ";
  const Array zeros = evaluate(
      parse_call(conv + "f32[1,1,3]=0,0,9 f32[1,1,2]=0.25,0x1.000002p0 f32[1]=0x1.000002p0").call);
  CHECK(zeros.values[0].error == 0);
  CHECK(zeros.values[1].error > 0);
  CHECK(evaluate(parse_call(conv + "f32[1,1,2]=255,7 f32[1,1,2]=3,-2 none").call).values[0].error ==
        0);
}

TEST_CASE("infinity times a number of unknown sign is not certain") {
  CHECK(is_sharp({Type::f32, {}, {Number{infinity} * Number{1e-3, 1e-4}}}, 1e-3));
  CHECK(!is_sharp({Type::f32, {}, {Number{infinity} * Number{1e-3, 1e-2}}}, 1e-3));
}

TEST_CASE("cancellation makes a result blunt") {
  const Number large = Number{1000} / 3;
  CHECK(is_sharp({Type::f32, {}, {large}}, 1e-6));
  CHECK(!is_sharp({Type::f32, {}, {large - 333.33}}, 1e-3));
}
