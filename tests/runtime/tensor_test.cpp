// Making, reading and writing tensors, and the errors that they carry.
#include <array>
#include <cstdint>
#include <format>
#include <functional>
#include <set>
#include <span>
#include <system_error>

#include "support/checks.hpp"

using namespace checks;

TEST_CASE("from copies, view borrows, and both check the length") {
  std::vector<float> data{1, 2, 3, 4, 5, 6};
  const auto copy = ok(Tensor<f32, 2>::from(data, {2, 3}));
  const auto view = ok(Tensor<f32, 2>::view(data, {std::size_t{2}, std::uint8_t{3}}));
  data[0] = 9;
  check_near(values(copy), {1, 2, 3, 4, 5, 6});
  check_near(values(transpose<1, 0>(view)), {9, 4, 2, 5, 3, 6});
  check_error(Tensor<f32, 2>::from(data, {2, 4}), Errc::invalid_shape, {"f32[2,4]", "8", "6"});
  check_error(Tensor<f32, 2>::view(data, {2, 4}), Errc::invalid_shape, {"view", "8", "6"});
  check_error(Tensor<f32, 2, 3, 2>::from(data, {2, 3}), Errc::invalid_shape, {"[2,3]", "[3,2]"});
  check_error(Tensor<f32, 2>::zeros({-1, 3}), Errc::invalid_shape, {"negative"});
  check_error(Tensor<f32, 2>::zeros({1LL << 40, 1LL << 40}), Errc::invalid_shape, {"too large"});
  check_error(Tensor<u8, 1>::full({1}, 300), Errc::out_of_range, {"u8", "300"});
  check_near(values(Tensor<boolean, 1>::from(std::vector<bool>{true, false}, {2})), {1, 0});
}

TEST_CASE("item and copy_to need exactly as many elements") {
  const auto x = make<f32, 2>({1, 2, 3, 4}, {2, 2});
  CHECK(ok(sum(x).item()) == 10);
  check_error(x.item(), Errc::invalid_shape, {"item", "4 elements"});
  std::array<float, 4> out{};
  ok(transpose<1, 0>(x).copy_to(out));
  CHECK(out == std::array<float, 4>{1, 3, 2, 4});
  check_error(x.copy_to(std::span{out}.first(3)), Errc::invalid_shape, {"exactly 3"});
  ok(transpose<1, 0>(ok(Tensor<f32, 2>::view(out, {2, 2}))).copy_to(out));
  CHECK(out == std::array<float, 4>{1, 2, 3, 4});
}

TEST_CASE("write touches no copy, no slice and no borrowed memory") {
  const auto negate = [](std::span<float> all) {
    for (float& x : all) x = -x;
  };
  auto x = make<f32, 1>({1, 2, 3}, {3});
  const auto copy = x, tail = slice<0>(x, 1, 3);
  ok(x.write(negate));
  check_near(values(x), {-1, -2, -3});
  check_near(values(copy), {1, 2, 3});
  check_near(values(tail), {2, 3});

  const float *first = nullptr, *second = nullptr;
  ok(x.write([&](std::span<float> all) { first = all.data(); }));
  ok(x.write([&](std::span<float> all) { second = all.data(); }));
  CHECK(first == second);

  std::vector<float> data{5};
  auto view = ok(Tensor<f32, 1>::view(data, {1}));
  ok(view.write(negate));
  CHECK(data[0] == 5);
  check_near(values(view), {-5});
}

TEST_CASE("as checks the extents that it claims") {
  const auto x = Tensor<f32, 2>::zeros({2, 3});
  const Tensor<f32, 2, dyn, 3> claimed = as<dyn, 3>(x);
  const auto [rows, columns] = ok(claimed.checked()).shape();
  CHECK((rows == 2 && columns == 3));
  check_error(as<dyn, 4>(x), Errc::invalid_shape, {"[2,3]", "[?,4]"});
  CHECK((as<dyn, 4>(x).shape() == Shape{1, 4}));
}

TEST_CASE("the first error is carried on, with the user's line") {
  const auto x = Tensor<f32, 2>::zeros({32, 100});
  const auto norm = nn::LayerNorm<f32>::init(128);
  const auto line = std::source_location::current().line() + 1;
  const auto bad = norm(x);
  const Error error = sum(relu(bad) + matmul(x, x)).checked().error();

  CHECK(std::format("{}", error) ==
        std::format(
            "tensor_test.cpp:{}: layer_norm: the last axis of f32[32,100] is not the weight's 128",
            line));

  CHECK((x + Tensor<f32, 1>::zeros({3})).checked().error().where.line() ==
        std::source_location::current().line());
  CHECK(std::string_view{std::invoke(norm, x).checked().error().where.file_name()}.ends_with(
      "tensor_test.cpp"));
  check_error(relu(Tensor<f32, 1>{}), Errc::uninitialised, {"relu", "uninitialised"});
  check_error(require(x, false, "needs {more}"), Errc::requirement_failed, {"needs {more}"});
  check_error(
      conv(Tensor<f32, 3>::zeros({1, 1, 4}), Tensor<f32, 3>::zeros({1, 1, 2}), {.stride = 0}),
      Errc::invalid_arguments, {"stride", "0"});
}

TEST_CASE("tensors print through std::format") {
  CHECK(std::format("{}", make<f32, 2>({1, 2.5, 3, 4}, {2, 2})) == "f32[2,2] [[1, 2.5], [3, 4]]");
  CHECK(std::format("{}", arange<s64>(2000)) == "s64[2000] [0, 1, 2, ..., 1997, 1998, 1999]");
  CHECK(std::format("{}", scalar<boolean>(true)) == "boolean[] true");
  CHECK(std::format("{}", Tensor<f32, 1>{}) == "uninitialised");
  CHECK(std::format("{}", Shape{2, 3}) == "[2,3]");
}

TEST_CASE("every code has a text of its own, and is a std::error_code") {
  std::set<std::string> texts;
  const int last = static_cast<int>(Errc::key_mismatch);
  for (int value = 1; value <= last; ++value) {
    const std::error_code code = static_cast<Errc>(value);
    CHECK((code == static_cast<Errc>(value) && code.value() == value));
    CHECK(std::string_view{code.category().name()} == "onednnl");
    texts.insert(code.message());
  }
  CHECK(std::ssize(texts) == last);
  CHECK(make_error_code(Errc::out_of_memory).message() == "out of memory");
}
