// Code that must not compile. `-DCASE=n` turns on one case, and the comment beside its number is
// the rule that the compiler must name, and any words that it must say. Without the macro the file
// compiles.
#if CASE == 9 || CASE == 10  // A header triples the time that g++ takes.
#include <vector>
#endif

import onednnl;
#if CASE == 82
import onednnl.text;
#endif
using namespace onednnl;

struct HoldsPointer {
  Tensor<f32, 1> weight;
  const float* other;
};

// NOLINTBEGIN(misc-unused-parameters): the cases use them.
#pragma GCC diagnostic ignored "-Wunused-parameter"
void misuse(const Tensor<f32, 2>& x, const Tensor<f32, 2, 4, 6>& sized, const Tensor<f32, 4>& image,
            const Tensor<f32, 1, 5>& five, const Tensor<f32, 0>& one, const Tensor<bf16, 2>& half,
            const Tensor<s32, 2>& ints, const Tensor<boolean, 2>& flags, Rng& rng) {
#if CASE == 1  // dtype
  Tensor<long double, 2> y;
#elif CASE == 2   // rank_in_range
  Tensor<f32, 13> y;
#elif CASE == 3   // extents_fit_rank
  Tensor<f32, 3, 4, 6> y;
#elif CASE == 4   // same_dtype
  Tensor<f32, 2> y = half;
#elif CASE == 5   // same_rank
  Tensor<f32, 3> y = x;
#elif CASE == 6   // extents_known: `as`
  Tensor<f32, 2, dyn, 6> y = x;
#elif CASE == 7   // shapes_match
  auto y = as<dyn, 7>(sized);
#elif CASE == 8   // one_per_axis
  auto y = as<6>(x);
#elif CASE == 9   // outlives_the_view
  auto y = Tensor<f32, 1>::view(std::vector<float>(4), {4});
#elif CASE == 10  // same_dtype
  const std::vector<double> values(4);
  auto y = Tensor<f32, 1>::view(values, {4});
#elif CASE == 11  // same_dtype
  auto y = Tensor<s32, 1>::full({4}, 0.5);
#elif CASE == 12  // floating
  auto y = Tensor<s32, 1>::normal(rng, {4});
#elif CASE == 13  // same_dtype
  auto y = x + half;
#elif CASE == 14  // same_dtype
  auto y = x == ints;
#elif CASE == 15  // same_dtype
  auto y = x != half;
#elif CASE == 16  // same_dtype
  auto y = x < ints;
#elif CASE == 17  // same_dtype
  auto y = ints * 0.5;
#elif CASE == 18  // same_dtype
  auto y = 0.5 * ints;
#elif CASE == 19  // same_dtype
  auto y = 0.5 == ints;
#elif CASE == 20  // same_dtype
  auto y = x;
  y += half;
#elif CASE == 21  // broadcastable
  auto y = sized - five;
#elif CASE == 22  // floating
  auto y = ints / ints;
#elif CASE == 23  // floating
  auto y = 1 / ints;
#elif CASE == 24  // numeric
  auto y = flags + flags;
#elif CASE == 25  // numeric
  auto y = -flags;
#elif CASE == 26  // bitwise
  auto y = x & x;
#elif CASE == 27  // same_dtype
  auto y = !x;
#elif CASE == 28  // floating
  auto y = gelu(ints);
#elif CASE == 29  // floating
  auto y = exp(ints);
#elif CASE == 30  // same_dtype
  auto y = maximum(x, half);
#elif CASE == 31  // same_dtype
  auto y = where(x, x, 0);
#elif CASE == 32  // broadcastable
  auto y = where(flags, sized, five);
#elif CASE == 33  // dtype
  auto y = cast<long double>(x);
#elif CASE == 34  // quantized_dtype
  auto y = quantize<s32>(x, 0.5);
#elif CASE == 35  // axis_in_range
  auto y = sum<2>(x);
#elif CASE == 36  // axis_in_range
  auto y = softmax<-3>(x);
#elif CASE == 37  // axes_distinct
  auto y = mean<1, -1>(x);
#elif CASE == 38  // floating
  auto y = mean(ints);
#elif CASE == 39  // at_most_one_axis
  auto y = argmax<0, 1>(x);
#elif CASE == 40  // one_per_axis
  auto y = transpose<1, 0>(image);
#elif CASE == 41  // axes_distinct
  auto y = transpose<0, 0>(x);
#elif CASE == 42  // axes_in_order
  auto y = flatten<2, 1>(image);
#elif CASE == 43  // extents_match
  auto y = squeeze<0>(sized);
#elif CASE == 44  // extent_divisible
  auto y = chunk<1, 4>(sized);
#elif CASE == 45  // other_extents_match
  auto y = concat<0>(sized, swap_axes<0, 1>(sized));
#elif CASE == 46  // same_rank
  auto y = concat<0>(x, image);
#elif CASE == 47  // axis_in_range
  auto y = stack<3>({x, x});
#elif CASE == 48  // rank_in_range
  auto y = broadcast_to(image, {2, 2});
#elif CASE == 49  // rank_in_range
  auto y = tril(five);
#elif CASE == 50  // index_dtype
  auto y = take<0>(x, x);
#elif CASE == 51  // same_rank
  auto y = gather<0>(image, ints);
#elif CASE == 52  // same_dtype
  auto y = x;
  update_slice<0>(y, half, 0);
#elif CASE == 53  // inner_extents_match
  auto y = matmul(sized, sized);
#elif CASE == 54  // same_dtype
  auto y = matmul(x, half);
#elif CASE == 55  // rank_in_range
  auto y = matmul(x, one);
#elif CASE == 56  // batches_broadcast
  auto y = matmul(Tensor<f32, 3, 2, 1, 1>{}, Tensor<f32, 3, 3, 1, 1>{});
#elif CASE == 57  // extents_match
  auto y = linear(sized, sized, five);
#elif CASE == 58  // attention_extents_match
  auto y = attention(sized, swap_axes<0, 1>(sized), x);
#elif CASE == 59  // extents_match
  auto y = layer_norm(sized, five);
#elif CASE == 60  // rank_in_range
  auto y = conv(x, x);
#elif CASE == 61  // channels_match
  auto y = conv(as<1, 3, 8, 8>(image), as<4, 2, 3, 3>(image));
#elif CASE == 62  // rank_in_range
  auto y = max_pool(x);
#elif CASE == 63  // rank_in_range
  auto y = gru(x, x, RecurrentWeights<f32>{});
#elif CASE == 64  // inner_extents_match
  auto y = nn::Linear<f32, 5, 2>{}(sized);
#elif CASE == 65  // same_dtype
  auto y = nn::Linear<f32>{}(half);
#elif CASE == 66  // floating
  nn::Linear<s32> layer;
#elif CASE == 67  // same_rank
  auto y = nn::Conv2d<f32>{}(x);
#elif CASE == 68  // rank_in_range
  auto y = nn::BatchNorm2d<f32>{}(x);
#elif CASE == 69  // extents_match
  auto y = nn::LayerNorm<f32, 5>{}(sized);
#elif CASE == 70  // index_dtype
  auto y = nn::Embedding<f32>{}(x);
#elif CASE == 71  // callable_with
  auto y = compile(nn::Linear<f32>{})(half);
#elif CASE == 72  // callable_with
  auto y = compile([](Tensor<f32, 2>& state) { state += 1; })(x);
#elif CASE == 73  // model_field
  auto y = compile([](const HoldsPointer& model) { return model.weight; })(HoldsPointer{});
#elif CASE == 74  // fits_into
  auto y = five;
  y *= x;
#elif CASE == 75  // scalar_loss
  auto y = grad([](const Tensor<f32, 2>& m) { return m * m; })(x);
#elif CASE == 76  // shapes_match
  auto y = mse_loss(x, five);
#elif CASE == 77  // index_dtype
  auto y = cross_entropy(x, five);
#elif CASE == 78  // same_dtype
  auto y = Bindings{}.set(*Graph{}.logical_tensor(x), half);
#elif CASE == 79  // same_rank
  auto y = Bindings{}.set(*Graph{}.logical_tensor(x), image);
#elif CASE == 80  // equation_fits
  auto y = einsum<"ij,j->i">(sized, five);
#elif CASE == 81  // cache_dtype
  auto y = nn::KeyValueCache<f64>{}.attend(image, image, image, nn::Positions{});
#elif CASE == 82  // causal_lm
  auto y = text::Generator::create(HoldsPointer{});
#elif CASE == 83  // extents_known: 6 `as`
  [](const Tensor<f32, 2, dyn, 6>& /*wanted*/) {}(x);
#elif CASE == 84  // pass_the_sizes_that_the_type_does_not_state
  auto y = nn::Linear<f32, named("in"), 4>::init(rng);
#elif CASE == 85  // a_name_has_at_most_13_lower_case_or_9_mixed_characters
  Tensor<f32, 1, named("sequence_length")> y;
#else
  auto y = nn::Linear<f32, 6, 2>::init(rng)(sized) + sum(x);
#endif
}
// NOLINTEND(misc-unused-parameters)
