// The rules that the compiler checks. Each concept is named after its rule and nests as few others
// as it can, so that a compiler's message is short and names it.
module;
#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>
export module onednnl:concepts;
import onednnl.core;
import :verdict;

export namespace onednnl {
using onednnl::bf16;
using onednnl::boolean;
using onednnl::f16;
using onednnl::f32;
using onednnl::f64;
using onednnl::s32;
using onednnl::s64;
using onednnl::s8;
using onednnl::u8;
}  // namespace onednnl

namespace onednnl::detail {
template <class T, class... Choices>
inline constexpr bool one_of = (std::is_same_v<T, Choices> || ...);
constexpr bool all_hold(auto... conditions) { return (conditions && ...); }

constexpr const char* inner_extents(const Dims& left, const Dims& right) {
  return rules::agree(left[0], right[0]) ? nullptr
                                         : "the left side ends in {}, and the right side takes {}";
}

constexpr const char* known_in(const Dims& from, const Dims& to) {
  if (!rules::same(from, to)) return "the tensor is {}, where {} is wanted";
  for (int axis = 0; axis < to.rank(); ++axis)
    if (to[axis] != dyn && to[axis] != from[axis])
      return "the tensor is {}, where {} is wanted: claim what it lacks with `as`";
  return nullptr;
}

template <Extent A, Extent B>
using ExtentsMatch = Verdict<"extents_match", rules::same, Dims{A}, Dims{B}>;
template <Extent Left, Extent Right>
using InnerMatch = Verdict<"inner_extents_match", inner_extents, Dims{Left}, Dims{Right}>;
template <Dims From, Dims To>
using ExtentsKnown = Verdict<"extents_known", known_in, From, To>;
}  // namespace onednnl::detail

export namespace onednnl {
/// An element type.
template <class D>
concept dtype = detail::one_of<D, f32, bf16, f16, f64, s8, u8, s32, s64, boolean>;
/// `f32`, `bf16`, `f16` or `f64`.
template <class D>
concept floating = detail::one_of<D, f32, bf16, f16, f64>;
/// Any element type but `boolean`.
template <class D>
concept numeric = detail::one_of<D, f32, bf16, f16, f64, s8, u8, s32, s64>;
/// `boolean` or an integer type: what the bitwise operators take.
template <class D>
concept bitwise = detail::one_of<D, s8, u8, s32, s64, boolean>;
/// The types of indices.
template <class D>
concept index_dtype = detail::one_of<D, s32, s64>;
/// The types that `quantize` makes.
template <class D>
concept quantized_dtype = detail::one_of<D, s8, u8>;
/// Dtypes never convert by themselves: use `cast`.
template <class A, class B>
concept same_dtype = std::is_same_v<A, B>;

/// The rank is one that the op takes.
template <int Rank, int Least = 0, int Most = max_rank>
concept rank_in_range = detail::all_hold(Rank >= Least, Rank <= Most);
/// Two operands need one rank.
template <int A, int B>
concept same_rank = A == B;
/// A list has one entry for each axis.
template <std::size_t Count, int Rank>
concept one_per_axis = Count == Rank;
/// A tensor's type states all of its extents or none, each `dyn`, a name, or at least 0.
template <int Rank, Extent... Extents>
concept extents_fit_rank = detail::all_hold(sizeof...(Extents) == 0 || sizeof...(Extents) == Rank,
                                            (Extents >= dyn || core::is_name(Extents))...);
/// The positions of axes run from `-Rank` to `Rank - 1`.
template <int Rank, Extent... Axes>
concept axis_in_range =
    detail::all_hold((core::is_name(Axes) || (Axes >= -Rank && Axes < Rank))...);
/// No axis is chosen twice.
template <int Rank, int... Axes>
concept axes_distinct = detail::rules::distinct({Axes...}, Rank);
/// Two extents are equal, or one is `dyn`, or one is a name and the other a size.
template <Extent A, Extent B>
concept extents_match = detail::Rule<detail::shown<detail::ExtentsMatch<A, B>>>::holds;
/// The last extent on the left of a product is the one that the right side expects.
template <Extent Left, Extent Right>
concept inner_extents_match = detail::Rule<detail::shown<detail::InnerMatch<Left, Right>>>::holds;

template <dtype D, int Rank, Extent... Extents>
  requires rank_in_range<Rank> && extents_fit_rank<Rank, Extents...>
class Tensor;
}  // namespace onednnl

