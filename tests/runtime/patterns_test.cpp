// Activations, norms and attention that a model spells out, and near misses of them. Compiled
// results are compared with eager ones, which no pattern touches.
#include <functional>
#include <limits>
#include <numbers>
#include <sstream>
// It imports, so it comes last.
#include "support/checks.hpp"

using namespace checks;

namespace {
using Row = Tensor<f32, 1>;
using Rows = Tensor<f32, 2>;
using Heads = Tensor<f32, 4>;
using OfRows = std::function<Rows(const Rows&)>;
using OfHeads = std::function<Heads(const Heads&, const Heads&, const Heads&)>;
constexpr float endless = std::numeric_limits<float>::infinity();

/// The kernel of each step of a function's plan, once its results have been checked.
template <class F, class... Args>
std::vector<std::string> kernels_of(const F& function, std::string& plan, const Args&... args) {
  const auto fast = compile(function);
  check_near(values(fast(args...)), values(function(args...)), 2e-5);
  plan = fast.explain();
  std::vector<std::string> kernels;
  std::istringstream lines{plan.substr(plan.find('\n') + 1)};
  for (std::string line; std::getline(lines, line);)
    kernels.push_back(line.substr(line.rfind('['), line.rfind(']') + 1 - line.rfind('[')));
  return kernels;
}

template <class F, class... Args>
void check_fused(const std::string& name, const F& built_in, const std::vector<F>& spellings,
                 const Args&... args) {
  std::string plan;
  const std::vector<std::string> expected = kernels_of(built_in, plan, args...);
  for (int index = 0; const F& spelled : spellings) {
    INFO(name << ", spelling " << index++);
    const std::vector<std::string> kernels = kernels_of(spelled, plan, args...);
    INFO(plan);
    CHECK(kernels == expected);
    CHECK(plan.find("= " + name + " (") != std::string::npos);
  }
}

template <class F, class... Args>
void check_unfused(const std::string& name, const std::vector<F>& misses, const Args&... args) {
  std::string plan;
  for (int index = 0; const F& miss : misses) {
    INFO(name << ", near miss " << index++);
    kernels_of(miss, plan, args...);
    INFO(plan);
    CHECK(plan.find(name) == std::string::npos);
  }
}

template <int Rank>
Tensor<f32, Rank> drawn(const Shape<Rank>& shape) {
  static Rng rng{7};
  return Tensor<f32, Rank>::normal(rng, shape);
}

/// It is square, so that a statistic can broadcast along the wrong axis.
Rows with_special_values() {
  const Rows special = make<f32, 2>({1, NAN,      2, 3,  4,     5,      // A row for each.
                                     1, endless,  2, 3,  4,     5,      //
                                     1, -endless, 0, 30, -1e12, 1e12F,  //
                                     2, 2,        2, 2,  2,     2},
                                    {4, 6});
  return concat<0>(special, drawn<2>({2, 6}) * 3);
}

Rows row_mean(const Rows& x) { return mean<-1>(x, keep_dims); }
Heads products(const Heads& q, const Heads& k) { return matmul(q, swap_axes<2, 3>(k)); }
}  // namespace

