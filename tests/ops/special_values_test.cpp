// A fast kernel or a fusion gives what the plain op does: on exact zeros, integers, outliers, NaN
// and infinity. The answers follow by hand, or from a direct sum in doubles.
#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>

#include "support/ways.hpp"

namespace {
using namespace checks;
using Image = Tensor<f32, 4>;
using Matrix = Tensor<f32, 2>;
using Numbers = std::vector<double>;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN(),
                infinity = std::numeric_limits<float>::infinity();

template <class T>
T with(T x, Extent at, float value) {
  ok(x.write([&](std::span<float> all) { all[at] = value; }));
  return x;
}

Numbers repeated(std::size_t count, double value) {
  Numbers all(count, value);
  return all;
}

/// Ones [1, 1, 20, 20], with a square hole.
Image holed() { return 1 - pad<2, 3>(Image::ones({1, 1, 10, 10}), 5, 5); }

/// Each output of a 3 by 3 convolution with padding 1 is within the roundings of a direct sum of
/// its own window. With one image, and the weight both as a constant and as an operand.
void check_windows(const Image& x, const Image& weight, double roundings = 64) {
  const auto [outputs, inputs, rows, columns] = weight.shape();
  const Extent side = x.shape()[2];
  const Numbers pixels = values(x), taps = values(weight);
  const auto fast = compile([weight](const Image& in) { return conv(in, weight, {.padding = 1}); });
  const Numbers results[] = {values(fast(x)), values(conv(x, weight, {.padding = 1}))};
  if (x.engine().kind() == EngineKind::cpu)
    CHECK(fast.explain().find("Winograd") != std::string::npos);
  const double *image = pixels.data(), *filters = taps.data();
  Extent wrong = 0;
  // A few filters stand for all.
  for (const Extent filter : {Extent{0}, outputs / 2, outputs - 1}) {
    for (Extent at = 0; at < side * side; ++at) {
      double sum = 0, size = 0;
      for (Extent tap = 0; tap < inputs * 9; ++tap) {
        const Extent i = at / side + tap / 3 % 3 - 1, j = at % side + tap % 3 - 1;
        if (i < 0 || j < 0 || i >= side || j >= side) continue;
        const double term =
            image[(tap / 9 * side + i) * side + j] * filters[filter * inputs * 9 + tap];
        sum += term;
        size += std::abs(term);
      }
      for (const Numbers& result : results) {
        const double got = result[filter * side * side + at];
        wrong += std::isnan(sum)   ? !std::isnan(got)
                 : std::isinf(sum) ? got != sum
                                   : !(std::abs(got - sum) <= size * roundings * 0x1p-24);
      }
    }
  }
  CHECK(wrong == 0);
}
}  // namespace

TEST_CASE("a convolution counts the pixels of a mask exactly") {
  const Image mask = broadcast_to(holed(), {1, 64, 20, 20}), ones = Image::ones({64, 64, 3, 3});
  const auto zeros = [ones](const Image& x) { return sum(conv(x, ones, {.padding = 1}) == 0); };
  check_all_ways({4096}, 0, zeros, mask);
  check_windows(mask, ones, 0);
  Rng rng{1};
  check_windows(floor(Image::uniform(rng, {1, 32, 12, 12}, 0, 256)),
                floor(Image::uniform(rng, {48, 32, 3, 3}, -127, 128)) / 64, 0);
}

TEST_CASE("an output of a convolution depends on its own window alone") {
  Rng rng{2};
  const Image weight = Image::normal(rng, {40, 64, 3, 3});
  const Image noise = Image::uniform(rng, {1, 64, 20, 20}, 1e-3, 2e-3);
  check_windows(noise, weight);
  check_windows(noise * holed(), weight);
  for (const float pixel : {65535.0F, 3e37F, infinity, not_a_number}) {
    INFO(pixel);
    check_windows(with(noise, 7 * 400 + 9 * 20 + 10, pixel), weight);
  }
  SECTION("where each window has one large element, and one tap is tiny") {
    const Tensor<f32, 1> thirds = cast<f32>(arange<s32>(20) % 3 == 0);
    const Image lattice = with(Image::zeros({1, 64, 1, 1}), 0, 1e4) * thirds * unsqueeze<1>(thirds);
    check_windows(noise + lattice, with(weight, 0, 1e-5F));
  }
  SECTION("beside a large channel that has small weights") {
    const Image first = with(Image::ones({1, 64, 1, 1}), 0, 1e8);
    const Image others = with(Image::ones({1, 64, 1, 1}), 0, 0);
    check_windows(noise * (others * holed() + (1 - others) * 1e4), weight / first / first);
  }
}

