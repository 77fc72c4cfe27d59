// The typed tensor.
module;
#include <concepts>
#include <cstdint>
#include <cstring>
#include <format>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>
export module onednnl:tensor;
import onednnl.core;
import onednnl.ops;
import onednnl.runtime;
import :axes;
import :call;
import :concepts;
import :engine;
import :error;
import :operators;
import :shape;
import :verdict;

namespace onednnl::detail {
#ifdef __clang__
inline constexpr bool is_gcc = false;
#else
inline constexpr bool is_gcc = true;
#endif

/// A conversion lacks an extent, or involves names. Sizes that contradict may select an overload.
template <Dims From, Dims To>
inline constexpr bool needs_claim =
    known_in(From, To) && (rules::same(From, To) || core::has_names(To));

/// `To` is a const tensor type with no names, and `From` lacks one of its sizes.
template <class To, class From>
inline constexpr bool lacks_size_of = false;
template <class D, int R, Extent... To, Extent... From>
inline constexpr bool lacks_size_of<const Tensor<D, R, To...>, Tensor<D, R, From...>> =
    !core::has_names({To...}) && needs_claim<extents<R, From...>, extents<R, To...>>;
}  // namespace onednnl::detail

export namespace onednnl {
/// `view` borrows memory, so it takes no temporary container.
template <class Values>
concept outlives_the_view = bool(std::ranges::borrowed_range<Values>);

/// A seeded stream of random tensors, the same on every machine and at every thread count. Given
/// to a compiled function as state, it yields fresh numbers on each call.
class Rng {
 public:
  Rng() : Rng(0) {}
  explicit Rng(std::uint64_t seed, Where where = Where::current())
      : value_(detail::call_untyped({"Rng", where}, ops::random_state, seed)) {}

 private:
  friend detail::Access;
  core::Value value_;
};

/// An array of `Rank` axes, with all of its extents in its type or none. An extent is a size, a
/// `named` axis or `dyn`. It is a value: copies share memory until one is written. A failed op
/// returns a tensor that carries the error, and later ops pass it on. The arithmetic, bitwise and
/// comparison operators broadcast, and take a number on either side.
template <dtype D, int Rank, Extent... Extents>
  requires rank_in_range<Rank> && extents_fit_rank<Rank, Extents...>
class [[nodiscard]] Tensor : detail::Operators<Tensor<D, Rank, Extents...>, D> {
 public:
  using value_type = D;
  static constexpr int rank = Rank;
  /// The extents in the type, with `dyn` for the others. Index it as a `Shape`.
  static constexpr core::Dims static_extents = detail::extents<Rank, Extents...>;

  /// Carries the error `uninitialised`.
  Tensor() = default;

  /// Forgetting extents is implicit. To claim them, use `as`.
  template <class From, int R, Extent... Known>
    requires same_dtype<From, D> && same_rank<R, Rank> &&
             extents_known<Tensor<From, R, Known...>, Tensor>
  Tensor(const Tensor<From, R, Known...>& other) : value_(detail::Access::value(other)) {}

  // Neither compiler says why a conversion is missing, but both show the arguments of a deleted
  // one. Under g++ an implicit one would make `c ? sized : unsized` ambiguous. So there a type with
  // no names has an explicit one, which g++ quotes, and for a const reference a near match.
  template <Extent... Known, auto Why = detail::shown<detail::ExtentsKnown<
                                 detail::extents<Rank, Known...>, static_extents>>>
    requires detail::needs_claim<detail::extents<Rank, Known...>, static_extents>
  explicit(detail::is_gcc && !core::has_names(static_extents))
      Tensor(const Tensor<D, Rank, Known...>&) = delete;  // extents_known: claim them with `as`.
#ifndef __clang__
  template <class To, std::enable_if_t<detail::lacks_size_of<To, Tensor>, int> = 0,
            auto Why = detail::shown<detail::ExtentsKnown<static_extents, To::static_extents>>>
  operator volatile To&() const = delete;
#endif

