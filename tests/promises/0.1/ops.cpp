// Tensors, errors, rules and ops, as version 0.1 has them.
#include <array>
#include <format>
#include <iterator>
#include <numbers>
#include <optional>
#include <span>
#include <system_error>

#include "expect.hpp"
using namespace onednnl;

namespace {
using Vector = Tensor<f32, 1>;
using Matrix = Tensor<f32, 2>;
using Signal = Tensor<f32, 3>;
using Fixed = Tensor<f32, 2, 2, 3>;

static_assert(dtype<f16> && floating<bf16> && numeric<s8> && bitwise<u8> && index_dtype<s32>);
static_assert(quantized_dtype<s8> && same_dtype<boolean, bool> && same_dtype<Extent, s64>);
static_assert(rank_in_range<max_rank> && rank_in_range<2, 1, 3> && same_rank<2, Fixed::rank>);
static_assert(one_per_axis<2, 2> && extents_fit_rank<2, dyn, 3> && axis_in_range<2, -2, 1>);
static_assert(axes_distinct<2, 0, 1> && extents_match<3, dyn> && !inner_extents_match<3, 4>);
static_assert(any_tensor<Fixed> && tensor_or_number<int> && optional_tensor<std::nullopt_t>);
static_assert(broadcastable<Fixed, Vector> && shapes_match<Fixed, Matrix>);
static_assert(extents_known<Fixed, Matrix> && combinable<Fixed, int> && vector_of<Vector, f32, 3>);
static_assert(outlives_the_view<std::span<f32>> && other_extents_match<0, Fixed, Matrix>);
static_assert(axes_in_order<3, 0, -1> && extent_divisible<6, 2> && at_most_one_axis<1>);
static_assert(batches_broadcast<Fixed, Matrix> && attention_extents_match<Fixed, Fixed, Fixed>);
static_assert(channels_match<4, 2> && same_dtype<Fixed::value_type, f32>);
static_assert(Fixed::static_extents[1] == 3 && Spatial{2, 1}.size() == 2 && Spatial{2}[1] == 2);
static_assert(bf16{1.0F}.bits == 0x3f80 && f16{1.0F}.bits == 0x3c00);

void tensors(const Matrix& x) {
  const auto [rows, columns] = x.shape();
  expect(rows == 2 && columns == 3 && x.shape().get<1>() == 3 && x.shape()[-1] == 3);
  expect(x.size() == 6 && std::ranges::distance(x.shape()) == 2 && x.shape() == Shape{2, 3});
  expect(std::format("{} {}", x, x.shape()) == "f32[2,3] [[1, 2, 3], [4, 5, 6]] [2,3]");
  std::array<f32, 6> copy{};
  ok(x.copy_to(copy));
  Vector v = ok(Vector::view(copy, {6}));
  ok(v.write([](std::span<f32> all) { all[0] = 9; }));
  is(v - ok(Vector::from(copy, {6})), {8, 0, 0, 0, 0, 0});
  is(ok(Tensor<boolean, 1>::from(std::vector{true, false}, {2})), {1, 0});
  is(Vector::zeros({1}) + Vector::ones({1}) + Vector::full({1}, 2) + scalar<f32>(4), {7});
  is(arange<s64>(2) + arange<s64>(4, 8, 2), {4, 7});
  Rng rng{1};
  is(mean(Vector::uniform(rng, {10000}, 1, 3)), {2}, 0.1);
  is(mean(Vector::normal(rng, {10000}, 5, 0.5)), {5}, 0.1);
  expect(ok(sum(Fixed{as<2, 3>(x)}).item()) == 21);
}

void errors(const Matrix& x) {
  const Error error = require(x, false, "mine").checked().error();
  expect(error.code == Errc::requirement_failed && error.where.line() == __LINE__ - 1);
  expect(error.text().ends_with(error.message) && std::format("{}", error) == error.text());
  const Result<Matrix> failed = Failure{Error{Errc::io_error, "lost"}};
  expect(relu(carry(failed)).checked().error().message == "lost");
  int number = 0;
  for (const Errc code : {Errc::invalid_arguments, Errc::out_of_memory,
                          Errc::unimplemented,     Errc::invalid_data_type,
                          Errc::invalid_graph,     Errc::invalid_graph_op,
                          Errc::invalid_shape,     Errc::runtime_error,
                          Errc::last_impl_reached, Errc::not_required,
                          Errc::unknown,           Errc::invalid_layout,
                          Errc::null_pointer,      Errc::invalid_query_result,
                          Errc::uninitialised,     Errc::out_of_range,
                          Errc::not_finite,        Errc::requirement_failed,
                          Errc::io_error,          Errc::invalid_file,
                          Errc::key_mismatch})
    expect(std::error_code{code} == make_error_code(code) && static_cast<int>(code) == ++number);
}

void elementwise() {
  const double a = 0.6, logistic = 1 / (1 + std::exp(-a)), soft = std::log1p(std::exp(a));
  const Vector x = Vector::full({1}, a);
  is(concat<0>({abs(-x), sign(x), sqrt(x), rsqrt(x), reciprocal(x), square(x)}),
     {a, 1, std::sqrt(a), 1 / std::sqrt(a), 1 / a, a * a});
  is(concat<0>({exp(x), expm1(x), log(x), log1p(x), erf(x)}),
     {std::exp(a), std::expm1(a), std::log(a), std::log1p(a), std::erf(a)});
  is(concat<0>({round(x), floor(x), ceil(x), trunc(-x)}), {1, 0, 1, 0});
  is(concat<0>({sin(x), cos(x), tan(x), asin(x), acos(x), atan(x), atan2(x, 2)}),
     {std::sin(a), std::cos(a), std::tan(a), std::asin(a), std::acos(a), std::atan(a),
      std::atan2(a, 2)});
  is(concat<0>({sinh(x), cosh(x), tanh(x), asinh(x), acosh(x + 1), atanh(x)}),
     {std::sinh(a), std::cosh(a), std::tanh(a), std::asinh(a), std::acosh(a + 1), std::atanh(a)});
  is(concat<0>({relu(-x), leaky_relu(-x, 0.5), prelu(-x, x), elu(-x, 2), clamp(x, 0, 0.5)}),
     {0, -a / 2, -a * a, 2 * std::expm1(-a), 0.5});
  is(concat<0>({sigmoid(x), silu(x), softplus(x, 1), mish(x), hardsigmoid(x), hardswish(x)}),
     {logistic, a * logistic, soft, a * std::tanh(soft), 0.6, a * 0.6});
  is(concat<0>(gelu(x), gelu_tanh(x)), Numbers(2, a * std::erfc(-a * std::sqrt(0.5)) / 2), 1e-3);
  is(concat<0>({maximum(x, 1), minimum(0, x), pow(x, 3), floor_divide(2, x), where(x > 1, x, 7)}),
     {1, 0, a * a * a, 3, 7});
  is(concat<0>({isnan(log(-x)), isinf(x / 0), isfinite(x), x < 1, x <= x, x >= 0, x == x, x != 1}),
     Numbers(8, 1));
  is(dequantize(quantize<u8>(x, 0.25, 3), 0.25, 3), {0.5});
  is(cast<f32>(cast<f16>(cast<bf16>(x))), {a}, 0.01);
  const auto n = scalar<s32>(6);
  is(stack<0>({n % 4, n & 3, n | 1, n ^ 2, ~n, 1 - n * 2}), {2, 2, 7, 4, -7, -11});
  is(!(n > 6), {1});
  Vector y = x;
  (((y += 1) -= x) *= 6) /= 4;
  is(y, {1.5});
}

void shapes(const Matrix& x) {
  has_shape(reshape(reshape(x, {-1}), Shape{3, 2}), {3, 2});
  has_shape(squeeze<0>(unsqueeze<0>(flatten<0, 1>(x))), {6});
  has_shape(broadcast_to(broadcast_to(x, {1, 2, 3}), Shape{4, 2, 3}), {4, 2, 3});
  has_shape(tile(x, {2, 1}), {4, 3});
  has_shape(concat<1>(std::vector{x, x}), {2, 6});
  has_shape(stack<2>(std::vector{x, x}), {2, 3, 2});
  is(transpose<1, 0>(x) + swap_axes<0, 1>(x), {2, 8, 4, 10, 6, 12});
  is(slice<1>(x, 0, 3, 2), {1, 3, 4, 6});
  is(split<1>(x, {1, 2})[0] + chunk<1, 3>(x)[2], {4, 10});
  is(flip<1>(tril(x, 1)) + triu(x), {1, 4, 4, 6, 10, 10});
  const Vector row = select<0>(x, 0);
  is(pad<0>(row, 1, 0, PadOptions{.mode = PadMode::constant, .value = 7}), {7, 1, 2, 3});
  for (const auto& [mode, first] :
       {std::pair{PadMode::reflect, 2.0}, {PadMode::replicate, 1.0}, {PadMode::circular, 3.0}})
    is(pad<0>(row, 1, 0, {mode}), {first, 1, 2, 3});
  const auto one = Tensor<s64, 1>::ones({1});
  is(take<0>(x, one) + embedding(one, x), {8, 10, 12});
  is(gather<0>(row, one), {2});
  is(scatter<0>(row, one, row * 9) + scatter_add<0>(row, one, row * 9), {2, 20, 6});
  Vector target = row;
  is(update_slice<0>(target, Vector::zeros({1}), 2), {1, 2, 0});
}

void reductions(const Matrix& x) {
  is(stack<0>({sum(x), prod(x), mean(x), max(x), min(x), variance(x), l1_norm(x), l2_norm(x)}),
     {21, 720, 3.5, 6, 1, 3.5, 21, std::sqrt(91)});
  has_shape(sum<1>(x, keep_dims) + variance<1>(x, keep_dims), {2, 1});
  is(stddev<0>(x, VarianceOptions{.correction = 0}), {1.5, 1.5, 1.5});
  is(logsumexp(x * 0), {std::log(6)});
  is(any<1>(x > 5) ^ all<1>(x > 0), {1, 0});
  is(argmax<1>(x) - argmin<1>(x), {2, 2});
  is(cumsum<0>(x), {1, 2, 3, 5, 7, 9});
  const Ranked<f32, 2> sorted = sort<1>(x, SortOptions{.descending = true});
  is(sorted.values, {3, 2, 1, 6, 5, 4});
  is(topk<1>(x, 1, TopkOptions{.largest = false}).indices, {0, 0});
}

void products(const Matrix& x) {
  const Vector ones = Vector::ones({3}), two = Vector::ones({2});
  is(matmul(x, ones), {6, 15});
  is(linear(ones, x, two), {7, 16});
  is(softmax<0>(x * 0) + exp(log_softmax<0>(x * 0)), Numbers(6, 1));
  const double z = std::sqrt(1.5);
  is(layer_norm(x, ones, std::nullopt, NormOptions{.eps = 0}), {-z, 0, z, -z, 0, z});
  is(group_norm(x, 1, ones, ones, {0}), {1 - z, 1, 1 + z, 1 - z, 1, 1 + z});
  is(rms_norm(ones * 3, ones, {0}), {1, 1, 1});
  is(batch_norm(x, ones, ones * 4, ones, ones, {0}), {1, 1.5, 2, 2.5, 3, 3.5});
  const AttentionOptions options{.mask = Tensor<boolean, 2>::ones({2, 2}),
                                 .causal = true,
                                 .scale = 0,
                                 .key_length = scalar<s64>(2)};
  is(attention(x, x, x, options), {1, 2, 3, 2.5, 3.5, 4.5});
  has_shape(merge_heads(split_heads(x, 3)), {2, 3});
  is(rotary(unsqueeze<0>(two), rotary_frequencies(2, 100), 1),
     {std::cos(1) - std::sin(1), std::cos(1) + std::sin(1)});
}

void spatial() {
  const Signal x = reshape(arange<f32>(1, 5), {1, 1, 4}), weight = Signal::ones({1, 1, 2});
  const Vector bias = Vector::ones({1});
  is(conv(x, weight), {3, 5, 7});
  is(conv(x, weight, bias,
          ConvOptions{.stride = 2, .padding = 1, .padding_end = 0, .dilation = 1, .groups = 1}),
     {2, 6});
  is(conv_transpose(x, weight), {1, 3, 5, 7, 4});
  is(conv_transpose(x, weight, bias,
                    ConvTransposeOptions{.stride = 2,
                                         .padding = 3,
                                         .padding_end = 3,
                                         .output_padding = 1,
                                         .dilation = 1,
                                         .groups = 1}),
     {3, 4, 4});
  const PoolOptions pool{.window = 2,
                         .stride = 2,
                         .padding = 1,
                         .padding_end = 0,
                         .dilation = 1,
                         .ceil_mode = true,
                         .count_include_pad = false};
  is(max_pool(x, pool) - avg_pool(x, pool), {0, 0.5, 0});
  is(adaptive_max_pool(x, 1) + adaptive_avg_pool(x, 1), {6.5});
  is(interpolate(x, 2, {InterpolateMode::nearest}), {1, 3});
  is(interpolate(x, 2, {InterpolateMode::nearest_exact}), {2, 4});
  is(interpolate(x, 2, InterpolateOptions{.mode = InterpolateMode::linear, .align_corners = true}),
     {1, 4});
}

// With weights of zero, every gate is a half and every candidate is zero.
void recurrent() {
  const auto weights = [](int gates) {
    return RecurrentWeights<f32>{.weight_ih = Matrix::zeros({gates, 1}),
                                 .weight_hh = Matrix::zeros({gates, 1}),
                                 .bias_ih = Vector::zeros({gates}),
                                 .bias_hh = Vector::zeros({gates})};
  };
  const Signal x = Signal::ones({2, 1, 1});
  const Matrix h = Matrix::ones({1, 1});
  const Unrolled<Signal, LstmState<f32>> all = lstm(x, {.h = h, .c = h}, weights(4));
  is(all.state.c, {0.25});
  is(gru(x, h, weights(3), RecurrentOptions{.reverse = true}).output, {0.25, 0.5});
  is(augru(x, Matrix::full({2, 1}, 0.5), h, weights(3)).state, {0.0625});
}

void losses(const Matrix& x) {
  const CrossEntropyOptions options{.ignore_index = 0, .label_smoothing = 0.1};
  is(cross_entropy(x * 0, arange<s64>(2), options), {std::log(3)});
  is(binary_cross_entropy_with_logits<Reduction::mean>(x * 0, x / 6), {std::numbers::ln2});
  is(mse_loss<Reduction::sum>(x, x + 2), {24});
  is(l1_loss<Reduction::none>(x, x + 2), Numbers(6, 2));
  is(huber_loss(x, x + 2, 0.5), {0.875});
}

void custom() {
  const auto twice = CustomOp<Vector(Vector)>{
      "twice", [](Shape<1> in) { return in; },
      [](Elements<f32, 1> out, Elements<const f32, 1> in) {
        for (Extent i = 0; i < in.shape[0]; ++i) out.values[i] = 2 * in.values[i];
      }}.with_gradient([](const Vector& up, const Vector&, const Vector&) { return 2 * up; });
  const auto total = [&](const Vector& x) { return sum(twice(x) + stop_gradient(x)); };
  const ValueAndGrad<Tensor<f32, 0>, Vector> both = value_and_grad(total)(Vector::ones({1}));
  is(both.value + both.gradient, {5});
}
}  // namespace

int main() {
  const Matrix x = ok(Matrix::from({1, 2, 3, 4, 5, 6}, {2, 3}));
  for (const auto part : {tensors, errors, shapes, reductions, products, losses}) part(x);
  for (const auto part : {elementwise, spatial, recurrent, custom}) part();
}
