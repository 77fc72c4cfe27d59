// What must compile, and the type that it must have. Asking for a type instantiates the op.
#include <array>
#include <format>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

import onednnl;

namespace {
using namespace onednnl;

/// `F<dyn, 3>` is `Tensor<f32, 2, dyn, 3>`.
template <Extent... E>
using F = Tensor<f32, sizeof...(E), E...>;
template <class D, Extent... E>
using Of = Tensor<D, sizeof...(E), E...>;
template <int Rank>
using Any = Tensor<f32, Rank>;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the second argument is a type.
#define IS(expression, ...) static_assert(std::is_same_v<decltype(expression), __VA_ARGS__>)

template <class T>
void unary_ops_keep_the_type(const T& x) {
  const auto all = std::array{
      abs(x),    sign(x),        sqrt(x),      rsqrt(x),      reciprocal(x),   exp(x),   expm1(x),
      log(x),    log1p(x),       round(x),     floor(x),      ceil(x),         trunc(x), sin(x),
      cos(x),    tan(x),         asin(x),      acos(x),       atan(x),         sinh(x),  cosh(x),
      tanh(x),   asinh(x),       acosh(x),     atanh(x),      erf(x),          relu(x),  elu(x),
      gelu(x),   gelu_tanh(x),   sigmoid(x),   silu(x),       softplus(x),     mish(x),  -x,
      square(x), hardsigmoid(x), hardswish(x), leaky_relu(x), clamp(x, 0, 6.0)};
  IS(all.front(), const T&);
}

[[maybe_unused]] void unary_ops() {
  unary_ops_keep_the_type(F<dyn, 3>{});
  unary_ops_keep_the_type(Tensor<bf16, 0>{});
}

[[maybe_unused]] void conversions(const F<2, 3>& x, const Any<2>& any, Rng& rng) {
  static_assert(std::is_convertible_v<F<2, 3>, F<dyn, 3>>);
  static_assert(std::is_convertible_v<F<2, 3>, Any<2>>);
  static_assert(std::is_convertible_v<F<dyn, dyn>, Any<2>>);
  static_assert(std::is_convertible_v<Any<2>, F<dyn, dyn>>);
  static_assert(!std::is_convertible_v<Any<2>, F<dyn, 3>>);
  static_assert(!std::is_convertible_v<Any<2>, Tensor<f16, 2>>);
  static_assert(!std::is_convertible_v<Any<2>, Any<3>>);
  static_assert(!std::is_constructible_v<bool, Tensor<boolean, 0>>);
  IS((as<dyn, 3>(any)), F<dyn, 3>);
  IS((as<dyn, dyn>(x)), Any<2>);
  IS(cast<s8>(x), Of<s8, 2, 3>);
  IS(quantize<u8>(x, 0.5, 3), Of<u8, 2, 3>);
  IS(dequantize(quantize<s8>(x, any), any, any), F<2, 3>);
  IS(require(x, true, ""), F<2, 3>);
  IS(carry(x.checked()), F<2, 3>);
  IS(scalar<s64>(3), Tensor<s64, 0>);
  IS(arange<s32>(4), Tensor<s32, 1>);
  IS(arange<f32>(0, 1, 0.25), Any<1>);
  IS(arange<s64>(1, 4), Tensor<s64, 1>);
  const auto [rows, columns] = x.shape();
  const std::vector<float> values(6);
  static_cast<void>(Any<2>::view(values, {rows, columns}));
  static_cast<void>(Any<2>::view(std::span{values}, {2U, 3L}));
  static_cast<void>(Any<2>::from(values, x.shape()));
  static_cast<void>(Tensor<boolean, 1>::from(std::vector<bool>{true}, {1}));
  static_cast<void>(Any<2>::uniform(rng, {2, 3}) + Any<1>::normal(rng, {3}));
  static_cast<void>(std::format("{} {} {}", x, x.shape(), Error{}));
}

[[maybe_unused]] void operators(const F<dyn, 3>& x, const F<4, 1, 1>& y, const Any<2>& any,
                                const Of<s32, 3>& i, const Of<boolean, 2, 1>& b) {
  IS(x + y, F<4, dyn, 3>);
  IS(y - x, F<4, dyn, 3>);
  IS(x * any, F<dyn, 3>);
  IS(any / any, Any<2>);
  IS(x % 2, F<dyn, 3>);
  IS(1 + x - 2.0 * x / 3.0F, F<dyn, 3>);
  IS(1 - 1 / x + 2 % x, F<dyn, 3>);
  IS(x == x, Of<boolean, dyn, 3>);
  IS(x == y, Of<boolean, 4, dyn, 3>);
  IS(any == x, Of<boolean, dyn, 3>);
  IS(x != any, Of<boolean, dyn, 3>);
  IS((x == 0) | (0 == x) | (x != 0.5) | (0.5 != x), Of<boolean, dyn, 3>);
  IS((x < y) & (x <= 1) & (x > any) & (x >= x), Of<boolean, 4, dyn, 3>);
  IS((1 < x) ^ (1 <= x) ^ (1 > x) ^ (1 >= x), Of<boolean, dyn, 3>);
  IS((~i & 1) | (2 ^ i) | (1 & i) | (1 | i), Of<s32, 3>);
  IS(!b, Of<boolean, 2, 1>);
  IS(b == true, Of<boolean, 2, 1>);
  IS(false | b, Of<boolean, 2, 1>);
  IS(maximum(0, x), F<dyn, 3>);
  IS(minimum(x, y), F<4, dyn, 3>);
  IS(pow(2, i), Of<s32, 3>);
  IS(floor_divide(i, 2), Of<s32, 3>);
  IS(atan2(x, y), F<4, dyn, 3>);
  IS(clamp(x, y, 1), F<4, dyn, 3>);
  IS(where(b, x, 0), F<2, 3>);
  IS(where(b, 0, i), Of<s32, 2, 3>);
  IS(isnan(x) | isinf(x) | isfinite(x), Of<boolean, dyn, 3>);
  IS(prelu(x, F<3>{}), F<dyn, 3>);
  const Buffer<F<3>> buffer;
  IS(buffer + x, F<dyn, 3>);
  IS(x + buffer, F<dyn, 3>);
  IS(2 * buffer, F<3>);
  IS(-relu(buffer), F<3>);
  F<dyn, 3> total = x;
  total += any;
  total -= 1;
  total *= buffer;
  total /= 2.0;
}

[[maybe_unused]] void shaping(const F<2, dyn, 6>& x, const Any<3>& any, const F<1, 4>& row) {
  IS(reshape(x, {-1, 6}), Any<2>);
  IS(reshape(x, row.shape()), Any<2>);
  IS(reshape(x, Shape<0>{}), Any<0>);
  IS(flatten(row), F<4>);
  IS(flatten<1>(x), F<2, dyn>);
  IS((transpose<2, 0, -2>(x)), F<6, 2, dyn>);
  IS((swap_axes<0, -1>(x)), F<6, dyn, 2>);
  IS(squeeze<0>(row), F<4>);
  IS(unsqueeze<-1>(row), F<1, 4, 1>);
  IS(unsqueeze<0>(any), Any<4>);
  IS(broadcast_to(row, {2, 3, 4}), F<dyn, dyn, 4>);
  IS(slice<0>(x, 0, 1), F<dyn, dyn, 6>);
  IS(select<1>(x, 0), F<2, 6>);
  IS(split<2>(x, {1, 5}), std::array<F<2, dyn, dyn>, 2>);
  IS((chunk<-1, 3>(x)), std::array<F<2, dyn, 2>, 3>);
  IS(concat<0>(x, x), F<4, dyn, 6>);
  IS(concat<-1>(x, any), F<2, dyn, dyn>);
  IS(concat<0>({x, x, x}), F<6, dyn, 6>);
  IS(concat<1>(std::vector{any}), Any<3>);
  IS(stack<-1>({row, row}), F<1, 4, 2>);
  IS(stack<0>(std::array{any, any}), Any<4>);
  IS(tile(row, {2, 2}), Any<2>);
  IS((flip<0, 2>(x)), F<2, dyn, 6>);
  IS(pad<-1>(x, 1, 1, {.mode = PadMode::reflect}), F<2, dyn, dyn>);
  IS(tril(triu(x, 1)), F<2, dyn, 6>);
}

[[maybe_unused]] void indexing(F<5, 6> x, const Of<s64, 2, 3>& ids, const Of<s32, 4>& narrow) {
  IS(take<0>(x, ids), F<2, 3, 6>);
  IS(take<-1>(x, narrow), F<5, 4>);
  IS(embedding(narrow, x), F<4, 6>);
  IS(gather<1>(x, ids), F<2, 3>);
  IS(scatter<0>(x, ids, x), F<5, 6>);
  IS(scatter_add<0>(x, ids, x), F<5, 6>);
  update_slice<0>(x, F<1, 6>{}, 2);
  update_slice<-1>(x, Any<2>{}, scalar<s64>(2));
}

[[maybe_unused]] void reductions(const F<2, dyn, 6>& x, const Any<3>& open, const Of<u8, 2, 3>& u) {
  IS(sum(x), Any<0>);
  IS(sum<1>(x), F<2, 6>);
  IS((sum<0, -1>(x, keep_dims)), F<1, dyn, 1>);
  IS(sum<0>(open, keep_dims), Any<3>);
  IS(sum<0>(u), Of<s64, 3>);
  IS(prod<0>(u), Of<s64, 3>);
  IS(cumsum<0>(u), Of<s64, 2, 3>);
  IS(max<0>(u) + min<0>(u), Of<u8, 3>);
  IS(any<0>(u) & all<0>(u), Of<boolean, 3>);
  IS(mean<1>(x) + variance<1>(x) + stddev<1>(x, {.correction = 0}), F<2, 6>);
  IS(l1_norm<1>(x) + l2_norm<1>(x) + logsumexp<1>(x), F<2, 6>);
  IS(argmax(x), Tensor<s64, 0>);
  IS(argmin<1>(x, keep_dims), Of<s64, 2, 1, 6>);
  IS(sort(x), Ranked<f32, 3, 2, dyn, 6>);
  IS(topk<0>(u, 1), Ranked<u8, 2, dyn, 3>);
  IS(softmax<-1>(x) + log_softmax<0>(x), F<2, dyn, 6>);
}

[[maybe_unused]] void products(const F<2, dyn, 6>& x, const F<6, 4>& w, const F<6>& v,
                               const std::optional<F<6>>& maybe) {
  IS(matmul(x, w), F<2, dyn, 4>);
  IS(matmul(x, v), F<2, dyn>);
  IS(matmul(v, w), F<4>);
  IS(matmul(v, v), Any<0>);
  IS(matmul(F<7, 1, 3, 6>{}, F<5, 6, 2>{}), F<7, 5, 3, 2>);
  IS(linear(x, F<4, 6>{}), F<2, dyn, 4>);
  IS(linear(matmul(x, w), w, maybe), F<2, dyn, 6>);
  IS(attention(F<1, 4, dyn, 8>{}, F<1, 2, 9, 8>{}, F<1, 2, 9, 5>{}), F<1, 4, dyn, 5>);
  IS(attention(x, x, x, {.mask = x > 0, .causal = true, .key_length = scalar<s64>(1)}),
     F<2, dyn, 6>);
  IS(layer_norm(x, v, maybe) + layer_norm(x) + rms_norm(x, v, {.eps = 0}), F<2, dyn, 6>);
  IS(group_norm(x, 2, v, std::nullopt) + batch_norm(x, v, v, maybe), F<2, dyn, 6>);
}

[[maybe_unused]] void spatial(const F<8, 6, 32, 32>& x, const F<4, 3, 3, 3>& w) {
  IS(conv(x, w, {.stride = {2, 1}, .groups = 2}), F<8, 4, dyn, dyn>);
  IS(conv(x, w, F<4>{}), F<8, 4, dyn, dyn>);
  IS(conv_transpose(x, F<6, 2, 3, 3>{}, {.stride = 2}), F<8, dyn, dyn, dyn>);
  IS(conv_transpose(x, F<6, 2, 3, 3>{}, F<2>{}), F<8, dyn, dyn, dyn>);
  IS(max_pool(x) + avg_pool(x, {.window = 3, .stride = 2}), F<8, 6, dyn, dyn>);
  IS(adaptive_max_pool(x, 1) + adaptive_avg_pool(x, {2, 3}), F<8, 6, dyn, dyn>);
  IS(interpolate(x, 64, {.mode = InterpolateMode::linear}), F<8, 6, dyn, dyn>);
}

[[maybe_unused]] void recurrent(const F<dyn, 4, 6>& x, const Any<2>& h,
                                const RecurrentWeights<f32>& weights, Rng& rng) {
  IS(lstm(x, {h, h}, weights), Unrolled<F<dyn, 4, dyn>, LstmState<f32, 2, 4, dyn>>);
  const Unrolled<Any<3>, LstmState<f32>> forgotten = lstm(x, {.h = h, .c = h}, weights);
  IS(gru(x, h, weights, {.reverse = true}), Unrolled<F<dyn, 4, dyn>, F<4, dyn>>);
  IS(augru(x, h, h, weights), Unrolled<F<dyn, 4, dyn>, F<4, dyn>>);
  const LstmState<f32, 3> state = nn::LSTM<f32>::init(rng, 6, 5)(x).state;
  static_cast<void>(nn::GRU<f32>::init(rng, 6, 5, {.layers = 2})(x, state.h));
  static_cast<void>(nn::AUGRU<f32>::init(rng, 6, 5)(x, h));
}

[[maybe_unused]] void layers(const F<dyn, 6>& x, const F<8, 6, 9, 9>& image, Rng& rng) {
  IS((nn::Linear<f32, 6, 4>::init(rng)(x)), F<dyn, 4>);
  IS(nn::Linear<f32>::init(rng, 6, 4)(x), Any<2>);
  IS((nn::Conv2d<f32, 6, 4>::init(rng, 6, 4, 3)(image)), F<8, 4, dyn, dyn>);
  IS((nn::ConvTranspose2d<f32, 6, 4>::init(rng, 6, 4, 3)(image)), F<8, 4, dyn, dyn>);
  IS(nn::Conv1d<f32>{}(Any<3>{}) + nn::ConvTranspose1d<f32>{}(Any<3>{}), Any<3>);
  IS(nn::Conv3d<f32>{}(Any<5>{}) + nn::ConvTranspose3d<f32>{}(Any<5>{}), Any<5>);
  IS((nn::BatchNorm1d<f32, 6>::init()(x)), F<dyn, 6>);
  IS(nn::BatchNorm2d<f32>::init(6)(image), F<8, 6, 9, 9>);
  IS(nn::BatchNorm3d<f32>{}(Any<5>{}), Any<5>);
  IS((nn::LayerNorm<f32, 6>::init()(x)), F<dyn, 6>);
  IS(nn::RMSNorm<f32>::init(6)(x), F<dyn, 6>);
  IS(nn::GroupNorm<f32>::init(2, 6)(image), F<8, 6, 9, 9>);
  IS((nn::Embedding<f32, 10, 4>::init(rng)(Of<s32, 3>{})), F<3, 4>);
}

struct Block {
  nn::LayerNorm<f32> norm;
  std::vector<nn::Conv2d<f32>> convs;
  nn::LSTM<f32> memory;
  Any<2> operator()(const Any<2>& x) const { return norm(x); }
  void step(Any<2>& state, const Any<2>& x) const { state += norm(x); }
};

[[maybe_unused]] void functions(const F<dyn, 6>& x, Any<2>& state) {
  IS(compile(Block{})(x), Result<Any<2>>);
  IS(compile(Block{})(x.checked()), Result<Any<2>>);
  IS(compile(Block{}, &Block::step)(state, x), Result<void>);
  const Compiled<Any<2>(Any<2>)> erased = compile(Block{});
  static_cast<void>(erased(x));
  Graph graph;
  const auto input = graph.input<f32, 2, dyn, 6>({1, 6});
  IS(graph.compile(inputs(input), sum<0>(input * graph.constant(x))),
     Result<Compiled<F<6>(F<dyn, 6>)>>);
  const CustomOp<F<dyn>(Any<2>)> first_column{
      "first_column", [](Shape<2> shape) { return Shape{shape[0]}; },
      [](Elements<f32, 1> out, Elements<const f32, 2> in) { out.values[0] = in.values[0]; }};
  IS(first_column(x), F<dyn>);
}
}  // namespace