namespace onednnl::detail {
template <int Rank, Extent... E>
inline constexpr Dims extents = sizeof...(E) == 0 ? Dims::filled(Rank, dyn) : Dims{E...};

template <class D, Dims S, std::size_t... I>
auto tensor_for(std::index_sequence<I...>)
    -> std::conditional_t<((S[I] == dyn) && ...), Tensor<D, S.rank()>,
                          Tensor<D, S.rank(), S[I]...>>;

/// The tensor type of a computed shape. All-`dyn` is spelled `Tensor<D, Rank>`.
template <class D, Dims S>
using Shaped = decltype(tensor_for<D, S>(std::make_index_sequence<S.rank()>{}));

template <class T>
inline constexpr bool is_tensor = requires { T::static_extents; };
template <class T>
inline constexpr bool is_number = std::is_arithmetic_v<T> || floating<T>;

/// The extents of a tensor or an optional one. A number has none.
template <class T>
inline constexpr Dims extents_of = {};
template <class T>
  requires is_tensor<T>
inline constexpr Dims extents_of<T> = T::static_extents;
template <class T>
inline constexpr Dims extents_of<std::optional<T>> = extents_of<T>;
template <>
inline constexpr Dims extents_of<std::nullopt_t> = {dyn};

/// The dtype of an operand beside one of dtype `Other`. A number takes that dtype if it is of its
/// kind: any number beside floats, an integer beside integers, a bool beside booleans.
template <class T, class Other>
struct DtypeBeside {
  static constexpr bool fits = std::is_same_v<T, std::nullopt_t> || floating<Other> ||
                               (std::is_integral_v<T> && numeric<Other>);
  using type = std::conditional_t<fits, Other, T>;
};
template <class T, class Other>
  requires is_tensor<T>
struct DtypeBeside<T, Other> {
  using type = T::value_type;
};
template <class T, class Other>
struct DtypeBeside<std::optional<T>, Other> : DtypeBeside<T, Other> {};

template <class T, class Other>
using dtype_beside = DtypeBeside<T, Other>::type;
/// The dtype of two operands, one of which is a tensor.
template <class A, class B>
using dtype_among = std::conditional_t<is_tensor<A>, A, B>::value_type;

template <class A, class B>
inline constexpr rules::Inferred broadcast = rules::broadcast(extents_of<A>, extents_of<B>);

/// The rule `Check` on the extents of some operands.
template <Literal Name, auto Check, class... T>
using Among = Verdict<Name, Check, extents_of<T>...>;
template <class A, class B>
using Broadcasts = Among<"broadcastable", rules::broadcast, A, B>;
template <class A, class B>
using ShapesMatch = Among<"shapes_match", rules::same, A, B>;

template <class T>
inline constexpr bool is_optional_tensor = is_tensor<T> || std::is_same_v<T, std::nullopt_t>;
template <class T>
inline constexpr bool is_optional_tensor<std::optional<T>> = is_tensor<T>;
}  // namespace onednnl::detail

export namespace onednnl {
/// A `Tensor` of any dtype, rank and extents.
template <class T>
concept any_tensor = detail::is_tensor<T>;
/// A tensor or a plain number.
template <class T>
concept tensor_or_number = bool(detail::is_tensor<T> || detail::is_number<T>);
/// A tensor, a `std::optional` of one, or `std::nullopt`.
template <class T>
concept optional_tensor = detail::is_optional_tensor<T>;
/// The static extents of two operands broadcast, as in NumPy. Two different names never do, and
/// neither does one name on different axes.
template <class A, class B>
concept broadcastable = detail::Rule<detail::shown<detail::Broadcasts<A, B>>>::holds;
/// Two tensor types have one rank, and no static extent of one contradicts the other's.
template <class A, class B>
concept shapes_match = detail::Rule<detail::shown<detail::ShapesMatch<A, B>>>::holds;
/// Every static extent of `To` is known in `From`. To claim more, use `as`.
template <class From, class To>
concept extents_known = detail::Rule<
    detail::shown<detail::ExtentsKnown<detail::extents_of<From>, detail::extents_of<To>>>>::holds;
/// Two operands of an elementwise op: one dtype, and extents that broadcast.
template <class A, class B>
concept combinable = same_dtype<detail::dtype_beside<A, detail::dtype_among<A, B>>,
                                detail::dtype_beside<B, detail::dtype_among<A, B>>> &&
                     detail::Rule<detail::shown<detail::Broadcasts<A, B>>>::holds;
/// A weight or a bias, if it is there, is a vector of this dtype and length.
template <class P, class D, Extent Length>
concept vector_of =
    same_dtype<detail::dtype_beside<P, D>, D> &&
    rank_in_range<detail::extents_of<P>.rank(), 1, 1> &&
    detail::Rule<detail::shown<detail::ExtentsMatch<detail::extents_of<P>[0], Length>>>::holds;
}  // namespace onednnl
