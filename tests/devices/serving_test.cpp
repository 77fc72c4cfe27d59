// What serves a language model, beside the CPU: GGUF's weights, caches and attention's options.
#include "devices/support.hpp"

using namespace devices;

namespace {
using Heads = Tensor<f32, 4>;
using Integers = Tensor<s64, 1>;

struct StoredLayer {
  std::string type;
  Matrix weight = {};

  void describe(Fields& fields) const {
    fields.skip(type);
    fields.rename(weight, type + ".weight");
  }
};

template <class Stored>
void check_cache(const AttentionOptions& options) {
  using Cache = nn::KeyValueCache<Stored>;
  const Engine& engine = chosen_engine();
  const auto step = compile(
      [&](Cache& cache, const Heads& q, const Heads& k, const nn::Positions& positions) -> Heads {
        return cache.attend(q, k, -k, positions, options);
      });
  Cache here = Cache::zeros({2, 2, 40, 5}), there = ok(to(engine, here));
  Rng rng{1};
  const auto feed = [&](Extent count, const nn::Positions& positions) -> Result<void> {
    const Extent batch = positions.start.size();
    const Heads q = Heads::normal(rng, {batch, 4, count, 5}),
                k = Heads::normal(rng, {batch, 2, count, 5});
    const auto out =
        ok(step(there, to(engine, q), to(engine, k), ok(to(engine, positions)))).to_vector();
    if (!out) return Failure{out.error()};
    check_near({out->begin(), out->end()}, values(step(here, q, k, positions)), 1e-4);
    return {};
  };
  const auto two = [](s64 first, s64 second) { return make<s64, 1>({first, second}, {2}); };
  ok(feed(35, {two(0, 0)}));
  ok(feed(1, {two(35, 2)}));
  check_error(feed(1, {two(3, 40)}), Errc::out_of_range, {"capacity of 40"});
  check_error(feed(1, {two(3, 4), two(1, 1)}), Errc::out_of_range, {"row 1", "twice"});
  check_error(feed(1, {two(3, 4), two(0, 9)}), Errc::out_of_range, {"row 9"});
  CHECK(values(there.keys) == values(here.keys));
  for (Cache* cache : {&here, &there}) {
    ok(cache->reorder({1, 0}, 36));
    ok(cache->resize(3, 50, 36));
    ok(cache->copy_tokens(1, 2, 0, 33));
  }
  ok(feed(3, {two(33, 3), two(2, 0)}));
  ok(feed(1, {make<s64, 1>({36}, {1}), make<s64, 1>({1}, {1})}));
  CHECK(values(there.values) == values(here.values));
}
}  // namespace

TEST_CASE("GGUF's weights move with their codes, and are decoded exactly", "[serving]") {
  const Engine& engine = chosen_engine();
  for (const std::string type : {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"}) {
    INFO(type);
    StoredLayer layer{type};
    ok(load(layer, data_file("types.gguf"), {.ignore = {"*"}}));
    const Matrix weight = to(engine, layer.weight);
    CHECK(values(weight) == values(layer.weight));
    const auto tied =
        compile([&](const Integers& ids) -> Matrix { return linear(take<0>(weight, ids), weight); },
                {.attributes = unrounded});
    const auto ids = make<s64, 1>({18, 3, 0}, {3});
    check_near(values(tied(to(engine, ids))),
               values(linear(take<0>(layer.weight, ids), layer.weight)), 1e-4);
    CHECK(has(tied.explain(), type));
  }
}

TEST_CASE("caches take a position and a row for each sequence", "[serving]") {
  check_cache<f32>({});
  check_cache<f16>({.window = 2});
  check_cache<s8>({.window = 34, .soft_cap = 1.5});
}

TEST_CASE("a gradient passes through a cache of f16", "[serving]") {
  const auto slope = compile(grad([](const Heads& x, const Heads& old, const Index& position) {
    nn::KeyValueCache<f16> cache{cast<f16>(old), cast<f16>(old)};
    return sum(square(cache.attend(x, x, x, position)));
  }));
  Rng rng{3};
  const Heads x = Heads::normal(rng, {2, 1, 2, 4}), old = Heads::normal(rng, {2, 1, 6, 4});
  const Engine& engine = chosen_engine();
  check_near(values(slope(to(engine, x), to(engine, old), to(engine, scalar<s64>(3)))),
             values(slope(x, old, scalar<s64>(3))), 2e-3);
}

TEST_CASE("rotary and attention take a position and a length for each sequence", "[serving]") {
  const Engine& engine = chosen_engine();
  const auto attend = compile([](const Heads& x, const Integers& lengths) -> Heads {
    const Heads k = rotary(x, rotary_frequencies(4), lengths, {.interleaved = true});
    return attention(slice<2>(x, 0, 3), k, x,
                     {.causal = true, .key_lengths = lengths, .window = 33, .soft_cap = 2});
  });
  Rng rng{2};
  const Heads x = Heads::normal(rng, {3, 2, 70, 4});
  const auto lengths = make<s64, 1>({70, 0, 2}, {3});
  check_near(values(attend(to(engine, x), to(engine, lengths))), values(attend(x, lengths)), 1e-4);
  check_error(ok(attend(to(engine, x), to(engine, Integers{lengths + 1}))).to_vector(),
              Errc::out_of_range, {"key length 71"});
}
