// Long axes and wide types lose nothing, and narrow types are not widened in memory. The answers
// follow by hand.
#include <cstdint>
#include <format>
#include <numbers>

#include "support/memory.hpp"
//
#include "support/ways.hpp"

namespace {
using namespace checks;
using Image = Tensor<f32, 4>;
using Signal = Tensor<f32, 3>;
using Matrix = Tensor<f32, 2>;
using Doubles = Tensor<f64, 1>;

constexpr double seven_tenths = 0.7F;
}  // namespace

TEST_CASE("group_norm is accurate on a large image") {
  constexpr Extent side = 1024, group = 4 * side * side, zeros = (group + 100) / 101;
  const Image x =
      reshape(where(arange<s32>(2 * group) % 101 == 0, scalar<f32>(0), 0.7), {1, 8, side, side});
  constexpr double share = double{zeros} / group, variance = 0.49 * share * (1 - share);
  const auto second = [](const Image& in) {
    return select<0>(reshape(group_norm(in, 2), {-1}), 1);
  };
  check_all_ways({0.7 * share / std::sqrt(variance + 1e-5)}, 2e-6, second, x);
}

TEST_CASE("linear interpolation finds its samples on a long axis") {
  Rng rng{1};
  const auto gap = [](const Signal& x) {
    return max(abs(interpolate(x, 160'000, {.mode = InterpolateMode::linear}) -
                   slice<2>(x, 1, 480'000, 3)));
  };
  check_all_ways({0}, 0, gap, Signal::normal(rng, {1, 1, 480'000}));
}

TEST_CASE("products, pools and attention do not drift along a long axis") {
  constexpr Extent length = 300'000;
  const Matrix row = Matrix::full({1, length}, 0.7), column = Matrix::ones({length, 1});
  check_all_ways(
      {seven_tenths * length}, 2e-5, [=](const Matrix& x) { return matmul(x, column); }, row);
  const auto pooled = [](const Matrix& x) { return avg_pool(unsqueeze<0>(x), {.window = length}); };
  check_all_ways({seven_tenths}, 0, pooled, row);
  for (const Extent queries : {1, 4}) {
    const auto averaged = [=](const Matrix& v) {
      return max(attention(Matrix::zeros({queries, 1}), column, v));
    };
    check_all_ways({seven_tenths}, 1e-5, averaged, Matrix{transpose<1, 0>(row)});
  }
}

TEST_CASE("the gradient of a convolution's weight sums each pixel of a large image once") {
  const auto slope = [](const Image& x) {
    const auto loss = [&](const Image& w) { return sum(conv(x, w, {.stride = 2, .padding = 1})); };
    return grad(loss)(Image::zeros({1, 1, 3, 3}));
  };
  // Of 300 windows on each axis, the first tap of the first is in the padding.
  constexpr double corner = 2 * 299 * 299, edge = 2 * 299 * 300, inner = 2 * 300 * 300;
  check_all_ways({corner, edge, edge, edge, inner, inner, edge, inner, inner}, 0, slope,
                 Image::ones({2, 1, 600, 600}));
}

TEST_CASE("sines and cosines keep their digits near their zeros, and of large angles") {
  for (const double step : {0.5, 9.5, 1e7}) {
    const auto angles = cast<f32>(arange<f64>(1024) * (step * std::numbers::pi) + 1e-30);
    std::vector<double> sines = values(angles), cosines = sines;
    for (double& angle : sines) angle = 1 / std::sin(angle);
    for (double& angle : cosines) angle = 1 / std::cos(angle);
    check_all_ways(sines, 2e-6, [](const Tensor<f32, 1>& x) { return 1 / sin(x); }, angles);
    check_all_ways(cosines, 2e-6, [](const Tensor<f32, 1>& x) { return 1 / cos(x); }, angles);
  }
}

TEST_CASE("f64 holds what f32 cannot") {
  const auto since = [](const Tensor<s64, 1>& times) { return cast<f64>(times) - 1.7e9; };
  check_all_ways({1, 60}, 0, since, make<s64, 1>({1'700'000'001, 1'700'000'060}, {2}));
  check_near(values(log(scalar<f64>(2))), {std::numbers::ln2}, 1e-16);
  check_near(values(leaky_relu(scalar<f64>(-1), 0.1) * 1e300), {-1e299}, 1e-15);
  check_near(values(cast<s64>(scalar<f64>(0x1p53 - 1))), {0x1p53 - 1}, 0);
  // Through f32 it would become a tie, and go down.
  check_near(values(cast<f16>(scalar<f64>(1 + 0x1p-11 + 0x1p-40))), {1 + 0x1p-10}, 0);
  CHECK(std::format("{}", scalar<f64>(1'700'000'001.5)) == "f64[] 1700000001.5");
  Rng rng{2};
  const Doubles drawn = Doubles::uniform(rng, {1000}), bell = Doubles::normal(rng, {10'000});
  check_near(values(all(cast<f64>(cast<f32>(drawn)) != drawn)), {1}, 0);
  check_near({values(mean(drawn))[0], values(mean(bell))[0], values(stddev(bell))[0]}, {0.5, 0, 1},
             0.03);
}

TEST_CASE("gradients in f64 match finite differences closely") {
  Rng rng{3};
  const auto loss = [](const Tensor<f64, 4>& x) {
    const auto image = conv(group_norm(x, 2), slice<3>(slice<2>(x, 0, 2), 0, 3), {.padding = 1});
    const auto pooled = max_pool(image, {.window = 2}) * avg_pool(gelu(image), {.window = 2});
    const auto mixed = attention(layer_norm(pooled), pooled, softmax<-1>(pooled), {.causal = true});
    return mean(interpolate(matmul(mixed, transpose<0, 1, 3, 2>(mixed)), 5,
                            {.mode = InterpolateMode::linear}));
  };
  const auto x = Tensor<f64, 4>::normal(rng, {2, 4, 5, 8}, 0, 0.2),
             step = Tensor<f64, 4>::normal(rng, x.shape());
  const auto along = [=](const Tensor<f64, 4>& at) { return sum(grad(loss)(at) * step); };
  check_all_ways(values((loss(x + step * 1e-6) - loss(x - step * 1e-6)) / 2e-6), 1e-8, along, x);
}

TEST_CASE("reductions of a narrow type take no memory beyond their input") {
  CountingResource memory;
  const EngineScope scope{ok(Engine::create({.memory = &memory}))};
  const auto bytes = Tensor<u8, 3>::full({1, 64, 4096}, 3);
  const auto halves = cast<bf16>(bytes);
  const std::int64_t held = memory.peak = memory.bytes.load();
  check_near(values(max(bytes)), {3}, 0);
  check_near(values(any(bytes)), {1}, 0);
  check_near(values(argmax(bytes)), {0}, 0);
  check_near(values(sum(sum<1>(bytes))), {3 * 64 * 4096}, 0);
  check_near(values(mean(halves)), {3}, 0);
  check_near(values(min(halves)), {3}, 0);
  CHECK(memory.peak - held < bytes.size() / 4);
}

TEST_CASE("attention reads only the keys that an f16 cache holds") {
  CountingResource memory;
  const EngineScope scope{ok(Engine::create({.threads = 1, .memory = &memory}))};
  const auto cache = Tensor<f16, 4>::ones({1, 8, 1024, 128});
  const std::int64_t held = memory.peak = memory.bytes.load();
  check_near(
      values(mean(attention(slice<2>(cache, 0, 1), cache, cache, {.key_length = scalar<s64>(6)}))),
      {1}, 0);
  CHECK(memory.peak - held < cache.size() / 16);
}
