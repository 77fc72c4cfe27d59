// Every op by itself against the reference: eager and compiled, in each type that it takes.
// ONEDNNL_OP names one op, and ONEDNNL_ROUNDS multiplies the number of calls.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdlib>

#include "harness/program.hpp"

using namespace reference;

namespace {
std::vector<harness::Way> ways_for(const harness::Program& program) {
  std::vector<harness::Way> ways;
  for (const harness::Way& way : harness::usable_ways())
    if (!way.constants || program.given.size() > 1) ways.push_back(way);
  for (const char* name : {"group_norm", "interpolate_linear", "lstm", "gru", "augru"})
    if (program.steps[0].call.op == name) ways.push_back(harness::decomposed);
  if (harness::chosen_device().empty() && !is_coarse_in_partitions(program))
    ways.push_back(harness::partition_ways[0]);
  return ways;
}

/// Nothing if every way of running the call gives the expected result.
std::string fault_in(Draw& draw, const Call& call, const Array& expected) {
  const auto program = harness::Program::of(call, expected);
  for (const harness::Way& way : ways_for(program)) {
    const bool large = draw.style.size == Style::Size::large;
    const harness::Settings settings{draw.bits(), large ? draw.pick({2, 3}) : 1};
    const std::string fault = harness::fault(program, way, settings);
    if (!fault.empty()) return program.text() + fault;
  }
  return {};
}

/// Checks `count` calls of each op in f32, and a third as many in each other type.
void check_every_op(std::uint64_t seed, int count, Style style) {
  const char *only = std::getenv("ONEDNNL_OP"), *rounds = std::getenv("ONEDNNL_ROUNDS");
  if (rounds) count *= std::stoi(rounds);
  for (const Op& op : all_ops()) {
    Draw draw{++seed, style};
    if (only && op.name != only) continue;
    std::string fault;
    int blunt = 0;
    for (int i = 0; i < count * type_count && fault.empty(); ++i) {
      const auto type = static_cast<Type>(i % type_count);
      if (!is_of(op.kind, type) || (style.special && !is_floating(type))) continue;
      if (type != Type::f32 && i / type_count % 3 != 0) continue;
      draw.style.coarse = draw.chance(0.4);
      draw.style.wide = draw.chance(0.5);
      const Call call = draw_call(draw, op, type);
      const Array expected = evaluate(call);
      blunt += type == Type::f32 && expected.type != Type::bf16 &&
               !(is_finite(expected) && is_sharp(expected, 1e-3));
      fault = fault_in(draw, call, expected);
    }
    INFO(op.name << ": " << fault);
    CHECK(fault.empty());
    // Wide bounds would let a wrong kernel pass.
    if (!style.special && !style.empty && style.size == Style::Size::small)
      CHECK(3 * blunt <= 2 * count);
  }
}
}  // namespace

TEST_CASE("every op is right on small tensors of any rank and layout") {
  check_every_op(1000, 24, {});
}

// A GPU engine builds a program for nearly each of these calls.
TEST_CASE("every op is right in one call", "[.once]") {
  for (std::uint64_t seed = 7000; const Op& op : all_ops()) {
    Draw draw{++seed};
    int type = 0;
    while (!is_of(op.kind, static_cast<Type>(type))) ++type;
    const Call call = draw_call(draw, op, static_cast<Type>(type));
    const auto program = harness::Program::of(call, evaluate(call));
    INFO(program.text());
    CHECK(harness::fault(program, harness::ways[0], {draw.bits()}) == "");
  }
}

TEST_CASE("every op is right across vector, tile and thread boundaries", "[vectors]") {
  check_every_op(2000, 3, {.size = Style::Size::large});
}

TEST_CASE("every op takes empty axes") { check_every_op(3000, 12, {.empty = true}); }

TEST_CASE("every op treats NaN, infinity and extreme values as PyTorch does", "[vectors]") {
  check_every_op(4000, 12, {.special = true});
}

TEST_CASE("every op that oneDNN Graph has runs through partitions, and is right", "[cpu]") {
  const std::string name = GENERATE(
      as<std::string>{}, "abs", "add", "attention", "avg_pool", "batch_norm", "cast", "clamp",
      "concat", "conv", "conv_transpose", "dequantize", "divide", "elu", "exp", "gelu", "gelu_tanh",
      "greater_equal", "group_norm", "hardsigmoid", "hardswish", "interpolate_linear", "layer_norm",
      "leaky_relu", "linear", "log", "log_softmax", "matmul", "max", "max_pool", "maximum", "mean",
      "min", "minimum", "mish", "multiply", "l1_norm", "l2_norm", "transpose", "prelu", "prod",
      "quantize", "reciprocal", "relu", "reshape", "rms_norm", "round", "sigmoid", "silu",
      "softmax", "softplus", "sqrt", "square", "subtract", "sum", "tanh", "where");
  INFO(name);
  const Op& op = find_op(name);
  Draw draw{6000};
  int whole = 0;  // The calls of which oneDNN ran every part.
  for (int i = 0; i < 200 && whole < 6; ++i) {
    const Call call = draw_call(draw, op, op.kind == Kind::quantized ? Type::u8 : Type::f32);
    Array expected = evaluate(call);
    if (is_coarse_in_partitions(harness::Program::of(call, expected)))
      for (Number& number : expected.values)
        number.error += 1e-4 * (1 + std::abs(static_cast<double>(number.value)));
    const auto program = harness::Program::of(call, expected);
    for (const harness::Way& way : harness::partition_ways) {
      INFO(program.text());
      REQUIRE(harness::fault(program, way, {draw.bits()}) == "");
    }
    const std::string plan = harness::run(program, harness::partition_ways[0], {}).plan;
    whole += !plan.empty() && plan.find("unsupported") == std::string::npos;
  }
  CHECK(whole == 6);
}

TEST_CASE("each precision leaves the bound of f32, and keeps its own") {
  Draw draw{5000};
  const Call call{"linear",
                  {draw.array(Type::f32, {5, 160}), draw.array(Type::f32, {9, 160}), absent}};
  for (const Precision precision :
       {Precision::bf16, Precision::int8, Precision::int4, Precision::static_int8}) {
    INFO(name_of(precision));
    auto strict = harness::Program::of(call, evaluate(call)),
         fair = harness::Program::of(call, *evaluate(call, precision));
    strict.precision = fair.precision = precision;
    CHECK(harness::fault(strict, harness::ways[2], {}).find("should be") != std::string::npos);
    CHECK(harness::fault(fair, harness::ways[2], {}) == "");
  }
}
