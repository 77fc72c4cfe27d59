// Whose memory a result is in, and how much of it the caches keep.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "support/memory.hpp"
//
#include "support/checks.hpp"

using namespace checks;

namespace {
using Vector = Tensor<f32, 1>;
using Matrix = Tensor<f32, 2>;
using Heads = Tensor<f32, 4>;
using Numbers = std::vector<double>;

/// What `op` made of a view of 1, 2, 3 and 4, read after the caller has put zeros there.
Numbers after_reuse(const std::function<Matrix(const Matrix&)>& op) {
  std::vector<float> memory{1, 2, 3, 4};
  const Matrix result = op(ok(Matrix::view(memory, {1, 4})));
  std::fill(memory.begin(), memory.end(), 0.0F);
  return values(result);
}

struct Tracked {
  Matrix weight;
  Buffer<Matrix> seen;
};

struct Counted {
  CountingResource memory;
  EngineScope scope{ok(Engine::create({.threads = 2, .memory = &memory}))};
};
}  // namespace

TEST_CASE("an op that has nothing to do still does not borrow") {
  Rng rng;
  using X = const Matrix&;
  const std::map<std::string, std::function<Matrix(X)>> ops{
      {"mean", [](X x) { return unsqueeze<0>(mean<0>(x)); }},
      {"sum", [](X x) { return sum<0>(x, keep_dims); }},
      {"max", [](X x) { return max<0>(x, keep_dims); }},
      {"cast", [](X x) { return cast<f32>(x); }},
      {"pad", [](X x) { return pad<1>(x, 0, 0); }},
      {"concat", [](X x) { return concat<0>({x}); }},
      {"stack", [](X x) { return stack<0>({select<0>(x, 0)}); }},
      {"tile", [](X x) { return tile(x, {1, 1}); }},
      {"flip", [](X x) { return flip<0>(x); }},
      {"as", [](X x) { return as<1, 4>(x); }},
      {"require", [](X x) { return require(x, true, ""); }},
      {"stop_gradient", [](X x) { return stop_gradient(x); }},
      {"dropout", [&](X x) { return dropout(x, 0, rng); }},
      {"Dropout", [](X x) { return nn::Dropout{}(x, Context{}); }},
      {"interpolate", [](X x) { return select<0>(interpolate(unsqueeze<0>(x), 4), 0); }},
      {"split_heads", [](X x) { return select<0>(split_heads(x, 1), 0); }},
      {"merge_heads", [](X x) { return merge_heads(unsqueeze<0>(x)); }},
      {"compile", [](X x) { return ok(compile([](X y) { return y; })(x)); }},
      {"further output",
       [](X x) {
         const auto loss = [&](X w) { return std::pair{sum(w), x}; };
         return value_and_grad(loss)(Matrix::ones({1, 1})).value.second;
       }},
      {"buffer", [](X x) {
         return grad([](const Tracked& model) { return sum(model.weight); })(Tracked{x, x}).seen;
       }}};
  for (const auto& [name, op] : ops) {
    INFO(name);
    CHECK(after_reuse(op) == Numbers{1, 2, 3, 4});
  }
}

TEST_CASE("the documented views borrow") {
  CHECK(after_reuse([](const Matrix& x) {
          const auto turned = swap_axes<0, 1>(transpose<1, 0>(reshape(flatten(x), {2, 2})));
          const auto wide = squeeze<0>(unsqueeze<0>(broadcast_to(turned, {2, 2, 2})));
          return split<0>(chunk<0, 1>(slice<0>(select<0>(wide, 1), 0, 2))[0], {1, 1})[1];
        }) == Numbers{0, 0});
}

TEST_CASE("a tensor that was captured by reference gives one answer for all shapes, or an error") {
  const Vector other = Vector::full({100}, 3);
  Vector weight = Vector::ones({100});
  std::vector<float> memory(100, 1);
  const Vector borrowed = ok(Vector::view(memory, {100}));
  std::vector list{Vector::ones({100})};
  const auto fast = compile([&](const Vector& x) {
    const Vector copy = weight;  // NOLINT(performance-unnecessary-copy-initialization)
    return x * mean(copy * borrowed * list[0]);
  });
  CHECK(values(fast(Vector::ones({1}))) == Numbers{1});
  CHECK(values(fast(Vector::ones({2}))) == Numbers{1, 1});

  SECTION("assigned a new tensor") { weight = weight * 2; }
  SECTION("assigned an older one") { weight = other; }
  SECTION("written") {
    ok(weight.write([](std::span<float> all) { all[0] = 9; }));
  }
  SECTION("changed under its view") { memory[99] = 9; }
  SECTION("in a list that is replaced") { list = std::vector{other * 2, other}; }
  CHECK(values(fast(Vector::ones({1}))) == Numbers{1});
  check_error(fast(Vector::ones({3})), Errc::invalid_graph, {"f32[100]", "captured by reference"});
}

