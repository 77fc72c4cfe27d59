// Rotary positions, attention's options, the cache and the attention layer, beside plain loops.
#include <algorithm>
#include <format>
#include <functional>
#include <limits>
#include <optional>

#include "support/ways.hpp"

namespace {
using namespace checks;
using Numbers = std::vector<double>;
using Heads = Tensor<f32, 4>;
using Sequence = Tensor<f32, 3>;
using Integers = Tensor<s64, 1>;

Integers integers(const std::vector<s64>& list) {
  return ok(Integers::from(list, {std::ssize(list)}));
}

/// [batch, heads, length, depth] in doubles.
struct Plain {
  Shape<4> shape;
  Numbers all;

  Plain(const Heads& x) : shape(x.shape()), all(values(x)) {}
  double* row(Extent batch, Extent head, Extent i) {
    return &all[((batch * shape[1] + head) * shape[2] + i) * shape[3]];
  }
  Heads tensor() const { return cast<f32>(ok(Tensor<f64, 4>::from(all, shape))); }
};

double dot(const double* a, const double* b, Extent count) {
  double sum = 0;
  for (Extent i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(double* to, double factor, const double* x, Extent count) {
  for (Extent i = 0; i < count; ++i) to[i] += factor * x[i];
}

Plain turned(Plain x, const std::vector<s64>& starts, bool interleaved) {
  const Extent half = x.shape[3] / 2;
  for (Extent row = 0; row < std::ssize(x.all) / (2 * half); ++row) {
    const Extent position = starts[row / x.shape[2] / x.shape[1]] + row % x.shape[2];
    for (Extent i = 0; i < half; ++i) {
      const double angle = static_cast<double>(position) *
                           std::pow(10000, -static_cast<double>(i) / static_cast<double>(half));
      double &a = x.all[row * 2 * half + (interleaved ? 2 * i : i)],
             &b = x.all[row * 2 * half + (interleaved ? 2 * i + 1 : half + i)];
      const double first = a * std::cos(angle) - b * std::sin(angle);
      b = a * std::sin(angle) + b * std::cos(angle);
      a = first;
    }
  }
  return x;
}

struct Limits {
  bool causal = true;
  std::optional<Extent> window = {};
  std::optional<double> soft_cap = {};

  AttentionOptions options() const {
    return {.causal = causal, .window = window, .soft_cap = soft_cap};
  }
};

/// The result, and the gradients of half the sum of its squares.
struct Attended {
  Plain out, to_q, to_k, to_v;
};

Attended attended(Plain q, Plain k, Plain v, const Limits& limits,
                  const std::vector<s64>& lengths = {}) {
  const Heads like_q = Heads::zeros(q.shape), like_k = Heads::zeros(k.shape);
  Attended result{like_q, like_q, like_k, like_k};
  const Extent heads = q.shape[1], queries = q.shape[2], depth = q.shape[3];
  const double scale = 1 / std::sqrt(static_cast<double>(depth));
  for (Extent row = 0; row < q.shape[0] * heads * queries; ++row) {
    const Extent batch = row / queries / heads, head = row / queries % heads, i = row % queries;
    const Extent own = head / (heads / k.shape[1]),
                 length = lengths.empty() ? k.shape[2] : lengths[batch];
    const Extent end = limits.causal ? length - queries + i + 1 : length,
                 begin = std::max<Extent>(0, end - limits.window.value_or(end));
    const double* query = q.row(batch, head, i);
    Numbers weights(k.shape[2]), slopes(k.shape[2], scale);
    double total = 0;
    for (Extent j = begin; j < end; ++j) {
      double score = scale * dot(query, k.row(batch, own, j), depth);
      if (limits.soft_cap) {
        slopes[j] /= std::pow(std::cosh(score / *limits.soft_cap), 2);
        score = *limits.soft_cap * std::tanh(score / *limits.soft_cap);
      }
      total += weights[j] = std::exp(score);
    }
    double* out = result.out.row(batch, head, i);
    for (Extent j = begin; j < end; ++j)
      add_scaled(out, weights[j] /= total, v.row(batch, own, j), depth);
    const double mean = dot(out, out, depth);
    for (Extent j = begin; j < end; ++j) {
      const double to_score = weights[j] * (dot(out, v.row(batch, own, j), depth) - mean);
      add_scaled(result.to_q.row(batch, head, i), to_score * slopes[j], k.row(batch, own, j),
                 depth);
      add_scaled(result.to_k.row(batch, own, j), to_score * slopes[j], query, depth);
      add_scaled(result.to_v.row(batch, own, j), weights[j], out, depth);
    }
  }
  return result;
}

const Limits all_limits[] = {
    {}, {.causal = false, .soft_cap = 1.5}, {.window = 1}, {.window = 37}, {true, 260, 0.7}};

/// With NaN from each sequence's length on.
Heads spoiled_after(const Heads& x, const std::vector<s64>& lengths) {
  return where(unsqueeze<1>(arange<s64>(x.shape()[2])) < reshape(integers(lengths), {-1, 1, 1, 1}),
               x, std::numeric_limits<float>::quiet_NaN());
}

struct Projected {
  Heads q, k, v;
};

/// Numbers that every type of cache holds exactly: whole multiples of a token's own power of two.
Heads exact_in_caches(Rng& rng, const Shape<4>& shape) {
  const Heads codes = Heads::uniform(rng, shape, -1, 1);
  const Heads powers = round(Heads::uniform(rng, {shape[0], shape[1], shape[2], 1}, -7, -5));
  return round(codes / unsqueeze<3>(max<3>(abs(codes))) * 120) * pow(2, powers);
}

/// Three sequences of 300 tokens, and the results of attention over each as a whole.
struct Streams {
  Heads q, k, v, out;

  explicit Streams(const Limits& limits, Extent depth) {
    Rng rng{4};
    q = Heads::normal(rng, {3, 2, 300, depth});
    k = exact_in_caches(rng, {3, 1, 300, depth});
    v = exact_in_caches(rng, {3, 1, 300, depth});
    out = attended(q, k, v, limits).out.tensor();
  }
};

/// So many tokens of some sequences, each from its own start.
Heads tokens(const Heads& x, const std::vector<s64>& sequences, const std::vector<s64>& starts,
             Extent count) {
  std::vector<Heads> parts;
  for (std::size_t i = 0; i < starts.size(); ++i)
    parts.emplace_back(
        slice<2>(slice<0>(x, sequences[i], sequences[i] + 1), starts[i], starts[i] + count));
  return concat<0>(parts);
}

template <class Stored>
void check_cache(const Streams& streams, const Limits& limits, bool is_compiled) {
  INFO((is_compiled ? "compiled" : "eager"));
  using Cache = nn::KeyValueCache<Stored>;
  const auto plain = [&](Cache& cache, const Projected& x,
                         const nn::Positions& positions) -> Heads {
    return cache.attend(x.q, x.k, x.v, positions, limits.options());
  };
  const auto fast = compile(plain);
  auto cache = Cache::zeros({2, 1, 255, streams.q.shape()[3]});
  const auto feed = [&](const std::vector<s64>& sequences, const std::vector<s64>& starts,
                        Extent count, const std::vector<s64>& rows) -> Result<void> {
    const auto part = [&](const Heads& x) { return tokens(x, sequences, starts, count); };
    const Projected x{part(streams.q), part(streams.k), part(streams.v)};
    const nn::Positions positions{integers(starts),
                                  rows.empty() ? std::nullopt : std::optional{integers(rows)}};
    const Result<Heads> out =
        is_compiled ? fast(cache, x, positions) : plain(cache, x, positions).checked();
    if (!out) return Failure{out.error()};
    if (const auto read = out->to_vector(); !read) return Failure{read.error()};
    INFO(count << " tokens from " << starts[0]);
    check_near(values(out), values(part(streams.out)));
    return {};
  };
  ok(feed({0, 1}, {0, 0}, 5, {}));
  ok(feed({1}, {5}, 249, {1}));
  ok(feed({0, 1}, {5, 254}, 1, {}));

  const auto contents = [&] { return values(concat<0>(std::vector{cache.keys, cache.values})); };
  const Numbers before = contents();
  check_error(feed({0, 1}, {6, 255}, 1, {}), Errc::out_of_range, {"capacity of 255"});
  check_error(feed({0, 1}, {6, 7}, 1, {1, 1}), Errc::out_of_range, {"row 1", "twice"});
  check_error(feed({0, 1}, {6, 7}, 1, {0, 2}), Errc::out_of_range, {"row 2"});
  check_error(feed({0}, {6}, 1, {}), Errc::invalid_shape, {});
  check_error(cache.resize(2, 100, 255), Errc::out_of_range, {"100", "255"});
  check_error(cache.reorder({1, 2}, 255), Errc::out_of_range, {"row 2"});
  check_error(cache.copy_tokens(0, 1, 0, 256), Errc::out_of_range, {"256"});
  CHECK((contents() == before));

  const Cache copy = cache;
  ok(cache.reorder({1, 0}, 255));
  CHECK((values(concat<0>(std::vector{copy.keys, copy.values})) == before));
  ok(cache.resize(3, 300, 255));
  ok(feed({2, 0, 1}, {0, 6, 255}, 3, {2, 1, 0}));
  ok(feed({1, 0, 2}, {258, 9, 3}, 1, {}));
  ok(cache.reorder({2, 0, 0}, 259));
  ok(feed({2, 1, 1}, {4, 259, 100}, 41, {}));
  ok(cache.copy_tokens(1, 0, 0, 200));
  ok(cache.copy_tokens(1, 0, 200, 257));
  ok(feed({1}, {257}, 1, {0}));
}

/// `rms_norm` over runs of as many numbers as the norm has weights.
Sequence normalised(const Sequence& x, const nn::RMSNorm<f32>& norm) {
  Numbers all = values(x);
  const Numbers weight = values(norm.weight);
  const Extent width = std::ssize(weight);
  for (Extent at = 0; at < x.size(); at += width) {
    const double root =
        std::sqrt(dot(&all[at], &all[at], width) / static_cast<double>(width) + norm.eps);
    for (Extent i = 0; i < width; ++i) all[at + i] *= weight[i] / root;
  }
  return cast<f32>(ok(Tensor<f64, 3>::from(all, x.shape())));
}

/// Four heads of depth 6, which share two of keys.
nn::MultiHeadAttention<f32> grouped_layer(Rng& rng, Extent q_norm, Extent k_norm) {
  using Linear = nn::Linear<f32>;
  return {.q_proj = Linear::init(rng, 10, 24),
          .k_proj = Linear::init(rng, 10, 12),
          .v_proj = Linear::init(rng, 10, 12),
          .out_proj = Linear::init(rng, 24, 10),
          .heads = 4,
          .q_norm = nn::RMSNorm<f32>{Tensor<f32, 1>::uniform(rng, {q_norm}, 0.5, 2)},
          .k_norm = nn::RMSNorm<f32>{Tensor<f32, 1>::uniform(rng, {k_norm}, 0.5, 2)},
          .soft_cap = 1.5};
}

Sequence by_loops(const nn::MultiHeadAttention<f32>& layer, const Sequence& x,
                  const Sequence& memory, const Limits& limits,
                  const std::vector<s64>& lengths = {}) {
  Plain q{split_heads(normalised((*layer.q_proj)(x), *layer.q_norm), 4)},
      k{split_heads(normalised((*layer.k_proj)(memory), *layer.k_norm), 2)};
  for (Plain* each : {&q, &k})
    if (layer.rotary) *each = turned(*each, {0, 0}, layer.rotary_options.interleaved);
  const Heads v = split_heads((*layer.v_proj)(memory), 2);
  return layer.out_proj(merge_heads(attended(q, k, v, limits, lengths).out.tensor()));
}
}  // namespace

TEST_CASE("rotary turns each sequence from its own position", "[vectors]") {
  Rng rng{1};
  const std::vector<s64> starts{7, 0, 40};
  for (const bool interleaved : {false, true}) {
    for (const Extent depth : {2, 38}) {
      INFO("depth " << depth << (interleaved ? ", interleaved" : ""));
      const Heads x = split_heads(Sequence::normal(rng, {3, 5, 2 * depth}), 2);
      using Turn = std::function<Heads(const Heads&, const Integers&)>;
      const Turn turn = [&](const Heads& in, const Integers& at) -> Heads {
        return rotary(in, rotary_frequencies(depth), at, {interleaved});
      };
      const Plain expected = turned(x, starts, interleaved);
      check_all_ways(expected.all, 2e-5, turn, x, integers(starts));
      check_near(values(rotary(x, rotary_frequencies(depth), 7, {interleaved})),
                 turned(x, {7, 7, 7}, interleaved).all, 2e-5);
      check_near(values(rotary(select<1>(x, 1), rotary_frequencies(depth), integers(starts),
                               {interleaved})),
                 values(select<1>(expected.tensor(), 1)), 2e-5);
      // The transpose of a rotation turns it back.
      const Heads upstream = expected.tensor();
      const Turn slope =
          grad([&](const Heads& in, const Integers& at) { return sum(turn(in, at) * upstream); });
      check_all_ways(values(x), 2e-5, slope, x, integers(starts));
      check_error(turn(x, integers({1, 2})), Errc::invalid_shape, {"one for each sequence"});
    }
  }
}

TEST_CASE("attention takes a length for each sequence, a window and a soft cap", "[vectors]") {
  Rng rng{2};
  const std::vector<s64> lengths{300, 0, 255, 256, 257, 3};
  for (const auto& [queries, sharing] : {std::pair{1, 1}, {1, 5}, {4, 2}, {35, 2}}) {
    const Heads q = Heads::normal(rng, {6, Extent{2} * sharing, queries, 20}),
                k = spoiled_after(Heads::normal(rng, {6, 2, 301, 20}), lengths),
                v = spoiled_after(Heads::normal(rng, {6, 2, 301, 20}), lengths);
    for (const Limits& limits : all_limits) {
      INFO(queries << " queries, " << sharing << " to a head, limits " << &limits - all_limits);
      using Attend = std::function<Heads(const Projected&, const Integers&)>;
      const Attend attend = [&](const Projected& x, const Integers& each) -> Heads {
        AttentionOptions options = limits.options();
        options.key_lengths = each;
        return attention(x.q, x.k, x.v, options);
      };
      const Projected x{q, k, v};
      const Attended expected = attended(q, k, v, limits, lengths);
      check_all_ways(expected.out.all, 1e-5, attend, x, integers(lengths));

      // A sequence by itself, without lengths, and in f64.
      const auto first = [](const Heads& all, Extent count) {
        return tokens(all, {0}, {0}, count);
      };
      const Heads alone =
          attention(first(q, queries), first(k, 300), first(v, 300), limits.options());
      check_near(values(alone), values(first(expected.out.tensor(), queries)));
      AttentionOptions options = limits.options();
      options.key_lengths = integers(lengths);
      check_near(values(attention(cast<f64>(q), cast<f64>(k), cast<f64>(v), options)),
                 expected.out.all, 1e-12);
      if (queries != 4) continue;

      const auto slope =
          grad([&](const Projected& in) { return sum(square(attend(in, integers(lengths)))) / 2; });
      for (const Projected& gradient : {slope(x), ok(compile(slope)(x))}) {
        check_near(values(gradient.q), expected.to_q.all, 2e-5);
        check_near(values(gradient.k), expected.to_k.all, 2e-5);
        check_near(values(gradient.v), expected.to_v.all, 2e-5);
      }
    }
  }
}

TEST_CASE("a mask combines with the other limits over many deep keys", "[vectors]") {
  Rng rng{7};
  const Heads k = exact_in_caches(rng, {2, 1, 1100, 64}), v = exact_in_caches(rng, k.shape());
  for (const auto& [queries, limits] :
       {std::pair{1, Limits{}}, {1, Limits{true, 600, 3.0}}, {18, Limits{true, 600, 3.0}}}) {
    INFO(queries << " queries" << (limits.window ? " in a window" : ""));
    const Heads q = Heads::normal(rng, {2, 3, queries, 64});
    const Attended expected =
        attended(q, slice<2>(k, 270, 1100), slice<2>(v, 270, 1100), limits, {830, 40});
    AttentionOptions options = limits.options();
    options.mask = arange<s64>(1100) >= 270;
    const std::vector<s64> starts{1100 - queries, 310 - queries};
    const Heads new_k = tokens(k, {0, 1}, starts, queries),
                new_v = tokens(v, {0, 1}, starts, queries);
    const auto through = [&](auto cache) {
      return values(cache.attend(q, new_k, new_v, integers(starts), options));
    };
    check_near(through(nn::KeyValueCache<f32>{k, v}), expected.out.all);
    check_near(through(nn::KeyValueCache<f16>{cast<f16>(k), cast<f16>(v)}), expected.out.all);
    auto bytes = nn::KeyValueCache<s8>::zeros(k.shape());
    (void)ok(bytes.attend(slice<2>(q, 0, 1), k, v, scalar<s64>(0)).checked());
    check_near(through(bytes), expected.out.all);
  }
}

TEST_CASE("attention refuses options that make no sense") {
  const Heads x = Heads::ones({2, 1, 3, 4});
  const auto with = [&](const AttentionOptions& options) {
    return attention(x, x, x, options).to_vector();
  };
  check_error(with({.key_lengths = integers({1})}), Errc::invalid_shape, {"one for each"});
  check_error(with({.key_lengths = integers({1, 4})}), Errc::out_of_range, {"key length 4"});
  check_error(with({.key_lengths = integers({-1, 3})}), Errc::out_of_range, {"key length -1"});
  check_error(with({.key_length = scalar<s64>(1), .key_lengths = integers({1, 1})}),
              Errc::invalid_arguments, {"both"});
  check_error(with({.window = 2}), Errc::invalid_arguments, {"causal"});
  check_error(with({.causal = true, .window = 0}), Errc::invalid_arguments, {"window 0"});
  check_error(with({.soft_cap = -1}), Errc::invalid_arguments, {"soft cap -1"});
}

TEST_CASE("a cache of each type serves sequences that grow, move and copy_tokens", "[vectors]") {
  for (const auto& [limits, depth] : {std::pair{Limits{}, 16}, {Limits{true, 40, 2.0}, 11}}) {
    INFO("depth " << depth);
    const Streams streams{limits, depth};
    for (int type = 0; const auto check :
                       {check_cache<f32>, check_cache<bf16>, check_cache<f16>, check_cache<s8>}) {
      INFO("type " << type++);
      for (const bool is_compiled : {false, true}) check(streams, limits, is_compiled);
    }
  }
}

TEST_CASE("a cache of s8 keeps each token to within half of its own step", "[vectors]") {
  Rng rng{5};
  const Heads sizes = reshape(make<f32, 1>({0, 1e-5, 1, 127, 128, 1e9}, {6}), {1, 1, 6, 1});
  const Heads v = Heads::uniform(rng, {1, 1, 6, 40}, -1, 1) * sizes, q = Heads::ones(v.shape());
  auto cache = nn::KeyValueCache<s8>::zeros(v.shape());
  // With a window of one, the result is the stored value. A step is at most 2^(1/4) / 127.
  const Heads kept = cache.attend(q, q, v, scalar<s64>(0), {.window = 1});
  CHECK(ok(all(abs(kept - v) <= sizes * 0.0047).item()));
  const Heads infinite = cache.attend(q, q, v / 0, scalar<s64>(0), {.window = 1});
  for (const double number : values(infinite)) REQUIRE(!std::isfinite(number));
}

TEST_CASE("a gradient passes through a cache to each sequence's new tokens") {
  Rng rng{6};
  const Heads q = Heads::normal(rng, {2, 2, 2, 4}), k = exact_in_caches(rng, {2, 1, 6, 4}),
              v = exact_in_caches(rng, {2, 1, 6, 4});
  const auto check = [&](const auto& cache, const std::vector<s64>& starts, double tolerance) {
    const auto fresh = [&](const Heads& x) { return tokens(x, {0, 1}, starts, 2); };
    const Attended expected = attended(q, k, v, {}, {starts[0] + 2, starts[1] + 2});
    const Projected gradient = grad([&](const Projected& x) {
      auto own = cache;
      const Heads out = starts[0] == starts[1] ? own.attend(x.q, x.k, x.v, scalar<s64>(starts[0]))
                                               : own.attend(x.q, x.k, x.v, integers(starts));
      return sum(square(out)) / 2;
    })(Projected{q, fresh(k), fresh(v)});
    check_near(values(gradient.q), expected.to_q.all);
    check_near(values(gradient.k), values(fresh(expected.to_k.tensor())), tolerance);
    check_near(values(gradient.v), values(fresh(expected.to_v.tensor())), tolerance);
  };
  for (const s64 second : {4, 1}) {
    INFO("the second starts at " << second);
    check(nn::KeyValueCache<f32>{k, v}, {4, second}, 1e-5);
    check(nn::KeyValueCache<f16>{cast<f16>(k), cast<f16>(v)}, {4, second}, 1e-3);
  }
  const Heads refused = grad([&](const Heads& x) {
    return sum(nn::KeyValueCache<s8>::zeros(k.shape()).attend(x, k, v, scalar<s64>(0)));
  })(q);
  check_error(refused, Errc::unimplemented, {"no gradient", "s8"});
}

TEST_CASE("the attention layer has norms, a window, a soft cap and a memory") {
  Rng rng{3};
  const Sequence x = Sequence::normal(rng, {2, 9, 10}), memory = Sequence::normal(rng, {2, 13, 10});
  using Call = std::function<Sequence(const Sequence&)>;
  for (const bool spans_heads : {false, true}) {
    INFO((spans_heads ? "norms over all heads" : "norms over each head"));
    auto layer = grouped_layer(rng, spans_heads ? 24 : 6, spans_heads ? 12 : 6);
    const Numbers crossed = values(by_loops(layer, x, memory, {false, {}, 1.5}, {13, 4}));
    const AttentionOptions ragged{.key_lengths = integers({13, 4})};
    const auto whole = layer.project_memory(memory);
    const auto halves = layer.project_memory<f16>(memory);
    check_near(values(layer(x, memory, ragged)), crossed);
    check_all_ways(crossed, 1e-5,
                   Call{[&](const Sequence& in) { return layer(in, whole, ragged); }}, x);
    check_all_ways(crossed, 1e-3,
                   Call{[&](const Sequence& in) { return layer(in, halves, ragged); }}, x);

    layer.rotary = rotary_frequencies(6);
    layer.rotary_options.interleaved = spans_heads;
    layer.window = 4;
    const Sequence expected = by_loops(layer, x, x, {true, 4, 1.5});
    check_all_ways(values(expected), 1e-5,
                   Call{[&](const Sequence& in) { return layer(in, {.causal = true}); }}, x);
    auto cache = nn::KeyValueCache<f32>::zeros({2, 2, 9, 6});
    check_near(values(layer(slice<1>(x, 0, 7), cache, scalar<s64>(0))),
               values(slice<1>(expected, 0, 7)));
    const auto next = [](const Sequence& all) -> Sequence {
      return select<1>(tokens(unsqueeze<1>(all), {0, 1}, {7, 3}, 2), 0);
    };
    check_near(values(layer(next(x), cache, integers({7, 3}))), values(next(expected)));
  }
}
