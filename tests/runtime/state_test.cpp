// State: the arguments that a compiled function assigns to.
#include <span>

#include "support/checks.hpp"

using namespace checks;

namespace {
using Vector = Tensor<f32, 1>;
using Position = Tensor<s64, 0>;

const float* address_of(Vector& x) {
  const float* first = nullptr;
  ok(x.write([&](std::span<float> all) { first = all.data(); }));
  return first;
}

struct Memory {
  Vector cache = Vector::zeros({4});
  Position count = scalar<s64>(0);
  int setting = 0;
};
}  // namespace

TEST_CASE("state is updated in place, and its copies are not") {
  const auto step = compile([](const Vector& x, Vector& total) {
    const Vector before = total;
    total += x;
    return before;
  });
  Vector total = Vector::zeros({2});
  const float* place = address_of(total);
  const auto x = make<f32, 1>({1, 2}, {2});
  (void)ok(step(x, total));
  check_near(values(step(x, total)), {1, 2});
  CHECK(address_of(total) == place);

  const Vector copy = total;
  (void)ok(step(x, total));
  check_near(values(total), {3, 6});
  check_near(values(copy), {2, 4});
  (void)ok(step(total, total));
  check_near(values(total), {6, 12});
}

TEST_CASE("states can swap, be strided, or be views") {
  const auto exchange = compile([](Tensor<f32, 2>& a, Tensor<f32, 2>& b) { std::swap(a, b); });
  std::vector<float> data{1, 2, 3, 4};
  auto a = transpose<1, 0>(ok(Tensor<f32, 2>::view(data, {2, 2})));
  auto b = slice<1>(reshape(arange<f32>(6), {2, 3}), 1, 3);
  ok(exchange(a, b));
  check_near(values(a), {1, 2, 4, 5});
  check_near(values(b), {1, 3, 2, 4});
  CHECK(data == std::vector<float>{1, 2, 3, 4});
}

TEST_CASE("update_slice writes only its slice, at a position that is no part of the key") {
  const auto append = compile([](const Vector& x, Memory& memory) {
    update_slice<0>(memory.cache, x, memory.count);
    memory.count += 1;
    return sum(memory.cache);
  });
  Memory memory;
  const float* place = address_of(memory.cache);
  for (int i = 1; i <= 4; ++i)
    CHECK(values(append(Vector::full({1}, i), memory))[0] == i * (i + 1) / 2.0);
  CHECK(append.cached_plans() == 1);
  CHECK(append.explain().find("update_slice, in place") != std::string::npos);
  CHECK(address_of(memory.cache) == place);
  check_error(append(Vector::ones({1}), memory), Errc::out_of_range, {"update_slice", "index 4"});
  check_near(values(memory.cache), {1, 2, 3, 4});
  check_near(values(memory.count), {4});
}

TEST_CASE("the old state can still be read after it is updated") {
  const auto step = compile([](Vector& cache) {
    const Vector before = cache;
    update_slice<0>(cache, slice<0>(cache, 0, 2) + 10, 1);
    return before + cache;
  });
  Vector cache = make<f32, 1>({1, 2, 3}, {3});
  check_near(values(step(cache)), {2, 13, 15});
  check_near(values(cache), {1, 11, 12});
}

TEST_CASE("a call that fails late leaves the state as it was") {
  const auto step = compile([](Memory& memory, const Position& index) {
    update_slice<0>(memory.cache, Vector::full({2}, 7), 0);
    update_slice<0>(memory.cache, Vector::full({2}, 8), 1);
    memory.count += 1;
    return take<0>(memory.cache, index);
  });
  Memory memory{.cache = make<f32, 1>({1, 2, 3, 4}, {4})};
  check_error(step(memory, scalar<s64>(9)), Errc::out_of_range, {"take", "9"});
  CHECK(step.explain().find("in place") != std::string::npos);
  check_near(values(memory.cache), {1, 2, 3, 4});
  check_near(values(memory.count), {0});
  check_near(values(step(memory, scalar<s64>(0))), {7});
  check_near(values(memory.cache), {7, 8, 8, 4});
}

TEST_CASE("state must keep its shapes and settings") {
  Memory memory;
  check_error(compile([](Memory& m) { m.cache = concat<0>(m.cache, m.cache); })(memory),
              Errc::invalid_shape, {"[4]", "[8]"});
  check_error(compile([](Memory& m) { ++m.setting; })(memory), Errc::invalid_graph, {"setting"});
  CHECK((memory.setting == 0 && memory.cache.size() == 4));
}

TEST_CASE("a generator as state gives the eager stream") {
  const auto draw = [](Rng& rng) { return Vector::uniform(rng, {5}); };
  const Compiled<Vector(Rng&)> fast = compile(draw);
  Rng eager{3}, compiled{3};
  const auto first = values(fast(compiled));
  CHECK(first == values(draw(eager)));
  const auto second = values(fast(compiled));
  CHECK(second == values(draw(eager)));
  CHECK(second != first);
}