TEST_CASE("a shape may choose among captured tensors, and among constants made from them") {
  const Vector small = Vector::full({100}, 2), large = Vector::full({100}, 3);
  std::map<Extent, Vector> by_length;
  const auto fast = compile(
      [&](const Vector& x) {
        const Vector weight = x.size() % 2 == 0 ? small : large;
        return sum(x * by_length.at(x.size())) * ok(mean(weight * x.size()).item());
      },
      {.cache_capacity = 1});
  for (const Extent n : {1, 2, 3, 4, 1, 2}) {
    by_length.try_emplace(n, Vector::ones({n}));
    CHECK(ok(ok(fast(Vector::ones({n}))).item()) == static_cast<float>(n * n * (n % 2 + 2)));
  }
}

TEST_CASE("plans with constants of their own are bounded in bytes") {
  const Counted counted;
  const auto fast = compile([](const Heads& x) {
    const auto at = arange<f32>(x.shape()[2]);
    const auto bias = -abs(at - unsqueeze<1>(at)) * reshape(arange<f32>(12), {12, 1, 1});
    return attention(x, x, x, {.mask = bias});
  });
  // Each bias has 12 MB, and all of them 140 MB.
  for (int length = 501; length <= 512; ++length) ok(fast.warm(Heads::ones({1, 12, length, 8})));
  CHECK(counted.memory.bytes < 50'000'000);
  CHECK(fast.cached_plans() == 3);
}

TEST_CASE("plans that pick among a model's weights stay, however large those are") {
  const std::vector tables{Vector::ones({9 << 20}), Vector::zeros({9 << 20})};
  const auto fast =
      compile([tables](const Tensor<s64, 1>& at, int which) { return take<0>(tables[which], at); });
  for (const int which : {0, 1}) CHECK(values(fast(arange<s64>(1), which))[0] == 1 - which);
  CHECK(fast.cached_plans() == 2);
}

TEST_CASE("the arena of one large call is not kept for small ones") {
  const Counted counted;
  const auto fast = compile([](const Vector& x) { return max(cumsum<0>(x)); });
  CHECK(values(fast(Vector::zeros({10 << 20})))[0] == 0);
  CHECK(counted.memory.bytes >= 40 << 20);
  CHECK(values(fast(Vector::ones({3})))[0] == 3);
  CHECK(counted.memory.bytes < 4096);
}

TEST_CASE("calls of mixed lengths share their memory, until the long ones stop") {
  const Counted counted;
  const auto fast = compile([](const Vector& x) { return cumsum<0>(cumsum<0>(x)); });
  const Vector longest = Vector::zeros({16 << 20}), shorter = Vector::zeros({12 << 20}),
               shortest = Vector::zeros({2 << 20});
  const std::int64_t inputs = counted.memory.bytes;
  for (const Vector& x : {longest, shortest}) CHECK(fast(x).has_value());
  CHECK(counted.memory.bytes - inputs >= 64 << 20);
  CHECK(fast(longest).has_value());
  const std::int64_t allocations = counted.memory.allocations;
  CHECK(fast(shorter).has_value());
  CHECK(counted.memory.allocations == allocations);
  for (int call = 0; call < 20; ++call) CHECK(fast(shortest).has_value());
  CHECK(counted.memory.bytes - inputs <= 20 << 20);
}

TEST_CASE("attend writes a cache in place, and neither its copies nor on a failure") {
  auto cache = nn::KeyValueCache<f32>::zeros({1, 2, 1 << 15, 8});
  const auto step = [](nn::KeyValueCache<f32>& state, const Heads& v, const Tensor<s64, 0>& at) {
    return state.attend(v * 0, v, v, at);
  };
  const auto token = [](double value) { return Heads::full({1, 2, 1, 8}, value); };
  const auto stored = [](const Heads& all) { return values(slice<2>(select<1>(all, 1), 0, 1)); };
  CHECK(values(step(cache, token(2), scalar<s64>(0)))[0] == 2);

  const Heads earlier = cache.values;
  CHECK(values(step(cache, token(4), scalar<s64>(1)))[0] == 3);
  CHECK(stored(earlier)[1] == 0);

  const auto address = [&] {
    const float* first = nullptr;
    ok(cache.keys.write([&](std::span<float> all) { first = all.data(); }));
    return first;
  };
  const float* before = address();
  CHECK(values(step(cache, token(9), scalar<s64>(2)))[0] == 5);
  CHECK(address() == before);
  CHECK(values(compile(step)(cache, token(1), scalar<s64>(3)))[0] == 4);
  CHECK(address() == before);

  const Heads seven = token(7);
  const auto start = scalar<s64>(0);
  check_error(cache.attend(Heads::ones({1, 2, 1, 5}), seven, seven, start), Errc::invalid_shape,
              {"f32[1,2,1,5]"});
  check_error(step(cache, seven, scalar<s64>(1 << 15)), Errc::out_of_range, {"capacity"});
  check_error(cache.attend(seven, seven, seven, start, {.key_length = start}),
              Errc::invalid_arguments, {"key_length"});
  for (const Heads& all : {cache.keys, cache.values})
    check_near(Numbers{stored(all)[0], stored(all)[1], stored(all)[4]}, {2, 4, 0});
}
