#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "support/checks.hpp"

using namespace checks;
using Numbers = std::vector<double>;

namespace {
template <class Values>
constexpr bool can_view = requires(Descriptor<f32, 1> d) { d.view(std::declval<Values>()); };
static_assert(can_view<std::vector<f32>&> && can_view<std::span<const f32>>);
static_assert(!can_view<std::vector<f32>> && !can_view<std::vector<s32>&>);
}  // namespace

TEST_CASE("a descriptor has the strides and the size of its layout") {
  const auto nchw = ok(Descriptor<f32, 4>::row_major({2, 3, 4, 5}));
  const auto nhwc = ok(Descriptor<bf16, 4>::channels_last({2, 3, 4, 5}));
  CHECK(nchw.strides() == Shape{60, 20, 5, 1});
  CHECK(nchw.size_bytes() == 480);
  CHECK(nhwc.shape() == Shape{2, 3, 4, 5});
  CHECK(nhwc.strides() == Shape{60, 1, 15, 3});
  CHECK(nhwc.size_bytes() == 240);
  CHECK(nchw == ok(Descriptor<f32, 4>::strided({2, 3, 4, 5}, {60, 20, 5, 1})));
  CHECK(ok(Descriptor<u8, 2>::strided({2, 3}, {8, 2})).size_bytes() == 13);
  CHECK(ok(Descriptor<s64, 0>::row_major({})).size_bytes() == 8);
  CHECK(ok(Descriptor<f32, 2>::row_major({0, 3})).size_bytes() == 0);
}

TEST_CASE("a descriptor views the caller's memory") {
  std::array<f32, 12> memory{};
  std::iota(memory.begin(), memory.end(), 0.0F);
  const auto image = ok(ok(Descriptor<f32, 4>::channels_last({1, 3, 2, 2})).view(memory));
  CHECK(values(image) == Numbers{0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11});
  const auto padded = ok(ok(Descriptor<f32, 2>::strided({2, 2}, {8, 1})).view(memory));
  const auto repeated = ok(ok(Descriptor<f32, 2>::strided({2, 2}, {0, 3})).view(memory));
  memory[0] = 100;
  CHECK(values(padded) == Numbers{100, 1, 8, 9});
  CHECK(values(padded + repeated) == Numbers{200, 4, 108, 12});
}

TEST_CASE("a descriptor refuses what it cannot describe") {
  using Matrix = Descriptor<f32, 2>;
  check_error(Matrix::row_major({2, -1}), Errc::invalid_shape, {"negative"});
  check_error(Matrix::channels_last({INT64_MAX, INT64_MAX}), Errc::invalid_shape, {"too large"});
  check_error(Matrix::strided({2, 2}, {-2, 1}), Errc::invalid_layout, {"negative"});
  check_error(Matrix::strided({3, 2}, {INT64_MAX, 1}), Errc::invalid_layout, {"too large"});
  const std::vector<f32> five(5);
  check_error(ok(Matrix::strided({2, 2}, {4, 1})).view(five), Errc::invalid_shape,
              {"needs 6", "has 5"});
}
