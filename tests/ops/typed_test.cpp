// Each public function reaches the op of its name with its arguments in their places. The ops
// themselves are tested through the untyped layer, where ranks can vary.
#include "reference/text.hpp"
// Last, because it imports.
#include "support/checks.hpp"

namespace {
using namespace checks;
using reference::Array;

template <class T>
Array array_of(const T& given) {
  if constexpr (std::is_same_v<T, std::nullopt_t>) {
    return reference::absent;
  } else if constexpr (std::is_arithmetic_v<T>) {
    return {std::is_integral_v<T> ? reference::Type::s32 : reference::Type::f32,
            {},
            {reference::Real(given)}};
  } else {
    using D = T::value_type;
    const auto shape = given.shape();
    const std::vector<double> elements = values(given);
    const auto type = std::is_same_v<D, f32>   ? reference::Type::f32
                      : std::is_same_v<D, u8>  ? reference::Type::u8
                      : std::is_same_v<D, s32> ? reference::Type::s32
                      : std::is_same_v<D, s64> ? reference::Type::s64
                                               : reference::Type::boolean;
    return {type, {shape.begin(), shape.end()}, {elements.begin(), elements.end()}};
  }
}

void compare(const std::string& call, const Array& actual, std::initializer_list<Array> inputs) {
  reference::Call parsed = reference::parse_call(call).call;
  parsed.inputs = inputs;
  INFO(call);
  CHECK(difference(actual, evaluate(parsed)) == "");
}

/// `actual` is what the reference gives for the op and options in `call`.
template <class T, class... Inputs>
void is(const T& actual, const char* call, const Inputs&... inputs) {
  compare(call, array_of(actual), {array_of(inputs)...});
}

template <int Rank>
Tensor<f32, Rank> draw(const Shape<Rank>& shape, double low = -2, double high = 2) {
  static Rng rng{1};
  return Tensor<f32, Rank>::uniform(rng, shape, low, high);
}

constexpr auto none = std::nullopt;
}  // namespace

TEST_CASE("typed elementwise functions") {
  const auto x = make<f32, 1>({-7, -2.5F, -0.75F, 0, 0.25F, 0.5F, 1.5F, 4, INFINITY, NAN}, {10});
#define SAME_NAME(name) is(name(x), #name, x);
  // clang-format off
  SAME_NAME(abs) SAME_NAME(sign) SAME_NAME(sqrt) SAME_NAME(rsqrt) SAME_NAME(reciprocal)
  SAME_NAME(exp) SAME_NAME(expm1) SAME_NAME(log) SAME_NAME(log1p) SAME_NAME(round) SAME_NAME(floor)
  SAME_NAME(ceil) SAME_NAME(trunc) SAME_NAME(sin) SAME_NAME(cos) SAME_NAME(tan) SAME_NAME(asin)
  SAME_NAME(acos) SAME_NAME(atan) SAME_NAME(sinh) SAME_NAME(cosh) SAME_NAME(tanh) SAME_NAME(asinh)
  SAME_NAME(acosh) SAME_NAME(atanh) SAME_NAME(erf) SAME_NAME(relu) SAME_NAME(gelu)
  SAME_NAME(gelu_tanh) SAME_NAME(sigmoid) SAME_NAME(silu) SAME_NAME(mish) SAME_NAME(hardsigmoid)
  SAME_NAME(hardswish) SAME_NAME(square) SAME_NAME(isnan) SAME_NAME(isinf) SAME_NAME(isfinite)
  is(leaky_relu(x), "leaky_relu alpha=0.01", x);
  // clang-format on
#undef SAME_NAME
  is(elu(x), "elu alpha=1", x);
  is(softplus(x, 2), "softplus alpha=2", x);
  is(clamp(x, -1, 1.5), "clamp", x, -1.0, 1.5);
  is(prelu(x, Tensor<f32, 1>::full({1}, 0.25)), "prelu", x, 0.25);
  is(cast<s32>(x), "cast type=6", x);
  is(quantize<u8>(x, 0.125, 9), "quantize type=5", x, 0.125, 9);
  is(dequantize(cast<u8>(x), 0.125, 9), "dequantize", cast<u8>(x), 0.125, 9);

  const auto y = draw<2>({2, 1});
  is(maximum(x, y), "maximum", x, y);
  is(minimum(1, x), "minimum", 1.0, x);
  is(pow(x, 3), "pow", x, 3.0);
  is(floor_divide(x, y), "floor_divide", x, y);
  is(atan2(x, y), "atan2", x, y);
  is(where(x > 0, y, 2), "where", x > 0, y, 2.0);
}

