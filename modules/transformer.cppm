// The parts of a transformer: heads, rotary positions, a key-value cache and the attention layer.
module;
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>
export module onednnl:transformer;
import onednnl.core;
import onednnl.ops;
import onednnl.runtime;
import :call;
import :concepts;
import :error;
import :indexing;
import :layers;
import :model;
import :products;
import :shape;
import :shaping;
import :tensor;

namespace onednnl::detail {
/// Queries, keys and values. Under g++, a tuple would need <tuple> in the importer.
template <class D>
struct Projections {
  Tensor<D, 4> q, k, v;
};

Value merged_heads(const Value& x) { return ops::flatten(ops::swap_axes(x, -3, -2), -2, -1); }

/// The rows of a cache's keys or values that a call is about to overwrite.
class Overwritten {
 public:
  /// Null unless `part` is data that fits into the data of `whole` at `position`.
  static std::optional<Overwritten> at(Value& whole, const Value& part, const Value& position) {
    for (const Value* value : {static_cast<const Value*>(&whole), &part, &position})
      if (!value->ok() || core::Recording::graph_for({value, 1})) return std::nullopt;
    s64 start = 0;
    runtime::copy_out(position, &start, 1);
    const Extent rows = part.shape()[2];
    if (whole.shape().with(2, rows) != part.shape() || start < 0 || start > whole.shape()[2] - rows)
      return std::nullopt;
    runtime::make_writable(whole);
    return Overwritten{whole, core::owned_copy(ops::slice(whole, 2, start, start + rows)), start};
  }

  void write(const Value& part) const {
    const Extent offset = whole_->layout().offset + start_ * whole_->strides()[2];
    core::overwrite({part.dtype(), {part.shape(), whole_->strides(), offset}, whole_->buffer()},
                    part);
  }
  void restore() const { write(before_); }

 private:
  Overwritten(const Value& whole, Value before, Extent start)
      : whole_(&whole), before_(std::move(before)), start_(start) {}
  const Value* whole_;
  Value before_;
  Extent start_;
};

/// Stores `k` and `v` in a cache, and gives what `attend` makes of its keys and values. On a
/// failure the cache is as it was.
Value attend_to_cache(Value& keys, Value& values, const Value& k, const Value& v,
                      const Value& position,
                      core::FunctionRef<Value(const Value&, const Value&)> attend) {
  // Being values, `k` and `v` keep what they hold now, even if they are the cache's own tensors.
  const Value parts[] = {k, v};
  const auto old_keys = Overwritten::at(keys, parts[0], position);
  const auto old_values = old_keys ? Overwritten::at(values, parts[1], position) : std::nullopt;
  if (!old_values) {
    const Value all_keys = ops::update_slice(keys, 2, k, position),
                all_values = ops::update_slice(values, 2, v, position);
    Value result = attend(all_keys, all_values);
    // On a late queue, only a read tells whether it has failed.
    result = core::attempt(core::current_site(), std::initializer_list<const Value*>{&result}, [&] {
      if (result.buffer()) core::to_host(result.buffer(), 0, 0);
      return result;
    });
    if (result.ok()) keys = all_keys, values = all_values;
    return result;
  }
  Value result = core::attempt(core::current_site(), {}, [&] {
    old_keys->write(parts[0]);
    old_values->write(parts[1]);
    return attend(keys, values);
  });
  if (!result.ok()) old_keys->restore(), old_values->restore();
  return result;
}
}  // namespace onednnl::detail

export namespace onednnl {
/// [..., length, heads * depth] as [..., heads, length, depth].
template <class D, int R, Extent... E>
  requires rank_in_range<R, 2, max_rank - 1>
auto split_heads(const Tensor<D, R, E...>& x, Extent heads, Where where = Where::current()) {
  return detail::call<Tensor<D, R + 1>>("split_heads", where, ops::split_heads, x, heads);
}

/// The inverse of `split_heads`.
template <class D, int R, Extent... E>
  requires rank_in_range<R, 3>
auto merge_heads(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  using Out = decltype(flatten<-2>(swap_axes<-3, -2>(x)));
  return detail::call<Out>("merge_heads", where, detail::merged_heads, x);
}

/// The usual frequencies for `rotary`: `base` to the power `-2 i / depth`, for `depth / 2` values
/// of i. Rescale them for a model with a stretched context.
inline Tensor<f32, 1> rotary_frequencies(Extent depth, double base = 10000,
                                         Where where = Where::current()) {
  return detail::call<Tensor<f32, 1>>("rotary_frequencies", where, ops::rotary_frequencies, depth,
                                      base);
}

/// Rotary position embedding of [..., length, depth], whose first row is at `position`: an integer
/// or a `Tensor<s64, 0>`. Element i turns with element i + depth / 2, as in Hugging Face's Llama.
template <floating D, int R, Extent... E, any_tensor Frequencies, tensor_or_number At = int>
  requires rank_in_range<R, 2> && vector_of<Frequencies, f32, dyn> &&
           same_dtype<detail::dtype_beside<At, s64>, s64> &&
           same_rank<detail::extents_of<At>.rank(), 0>
auto rotary(const Tensor<D, R, E...>& x, const Frequencies& frequencies, const At& position = 0,
            Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("rotary", where, ops::rotary, x, frequencies,
                                          detail::term(position));
}
}  // namespace onednnl

export namespace onednnl::nn {
/// The keys and values of earlier tokens, [batch, key heads, capacity, depth]. As the state of a
/// compiled function it is updated in place, and one plan serves every position.
template <floating D>
struct KeyValueCache {
  Tensor<D, 4> keys = {};
  Tensor<D, 4> values = {};

