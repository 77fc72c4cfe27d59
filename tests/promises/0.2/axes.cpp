// Named axes.
#include "../0.1/expect.hpp"
using namespace onednnl;

namespace {
constexpr Extent batch = named("batch"), token = named("token"), key = named("key"),
                 head = named("head");
using Sequence = Tensor<f32, 3, batch, token, 2>;
using Keys = Tensor<f32, 3, batch, key, 2>;

static_assert(has_axes<Sequence, token, -1> && !has_axes<Sequence, key>);
static_assert(axis_name_fits<Sequence, 1, token> && !axis_name_fits<Sequence, 1, 2>);
static_assert(batch_axis_at<Sequence, 0> && !batch_axis_at<Sequence, 1, 2>);
static_assert(parts_fill_axis<6, 2, head> && !parts_fill_axis<6, 4, head>);
static_assert(other_names_match<token, Sequence, Keys> && !other_names_match<0, Sequence, Keys>);
static_assert(axes_adjacent<Sequence, token, 2> && !parts_fill_axis<named("pair", 2, key), key, 2>);
static_assert(heads_before_length<Sequence> && !heads_before_length<Tensor<f32, 2, head, 2>>);
static_assert(labels_match<Sequence, Tensor<s64, 2, batch, 2>>);
static_assert(!state_matches<Sequence, Tensor<f32, 2, batch, 4>>);
static_assert(!broadcastable<Sequence, Keys> && !std::is_convertible_v<Tensor<f32, 3>, Sequence>);
}  // namespace

int main() {
  const Sequence x = as<batch, token, 2>(reshape(arange<f32>(8), {1, 4, 2}));
  expect(extent_of<token>(x) == 4);
  is(mean<token>(x), {3, 4});
  is(sum<head>(unflatten<token, head, 2>(x)), {4, 6, 8, 10});
  is(roll<key>(join_axes<key, token, 2>(x), 1), {7, 0, 1, 2, 3, 4, 5, 6});
  is(merge_heads<2>(split_heads<2>(x)) - merge_heads(split_heads<head, dyn>(x, 2)), Numbers(8, 0));

  // With equal scores, attention gives the mean of the values that it sees.
  const Keys keys = rename_axis<token, key>(x);
  const AttentionOptionsFor<batch, token, key> options{.mask = as<key>(arange<s64>(4)) < 2};
  is(select<token>(attention(x * 0, keys, keys, options), 0), {1, 2});

  Rng rng{1};
  const Sequence y = nn::MultiHeadAttention<f32, 2>::init(rng, 2, 1)(x, keys);
  const Tensor<f32, 3, batch, token, 5> z =
      nn::GRU<f32, 2, 5, nn::SequenceLayout::batch_first>::init(rng, 2, 5)(y).output;
  has_shape(z, {1, 4, 5});
}
