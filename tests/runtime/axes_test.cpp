// What named axes do at run time, and the mistakes that only the run time can catch.
#include <tuple>
#include <vector>

#include "support/checks.hpp"

using namespace checks;

namespace {
constexpr Extent batch = named("batch"), token = named("token"), head = named("head");
using Sequence = Tensor<f32, 3, batch, token, 2>;
using Cache = nn::KeyValueCache<f32>;

/// 0, 1, 2, ... in row-major order.
Sequence counting(Extent rows, Extent length) {
  return as<batch, token, 2>(reshape(arange<f32>(rows * length * 2), {rows, length, 2}));
}

Tensor<f32, 4> attend_to_copy(Cache cache, Extent at) {
  const auto x = Tensor<f32, 4>::ones({1, 1, 1, 2});
  return cache.attend(x, x, x, scalar<s64>(at));
}
}  // namespace

TEST_CASE("an axis that is chosen by its name is the one that has it") {
  const Sequence x = counting(2, 3);
  const auto swapped = swap_axes<batch, token>(x);
  CHECK(extent_of<token>(swapped) == 3);
  CHECK(values(mean<token>(x)) == std::vector<double>{2, 3, 8, 9});
  CHECK(values(mean<token>(swapped)) == std::vector<double>{2, 3, 8, 9});
  CHECK(values(sum<batch, -1>(swapped)) == std::vector<double>{14, 22, 30});
  CHECK(values(select<batch>(slice<token>(swapped, 1, 3), 1)) == std::vector<double>{8, 9, 10, 11});
  CHECK(values(select<2>(flip<token>(x), 0)) == std::vector<double>{4, 2, 0, 10, 8, 6});
  CHECK(values(select<2>(cumsum<batch>(swapped), 0)) == std::vector<double>{0, 6, 2, 10, 4, 14});
  CHECK(concat<token>(swapped, swapped).shape() == Shape{6, 2, 2});
  CHECK(transpose<token, -1, batch>(x).shape() == Shape{3, 2, 2});
  CHECK(values(topk<token>(swapped, 1).indices) == std::vector<double>{2, 2, 2, 2});
}

TEST_CASE("unflatten and split_heads give the extents that they are told") {
  const Sequence x = counting(1, 6);
  CHECK(values(select<head>(select<-1>(unflatten<token, 2, head>(x), 0), 1)) ==
        std::vector<double>{2, 8});
  CHECK(unflatten<token, head, dyn>(x, {-1, 2}).shape() == Shape{1, 3, 2, 2});
  CHECK(unflatten<token, 2, head>(counting(0, 6)).shape() == Shape{0, 2, 3, 2});
  check_error(unflatten<token, 4, head>(x), Errc::invalid_shape, {"unflatten", "axis 1"});
  check_error(unflatten<token, 2, head>(x, {3, 2}), Errc::invalid_shape, {"[batch,2,head,2]"});
  CHECK(values(split_heads<2>(counting(1, 2))) == std::vector<double>{0, 2, 1, 3});
  check_error(split_heads<2>(x, 1), Errc::invalid_shape, {"split_heads"});
}

TEST_CASE("join_axes undoes unflatten, and roll wraps around") {
  const Sequence x = counting(1, 6);
  CHECK(values(join_axes<token, 2, head>(unflatten<token, 2, head>(x))) == values(x));
  check_error(join_axes<5, batch, token>(x), Errc::invalid_shape, {"join_axes", "[6,2]"});
  const Sequence small = counting(1, 3);
  CHECK(values(roll<token>(small, 1)) == std::vector<double>{4, 5, 0, 1, 2, 3});
  CHECK(values(roll<token>(small, -4)) == std::vector<double>{2, 3, 4, 5, 0, 1});
  CHECK(values(roll<token, -1>(small, 3)) == std::vector<double>{1, 0, 3, 2, 5, 4});
  CHECK(roll<token>(counting(1, 0), 2).shape() == Shape{1, 0, 2});
  const auto weighted = [&](const Sequence& in) { return sum(roll<token>(in, 1) * small); };
  CHECK(values(compile(grad(weighted))(small)) == std::vector<double>{2, 3, 4, 5, 0, 1});
}

TEST_CASE("one name has one size in a tensor, and across the arguments of a compiled function") {
  check_error(Tensor<f32, 2, token, token>::zeros({2, 3}), Errc::invalid_shape, {"[token,token]"});
  check_error(as<token, token>(Tensor<f32, 2>::zeros({2, 3})), Errc::invalid_shape, {"two sizes"});

  using Weights = Tensor<f32, 3, batch, token, 1>;
  struct Pair {
    Sequence x;
    Weights weights;
  };
  const auto scale = compile([](const Sequence& x, const Weights& weights) { return x * weights; });
  const auto inside = compile([](const Pair& pair) { return pair.x * pair.weights; });
  const auto outer = compile([&](const Sequence& x, const Tensor<f32, 3>& weights) {
    return scale(x, as<batch, token, 1>(weights));
  });
  const Sequence x = counting(2, 1);
  CHECK(values(scale(x, Weights::full({2, 1, 1}, 2))) == std::vector<double>{0, 2, 4, 6});
  // A batch of 1 would broadcast.
  const auto one = Weights::ones({1, 1, 1});
  for (int call = 0; call < 2; ++call)
    check_error(scale(x, one), Errc::invalid_shape, {"`batch` is 2", "1 in f32[1,1,1]"});
  check_error(scale.warm(x, one), Errc::invalid_shape, {"`batch`"});
  check_error(inside(Pair{x, one}), Errc::invalid_shape, {"`batch`"});
  check_error(outer(x, Tensor<f32, 3>{one}), Errc::invalid_shape, {"`batch`"});
}

