// The parts of a transformer: heads, rotary positions and the attention layer.
module;
#include <optional>
export module onednnl:transformer;
import onednnl.core;
import onednnl.ops;
import :call;
import :concepts;
import :elementwise;
import :error;
import :indexing;
import :key_cache;
import :layers;
import :model;
import :products;
import :shape;
import :shaping;
import :tensor;

namespace onednnl::detail {
Value merged_heads(const Value& x) { return ops::flatten(ops::swap_axes(x, -3, -2), -2, -1); }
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

/// Which elements `rotary` turns together.
struct RotaryOptions {
  /// Neighbours, as in GPT-J and in GGUF's Llama. Else element i turns with element i + depth / 2,
  /// as in Hugging Face's Llama.
  bool interleaved = false;
};

/// Rotary position embedding of [..., length, depth], whose first row is at `position`: an integer,
/// a `Tensor<s64, 0>`, or a `Tensor<s64, 1>` with one for each entry of the first axis.
template <floating D, int R, Extent... E, any_tensor Frequencies, tensor_or_number At = int>
  requires rank_in_range<R, 2> && vector_of<Frequencies, f32, dyn> &&
           same_dtype<detail::dtype_beside<At, s64>, s64> &&
           rank_in_range<detail::extents_of<At>.rank(), 0, (R > 2 ? 1 : 0)>
auto rotary(const Tensor<D, R, E...>& x, const Frequencies& frequencies, const At& position = 0,
            const RotaryOptions& options = {}, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("rotary", where, ops::rotary, x, frequencies,
                                          detail::term(position), options.interleaved);
}
}  // namespace onednnl

export namespace onednnl::nn {
/// The keys and values that cross-attention has made of its memory, [batch, key heads, length,
/// depth].
template <floating D>
struct Memory {
  Tensor<D, 4> keys = {};
  Tensor<D, 4> values = {};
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
  RotaryOptions rotary_options = {};
  /// They come before the rotation. Each is over a head, or if it is as wide as that, over all
  /// heads.
  std::optional<RMSNorm<D>> q_norm = {};
  std::optional<RMSNorm<D>> k_norm = {};
  /// As in `AttentionOptions`, for the calls that do not set them.
  std::optional<Extent> window = {};
  std::optional<double> soft_cap = {};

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
    const auto [q, k, v] = project(x, memory, nullptr, where);
    return finish(attention(q, k, v, completed(options), where), where);
  }

  /// The keys and values of `memory`, so that many calls need not compute them again.
  template <floating Stored = D>
    requires cache_dtype<Stored, D>
  Memory<Stored> remember(const Sequence& memory, Where where = Where::current()) const {
    const Sequence keys = part(k_proj, memory, 1, where);
    const Extent width = (q_proj ? q_proj->weight.shape()[0] : keys.shape()[2]),
                 depth = heads > 0 ? width / heads : 0;
    return {cast<Stored>(heads_of(keys, depth, k_norm, nullptr, where), where),
            cast<Stored>(heads_of(part(v_proj, memory, 2, where), depth, where), where)};
  }

  /// Cross-attention to what `remember` has made.
  template <cache_dtype<D> Stored>
  Sequence operator()(const Sequence& x, const Memory<Stored>& memory,
                      const AttentionOptions& options = {}, Where where = Where::current()) const {
    const Heads q = heads_of(part(q_proj, x, 0, where), 0, q_norm, nullptr, where);
    using detail::Access;
    return finish(Access::make<Heads>(detail::attention_by(
                      Access::value(q), Access::value(memory.keys), Access::value(memory.values),
                      completed(options), where)),
                  where);
  }

  /// Causal self-attention of the tokens from `position` on, with the earlier ones in `cache`. The
  /// position is as the cache's `attend` takes it.
  template <cache_dtype<D> Stored>
  Sequence operator()(const Sequence& x, KeyValueCache<Stored>& cache,
                      const detail::Place& position, const AttentionOptions& options = {},
                      Where where = Where::current()) const {
    const auto [q, k, v] = project(x, x, &position.start, where);
    return finish(cache.attend(q, k, v, position, completed(options), where), where);
  }

  void describe(Fields& fields) const {
    fields.rename(in_proj, "in_proj_*");
    fields.skip(rotary);
  }

 private:
  using Heads = Tensor<D, 4>;
  /// Under g++, a tuple would need <tuple> in the importer.
  struct Projections {
    Heads q, k, v;
  };

  AttentionOptions completed(AttentionOptions options) const {
    if (!options.window) options.window = window;
    if (!options.soft_cap) options.soft_cap = soft_cap;
    return options;
  }

  Sequence finish(const Heads& x, const Where& where) const {
    return out_proj(merge_heads(x, where), where);
  }

  /// The queries, the keys or the values, by their index.
  Sequence part(const std::optional<Linear<D>>& own, const Sequence& input, int index,
                const Where& where) const {
    if (own) return (*own)(input, where);
    if (!in_proj)
      return require(input, false, "attention needs in_proj, or q_proj, k_proj and v_proj", where);
    Linear<D> third{chunk<0, 3>(in_proj->weight, where)[index]};
    if (in_proj->bias) third.bias = chunk<0, 3>(*in_proj->bias, where)[index];
    return third(input, where);
  }

  /// Without a `depth`, there are as many as the queries have.
  Heads heads_of(const Sequence& x, Extent depth, const Where& where) const {
    return split_heads(x, depth > 0 ? x.shape()[2] / depth : heads, where);
  }

  /// The same, normalised and turned. The position is 0 if it is null.
  Heads heads_of(const Sequence& x, Extent depth, const std::optional<RMSNorm<D>>& norm,
                 const core::Value* position, const Where& where) const {
    const bool spans_heads = norm && norm->weight.size() == x.shape()[2];
    Heads split = heads_of(spans_heads ? Sequence{(*norm)(x, where)} : x, depth, where);
    if (norm && !spans_heads) split = (*norm)(split, where);
    if (!rotary) return split;
    const Tensor<f32, 1>& frequencies = *rotary;
    return detail::call<Heads>("rotary", where, ops::rotary, split, frequencies,
                               position ? ops::Term{*position} : ops::Term{0},
                               rotary_options.interleaved);
  }

  Projections project(const Sequence& x, const Sequence& memory, const core::Value* position,
                      const Where& where) const {
    const bool joined = in_proj && &x == &memory;
    const Sequence all = joined ? (*in_proj)(x, where) : x;
    const auto third = [&](const std::optional<Linear<D>>& own, const Sequence& input,
                           int index) -> Sequence {
      return joined && !own ? chunk<-1, 3>(all, where)[index] : part(own, input, index, where);
    };
    const Heads q = heads_of(third(q_proj, x, 0), 0, q_norm, position, where);
    const Extent depth = q.shape()[3];
    return {q, heads_of(third(k_proj, memory, 1), depth, k_norm, position, where),
            heads_of(third(v_proj, memory, 2), depth, where)};
  }
};
}  // namespace onednnl::nn