TEST_CASE("spelled-out activations become one op") {
  const Rows in = with_special_values();
  const double root = std::numbers::sqrt2, c = std::sqrt(2 / std::numbers::pi), a = 0.044715;
  check_fused<OfRows>(
      "silu", [](const Rows& x) { return silu(x); },
      {[](const Rows& x) { return x * sigmoid(x); }, [](const Rows& x) { return sigmoid(x) * x; },
       [](const Rows& x) { return x / (exp(-x) + 1); }},
      in);
  check_fused<OfRows>(
      "hardswish", [](const Rows& x) { return hardswish(x); },
      {[](const Rows& x) { return hardsigmoid(x) * x; }}, in);
  check_fused<OfRows>(
      "gelu", [](const Rows& x) { return gelu(x); },
      {[=](const Rows& x) { return 0.5 * x * (1 + erf(x / root)); },
       [](const Rows& x) { return (erf(0.70710678F * x) + 1) * x / 2; },
       [=](const Rows& x) { return x * (0.5 + 0.5 * erf(x / root)); }},
      in);
  check_fused<OfRows>(
      "gelu_tanh", [](const Rows& x) { return gelu_tanh(x); },
      {[=](const Rows& x) { return 0.5 * x * (1 + tanh(c * (x + a * pow(x, 3)))); },
       [=](const Rows& x) { return (tanh((x * x * x * a + x) * c) + 1) * 0.5 * x; },
       [=](const Rows& x) { return x * (1 + tanh(c * x * (1 + a * square(x)))) / 2; },
       [=](const Rows& x) { return x / 2 * (1 + tanh(x * (c + c * a * pow(x, 2)))); }},
      in);

  // The input may be arithmetic itself.
  std::string plan;
  kernels_of([](const Rows& x) { return (x * 2 + 1) * sigmoid(x * 2 + 1); }, plan, in);
  CHECK(plan.find("silu") != std::string::npos);
}

TEST_CASE("near misses of activations stay as they are") {
  const Rows in = with_special_values();
  const double root = std::numbers::sqrt2, c = std::sqrt(2 / std::numbers::pi);
  check_unfused<OfRows>(
      "silu",
      {[](const Rows& x) { return x * sigmoid(1.702 * x); },
       [](const Rows& x) { return x / sigmoid(x); }, [](const Rows& x) { return x / (1 + exp(x)); },
       [](const Rows& x) { return x * sigmoid(swap_axes<0, 1>(x)); },
       [](const Rows& x) { return x * 1e30 * sigmoid(x) * 1e-30; },
       [](const Rows& x) { return x * sigmoid(x) + sigmoid(x); }},
      in);
  check_unfused<OfRows>(
      "gelu",
      {[=](const Rows& x) { return 0.5 * x * (1 - erf(x / root)); },
       [=](const Rows& x) { return 0.5 * x * (1 + erf(x / 1.414)); },  // NOLINT(*-std-numbers)
       [=](const Rows& x) { return 0.5 * x * (1 + erf((2 * x - x) / root)); },
       [=](const Rows& x) { return 0.5 * x * (1 + tanh(c * (x + 0.044715 * x * x))); },
       [=](const Rows& x) { return 0.5 * x * (1 + tanh(c * x + 0.044715 * pow(x, 3))); }},
      in);
}

TEST_CASE("spelled-out norms become one kernel, with their weights and biases") {
  using Norm = std::function<Rows(const Rows&, const Row&, const Row&)>;
  using X = const Rows&;
  using R = const Row&;
  const Rows in = with_special_values();
  const Row weight = drawn<1>({6}), bias = drawn<1>({6});
  const std::vector<Norm> layer_norms{
      [](X x, R w, R b) {
        const Rows c = x - row_mean(x);
        return c * rsqrt(row_mean(square(c)) + 1e-5) * w + b;
      },
      [](X x, R w, R b) {
        return b + w * (x - row_mean(x)) / sqrt(variance<-1>(x, keep_dims, {0}) + 1e-5);
      },
      [](X x, R w, R b) {
        const Row scale = rsqrt(1e-5 + variance<1>(x, {.correction = 0}));
        return (x - unsqueeze<1>(mean<1>(x))) * unsqueeze<1>(scale) * unsqueeze<0>(w) + b;
      },
      [](X x, R w, R b) {
        const Rows c = x - sum<-1>(x, keep_dims) / x.shape()[1];
        return c / sqrt(row_mean(c * c) + 1e-5) * w + b;
      },
      [](X x, R w, R b) {
        const Rows spread = row_mean(pow(x - row_mean(x), 2));
        return (x - row_mean(x)) * (w * pow(spread + 1e-5, -0.5)) + b;
      }};
  const Norm built_in = [](X x, R w, R b) { return layer_norm(x, w, b); };
  check_fused("layer_norm", built_in, layer_norms, in, weight, bias);
  for (const Norm& norm : layer_norms)
    check_fused<OfRows>(
        "layer_norm", [&](X x) { return built_in(x, weight, bias); },
        {[&](X x) { return norm(x, weight, bias); }}, in);

  using Rms = std::function<Rows(const Rows&, const Row&)>;
  const std::vector<Rms> rms_norms{
      [](X x, R w) { return x * rsqrt(row_mean(x * x) + 1e-5) * w; },
      [](X x, R w) { return w * x / unsqueeze<-1>(sqrt(mean<-1>(square(x)) + 1e-5)); },
      [](X x, R w) {
        return w * (x * (1 / sqrt(sum<-1>(x * x, keep_dims) / x.shape()[1] + 1e-5)));
      },
      [](X x, R w) { return reciprocal(pow(row_mean(pow(x, 2)) + 1e-5, 0.5)) * x * w; }};
  const Rms rms = [](X x, R w) { return rms_norm(x, w); };
  check_fused("rms_norm", rms, rms_norms, in, weight);
  check_fused("rms_norm", rms, rms_norms, drawn<2>({1, 768}), drawn<1>({768}));
}

