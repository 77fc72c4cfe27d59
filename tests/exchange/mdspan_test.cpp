#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>
#include <version>
#ifdef __cpp_lib_mdspan
#include <mdspan>
namespace md = std;
#else
#include <experimental/mdspan>
namespace md = std::experimental;
#endif

#include "support/checks.hpp"

using namespace checks;
using Numbers = std::vector<double>;

namespace {
using Two = md::dextents<std::size_t, 2>;
using Right = md::mdspan<const f32, Two>;
using Left = md::mdspan<const f32, Two, md::layout_left>;
using Strided = md::mdspan<const f32, Two, md::layout_stride>;
using Matrix = Tensor<f32, 2>;

template <class Span, class T = Matrix>
constexpr bool can_lend = requires(T tensor) { to_mdspan<Span>(tensor); };
static_assert(can_lend<Right> && !can_lend<md::mdspan<f32, Two>>);
static_assert(!can_lend<Right, Tensor<s32, 2>> && !can_lend<Right, Tensor<f32, 3>>);

template <class Span>
Numbers elements_of(const Span& span) {
  Numbers elements;
  for (std::size_t i = 0; i < span.extent(0); ++i)
    for (std::size_t j = 0; j < span.extent(1); ++j) elements.push_back(span[std::array{i, j}]);
  return elements;
}
}  // namespace

TEST_CASE("from_mdspan borrows any layout and passes on static extents") {
  std::array<f32, 6> memory{0, 1, 2, 3, 4, 5};
  const auto right =
      ok(from_mdspan(md::mdspan<f32, md::extents<int, std::dynamic_extent, 3>>{memory.data(), 2}));
  static_assert(std::is_same_v<decltype(right), const Tensor<f32, 2, dyn, 3>>);
  const auto left = ok(from_mdspan(Left{memory.data(), 2, 3}));
  const auto strided =
      ok(from_mdspan(Strided{memory.data(), {Two{2, 2}, std::array<std::size_t, 2>{4, 1}}}));
  memory[0] = 9;
  CHECK(values(right) == Numbers{9, 1, 2, 3, 4, 5});
  CHECK(values(left) == Numbers{9, 2, 4, 1, 3, 5});
  CHECK(values(strided) == Numbers{9, 1, 4, 5});
  CHECK(values(from_mdspan(md::mdspan<f32, md::extents<int>>{&memory[2]})) == Numbers{2});
  CHECK(ok(from_mdspan(Right{nullptr, 0, 3})).shape() == Shape{0, 3});
  check_error(from_mdspan(Right{nullptr, 2, 3}), Errc::null_pointer, {"from_mdspan"});
}

TEST_CASE("to_mdspan copies only what the layout cannot describe") {
  const std::array<f32, 6> memory{0, 1, 2, 3, 4, 5};
  const auto x = ok(Matrix::view(memory, {2, 3}));
  const auto turned = transpose<1, 0>(x);
  CHECK(ok(to_mdspan<Right>(x)).data_handle() == memory.data());
  CHECK(ok(to_mdspan<Left>(turned)).data_handle() == memory.data());
  CHECK(ok(to_mdspan<Strided>(slice<1>(x, 1, 3))).data_handle() == &memory[1]);
  CHECK(elements_of(ok(to_mdspan<Strided>(slice<1>(x, 1, 3)))) == Numbers{1, 2, 4, 5});
  CHECK(elements_of(ok(to_mdspan<Left>(x))) == Numbers{0, 1, 2, 3, 4, 5});
  CHECK(elements_of(ok(to_mdspan<Right>(turned))) == Numbers{0, 3, 1, 4, 2, 5});
  const auto repeated = ok(ok(Descriptor<f32, 2>::strided({2, 2}, {0, 1})).view(memory));
  CHECK(elements_of(ok(to_mdspan<Strided>(repeated))) == Numbers{0, 1, 0, 1});
  CHECK(ok(to_mdspan<Strided>(Matrix::zeros({0, 3}))).extent(1) == 3);
}

TEST_CASE("a lent mdspan outlives its tensor and does not see later writes") {
  Matrix x = make<f32, 2>({1, 2}, {1, 2});
  const auto span = ok(to_mdspan<Right>(x));
  ok(x.write([](std::span<f32> elements) { elements[0] = 9; }));
  x = {};
  CHECK(elements_of(span) == Numbers{1, 2});
  CHECK(*ok(to_mdspan<md::mdspan<const s32, md::extents<int>>>(scalar<s32>(4))).data_handle() == 4);
}

TEST_CASE("to_mdspan checks static extents and the index type") {
  using Square = md::mdspan<const f32, md::extents<int, 2, 2>>;
  using Small = md::mdspan<const f32, md::dextents<std::uint8_t, 2>>;
  check_error(to_mdspan<Square>(Matrix::zeros({2, 3})), Errc::invalid_shape, {"[2,3]", "[2,2]"});
  check_error(to_mdspan<Small>(Matrix::zeros({1, 300})), Errc::out_of_range, {"300"});
  check_error(to_mdspan<Small>(Matrix::zeros({20, 20})), Errc::out_of_range, {"400"});
  check_error(to_mdspan<Right>(Matrix{}), Errc::uninitialised, {"to_mdspan"});
}