  static KeyValueCache zeros(const Shape<4>& shape, Where where = Where::current()) {
    return {Tensor<D, 4>::zeros(shape, where), Tensor<D, 4>::zeros(shape, where)};
  }

  /// Stores `k` and `v` from `position` on, and lets `q` attend causally to all up to their end.
  /// The cost follows that length, not the capacity. A mask is as wide as the capacity.
  Tensor<D, 4> attend(const Tensor<D, 4>& q, const Tensor<D, 4>& k, const Tensor<D, 4>& v,
                      const Tensor<s64, 0>& position, AttentionOptions options = {},
                      Where where = Where::current()) {
    using detail::Access;
    using Heads = Tensor<D, 4>;
    const bool limited = options.key_length.has_value();
    options.causal = true;
    options.key_length = detail::binary<Tensor<s64, 0>>(ops::add, position, k.shape()[2], where);
    // Its own handle, so that a `q` which is one of the cache's tensors is not written.
    const auto with = [&, queries = q](const core::Value& all_keys, const core::Value& all_values) {
      const Heads result = attention(queries, Access::make<Heads>(all_keys),
                                     Access::make<Heads>(all_values), options, where);
      return Access::value(result);
    };
    const auto store = [&](const auto&... /*operands*/) {
      core::check(!limited, Errc::invalid_arguments,
                  "`key_length` cannot be set: it follows from the position");
      return detail::attend_to_cache(Access::value(keys), Access::value(values), Access::value(k),
                                     Access::value(v), Access::value(position), with);
    };
    return detail::call<Heads>("attend", where, store, q, keys, k, position, values, v);
  }
};

/// Attention with its projections, over [batch, length, width]. It has PyTorch's one `in_proj`, or
/// the three that most published models have: `load` fills whichever the file holds.
template <floating D>
struct MultiHeadAttention {
  using Sequence = Tensor<D, 3>;

  std::optional<Linear<D>> in_proj = {};
  std::optional<Linear<D>> q_proj = {};
  std::optional<Linear<D>> k_proj = {};  ///< Narrower than `q_proj` for grouped queries.
  std::optional<Linear<D>> v_proj = {};
  Linear<D> out_proj = {};
  Extent heads = 0;  ///< Of the queries. Other libraries' files do not hold it.
  /// The frequencies with which queries and keys are turned, if any. They are not saved.
  std::optional<Buffer<Tensor<f32, 1>>> rotary = {};

  /// With `in_proj`, as PyTorch initialises it.
  static MultiHeadAttention init(Rng& rng, Extent width, Extent heads,
                                 Where where = Where::current()) {
    const Extent rows = width > core::max_elements || width < 0 ? width : 3 * width;
    // Xavier's bound, sqrt(6 / (4 width)), as one of 1 / sqrt(fan_in).
    return {.in_proj = Linear<D>{detail::initial<Tensor<D, 2>>(
                                     rng, {rows, width}, static_cast<double>(width) / 1.5, where),
                                 Tensor<D, 1>::zeros({rows}, where)},
            .out_proj = {Linear<D>::init(rng, width, width, Bias::no, where).weight,
                         Tensor<D, 1>::zeros({width}, where)},
            .heads = heads};
  }

  /// Self-attention.
  Sequence operator()(const Sequence& x, const AttentionOptions& options = {},
                      Where where = Where::current()) const {
    return (*this)(x, x, options, where);
  }

  /// Queries from `x`, and keys and values from `memory`.
  Sequence operator()(const Sequence& x, const Sequence& memory,
                      const AttentionOptions& options = {}, Where where = Where::current()) const {
    const auto [q, k, v] = project(x, memory, 0, where);
    return out_proj(merge_heads(attention(q, k, v, options, where), where), where);
  }

  /// Causal self-attention of the tokens from `position` on, with the earlier ones in `cache`.
  Sequence operator()(const Sequence& x, KeyValueCache<D>& cache, const Tensor<s64, 0>& position,
                      const AttentionOptions& options = {}, Where where = Where::current()) const {
    const auto [q, k, v] = project(x, x, position, where);
    return out_proj(merge_heads(cache.attend(q, k, v, position, options, where), where), where);
  }

  void describe(Fields& fields) const {
    fields.rename(in_proj, "in_proj_*");
    fields.skip(rotary);
  }

 private:
  template <class At>
  detail::Projections<D> project(const Sequence& x, const Sequence& memory, const At& position,
                                 const Where& where) const {
    const bool joined = in_proj && &x == &memory;
    const Sequence all = joined ? (*in_proj)(x, where) : x;
    const auto part = [&](const std::optional<Linear<D>>& own, const Sequence& input,
                          int index) -> Sequence {
      if (own) return (*own)(input, where);
      if (joined) return chunk<-1, 3>(all, where)[index];
      if (!in_proj)
        return require(input, false, "attention needs in_proj, or q_proj, k_proj and v_proj",
                       where);
      Linear<D> third{chunk<0, 3>(in_proj->weight, where)[index]};
      if (in_proj->bias) third.bias = chunk<0, 3>(*in_proj->bias, where)[index];
      return third(input, where);
    };
    const Tensor<D, 4> q = split_heads(part(q_proj, x, 0), heads, where);
    const Sequence keys = part(k_proj, memory, 1);
    const Extent key_heads = q.shape()[3] > 0 ? keys.shape()[2] / q.shape()[3] : heads;
    const Tensor<D, 4> k = split_heads(keys, key_heads, where),
                       v = split_heads(part(v_proj, memory, 2), key_heads, where);
    if (!rotary) return {q, k, v};
    return {onednnl::rotary(q, *rotary, position, where),
            onednnl::rotary(k, *rotary, position, where), v};
  }
};
}  // namespace onednnl::nn