TEST_CASE("near misses of norms stay as they are") {
  using X = const Rows&;
  const Row column = drawn<1>({6});
  const std::vector<OfRows> misses{
      [](X x) { return (x - row_mean(x)) / sqrt(variance<-1>(x, keep_dims) + 1e-5); },
      [](X x) { return x / sqrt(variance<-1>(x, keep_dims, {0}) + 1e-5); },
      [](X x) { return x / (sqrt(row_mean(x * x)) + 1e-2); },
      [](X x) { return x * rsqrt(row_mean(x * x) - 1e-2); },
      [](X x) { return x * sqrt(row_mean(x * x) + 1e-5); },
      [](X x) { return x * rsqrt(sum<-1>(x * x, keep_dims) + 1e-5); },
      [](X x) { return x * rsqrt(max<-1>(x * x, keep_dims) + 1e-5); },
      [](X x) { return x * rsqrt(mean<0>(x * x, keep_dims) + 1e-5); },
      [](X x) { return x * rsqrt(mean<-1>(x * x) + 1e-5); },
      [](X x) { return x * unsqueeze<0>(rsqrt(mean<-1>(x * x) + 1e-5)); },
      [&](X x) { return x * unsqueeze<1>(rsqrt(mean<-1>(x * x) + 1e-5) * column); },
      [&](X x) { return unsqueeze<1>(column) * x * rsqrt(row_mean(x * x) + 1e-5); },
      [](X x) { return x * rsqrt(row_mean(x * x) + 1e-5) + row_mean(x * x); }};
  check_unfused("_norm", misses, with_special_values());
  check_unfused("_norm", misses, drawn<2>({6, 6}));
}

