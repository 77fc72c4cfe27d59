// Matrix products and attention.
module;
#include <cstddef>
#include <optional>
#include <utility>
export module onednnl:products;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :error;
import :tensor;
import :verdict;

namespace onednnl::detail {
constexpr const char* mask_fits(const Dims& mask, const Dims& scores) {
  if (scores.rank() == 0) return nullptr;
  if (!rules::broadcast_to(mask, scores))
    return "the mask {} does not broadcast to the scores {}; a padding mask is [batch, 1, 1, keys]";
  if (mask.rank() > 1 && mask[-1] == 1 && core::is_name(mask[-2]) && scores[-1] != 1)
    return "the mask {} is on the queries of the scores {}; a padding mask is [batch, 1, 1, keys]";
  return nullptr;
}

template <class T>
inline constexpr bool is_mask = false;
template <any_tensor T>
inline constexpr bool is_mask<T> =
    floating<typename T::value_type> || same_dtype<typename T::value_type, boolean>;
template <class T>
inline constexpr bool is_mask<std::optional<T>> = is_mask<T>;

/// A mask of any rank and dtype, or none. `Scores` is empty unless the operands have names.
template <Extent... Scores>
struct Mask {
  Mask() = default;
  template <class T>
    requires is_mask<T>
  Mask(const T& mask) : extents(extents_of<T>) {
    must_hold<Verdict<"mask_fits", mask_fits, extents_of<T>, Dims{Scores...}>>();
    if (const Value* given = maybe(mask)) value = *given;
  }
  template <Extent... Other>
  Mask(const Mask<Other...>& other) : value(other.value), extents(other.extents) {}

  const Value* get() const { return value ? &*value : nullptr; }

  std::optional<Value> value;
  Dims extents;
};

constexpr const char* heads_in_place(const Dims& x) {
  return x[-2] == named("head") || x[-2] == named("heads")
             ? "the tensor is {}, where [..., heads, length, depth] is wanted: transpose it"
             : nullptr;
}

constexpr rules::Inferred batches(const Dims& a, const Dims& b) {
  return rules::matmul(a.with(-1, dyn), b);
}
}  // namespace onednnl::detail

export namespace onednnl {
/// The axes before the last two of a matrix product broadcast.
template <class A, class B>
concept batches_broadcast =
    detail::Rule<detail::shown<detail::Among<"batches_broadcast", detail::batches, A, B>>>::holds;
/// The last axis but one, which is the length, is not named "head" or "heads".
template <class T>
concept heads_before_length = detail::Rule<
    detail::shown<detail::Among<"heads_before_length", detail::heads_in_place, T>>>::holds;
/// Queries, keys and values have extents that fit each other.
template <class Q, class K, class V>
concept attention_extents_match = detail::Rule<detail::shown<
    detail::Among<"attention_extents_match", detail::rules::attention, Q, K, V>>>::holds;

/// As in PyTorch: leading axes broadcast, and a vector counts as a row on the left, a column on
/// the right. Integer products are exact, and wrap around as their dtype does.
template <numeric A, int R, Extent... E, class B, int S, Extent... F>
  requires same_dtype<A, B> && rank_in_range<R, 1> && rank_in_range<S, 1> &&
           axis_name_fits<Tensor<A, R, E...>, -1, detail::extent<S == 1 ? 0 : -2, S, F...>> &&
           axis_name_fits<Tensor<B, S, F...>, S == 1 ? 0 : -2, detail::extent<-1, R, E...>> &&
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
           axis_name_fits<Tensor<D, R, E...>, -1, detail::extent<1, S, F...>> &&
           inner_extents_match<detail::extent<-1, R, E...>, detail::extent<1, S, F...>> &&
           vector_of<Bias, D, detail::extent<0, S, F...>>
auto linear(const Tensor<D, R, E...>& x, const Tensor<W, S, F...>& weight,
            const Bias& bias = std::nullopt, Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::extents<R, E...>.with(-1, detail::extent<0, S, F...>)>;
  return detail::call<Out>("linear", where, ops::linear, x, weight, detail::maybe(bias));
}

/// Which keys each query sees. The limits may be combined. Write them in braces, or keep them as
/// `AttentionOptions`. Where the operands have names, `Scores` are those that the mask must fit.
template <Extent... Scores>
struct AttentionOptionsFor {
  /// Broadcasts to [..., heads, queries, keys]. Boolean: true is seen. Floating: added to the
  /// scores.
  detail::Mask<Scores...> mask = {};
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

  /// Options for any scores convert to those for any others.
  template <Extent... Other>
  operator AttentionOptionsFor<Other...>() const {
    return {mask, causal, scale, key_length, key_lengths, window, soft_cap};
  }
};

/// Options for any operands. The names of their mask are checked when they are used, at run time.
using AttentionOptions = AttentionOptionsFor<>;
}  // namespace onednnl

namespace onednnl::detail {
template <Dims Scores, std::size_t... I>
auto options_for(std::index_sequence<I...>) -> AttentionOptionsFor<Scores[I]...>;
/// The options of attention whose scores have these extents.
template <Dims Scores>
using OptionsFor = decltype(options_for<Scores>(
    std::make_index_sequence<core::has_names(Scores) ? Scores.rank() : 0>{}));
/// None if a rank is too low, for this is asked before the ranks are checked.
constexpr Dims scores_of(const Dims& q, const Dims& k) {
  return q.rank() < 2 || k.rank() < 2 ? Dims{} : q.with(-1, k[-2]);
}
template <class Q, class K>
using OptionsBetween = OptionsFor<scores_of(extents_of<Q>, extents_of<K>)>;

/// A mask whose names do not fit the scores gets to carry that error.
AttentionOptions with_mask_checked(AttentionOptions options, const Dims& scores,
                                   const Where& where) {
  if (core::has_names(options.mask.extents) && mask_fits(options.mask.extents, scores) &&
      options.mask.value)
    options.mask.value = core::attempt({"attention", where}, {}, [&]() -> Value {
      core::fail(Errc::invalid_shape, "the mask {} does not line up with the scores {}",
                 options.mask.extents, scores);
    });
  return options;
}
template <Extent... Scores>
AttentionOptions plain_options(const AttentionOptionsFor<Scores...>& options, const Where& where) {
  return with_mask_checked(options, {Scores...}, where);
}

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
           batch_axis_at<Tensor<D, R, E...>, 0, R - 3> && heads_before_length<Tensor<D, R, E...>> &&
           attention_extents_match<Tensor<D, R, E...>, K, V>
auto attention(const Tensor<D, R, E...>& q, const K& k, const V& v,
               const detail::OptionsBetween<Tensor<D, R, E...>, K>& options = {},
               Where where = Where::current()) {
  using Out = detail::Shaped<D, detail::rules::attention(detail::extents<R, E...>,
                                                         K::static_extents, V::static_extents)
                                    .shape>;
  using detail::Access;
  return Access::make<Out>(detail::attention_by(Access::value(q), Access::value(k),
                                                Access::value(v),
                                                detail::plain_options(options, where), where));
}
}  // namespace onednnl