TEST_CASE("typed operators, with a number on either side") {
  const auto a = make<s32, 1>({-7, 3, 5}, {3}), b = make<s32, 1>({2, 3, -4}, {3});
  const auto column = make<s32, 2>({3, 5}, {2, 1});
  // NOLINTBEGIN(bugprone-macro-parentheses): the argument is an operator.
#define OPERATOR(symbol, name)          \
  is(a symbol b, name, a, b);           \
  is(a symbol column, name, a, column); \
  is(column symbol a, name, column, a); \
  is(a symbol 3, name, a, 3);           \
  is(3 symbol a, name, 3, a)
  // NOLINTEND(bugprone-macro-parentheses)
  OPERATOR(+, "add");
  OPERATOR(-, "subtract");
  OPERATOR(*, "multiply");
  OPERATOR(%, "remainder");
  OPERATOR(&, "bitwise_and");
  OPERATOR(|, "bitwise_or");
  OPERATOR(^, "bitwise_xor");
  OPERATOR(==, "equal");
  OPERATOR(!=, "not_equal");
  OPERATOR(<, "less");
  OPERATOR(<=, "less_equal");
  OPERATOR(>, "greater");
  OPERATOR(>=, "greater_equal");
#undef OPERATOR
  is(-a, "neg", a);
  is(~a, "bitwise_not", a);
  is(!(a > b), "less_equal", a, b);

  auto x = make<f32, 1>({2, 8}, {2});
  check_near(values(4 / x / x), {1, 0.0625}, 0);
  const auto copy = x;
  x += 1;
  x *= copy;
  x -= 2;
  x /= copy;
  check_near(values(x), {2, 8.75}, 0);
  check_near(values(copy), {2, 8}, 0);
}

TEST_CASE("an operator's error names the caller's line") {
  const auto a = Tensor<u8, 1>::ones({2}), b = Tensor<u8, 1>::ones({3});
  const auto matrix = Tensor<u8, 2>::ones({1, 3});
  const auto fails_here = [](const auto& result,
                             std::source_location here = std::source_location::current()) {
    const auto checked = result.checked();
    REQUIRE(!checked);
    CHECK(checked.error().where.line() == here.line());
  };
  auto total = a;
  fails_here(a + b);
  fails_here(300 - a);
  fails_here(a == b);
  fails_here(a != matrix);
  fails_here(matrix == a);
  fails_here(300 == a);
  fails_here(total *= b);
}

TEST_CASE("typed shaping and indexing") {
  const auto x = draw<3>({2, 3, 4}), y = draw<3>({2, 3, 4});
  is(reshape(x, {-1, 6}), "reshape shape=4,6", x);
  is(flatten<1>(x), "reshape shape=2,12", x);
  is(transpose<2, 0, 1>(x), "transpose axes=2,0,1", x);
  is(swap_axes<0, -1>(x), "transpose axes=2,1,0", x);
  is(unsqueeze<-2>(x), "reshape shape=2,3,1,4", x);
  is(squeeze<1>(slice<1>(x, 2, 3)), "select axis=1 index=2", x);
  is(broadcast_to(x, {2, 2, 3, 4}), "broadcast_to shape=2,2,3,4", x);
  is(slice<2>(x, 1, 9, 2), "slice axis=2 start=1 end=9 step=2", x);
  is(select<1>(x, -1), "select axis=1 index=2", x);
  is(split<2>(x, {1, 3})[1], "split axis=2 sizes=1,3 index=1", x);
  is(chunk<2, 2>(x)[1], "chunk axis=2 count=2 index=1", x);
  is(concat<1>(x, y), "concat axis=1", x, y);
  is(concat<-1>({x, y, x}), "concat axis=2", x, y, x);
  is(stack<-1>({x, y}), "stack axis=3", x, y);
  is(tile(x, {1, 2, 3}), "tile repeats=1,2,3", x);
  is(flip<0, 2>(x), "flip axes=0,2", x);
  is(pad<1, 2>(x, 1, 2, {.value = 5}), "pad axes=1,2 before=1 after=2 mode=0 value=5", x);
  is(tril(x, 1), "tril diagonal=1", x);
  is(triu(x), "triu diagonal=0", x);

  const auto indices = make<s32, 3>({2, 0, 1, 1}, {2, 2, 1});
  const auto table = draw<2>({3, 2});
  is(take<1>(table, indices % 2), "take axis=1", table, indices % 2);
  is(embedding(indices, table), "take axis=0", table, indices);
  is(gather<1>(x, indices), "gather axis=1", x, indices);
  is(scatter<1>(x, indices, y), "scatter axis=1", x, indices, y);
  is(scatter_add<1>(x, indices, y), "scatter_add axis=1", x, indices, y);
  auto target = x;
  is(update_slice<2>(target, slice<2>(y, 0, 2), 1), "update_slice axis=2", x, slice<2>(y, 0, 2), 1);
}