TEST_CASE("spelled-out attention becomes one kernel") {
  using H = const Heads&;
  const Heads queries = drawn<4>({2, 4, 5, 16}), keys = drawn<4>({2, 4, 7, 16});
  const Heads vals = drawn<4>({2, 4, 7, 8});
  const OfHeads plain = [](H q, H k, H v) { return attention(q, k, v); };
  check_fused<OfHeads>("attention", plain,
                       {[](H q, H k, H v) { return matmul(softmax<-1>(products(q, k) / 4), v); },
                        [](H q, H k, H v) { return matmul(softmax<3>(products(0.25 * q, k)), v); },
                        [](H q, H k, H v) {
                          return matmul(softmax<-1>(matmul(q / 2, transpose<0, 1, 3, 2>(k * 0.5))),
                                        v);
                        }},
                       queries, keys, vals);

  const auto seen = tril(Rows::ones({5, 7}), 2) > 0;
  const Rows added = where(seen, drawn<2>({5, 7}), -endless), hidden = cast<f32>(!seen);
  check_fused<OfHeads>(
      "attention", [&](H q, H k, H v) { return attention(q, k, v, {.causal = true}); },
      {[&](H q, H k, H v) { return matmul(softmax<-1>(products(q, k) / 4 + added), v); },
       [&](H q, H k, H v) { return matmul(softmax<-1>((added + products(q, k)) / 4), v); },
       [&](H q, H k, H v) { return matmul(softmax<-1>(products(q, k) / 4 - hidden * 1e9), v); },
       [&](H q, H k, H v) { return matmul(softmax<-1>(where(seen, products(q, k), -endless)), v); },
       [&](H q, H k, H v) { return matmul(softmax<-1>(where(!seen, -1e9, products(q, k))), v); }},
      queries, keys, vals);

  const auto by_broadcast = [](H x) {
    return flatten<1, 2>(broadcast_to(unsqueeze<2>(x), {2, 2, 2, 7, x.shape()[3]}));
  };
  const auto by_tile = [](H x) { return flatten<1, 2>(tile(unsqueeze<2>(x), {1, 1, 2, 1, 1})); };
  check_fused<OfHeads>(
      "attention", plain,
      {[&](H q, H k, H v) {
         return matmul(softmax<-1>(products(q, by_broadcast(k)) / 4), by_broadcast(v));
       },
       [&](H q, H k, H v) { return matmul(softmax<-1>(products(q, by_tile(k)) / 4), by_tile(v)); }},
      queries, drawn<4>({2, 2, 7, 16}), drawn<4>({2, 2, 7, 8}));
  check_fused<OfHeads>("attention", plain,
                       {[](H q, H k, H v) { return matmul(softmax<-1>(products(q, k) / 4), v); }},
                       queries, drawn<4>({2, 1, 7, 16}), drawn<4>({2, 1, 7, 8}));

  using Three = Tensor<f32, 3>;
  check_fused<std::function<Three(const Three&)>>(
      "attention", [](const Three& x) { return attention(x, x, x); },
      {[](const Three& x) { return matmul(softmax<-1>(matmul(x, swap_axes<1, 2>(x)) / 4), x); }},
      drawn<3>({3, 5, 16}));
}

TEST_CASE("fused attention keeps NaN, infinity and the order of heads") {
  using H = const Heads&;
  const Heads q = drawn<4>({1, 4, 6, 6}), plain = drawn<4>({1, 2, 6, 6});
  const Heads special = reshape(concat<0>(with_special_values(), drawn<2>({6, 6})), {1, 2, 6, 6});
  // The first query sees no key, and the others see the last two.
  const auto seen = unsqueeze<1>(arange<s64>(0, 6) > 0) & (arange<s64>(0, 6) > 3);
  const OfHeads tiled = [&](H x, H k, H v) {
    const Heads scores = where(seen, products(x, tile(k, {1, 2, 1, 1})), -endless);
    return matmul(softmax<-1>(scores), tile(v, {1, 2, 1, 1}));
  };
  std::string plan;
  kernels_of(tiled, plan, q, special, plain);
  kernels_of(tiled, plan, q, plain, special);
  CHECK(plan.find("[native attention") != std::string::npos);
}

TEST_CASE("attention is found across reshapes of its batch and its heads") {
  using Three = Tensor<f32, 3>;
  using T = const Three&;
  const Three q = drawn<3>({6, 5, 16}), k = drawn<3>({6, 7, 16}), v = drawn<3>({6, 7, 8});
  const Three bias = drawn<3>({6, 5, 7});
  const Heads mask = drawn<4>({2, 1, 5, 7});
  const auto everywhere = Heads::ones({1, 1, 5, 7}) > 0;
  const auto scores = [](T x, T y) { return matmul(x, swap_axes<1, 2>(y)); };
  const auto split = [](T x) { return reshape(x, {2, 3, 5, 7}); };
  const std::vector<std::function<Three(T, T, T)>> spellings{
      [&](T x, T y, T z) {
        return matmul(softmax<-1>(flatten<0, 1>(split(scores(x, y)) + mask)), z);
      },
      [&](T x, T y, T z) {
        const Heads masked = where(mask > 0, split(scores(x, y) + bias) / 4, -1e9);
        return matmul(flatten<0, 1>(softmax<-1>(masked)), z);
      },
      [&](T x, T y, T z) {
        const Heads masked = where(!everywhere, -1e9, split(scores(x, y) + select<0>(bias, 1)));
        return matmul(flatten<0, 1>(softmax<-1>(masked)), z);
      }};
  std::string plan;
  for (const auto& spelled : spellings) {
    CHECK(kernels_of(spelled, plan, q, k, v).front() == "[native attention]");
    CHECK(plan.find("softmax") == std::string::npos);
  }
  // This one mixes the queries of several heads.
  check_unfused<std::function<Three(T, T, T)>>(
      "attention", {[&](T x, T y, T z) {
        return matmul(reshape(softmax<-1>(reshape(scores(x, y), {6, 7, 5})), {6, 5, 7}), z);
      }},
      q, k, v);
}