TEST_CASE("a convolution is not disturbed by what its weights leave out") {
  Rng rng{3};
  const Image weight = Image::normal(rng, {32, 32, 3, 3});
  const Image noise = Image::uniform(rng, {1, 32, 20, 20}, 1, 2);
  const Image stripes = reshape(arange<f32>(20) % 2, {1, 1, 20, 1});
  check_windows(noise * stripes, weight * make<f32, 2>({0, 1, 0}, {3, 1}));
  const Image odd = reshape(arange<f32>(32) % 2, {1, 32, 1, 1});
  check_windows(noise * (odd * holed() + (1 - odd)),
                weight * cast<f32>(odd == transpose<1, 0, 2, 3>(1 - odd)));
  check_windows(noise, with(weight, 4, infinity));
}

TEST_CASE("each tap of a weight's gradient sums its own pixels") {
  const auto slope = [](const Image& x) {
    const auto loss = [&](const Image& w) { return sum(conv(x, w)); };
    return select<0>(select<0>(grad(loss)(Image::zeros({16, 16, 3, 3})), 0), 0);
  };
  // Only the first tap meets the corner.
  Numbers expected = repeated(9, 324);
  expected[0] = not_a_number;
  check_all_ways(expected, 0, slope, with(Image::ones({1, 16, 20, 20}), 0, not_a_number));
}

TEST_CASE("an activation after a convolution keeps NaN and infinity") {
  const Image weight = Image::ones({8, 2, 1, 1});
  const auto check = [&](const auto& after, double at_nan, double at_infinity, double at_two) {
    const auto layer = [=](const Image& x) {
      return select<1>(after(conv(x, weight, {.groups = 4})), 0);
    };
    const Image x = with(with(Image::ones({1, 8, 1, 3}), 0, not_a_number), 1, infinity);
    check_all_ways({at_nan, at_infinity, at_two}, 1e-6, layer, x);
  };
  check([](const Image& y) { return relu(y); }, not_a_number, infinity, 2);
  check([](const Image& y) { return clamp(y, 0, 6); }, not_a_number, 6, 2);
  // A quotient is NaN though its operands are finite.
  const auto quotient = [=](const Image& x, const Image& y) {
    return sum(relu(conv(x, weight, {.groups = 4}) / y));
  };
  check_all_ways({not_a_number}, 0, quotient, Image::zeros({1, 8, 1, 3}),
                 Image::zeros({1, 8, 1, 3}));
}

TEST_CASE("a batch norm with an infinite factor is not folded") {
  const auto layer = [](const Image& x) {
    const Image y = conv(x, make<f32, 4>({2, -1}, {1, 2, 1, 1}));
    return batch_norm(y, make<f32, 1>({-1}, {1}), make<f32, 1>({0}, {1}), std::nullopt,
                      std::nullopt, {.eps = 0});
  };
  check_all_ways({infinity}, 0, layer, Image::ones({1, 2, 1, 1}));
}

TEST_CASE("extremes and softmax keep NaN and infinity on either route") {
  const Matrix x = make<f32, 2>({1, not_a_number, -infinity, -infinity}, {2, 2});
  check_all_ways({not_a_number, -infinity}, 0, [](const Matrix& a) { return max<1>(a); }, x);
  check_all_ways(repeated(4, not_a_number), 0, [](const Matrix& a) { return softmax<1>(a); }, x);
}

TEST_CASE("a NaN reaches the later steps of its own sequence in a recurrent layer") {
  const RecurrentWeights<f32> weights{Matrix::ones({4, 1}), Matrix::ones({4, 1})};
  const auto hit = [=](const Tensor<f32, 3>& x) {
    return isnan(lstm(x, {Matrix::zeros({2, 1}), Matrix::zeros({2, 1})}, weights).output);
  };
  check_all_ways({0, 0, 1, 0, 1, 0}, 0, hit,
                 with(Tensor<f32, 3>::ones({3, 2, 1}), 2, not_a_number));
}

TEST_CASE("a later token has no effect on causal attention") {
  const auto causal = [](const Matrix& v) {
    return attention(Matrix::zeros({8, 1}), Matrix::zeros({8, 1}), v, {.causal = true});
  };
  check_all_ways({1, 1, 1, 1, 1, 1, infinity, infinity}, 1e-6, causal,
                 with(Matrix::ones({8, 1}), 6, infinity));
}

TEST_CASE("a product with int8 weights keeps infinity") {
  const auto fast = compile([w = Matrix::ones({2, 32})](const Matrix& x) { return linear(x, w); },
                            {.precision = Precision::int8});
  check_near(values(fast(with(Matrix::ones({1, 32}), 3, infinity))), {infinity, infinity});
}

TEST_CASE("equal numbers have no variance") {
  const Image x = Image::full({1, 4, 30, 30}, 10000.7);
  check_near(values(stddev(x)), {0}, 0);
  check_near(values(max(abs(layer_norm(x)))), {0}, 0);
  check_near(values(max(abs(group_norm(x, 2)))), {0}, 0);
}
