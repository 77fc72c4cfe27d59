// The parts of a transformer: heads, rotary positions and the attention layer.
module;
#include <optional>
export module onednnl:transformer;
import onednnl.core;
import onednnl.ops;
import :axes;
import :call;
import :concepts;
import :elementwise;
import :error;
import :indexing;
import :key_cache;
import :layers;
import :model;
import :parts;
import :products;
import :shape;
import :shaping;
import :tensor;
import :verdict;

namespace onednnl::detail {
Value merged_heads(const Value& x, const Dims& extents) {
  return ops::claim(ops::flatten(ops::swap_axes(x, -3, -2), -2, -1), extents);
}

Value claimed_heads(const Value& x, Extent heads, const Dims& extents) {
  return ops::claim(ops::split_heads(x, heads), extents);
}

/// The options for queries from the sequence `X`, over so many keys.
template <class X, Extent Keys>
using LayerOptions = OptionsFor<Dims{X::static_extents[0], dyn, X::static_extents[1], Keys}>;

constexpr const char* same_batch(const Dims& x, const Dims& other) {
  return rules::agree(x[0], other[0]) && !rules::misnamed(x.slice(0, 2), {other[0], dyn})
             ? nullptr
             : "the memory {} and the queries {} need one batch, as their first axis";
}

template <class A, class B>
using SameBatch = Among<"same_batch", same_batch, A, B>;

constexpr const char* sequence_fits(const Dims& x, const Dims& wanted) {
  if (batch_position(x) > 0)
    return "the tensor is {}, and the layer takes [batch, length, width]: transpose it";
  return rules::agree(x[2], wanted[2]) ? in_place(x, wanted)
                                       : "the tensor is {}, where {} is wanted";
}
template <class X, Extent Width>
using SequenceFits =
    Verdict<"sequence_fits", sequence_fits, X::static_extents, Dims{dyn, dyn, Width}>;
}  // namespace onednnl::detail

export namespace onednnl {
/// [..., length, heads * depth] as [..., heads, length, depth]. The type has the new axes if you
/// state them: `split_heads<8>(x)`, or `split_heads<head, depth>(x, 8)`.
template <Extent Heads = dyn, Extent Depth = dyn, class D, int R, Extent... E>
  requires rank_in_range<R, 2, max_rank - 1> &&
           parts_fill_axis<detail::extent<-1, R, E...>, Heads, Depth>
auto split_heads(const Tensor<D, R, E...>& x,
                 Extent heads = detail::stated<Heads, core::is_size(Heads)>(),
                 Where where = Where::current()) {
  constexpr core::Dims from = detail::extents<R, E...>,
                       parts = detail::unflattened({from[-1]}, {Heads, Depth}).shape;
  using Out = detail::Shaped<D, from.with(-1, parts[1]).inserted(R - 2, parts[0])>;
  return detail::call<Out>("split_heads", where, detail::claimed_heads, x, heads,
                           Out::static_extents);
}

/// The inverse of `split_heads`. `merge_heads<width>(x)` names the joined axis.
template <Extent Width = dyn, class D, int R, Extent... E>
  requires rank_in_range<R, 3> &&
           parts_fill_axis<Width, detail::extent<-3, R, E...>, detail::extent<-1, R, E...>>
auto merge_heads(const Tensor<D, R, E...>& x, Where where = Where::current()) {
  constexpr core::Dims joined = decltype(flatten<-2>(swap_axes<-3, -2>(x)))::static_extents;
  using Out = detail::Resized<D, joined, -1, detail::rules::known(Width, joined[-1])>;
  return detail::call<Out>("merge_heads", where, detail::merged_heads, x, Out::static_extents);
}

/// The usual frequencies for `rotary`: `base` to the power `-2 i / depth`, for `depth / 2` values
/// of i. Rescale them for a model with a stretched context.
inline Tensor<f32, 1> rotary_frequencies(Extent depth, double base = 10000,
                                         Where where = Where::current()) {
  return detail::call<Tensor<f32, 1>>("rotary_frequencies", where, ops::rotary_frequencies, depth,
                                      base);
}

/// Which elements `rotary` rotates together.
struct RotaryOptions {
  /// Neighbours, as in GPT-J and in GGUF's Llama. Else element i is paired with element
  /// i + depth / 2, as in Hugging Face's Llama.
  bool interleaved = false;
};

/// Rotary position embedding of [..., length, depth], whose first row is at `position`: an integer,
/// a `Tensor<s64, 0>`, or a `Tensor<s64, 1>` with one for each entry of the first axis.
template <floating D, int R, Extent... E, any_tensor Frequencies, tensor_or_number At = int>
  requires rank_in_range<R, 2> && vector_of<Frequencies, f32, dyn> &&
           same_dtype<detail::dtype_beside<At, s64>, s64> &&
           rank_in_range<detail::extents_of<At>.rank(), 0, (R > 2 ? 1 : 0)> &&
           batch_axis_at<Tensor<D, R, E...>, 0, R - 3> && heads_before_length<Tensor<D, R, E...>> &&
           axis_name_fits<Tensor<D, R, E...>, 0, (detail::extents_of<At> + core::Dims{dyn})[0]>
auto rotary(const Tensor<D, R, E...>& x, const Frequencies& frequencies, const At& position = 0,
            const RotaryOptions& options = {}, Where where = Where::current()) {
  return detail::call<Tensor<D, R, E...>>("rotary", where, ops::rotary, x, frequencies,
                                          detail::term(position), options.interleaved);
}
}  // namespace onednnl

