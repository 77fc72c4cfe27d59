// The keys and values that attention keeps of earlier tokens.
module;
#include <concepts>
#include <initializer_list>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:key_cache;
import onednnl.core;
import onednnl.ops;
import onednnl.runtime;
import :axes;
import :call;
import :concepts;
import :error;
import :products;
import :shape;
import :signature;
import :tensor;

export namespace onednnl {
/// A cache of `Stored` can serve a layer of `D`: one of its own dtype, or beside f32 a narrower
/// one.
template <class Stored, class D>
concept cache_dtype =
    std::same_as<Stored, D> || (std::same_as<D, f32> && detail::one_of<Stored, bf16, f16, s8>);
}  // namespace onednnl

export namespace onednnl::nn {
/// Where the tokens of each sequence of a batch go in a cache.
struct Positions {
  Tensor<s64, 1> start = {};  ///< The position of each sequence's first new token.
  /// The cache's row for each sequence, if they do not take all its rows in their order.
  std::optional<Tensor<s64, 1>> rows = {};
};
}  // namespace onednnl::nn

namespace onednnl::detail {
/// One position for all sequences, one for each, or `Positions`.
struct AnyPosition {
  template <int R, Extent... E>
    requires rank_in_range<R, 0, 1>
  AnyPosition(const Tensor<s64, R, E...>& position) : start(Access::value(position)) {}
  AnyPosition(const nn::Positions& positions) : start(Access::value(positions.start)) {
    if (positions.rows) rows = Access::value(*positions.rows);
  }

  Value start;
  std::optional<Value> rows = {};
};

Value attend_in_cache(Value& keys, Value& values, const Value& q, const Value& k, const Value& v,
                      const AnyPosition& place, const AttentionOptions& options,
                      const Where& where) {
  const Value* rows = place.rows ? &*place.rows : nullptr;
  const Value* const operands[] = {&q,      &keys, &k,   &place.start,
                                   &values, &v,    rows, options.mask.get()};
  return core::attempt({"attend", where}, operands, [&] {
    core::check(!options.key_length && !options.key_lengths, Errc::invalid_arguments,
                "`key_length` cannot be set: it follows from the position");
    // Its own handle, so that a `q` which is one of the cache's tensors is not written.
    const auto attend = [&, queries = q, length = ops::add(place.start, k.shape()[2])](
                            const Value& all_keys, const Value& all_values) {
      return ops::attention(queries, all_keys, all_values, options.mask.get(), &length, true,
                            options.scale ? &*options.scale : nullptr,
                            {options.window, options.soft_cap, rows});
    };
    return runtime::attend_to_cache(keys, values, k, v, place.start, rows, attend);
  });
}

Result<void> resize_cache(Value& keys, Value& values, Extent rows, Extent capacity, Extent length,
                          const Where& where) {
  return attempt("resize", where, [&] {
    for (const Value* array : {&keys, &values})
      if (!array->ok()) core::raise(array->error());
    Value resized = runtime::resized_cache(keys, rows, capacity, length);
    values = runtime::resized_cache(values, rows, capacity, length);
    keys = std::move(resized);
  });
}

Result<void> reorder_cache(Value& keys, Value& values, std::span<const s64> order, Extent length,
                           const Where& where) {
  return attempt("reorder", where, [&] {
    std::vector<s64> to;
    while (to.size() < order.size()) to.push_back(std::ssize(to));
    Value* const both[] = {&keys, &values};
    runtime::copy_cached_rows(both, order, to, 0, length);
  });
}

Result<void> copy_cached_tokens(Value& keys, Value& values, s64 from, s64 to, Extent begin,
                                Extent end, const Where& where) {
  return attempt("copy_tokens", where, [&] {
    Value* const both[] = {&keys, &values};
    runtime::copy_cached_rows(both, {&from, 1}, {&to, 1}, begin, end);
  });
}
}  // namespace onednnl::detail

export namespace onednnl::nn {
/// The keys and values of earlier tokens, [rows, key heads, capacity, depth], with a row for each
/// sequence. As the state of a compiled function it is updated in place, and one plan serves every
/// position. With s8, each key and value has one more element, which holds its scale.
template <class D>
  requires(floating<D> || std::same_as<D, s8>)
struct KeyValueCache {
  Tensor<D, 4> keys = {};
  Tensor<D, 4> values = {};

  static KeyValueCache zeros(const Shape<4>& shape, Where where = Where::current()) {
    const Extent depth =
        shape[3] + (std::same_as<D, s8> && shape[3] > 0 && shape[3] < core::max_elements ? 1 : 0);
    const Shape<4> stored{shape[0], shape[1], shape[2], depth};
    return {Tensor<D, 4>::zeros(stored, where), Tensor<D, 4>::zeros(stored, where)};
  }

  /// Stores `k` and `v` from `position` on, and lets `q` attend causally to all up to their end.
  /// The position is a `Tensor<s64, 0>`, a `Tensor<s64, 1>` with one for each sequence, or
  /// `Positions`. The cost follows the lengths, not the capacity. A mask is as wide as the
  /// capacity.
  template <floating X, Extent... Q, Extent... K, Extent... V>
    requires cache_dtype<D, X> && batch_axis_at<Tensor<X, 4, Q...>, 0> &&
             heads_before_length<Tensor<X, 4, Q...>> &&
             attention_extents_match<Tensor<X, 4, Q...>, Tensor<X, 4, K...>, Tensor<X, 4, V...>>
  auto attend(const Tensor<X, 4, Q...>& q, const Tensor<X, 4, K...>& k, const Tensor<X, 4, V...>& v,
              const detail::AnyPosition& position,
              const detail::OptionsBetween<Tensor<X, 4, Q...>, Tensor<X, 4>>& options = {},
              Where where = Where::current()) {
    using detail::Access;
    return Access::make<
        detail::Resized<X, detail::extents<4, Q...>, -1, detail::extent<-1, 4, V...>>>(
        detail::attend_in_cache(Access::value(keys), Access::value(values), Access::value(q),
                                Access::value(k), Access::value(v), position,
                                detail::plain_options(options, where), where));
  }

  /// Changes the number of rows and the capacity, and keeps the first `length` tokens of each row
  /// that stays. Like the next two, it is for use between calls, and a failure changes nothing.
  Result<void> resize(Extent rows, Extent capacity, Extent length, Where where = Where::current()) {
    return detail::resize_cache(detail::Access::value(keys), detail::Access::value(values), rows,
                                capacity, length, where);
  }
  /// Gives row i the first `length` tokens of row `order[i]`, as beam search needs.
  Result<void> reorder(const std::vector<s64>& order, Extent length,
                       Where where = Where::current()) {
    return detail::reorder_cache(detail::Access::value(keys), detail::Access::value(values), order,
                                 length, where);
  }
  /// Copies the tokens from `begin` to `end` of one row into another, which then need not read
  /// them.
  Result<void> copy_tokens(Extent from, Extent to, Extent begin, Extent end,
                           Where where = Where::current()) {
    return detail::copy_cached_tokens(detail::Access::value(keys), detail::Access::value(values),
                                      from, to, begin, end, where);
  }
};
}  // namespace onednnl::nn

namespace onednnl::detail {
template <class D>
inline constexpr bool is_cache<nn::KeyValueCache<D>> = true;
}  // namespace onednnl::detail