TEST_CASE("typed reductions and norms") {
  const auto x = draw<3>({2, 4, 3});
  const auto w = draw<1>({3}), b = draw<1>({3}), scale = draw<1>({4}), shift = draw<1>({4}),
             spread = draw<1>({4}, 0.5);
  is(sum(x), "sum axes= keep=0", x);
  is(sum<0, -1>(x, keep_dims), "sum axes=0,2 keep=1", x);
  is(prod<1>(x), "prod axes=1 keep=0", x);
  is(mean<1>(x), "mean axes=1 keep=0", x);
  is(max<1>(x), "max axes=1 keep=0", x);
  is(min<1>(x), "min axes=1 keep=0", x);
  is(any<0>(x > 0), "any axes=0 keep=0", x > 0);
  is(all<0>(x > 0), "all axes=0 keep=0", x > 0);
  is(variance<1>(x), "variance axes=1 keep=0 correction=1", x);
  is(stddev<1>(x, keep_dims, {.correction = 0}), "stddev axes=1 keep=1 correction=0", x);
  is(l1_norm<1>(x), "l1_norm axes=1 keep=0", x);
  is(l2_norm<1>(x), "l2_norm axes=1 keep=0", x);
  is(logsumexp<1>(x), "logsumexp axes=1 keep=0", x);
  is(argmax(x), "argmax axes= keep=0", x);
  is(argmin<1>(x), "argmin axes=1 keep=0", x);
  is(cumsum<1>(x), "cumsum axis=1", x);
  is(sort(x).indices, "argsort axis=2 count=3 descending=0", x);
  is(sort<1>(x, {.descending = true}).indices, "argsort axis=1 count=4 descending=1", x);
  const auto [best, places] = topk<1>(x, 2);
  is(places, "argsort axis=1 count=2 descending=1", x);
  is(best, "gather axis=1", x, places);
  is(topk(x, 1, {.largest = false}).values, "min axes=2 keep=1", x);
  is(softmax<1>(x), "softmax axis=1", x);
  is(log_softmax<0>(x), "log_softmax axis=0", x);
  is(layer_norm(x, w, b, {.eps = 0.5}), "layer_norm eps=0.5", x, w, b);
  is(rms_norm(x, w), "rms_norm eps=0.00001", x, w);
  is(group_norm(x, 2, none, shift), "group_norm groups=2 eps=0.00001", x, none, shift);
  is(batch_norm(x, shift, spread, scale), "batch_norm eps=0.00001", x, scale, none, shift, spread);
}

TEST_CASE("typed products and spatial ops") {
  const auto x = draw<3>({2, 4, 6}), k = draw<3>({1, 5, 6}), v = draw<3>({1, 5, 3}),
             filters = draw<3>({4, 2, 3});
  const auto weight = draw<2>({4, 6}), mask = draw<2>({4, 5});
  const auto bias = draw<1>({4});
  is(matmul(bias, x), "matmul", bias, x);
  is(linear(x, weight, bias), "linear", x, weight, bias);
  is(attention(x, k, v), "attention causal=0", x, k, v, none, none);
  is(attention(x, k, v, {.mask = mask, .causal = true, .scale = 2, .key_length = scalar<s64>(4)}),
     "attention causal=1 scale=2", x, k, v, mask, 4);

  is(conv(x, filters, bias, {.stride = 2, .padding = 1, .groups = 2}),
     "conv stride=2 dilation=1 padding=1 padding_end=1 groups=2", x, filters, bias);
  is(conv_transpose(x, filters, {.padding_end = 1, .dilation = 2}),
     "conv_transpose stride=1 dilation=2 padding=0 padding_end=1 output_padding=0 groups=1", x,
     filters, none);
  is(max_pool(x), "max_pool window=2 stride=2 dilation=1 padding=0 padding_end=0 ceil_mode=0", x);
  is(avg_pool(x, {.window = 3, .padding = 1}),
     "avg_pool window=3 stride=3 dilation=1 padding=1 padding_end=1 ceil_mode=0 "
     "count_include_pad=1",
     x);
  is(adaptive_max_pool(x, 4), "adaptive_max_pool size=4", x);
  is(adaptive_avg_pool(x, 4), "adaptive_avg_pool size=4", x);
  is(interpolate(x, 9), "interpolate_nearest size=9 exact=0", x);
  is(interpolate(x, 9, {.mode = InterpolateMode::linear}),
     "interpolate_linear size=9 align_corners=0", x);
}
