// Tensors made from numbers: constants, ranges and seeded random ones.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <numbers>

#include "support/checks.hpp"

namespace {
using namespace checks;
using Vector = Tensor<f32, 1>;

/// Kolmogorov and Smirnov's statistic, scaled so that it exceeds 2 once in a thousand samples.
double misfit(const Vector& sample, double (*cumulative)(double)) {
  const std::vector<double> sorted = values(sort(sample).values);
  const auto count = static_cast<double>(sorted.size());
  double worst = 0, rank = 0.5;
  for (const double x : sorted) worst = std::max(worst, std::abs(cumulative(x) - rank++ / count));
  return worst * std::sqrt(count);
}
}  // namespace

TEST_CASE("constant tensors hold their number exactly") {
  check_near(values(Tensor<bf16, 2>::ones({1, 2})), {1, 1}, 0);
  check_near(values(Tensor<boolean, 1>::zeros({2})), {0, 0}, 0);
  CHECK(ok(Tensor<f16, 2>::full({3, 0}, 0.5).to_vector()).empty());
  CHECK(ok(scalar<s64>(INT64_MAX - 1).item()) == INT64_MAX - 1);
  check_error(Tensor<u8, 1>::full({1}, 256), Errc::out_of_range, {"u8", "256"});
  check_error(scalar<s64>(UINT64_MAX), Errc::out_of_range, {"s64"});
  check_error(Vector::zeros({-2}), Errc::invalid_shape, {"negative"});
  check_error(Tensor<f32, 2>::zeros({INT64_MAX, 2}), Errc::invalid_shape, {"too large"});
  check_error(Tensor<f32, 1, 3>::zeros({2}), Errc::invalid_shape, {"[2]", "[3]"});
}

TEST_CASE("arange counts from its start to before its end") {
  check_near(values(arange<s32>(4)), {0, 1, 2, 3}, 0);
  check_near(values(arange<s8>(5, -4, -3)), {5, 2, -1}, 0);
  check_near(values(arange<u8>(254, 256)), {254, 255}, 0);
  check_near(values(arange<f16>(0.5, 1.3, 0.25)), {0.5, 0.75, 1, 1.25}, 0);
  check_near(values(arange<s64>(3, 1)), {}, 0);
  CHECK(ok(arange<s64>(INT64_MIN, INT64_MAX, INT64_MAX).to_vector()) ==
        std::vector<s64>{INT64_MIN, -1, INT64_MAX - 1});
  const auto numbered = compile([](const Vector& x) { return x + arange<f32>(x.size()); });
  check_near(values(numbered(Vector::ones({3}))), {1, 2, 3}, 0);

  check_error(arange<s32>(0, 4, 0), Errc::invalid_arguments, {"step"});
  check_error(arange<u8>(257), Errc::out_of_range, {"256"});
  check_error(arange<f32>(0, std::numeric_limits<double>::infinity()), Errc::invalid_arguments,
              {"finite"});
  check_error(arange<s64>(INT64_MAX), Errc::invalid_shape, {"too many"});
}

TEST_CASE("uniform numbers are Philox's") {
  // The known answer of Philox4x32-10 for a zero key and counter, of which 24 bits each are used.
  Rng rng{0};
  check_near(values(Vector::uniform(rng, {4}) * 0x1p24), {0x6627e8, 0xe169c5, 0xbc57ac, 0x9b00db},
             0);
}

TEST_CASE("a seed fixes the stream, at any thread count and compiled too") {
  const auto draw = [](Rng& rng) { return Vector::normal(rng, {50001}); };
  std::vector<std::vector<double>> streams;
  for (const int threads : {1, 3}) {
    const EngineScope scope{ok(Engine::create({.threads = threads}))};
    Rng eager{7}, state{7};
    const auto compiled = compile(draw);
    for (int turn = 0; turn < 2; ++turn) {
      streams.push_back(values(draw(eager)));
      CHECK((values(compiled(state)) == streams.back()));
    }
  }
  CHECK((streams[0] == streams[2] && streams[1] == streams[3]));
  CHECK(streams[0][0] != streams[1][0]);
  Rng other{8};
  CHECK(streams[0][0] != values(draw(other))[0]);
}

TEST_CASE("random numbers follow their distributions") {
  Rng rng{3};
  const Vector uniform = Vector::uniform(rng, {40000}, -1, 3),
               normal = Vector::normal(rng, {40000}, 1, 2);
  CHECK(misfit(uniform, [](double x) { return (x + 1) / 4; }) < 2);
  CHECK(misfit(normal, [](double x) { return std::erfc((1 - x) / 2 / std::numbers::sqrt2) / 2; }) <
        2);
  // The products of neighbours have mean 0 and deviation 4, so their mean has deviation 0.02.
  CHECK(std::abs(ok(
            mean((slice<0>(normal, 1, 40000) - 1) * (slice<0>(normal, 0, -1) - 1)).item())) < 0.08);

  // Each count has mean 10000 and deviation 87.
  const auto dice = Tensor<s8, 1>::uniform(rng, {40000}, -2, 2);
  for (int face = -2; face < 2; ++face) CHECK(std::abs(ok(sum(dice == face).item()) - 10000) < 350);
  CHECK(ok(all((dice >= -2) & (dice < 2)).item()));
  // One bf16 in 512 would round to 1.
  CHECK(ok(all(Tensor<bf16, 1>::uniform(rng, {40000}) < 1).item()));

  check_error(Tensor<s32, 1>::uniform(rng, {1}, 2, 2), Errc::invalid_arguments, {"range"});
  check_error(Vector::normal(rng, {1}, 0, -1), Errc::invalid_arguments, {"negative"});
}