  /// Copies `values`, which are in row-major order and exactly as many as the shape holds.
  static Result<Tensor> from(std::span<const D> values, const Shape<Rank>& shape,
                             Where where = Where::current()) {
    return detail::attempt("from", where,
                           [&] { return holding(core::owned_copy(borrow(values, shape))); });
  }
  static Result<Tensor> from(std::initializer_list<D> values, const Shape<Rank>& shape,
                             Where where = Where::current()) {
    return from(std::span<const D>{values.begin(), values.size()}, shape, where);
  }
  template <std::same_as<std::vector<bool>> Bits>
    requires same_dtype<D, boolean>
  static Result<Tensor> from(const Bits& values, const Shape<Rank>& shape,
                             Where where = Where::current()) {
    return detail::attempt("from", where, [&] {
      const auto bytes = std::make_unique<bool[]>(values.size());
      for (std::size_t i = 0; i < values.size(); ++i) bytes[i] = values[i];
      return holding(core::owned_copy(borrow({bytes.get(), values.size()}, shape)));
    });
  }

  /// As `from`, but borrows: `values` must outlive the tensor and its slices. It is never written.
  template <std::ranges::contiguous_range Values>
    requires same_dtype<std::ranges::range_value_t<Values>, D> && outlives_the_view<Values>
  static Result<Tensor> view(Values&& values, const Shape<Rank>& shape,
                             Where where = Where::current()) {
    return detail::attempt("view", where, [&] {
      core::require_host(*core::current_device());
      return holding(borrow(values, shape));
    });
  }

  /// Every element is 0, or false.
  static Tensor zeros(const Shape<Rank>& shape, Where where = Where::current()) {
    return create("zeros", where, shape, [](auto... head) { return ops::full(head..., 0); });
  }
  /// Every element is 1, or true.
  static Tensor ones(const Shape<Rank>& shape, Where where = Where::current()) {
    return create("ones", where, shape, [](auto... head) { return ops::full(head..., 1); });
  }
  /// Every element is `value`. An integer that the dtype cannot hold is an error.
  template <class N>
    requires detail::is_number<N> && same_dtype<detail::dtype_beside<N, D>, D>
  static Tensor full(const Shape<Rank>& shape, N value, Where where = Where::current()) {
    return create("full", where, shape,
                  [&](auto... head) { return ops::full(head..., detail::term(value)); });
  }
  /// Random numbers from `low` up to but not including `high`.
  template <class Low = int, class High = int>
    requires numeric<D> && same_dtype<detail::dtype_beside<std::common_type_t<Low, High>, D>, D>
  static Tensor uniform(Rng& rng, const Shape<Rank>& shape, Low low = 0, High high = 1,
                        Where where = Where::current()) {
    return create("uniform", where, shape, [&](auto... head) {
      return ops::uniform(detail::Access::value(rng), head..., detail::term(low),
                          detail::term(high));
    });
  }
  /// Normally distributed random numbers.
  static Tensor normal(Rng& rng, const Shape<Rank>& shape, double mean = 0, double stddev = 1,
                       Where where = Where::current())
    requires floating<D>
  {
    return create("normal", where, shape, [&](auto... head) {
      return ops::normal(detail::Access::value(rng), head..., mean, stddev);
    });
  }

  /// Concrete also while recording. For a tensor that carries an error, unknown extents read as 1.
  Shape<Rank> shape() const {
    if (value_.ok()) return Shape<Rank>{value_.shape()};
    core::Dims dims = static_extents;
    for (int i = 0; i < Rank; ++i) dims[i] = core::is_size(dims[i]) ? dims[i] : 1;
    return Shape<Rank>{dims};
  }
  /// The number of elements.
  Extent size() const { return detail::dims_of(shape()).product(); }
  /// The engine that holds it and runs its eager ops.
  Engine engine() const {
    return value_.ok() ? detail::EngineAccess::engine(value_.device()) : Engine::current();
  }

  /// The tensor, or the error that it carries.
  Result<Tensor> checked(Where where = Where::current()) const {
    return detail::attempt("checked", where, [&] {
      if (!value_.ok()) core::raise(value_.error());
      return *this;
    });
  }
  /// The elements in row-major order.
  Result<std::vector<D>> to_vector(Where where = Where::current()) const {
    return detail::attempt("to_vector", where, [&] {
      const core::Value data = runtime::contiguous(value_);
      const auto bytes = core::to_user(data);
      const auto* first = reinterpret_cast<const D*>(bytes.get());
      return std::vector<D>(first, first + data.size());
    });
  }
  /// The one element of a tensor that has exactly one.
  Result<D> item(Where where = Where::current()) const {
    return detail::attempt("item", where, [&] {
      D element{};
      runtime::copy_out(value_, &element, 1);
      return element;
    });
  }
  /// Copies the elements in row-major order to `out`, which has room for exactly that many.
  Result<void> copy_to(std::span<D> out, Where where = Where::current()) const {
    return detail::attempt("copy_to", where,
                           [&] { runtime::copy_out(value_, out.data(), std::ssize(out)); });
  }
  /// Calls `edit` with the elements in row-major order, after copying them if they are shared
  /// or borrowed. The span is valid only during the call.
  template <std::invocable<std::span<D>> Edit>
  Result<void> write(Edit&& edit, Where where = Where::current()) {
    return detail::attempt("write", where, [&] {
      runtime::edit_on_host(value_, [&](void* first) {
        edit(std::span<D>{static_cast<D*>(first), static_cast<std::size_t>(value_.size())});
      });
    });
  }