export namespace onednnl::nn {
/// The keys and values that cross-attention has made of its memory, [batch, key heads, length,
/// depth].
template <floating D, Extent Batch = dyn, Extent Length = dyn>
struct ProjectedMemory {
  detail::Sized<D, Batch, dyn, Length, dyn> keys = {};
  detail::Sized<D, Batch, dyn, Length, dyn> values = {};

  /// Forgetting extents is implicit.
  template <Extent B, Extent L>
    requires extents_known<detail::Sized<D, Batch, Length>, detail::Sized<D, B, L>>
  operator ProjectedMemory<D, B, L>() const {
    return {keys, values};
  }
};

/// Attention with its projections, over [batch, length, width]. It has PyTorch's one `in_proj`, or
/// the three that most published models have: `load` fills whichever the file holds. The result has
/// the extents of the queries' sequence, with `Width` if the type states that.
template <floating D, Extent Width = dyn>
struct MultiHeadAttention {
  using Sequence = Tensor<D, 3>;

  std::optional<Linear<D>> in_proj = {};
  std::optional<Linear<D>> q_proj = {};
  std::optional<Linear<D>> k_proj = {};  ///< Narrower than `q_proj` for grouped queries.
  std::optional<Linear<D>> v_proj = {};
  Linear<D, dyn, Width> out_proj = {};
  Extent heads = 0;  ///< Of the queries. Other libraries' files do not hold it.
  /// The frequencies with which queries and keys are rotated, if any. They are not saved.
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
            .out_proj = {Linear<D, dyn, Width>::init(rng, width, width, Bias::no, where).weight,
                         detail::Sized<D, Width>::zeros({width}, where)},
            .heads = heads};
  }

  /// Self-attention.
  template <Extent... E>
  auto operator()(
      const Tensor<D, 3, E...>& x,
      const detail::LayerOptions<Tensor<D, 3, E...>, detail::extent<1, 3, E...>>& options = {},
      Where where = Where::current()) const {
    detail::must_hold<detail::SequenceFits<Tensor<D, 3, E...>, Width>>();
    const Sequence& input = x;
    return typed<E...>(across(input, input, detail::plain_options(options, where), where), where);
  }

  /// Queries from `x`, and keys and values from `memory`.
  template <Extent... E, Extent... M>
  auto operator()(
      const Tensor<D, 3, E...>& x, const Tensor<D, 3, M...>& memory,
      const detail::LayerOptions<Tensor<D, 3, E...>, detail::extent<1, 3, M...>>& options = {},
      Where where = Where::current()) const {
    detail::must_hold<detail::SequenceFits<Tensor<D, 3, E...>, Width>,
                      detail::SameBatch<Tensor<D, 3, M...>, Tensor<D, 3, E...>>>();
    const Sequence &input = x, &other = memory;
    const bool is_same = static_cast<const void*>(&x) == &memory;
    return typed<E...>(
        across(input, is_same ? input : other, detail::plain_options(options, where), where),
        where);
  }

  /// The keys and values of `memory`, so that many calls need not compute them again.
  template <floating Stored = D, Extent... M>
    requires cache_dtype<Stored, D> && batch_axis_at<Tensor<D, 3, M...>, 0>
  auto project_memory(const Tensor<D, 3, M...>& memory, Where where = Where::current()) const {
    const Sequence keys = part(k_proj, memory, 1, where);
    const Extent width = (q_proj ? q_proj->weight.shape()[0] : keys.shape()[2]),
                 depth = heads > 0 ? width / heads : 0;
    constexpr Extent batch = detail::extent<0, 3, M...>, length = detail::extent<1, 3, M...>;
    const auto stored = [&](const Heads& split) {
      return detail::call<detail::Sized<Stored, batch, dyn, length, dyn>>(
          "cast", where, ops::cast, split, core::dtype_of<Stored>);
    };
    return ProjectedMemory<Stored, batch, length>{
        stored(heads_of(keys, depth, k_norm, nullptr, where)),
        stored(heads_of(part(v_proj, memory, 2, where), depth, where))};
  }

  /// Cross-attention to what `project_memory` has made.
  template <Extent... E, cache_dtype<D> Stored, Extent Batch, Extent Length>
  auto operator()(const Tensor<D, 3, E...>& x, const ProjectedMemory<Stored, Batch, Length>& memory,
                  const detail::LayerOptions<Tensor<D, 3, E...>, Length>& options = {},
                  Where where = Where::current()) const {
    detail::must_hold<detail::SequenceFits<Tensor<D, 3, E...>, Width>,
                      detail::SameBatch<decltype(memory.keys), Tensor<D, 3, E...>>>();
    const Heads q = heads_of(part(q_proj, x, 0, where), 0, q_norm, nullptr, where);
    using detail::Access;
    return typed<E...>(
        finish(Access::make<Heads>(detail::attention_by(
                   Access::value(q), Access::value(memory.keys), Access::value(memory.values),
                   completed(detail::plain_options(options, where)), where)),
               where),
        where);
  }

  /// Causal self-attention of the tokens from `position` on, with the earlier ones in `cache`. The
  /// position is as the cache's `attend` takes it.
  template <Extent... E, cache_dtype<D> Stored>
  auto operator()(const Tensor<D, 3, E...>& x, KeyValueCache<Stored>& cache,
                  const detail::AnyPosition& position,
                  const detail::LayerOptions<Tensor<D, 3, E...>, dyn>& options = {},
                  Where where = Where::current()) const {
    detail::must_hold<detail::SequenceFits<Tensor<D, 3, E...>, Width>>();
    const Sequence& input = x;
    const auto [q, k, v] = project(input, input, &position.start, where);
    return typed<E...>(finish(cache.attend(q, k, v, position,
                                           completed(detail::plain_options(options, where)), where),
                              where),
                       where);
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

  /// A result with the extents of the sequence that its queries came from.
  template <Extent... E>
  static auto typed(const Sequence& result, const Where& where) {
    using Out = detail::Resized<D, detail::extents<3, E...>, 2,
                                detail::rules::known(detail::extent<2, 3, E...>, Width)>;
    return detail::call<Out>("attention", where, ops::claim, result, Out::static_extents);
  }

  Sequence across(const Sequence& x, const Sequence& memory, const AttentionOptions& options,
                  const Where& where) const {
    const auto [q, k, v] = project(x, memory, nullptr, where);
    return finish(attention(q, k, v, completed(options), where), where);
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

  /// The same, normalised and rotated. The position is 0 if it is null.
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