TEST_CASE("a name in the place of its size is an error") {
  const Sequence x = counting(2, 3);
  check_error(x / token, Errc::invalid_shape, {"extent_of<token>"});
  check_error(reshape(x, {batch, -1}), Errc::invalid_shape, {"extent_of<batch>"});
  check_error(slice<1>(x, 0, token), Errc::invalid_shape, {"extent_of<token>"});
  check_error(arange<s64>(token), Errc::invalid_shape, {"extent_of<token>"});
  check_error(Sequence::zeros({batch, 1, 2}), Errc::invalid_shape, {"extent_of<batch>"});
  // Among integers, any number is a number.
  CHECK(ok((scalar<s64>(0) + token).item()) == token);
  CHECK(Sequence{}.shape() == Shape{1, 1, 2});
}

TEST_CASE("a shape's missing axis fails the next op, or the compiled function that asked") {
  const Sequence x = counting(2, 3);
  const volatile Extent axis = 3;
  const auto wrong = (x / x.shape()[axis]).checked();
  check_error(wrong, Errc::out_of_range, {"no axis 3 at rank 3"});
  CHECK(wrong.error().where.line() == __LINE__ - 2);
  CHECK(values(sum(x)) == std::vector<double>{66});
  check_error(compile([&](const Sequence& in) { return std::tuple{in, in.shape()[-axis - 1]}; })(x),
              Errc::out_of_range, {"no axis -4"});
}

TEST_CASE("the names of a mask in stored options are checked when they are used") {
  Rng rng{0};
  const auto layer = nn::MultiHeadAttention<f32>::init(rng, 2, 1);
  const Sequence x = counting(3, 3);
  const auto padding = Tensor<boolean, 2, batch, token>::ones({3, 3});
  const AttentionOptions wrong{.mask = padding}, right{.mask = unsqueeze<1>(unsqueeze<1>(padding))};
  check_error(layer(x, wrong), Errc::invalid_shape, {"[batch,token]", "[batch,?,token,token]"});
  check_error(attention(x, x, x, wrong), Errc::invalid_shape, {"does not line up"});
  check_near(values(layer(x, right)), values(layer(Tensor<f32, 3>{x})));
}

TEST_CASE("attention's result has the width that its type says") {
  Rng rng{0};
  auto layer = nn::MultiHeadAttention<f32>::init(rng, 2, 1);
  layer.out_proj = nn::Linear<f32>::init(rng, 2, 5);
  check_error(layer(counting(1, 3)), Errc::invalid_shape, {"[1,3,5]", "[batch,token,2]"});
  CHECK(layer(as<batch, token, dyn>(counting(1, 3))).shape() == Shape{1, 3, 5});
}

TEST_CASE("a recurrent stack refuses a batch_first that contradicts the names") {
  Rng rng{0};
  auto stack = nn::LSTM<f32>::init(rng, 2, 4);
  const Sequence x = counting(3, 3);
  check_error(stack(x).output, Errc::requirement_failed, {"`batch_first` is not set"});
  const auto by_steps = stack(swap_axes<0, 1>(x));
  stack.batch_first = true;
  check_error(stack(swap_axes<0, 1>(x)).state.h, Errc::requirement_failed, {"is set"});
  check_near(values(stack(x).output), values(swap_axes<0, 1>(by_steps.output)));
  const nn::LSTM<f32, 2, 4, nn::SequenceLayout::batch_first> typed{stack.layers};
  const auto [h, c] = by_steps.state;
  check_near(values(typed(x, {h, c}).output), values(stack(x, by_steps.state).output));
  CHECK(decltype(typed)::init(rng, 2, 4).batch_first);

  // Under any other name, the state tells which axis is the batch.
  const auto gru = nn::GRU<f32>::init(rng, 2, 4);
  const auto state = Tensor<f32, 3, 1, head, 4>::zeros({1, 3, 4});
  check_error(gru(rename_axis<batch, head>(x), state).output, Errc::requirement_failed, {"first"});
}

TEST_CASE("tokens that go into a copy of a cache and no further are an error") {
  using Heads = Tensor<f32, 4>;
  const auto x = Heads::ones({1, 1, 1, 2});
  const auto at = scalar<s64>(0);
  std::vector caches{Cache::zeros({1, 1, 4, 2})};
  const auto by_value = compile([](const Heads& in, std::vector<Cache>& all, const auto& from) {
    Heads y = in;
    for (Cache cache : all) y = cache.attend(y, y, y, from);
    return y;
  });
  check_error(by_value(x, caches, at), Errc::invalid_arguments, {"copy of the cache", "&"});

  const auto returned = compile([](const Heads& in, Cache cache, const Tensor<s64, 0>& from) {
    const Heads y = cache.attend(in, in, in, from);
    return std::tuple{y, cache};
  });
  CHECK(values(std::get<1>(ok(returned(x, caches[0], at))).keys) ==
        std::vector<double>{1, 1, 0, 0, 0, 0, 0, 0});

  // Eagerly, the call that would need the lost tokens is the one that fails.
  Cache& cache = caches[0];
  for (int fork = 0; fork < 2; ++fork)
    CHECK(values(attend_to_copy(cache, 0)) == std::vector<double>{1, 1});
  for (const Extent later : {1, 1, 2, 3})
    check_error(attend_to_copy(cache, later), Errc::invalid_arguments, {"copy of the cache"});
  CHECK(values(cache.attend(x, x, x, at)) == std::vector<double>{1, 1});
  CHECK(values(attend_to_copy(cache, 0)) == std::vector<double>{1, 1});
  CHECK(values(attend_to_copy(cache, 1)) == std::vector<double>{1, 1});
}
