// What must compile with named axes, and the type that it must have.
#include <array>
#include <optional>
#include <type_traits>
#include <vector>

import onednnl;

namespace {
using namespace onednnl;

constexpr Extent batch = named("batch"), token = named("token"), frame = named("frame"),
                 width = named("width"), hidden = named("hidden"), head = named("head"),
                 group = named("group"), depth = named("depth");
template <Extent... E>
using F = Tensor<f32, sizeof...(E), E...>;
template <class D, Extent... E>
using Of = Tensor<D, sizeof...(E), E...>;
using X = F<batch, token, 64>;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the second argument is a type.
#define IS(expression, ...) static_assert(std::is_same_v<decltype(expression), __VA_ARGS__>)

static_assert(named("batch") == batch && named("Batch") != batch && named("_") != named("__"));
static_assert(named("zzzzzzzzzzzzz") != named("A") && named("999999999") < dyn);
static_assert(extents_fit_rank<1, named("_")> && !extents_fit_rank<1, -2>);
static_assert(!extents_fit_rank<1, width / 2> && !extents_fit_rank<1, named("999999999") / 2>);
static_assert(extents_match<batch, dyn> && extents_match<batch, 4> && !extents_match<batch, token>);
static_assert(sizeof(X) == sizeof(Tensor<f32, 3>));

// A mistake is a failed constraint, which generic code can ask about.
template <class A, class B>
concept addable = requires(A a, B b) { a + b; };
template <class A, class B>
concept multipliable = requires(A a, B b) { matmul(a, b); };
static_assert(addable<X, F<token, 64>> && !addable<X, F<token, batch, 64>>);
static_assert(multipliable<X, F<64, frame>> && !multipliable<F<batch, token>, F<frame, 64>>);

[[maybe_unused]] void takes(const F<dyn, 3>& /*x*/) {}
[[maybe_unused]] void takes(const F<dyn, 4>& /*x*/) {}

[[maybe_unused]] void conversions(const X& x, const Tensor<f32, 3>& any, const F<2, 5, 64>& sized,
                                  bool flag) {
  static_assert(std::is_convertible_v<X, F<batch, dyn, dyn>>);
  static_assert(std::is_convertible_v<X, Tensor<f32, 3>>);
  static_assert(!std::is_convertible_v<F<2, 5, 64>, X> && !std::is_convertible_v<X, F<2, 5, 64>>);
  static_assert(!std::is_convertible_v<Tensor<f32, 3>, const F<2, 5, 64>&>);
  IS((as<batch, token, 64>(any)), X);
  IS((as<batch, token, width>(sized)), F<batch, token, width>);
  IS((rename_axis<token, frame>(x)), F<batch, frame, 64>);
  IS(extent_of<token>(x), Extent);
  // The deleted conversions leave code with no names as it was.
  static_cast<void>(flag ? any : sized);
  static_cast<void>(flag ? relu(sized) : relu(any));
  takes(F<2, 3>{});
}

[[maybe_unused]] void elementwise(X x, const Of<boolean, batch, token>& seen, const F<token>& at) {
  IS(gelu(x) * 2 + x, X);
  IS((F<128, 64>{} + x), X);
  IS(x + F<width>{}, X);
  IS((x + Tensor<f32, 3>{}), X);
  IS(where(unsqueeze<-1>(seen), x, 0), X);
  IS(unsqueeze<1>(at) - unsqueeze<0>(at), F<token, token>);
  IS(x == x, Of<boolean, batch, token, 64>);
  x += F<token, width>{};
}

[[maybe_unused]] void shaping(const X& x, const Of<s64, frame>& chosen) {
  IS((transpose<token, batch, -1>(x)), F<token, batch, 64>);
  IS((swap_axes<token, -1>(x)), F<batch, 64, token>);
  IS((flatten<batch, token>(x)), F<dyn, 64>);
  IS(flatten(F<1, token, 1>{}), F<token>);
  IS((unflatten<-1, 4, dyn>(x)), F<batch, token, 4, 16>);
  IS((unflatten<token, group, frame>(x, {2, -1})), F<batch, group, frame, 64>);
  constexpr Extent qkv = named("qkv", 3, head, depth);
  static_assert(qkv != named("qkv") && qkv != named("qkv", head, 3, depth) &&
                !extents_fit_rank<1, qkv / 2>);
  IS((join_axes<qkv, 3, head, depth>(unflatten<qkv, 3, head, depth>(F<batch, qkv>{}, {3, 2, -1}))),
     F<batch, qkv>);
  IS((join_axes<frame, batch, token>(x)), F<frame, 64>);
  IS((join_axes<dyn, 2, 3>(F<batch, 2, 3>{})), F<batch, 6>);
  static_assert(!axes_adjacent<F<2, 2, 2>, 2, 2>);
  IS(roll<token>(x, 1), X);
  IS(select<token>(x, 0), F<batch, 64>);
  IS(slice<token>(x, 0, 1), F<batch, dyn, 64>);
  IS((chunk<token, 2>(x)[0]), F<batch, dyn, 64>&);
  IS(concat<token>(x, F<batch, frame, 64>{}), F<batch, dyn, 64>);
  IS(concat<-1>({x, x, x}), F<batch, token, 192>);
  IS(concat<token>(std::vector{x}), F<batch, dyn, 64>);
  IS(stack<1>({x, x}), F<batch, 2, token, 64>);
  IS(broadcast_to(F<1, token, 64>{}, {2, 5, 64}), F<dyn, token, 64>);
  IS(pad<token>(flip<batch>(x), 1, 1), F<batch, dyn, 64>);
  IS(take<token>(x, chosen), F<batch, frame, 64>);
  IS(gather<token>(x, Of<s64, batch, frame, 1>{}), F<batch, frame, 1>);
}

[[maybe_unused]] void reductions(const X& x) {
  IS(mean<token>(x) + variance<token>(x) + max<token>(x), F<batch, 64>);
  IS((sum<batch, -1>(x, keep_dims)), F<1, token, 1>);
  IS(argmax<token>(x), Of<s64, batch, 64>);
  IS(cumsum<token>(softmax<token>(x)), X);
  IS(topk<token>(x, 2), Ranked<f32, 3, batch, dyn, 64>);
  IS(sort<batch>(x).values, X);
}

[[maybe_unused]] void products(const X& x, const F<batch, frame, 64>& memory,
                               const Of<boolean, batch, 1, 1, frame>& seen) {
  IS(matmul(x, swap_axes<1, 2>(memory)), F<batch, token, frame>);
  IS(matmul(matmul(x, swap_axes<1, 2>(x)), x), X);
  IS((einsum<"bqd,bkd->bqk">(x, memory)), F<batch, token, frame>);
  IS(split_heads(x, 4), F<batch, dyn, token, dyn>);
  IS(split_heads<4>(x), F<batch, 4, token, 16>);
  IS(merge_heads(split_heads<4>(x)), X);
  IS((merge_heads<width>(split_heads<head, depth>(x, 4))), F<batch, token, width>);
  const auto k = split_heads<group, depth>(memory, 2);
  IS(attention(split_heads<head, depth>(x, 4), k, k, {.mask = seen}), F<batch, head, token, depth>);
  IS(rotary(k, rotary_frequencies(8), Of<s64, batch>{}), F<batch, group, frame, depth>);
  IS(cross_entropy<Reduction::none>(F<batch, 9, token>{}, Tensor<s64, 2>{}), F<batch, token>);
}

[[maybe_unused]] void layers(const X& x, const F<batch, frame, 64>& memory, Rng& rng,
                             nn::KeyValueCache<f32>& cache,
                             const std::optional<Of<boolean, batch, 1, 1, frame>>& seen) {
  IS((nn::Linear<f32, width, hidden>::init(rng, 64, 8)(x)), F<batch, token, hidden>);
  IS((nn::Embedding<f32, dyn, width>{}(Of<s64, batch, token>{})), F<batch, token, width>);
  IS((nn::Conv1d<f32, 64, hidden>{}(swap_axes<1, 2>(x))), F<batch, hidden, dyn>);
  const nn::MultiHeadAttention<f32> attend;
  IS(attend(x) + attend(x, memory, {.mask = seen}) + attend(x, AttentionOptions{}), X);
  IS(attend(x, cache, scalar<s64>(0)) + attend(x, attend.project_memory(memory), {.mask = seen}),
     X);
  IS((nn::MultiHeadAttention<f32, 64>::init(rng, 64, 4)(Tensor<f32, 3>{})), F<dyn, dyn, 64>);
  IS(cache.attend(split_heads<4>(x), split_heads<4>(x), split_heads<4>(x), scalar<s64>(0)),
     F<batch, 4, token, 16>);
  IS((nn::GRU<f32, 64, hidden, nn::SequenceLayout::batch_first>{}(x)),
     Unrolled<F<batch, token, hidden>, F<dyn, batch, dyn>>);
  const nn::LSTM<f32> stack;
  const LstmState<f32, 3> state = stack(x, stack(x).state).state;
  static_cast<void>(stack(x, {state.h, state.c}).output + stack(x, {{state.h, state.c}}).output +
                    stack(x, {}).output);
  const F<dyn, hidden> h;
  IS(lstm(swap_axes<0, 1>(x), {h, h}, RecurrentWeights<f32>{}),
     Unrolled<F<token, batch, hidden>, LstmState<f32, 2, batch, hidden>>);
}

[[maybe_unused]] void functions(const X& x) {
  IS(compile([](const X& in) { return mean<token>(in); })(x), Result<F<batch, 64>>);
  IS(grad([](const X& in) { return sum(in); })(x), X);
}
}  // namespace