 private:
  friend detail::Access;

  static Tensor holding(core::Value value) {
    return detail::Access::make<Tensor>(std::move(value));
  }

  static core::Value borrow(std::span<const D> values, const Shape<Rank>& shape) {
    return ops::borrow(core::dtype_of<D>, values.data(), std::ssize(values), detail::dims_of(shape),
                       static_extents);
  }

  template <class Make>
  static Tensor create(const char* name, const Where& where, const Shape<Rank>& shape, Make make) {
    return holding(core::attempt({name, where}, {}, [&] {
      ops::check_extents(detail::dims_of(shape), static_extents);
      return make(core::dtype_of<D>, detail::dims_of(shape));
    }));
  }

  core::Value value_;
};

/// Claims sizes and names. It checks the sizes at run time, and that one name has one size.
template <Extent... Claimed, class D, int R, Extent... E>
  requires one_per_axis<sizeof...(Claimed), R> &&
           shapes_match<Tensor<D, R, Claimed...>, Tensor<D, R, E...>>
auto as(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = detail::Shaped<D, core::Dims{Claimed...}>;
  return detail::call<Out>("as", where, ops::claim, x, Out::static_extents);
}

/// Gives an axis another name. `as` refuses to.
template <Extent Axis, Extent Name, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
auto rename_axis(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = detail::Resized<D, detail::extents<R, E...>, Axis, Name>;
  return detail::call<Out>("rename_axis", where, ops::claim, x, Out::static_extents);
}

/// The size of the axis that has this name or position.
template <Extent Axis, class D, int R, Extent... E>
  requires has_axes<Tensor<D, R, E...>, Axis>
Extent extent_of(const Tensor<D, R, E...>& x) {
  return x.shape()[detail::position<Axis, R, E...>];
}

/// The tensor in a `Result`, or one that carries its error.
template <any_tensor T>
T carry(const Result<T>& result) {
  if (result) return *result;
  return detail::Access::make<T>(
      core::attempt({}, {}, [&]() -> core::Value { core::raise(result.error()); }));
}

/// `x` if the condition holds, and else a tensor that carries `message` as its error.
template <class D, int R, Extent... E>
auto require(const Tensor<D, R, E...>& x, bool condition, std::string_view message,
             Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("require", where, ops::require, x, condition, message);
}

/// A tensor of rank 0: the way to pass a compiled function a number that changes between calls.
template <dtype D, class N>
  requires detail::is_number<N> && same_dtype<detail::dtype_beside<N, D>, D>
Tensor<D, 0> scalar(N value, Where where = Where::current()) {
  return Tensor<D, 0>::full({}, value, where);
}

/// `start`, `start + step`, ... up to but not including `end`.
template <numeric D, class Start, class End, class Step = int>
  requires same_dtype<detail::dtype_beside<std::common_type_t<Start, End, Step>, D>, D>
Tensor<D, 1> arange(Start start, End end, Step step = 1, Where where = Where::current()) {
  return detail::call<Tensor<D, 1>>("arange", where, detail::apply_arange, core::dtype_of<D>,
                                    detail::term(start), detail::term(end), detail::term(step));
}
template <numeric D, std::integral End>
Tensor<D, 1> arange(End end, Where where = Where::current()) {
  return arange<D>(0, end, 1, where);
}
}  // namespace onednnl

/// Prints as `f32[2,2] [[1, 2], [3, 4]]`. Of a large tensor it shows the ends of each axis.
template <onednnl::any_tensor T>
struct std::formatter<T> : onednnl::detail::PlainFormatter {
  auto format(const T& tensor, auto& context) const {
    return write(onednnl::runtime::print(onednnl::detail::Access::value(tensor)), context);
  }
};
