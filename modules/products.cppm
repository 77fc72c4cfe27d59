// Matrix products and attention.
module;
#include <optional>
export module onednnl:products;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :error;
import :tensor;

namespace onednnl::detail {
/// A mask of any rank and dtype, or none.
class Mask {
 public:
  Mask() = default;
  template <class D, int R, Extent... E>
    requires(floating<D> || same_dtype<D, boolean>)
  Mask(const Tensor<D, R, E...>& mask) : value_(Access::value(mask)) {}
  template <class T>
  Mask(const std::optional<T>& mask) : Mask(mask ? Mask{*mask} : Mask{}) {}

  const Value* get() const { return value_ ? &*value_ : nullptr; }

 private:
  std::optional<Value> value_;
};
}  // namespace onednnl::detail

export namespace onednnl {
/// The axes before the last two of a matrix product broadcast.
template <class A, class B>
concept batches_broadcast =
    bool(detail::rules::matmul(A::static_extents.with(-1, dyn), B::static_extents));
/// Queries, keys and values have extents that fit each other.
template <class Q, class K, class V>
concept attention_extents_match =
    bool(detail::rules::attention(Q::static_extents, K::static_extents, V::static_extents));

/// As in PyTorch: leading axes broadcast, and a vector counts as a row on the left, a column on
/// the right. Integer products are exact, and wrap around as their dtype does.
template <numeric A, int R, Extent... E, class B, int S, Extent... F>
  requires same_dtype<A, B> && rank_in_range<R, 1> && rank_in_range<S, 1> &&
           inner_extents_match<detail::extent<-1, R, E...>,
                               detail::extent<S == 1 ? 0 : -2, S, F...>> &&
           batches_broadcast<Tensor<A, R, E...>, Tensor<B, S, F...>>
auto matmul(const Tensor<A, R, E...>& a, const Tensor<B, S, F...>& b,
            Where where = Where::current()) {
  using Out = detail::Shaped<
      A, detail::rules::matmul(detail::extents<R, E...>, detail::extents<S, F...>).shape>;
  return detail::call<Out>("matmul", where, ops::matmul, a, b);
}

/// x times the transpose of `weight` [outputs, inputs], plus the bias.
template <floating D, int R, Extent... E, class W, int S, Extent... F,
          optional_tensor Bias = std::nullopt_t>
  requires same_dtype<D, W> && rank_in_range<R, 1> && rank_in_range<S, 2, 2> &&
           inner_extents_match<detail::extent<-1, R, E...>, detail::extent<1, S, F...>> &&
           vector_of<Bias, D, detail::extent<0, S, F...>>
auto linear(const Tensor<D, R, E...>& x, const Tensor<W, S, F...>& weight,
            const Bias& bias = std::nullopt, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.with(-1, detail::extent<0, S, F...>)>;
  return detail::call<Out>("linear", where, ops::linear, x, weight, detail::maybe(bias));
}

/// Which keys each query sees. The limits may be combined.
struct AttentionOptions {
  /// Broadcasts to [..., heads, queries, keys]. Boolean: true is seen. Floating: added to the
  /// scores.
  detail::Mask mask = {};
  /// The last query sees every key, the one before it one fewer, and so on.
  bool causal = false;
  /// Multiplies the scores. The default is 1 / sqrt(depth).
  std::optional<double> scale = {};
  /// Only so many keys are there: the rest of a cache is not read.
  std::optional<Tensor<s64, 0>> key_length = {};
  /// In its place, one for each sequence of [batch, heads, length, depth].
  std::optional<Tensor<s64, 1>> key_lengths = {};
  /// With `causal`: each query sees at most so many keys, its own and those just before it.
  std::optional<Extent> window = {};
  /// Each score s becomes `soft_cap * tanh(s / soft_cap)`, before any mask is added.
  std::optional<double> soft_cap = {};
};

}  // namespace onednnl

namespace onednnl::detail {
Value attention_by(const Value& q, const Value& k, const Value& v, const AttentionOptions& options,
                   const Where& where) {
  const Value *one = untyped(options.key_length), *each = untyped(options.key_lengths);
  const Value* const operands[] = {&q, &k, &v, options.mask.get(), one, each};
  return core::attempt({"attention", where}, operands, [&] {
    core::check(!one || !each, Errc::invalid_arguments,
                "`key_length` and `key_lengths` are both set");
    return ops::attention(q, k, v, options.mask.get(), one ? one : each, options.causal,
                          options.scale ? &*options.scale : nullptr,
                          {options.window, options.soft_cap});
  });
}
}  // namespace onednnl::detail

export namespace onednnl {
/// softmax(q kᵀ scale) v over [..., heads, length, depth], without holding all the scores. With
/// fewer key heads than query heads, neighbouring query heads share one. A query that sees no key
/// gives zeros.
template <floating D, int R, Extent... E, any_tensor K, any_tensor V>
  requires same_dtype<D, typename K::value_type> && same_dtype<D, typename V::value_type> &&
           rank_in_range<R, 2> && same_rank<R, K::rank> && same_rank<R, V::rank> &&
           attention_extents_match<Tensor<D, R, E...>, K, V>
auto attention(const Tensor<D, R, E...>& q, const K& k, const V& v,
               const AttentionOptions& options = {}, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::rules::attention(detail::extents<R, E...>,
                                                         K::static_extents, V::static_extents)
                                    .shape>;
  using detail::Access;
  return Access::make<Out>(
      detail::attention_by(Access::value(q), Access::value(k), Access::value(v), options, where));
}
}  // namespace onednnl
