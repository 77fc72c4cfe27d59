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
    Array expected = results.at(0);
    if (is_floating(expected.type))
      for (Number& number : expected.values)
        if (std::isfinite(number.value)) number.error = 1e-8 * number.size() + 1e-13;
    CHECK(difference(evaluate(call), expected) == "");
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

TEST_CASE("cancellation makes a result blunt") {
  const Number large = Number{1000} / 3;
  CHECK(is_sharp({Type::f32, {}, {large}}, 1e-6));
  CHECK(!is_sharp({Type::f32, {}, {large - 333.33}}, 1e-3));
}