TEST_CASE("a convolution takes in the constant factors and terms of its channels") {
  const Heads x = drawn<4>({2, 3, 5, 5}), weight = drawn<4>({5, 3, 1, 1});
  const auto bias = drawn<1>({5});
  const auto factors = drawn<3>({5, 1, 1}), terms = drawn<3>({5, 1, 1});
  const auto is_folded = [&](const auto& factor) {
    std::string plan;
    kernels_of([&](const Heads& y) { return relu(conv(y, weight, bias) * factor + terms); }, plan,
               x);
    return plan.find("multiply") == std::string::npos && plan.find("+ add") == std::string::npos;
  };
  CHECK(is_folded(factors));
  CHECK_FALSE(is_folded(swap_axes<0, 2>(factors)));
  CHECK_FALSE(is_folded(factors * endless));
}

TEST_CASE("near misses of attention stay as they are") {
  using H = const Heads&;
  const Heads in = drawn<4>({2, 2, 6, 6});
  check_unfused<OfHeads>(
      "attention",
      {[](H q, H k, H v) { return matmul(softmax<2>(products(q, k)), v); },
       [](H q, H k, H v) { return matmul(log_softmax<-1>(products(q, k)), v); },
       [](H q, H k, H v) { return matmul(v, softmax<-1>(products(q, k))); },
       [](H q, H k, H v) { return matmul(softmax<-1>(1 - products(q, k)), v); },
       [](H q, H k, H v) { return matmul(softmax<-1>(products(q, k) * v), v); },
       [](H q, H k, H v) { return matmul(softmax<-1>(products(q, k)), v) + products(q, k); },
       [](H q, H k, H v) {
         const Heads weights = softmax<-1>(products(q, k));
         return matmul(weights, v) + weights;
       }},
      in, drawn<4>({2, 2, 6, 6}), drawn<4>({2, 2, 6, 6}));
  const Rows up = drawn<2>({6, 9}), down = drawn<2>({9, 4});
  check_unfused<OfRows>("attention",
                        {[&](const Rows& x) { return matmul(softmax<-1>(matmul(x, up)), down); }},
                        drawn<2>({3, 6}));
}

TEST_CASE("a gradient's needs keep a pattern apart, and check_finite names the op as written") {
  const auto block = [](const Rows& x) {
    const Rows normal = x * rsqrt(row_mean(x * x) + 1e-5), gated = normal * sigmoid(normal);
    return matmul(softmax<-1>(matmul(gated, swap_axes<0, 1>(gated))), x);
  };
  const Rows in = drawn<2>({4, 6});
  std::string forward, backward;
  kernels_of(block, forward, in);
  const auto loss = [&](const Rows& x) { return sum(square(block(x))); };
  kernels_of([&](const Rows& x) { return grad(loss)(x); }, backward, in);
  for (const char* name : {"rms_norm", "silu", "attention"}) {
    CHECK(forward.find(name) != std::string::npos);
    CHECK(backward.find(name) == std::string::npos);
  }
  const auto checked =
      compile([](const Rows& x) { return x * rsqrt(row_mean(x * x) + 0); }, {.check_finite = true});
  check_error(checked(Rows::zeros({2, 3})), Errc::not_finite, {"rsqrt"});
}
