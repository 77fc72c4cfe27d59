// Mistakes with axes that must not compile. `-DCASE=n` turns on one case. The comment beside its
// number has the rule that the message must name, and then the words that it must have.
import onednnl;
using namespace onednnl;

[[maybe_unused]] constexpr Extent batch = named("batch"), token = named("token"),
                                  frame = named("frame"), width = named("width"),
                                  hidden = named("hidden"), head = named("head"),
                                  channel = named("channel"), word = named("word");
template <Extent... E>
using F = Tensor<f32, sizeof...(E), E...>;
template <class D, Extent... E>
using Of = Tensor<D, sizeof...(E), E...>;

struct Pool {
  F<batch, 64> operator()(const F<batch, token, 64>& x) const { return mean<token>(x); }
};

// NOLINTBEGIN(misc-unused-parameters): the cases use them.
#pragma GCC diagnostic ignored "-Wunused-parameter"
void misuse(const F<batch, token, 64>& x, const F<token, batch, 64>& swapped,
            const F<batch, frame, 64>& memory, const Tensor<f32, 3>& unnamed,
            const F<batch, head, token, 16>& q, const Of<boolean, batch, token>& padding,
            const Of<s64, batch, token>& ids, const F<batch, channel, dyn, dyn>& image,
            const nn::MultiHeadAttention<f32>& attend) {
#if CASE == 1  // broadcastable: batch token
  auto y = x + swapped;
#elif CASE == 2   // broadcastable: token frame
  auto y = x - memory;
#elif CASE == 3   // broadcastable: batch token
  auto y = x * cast<f32>(padding);  // The mask lacks its last axis.
#elif CASE == 4   // broadcastable: batch
  auto y = F<batch, 1>{} - F<batch>{};  // It would give every pair's difference.
#elif CASE == 5   // broadcastable: batch token
  auto y = x;
  y += swapped;
#elif CASE == 6   // broadcastable: batch token
  auto y = where(padding, x, 0);
#elif CASE == 7   // broadcastable: token frame
  auto y = maximum(x, memory);
#elif CASE == 8   // extents_known: batch token
  auto y = Pool{}(swapped);
#elif CASE == 9   // extents_known: batch token `as`
  auto y = Pool{}(unnamed);
#elif CASE == 10  // extents_known: batch token
  const F<batch, 64> y = mean<0>(x);
#elif CASE == 11  // callable_with: batch token
  auto y = compile(Pool{})(swapped);
#elif CASE == 12  // callable_with: batch token `as`
  auto y = compile(Pool{})(unnamed);
#elif CASE == 13  // shapes_match: batch token
  auto y = as<batch, token, 64>(swapped);
#elif CASE == 14  // has_axes: frame batch token `as`
  auto y = mean<frame>(x);
#elif CASE == 15  // has_axes: token
  auto y = softmax<token>(F<batch, token, token>{});
#elif CASE == 16  // has_axes: token `as`
  auto y = select<token>(unnamed, 0);
#elif CASE == 17  // axis_name_fits: token 64
  auto y = matmul(x, x);  // The keys are not transposed.
#elif CASE == 18  // axis_name_fits: token frame
  auto y = matmul(F<batch, token, token>{}, memory);
#elif CASE == 19  // batches_broadcast: batch head
  auto y = matmul(q, F<batch, 16, 8>{});
#elif CASE == 20  // axis_name_fits: width hidden
  auto y = nn::Linear<f32, hidden, width>{}(F<batch, width>{});
#elif CASE == 21  // axis_name_fits: token 64
  auto y = nn::LayerNorm<f32, 64>{}(swap_axes<1, 2>(x));
#elif CASE == 22  // axis_name_fits: token 64
  auto y = nn::Conv1d<f32, 64, 8>{}(x);  // The channels must come before the length.
#elif CASE == 23  // batch_axis_at: batch channel
  auto y = nn::Conv2d<f32>{}(swap_axes<0, 1>(image));
#elif CASE == 24  // axis_name_fits: channel hidden
  auto y = conv(image, F<width, hidden, 3, 3>{});
#elif CASE == 25  // axis_name_fits: token 64
  auto y = nn::BatchNorm1d<f32, 64>{}(x);
#elif CASE == 26  // mask_fits: batch token
  auto y = attention(q, q, q, {.mask = padding});  // It is taken for [queries, keys].
#elif CASE == 27  // mask_fits: batch token
  auto y = attend(x, {.mask = padding});
#elif CASE == 28  // mask_fits: token frame
  auto y = attend(x, memory, {.mask = unsqueeze<1>(unsqueeze<1>(padding))});
#elif CASE == 29  // mask_fits: batch token
  auto y = attend(x, {.mask = Of<boolean, batch, token, token>{}});  // The batch meets the heads.
#elif CASE == 30  // sequence_fits: batch token
  auto y = attend(swapped);
#elif CASE == 31  // same_batch: batch frame
  auto y = attend(x, swap_axes<0, 1>(memory));
#elif CASE == 32  // attention_extents_match: token frame
  auto y = attention(x, memory, x);
#elif CASE == 33  // attention_extents_match: head token
  const auto k = swap_axes<head, token>(q);
  auto y = attention(q, k, k);
#elif CASE == 34  // inner_extents_match: 64 128
  auto y = nn::Linear<f32, 128, 8>{}(attend(x));
#elif CASE == 35  // inner_extents_match: 64 128
  auto y = nn::Linear<f32, 128, 8>{}(merge_heads(split_heads<4>(x)));
#elif CASE == 36  // parts_fill_axis: 64 5
  auto y = split_heads<5>(x);
#elif CASE == 37  // labels_match: batch token
  auto y = cross_entropy(F<batch, token, 100>{}, ids);  // The classes must be axis 1.
#elif CASE == 38  // labels_match: word token
  auto y = cross_entropy(F<batch, word, token>{}, swap_axes<0, 1>(ids));
#elif CASE == 39  // shapes_match: token frame
  auto y = mse_loss(x, memory);
#elif CASE == 40  // state_matches: batch token
  auto y = gru(x, F<batch, 32>{}, RecurrentWeights<f32>{});  // The steps must come first.
#elif CASE == 41  // state_matches: batch hidden
  const F<hidden, batch> h;
  auto y = lstm(swapped, {h, h}, RecurrentWeights<f32>{});
#elif CASE == 42  // state_matches: batch token
  auto y = nn::GRU<f32>{}(x, F<batch, 1, 32>{});
#elif CASE == 43  // other_extents_match: token frame
  auto y = concat<-1>(x, memory);
#elif CASE == 44  // other_names_match: batch token
  auto y = gather<2>(swapped, unsqueeze<2>(ids));
#elif CASE == 45  // equation_fits: batch token
  auto y = einsum<"bqd,bkd->bqk">(x, swapped);
#elif CASE == 46  // batch_axis_at: batch token
  auto y = rotary(swapped, rotary_frequencies(64));
#elif CASE == 47  // extents_known: batch token
  auto y = grad([](const F<batch, token, 64>& w) { return sum(w); })(swapped);
#elif CASE == 48  // cache_by_reference: &
  auto y = compile([&](const F<batch, token, 64>& z, nn::KeyValueCache<f32> cache) {
    return attend(z, cache, scalar<s64>(0));
  });
#elif CASE == 49  // axis_in_range: extent_of
  volatile Extent y = x.shape()[3];
#elif CASE == 50  // axis_in_range: extent_of
  volatile Extent y = x.shape()[token];
#elif CASE == 51  // broadcastable: batch token
  auto y = x == swapped;
#elif CASE == 52  // sequence_fits: 64 128
  auto y = nn::MultiHeadAttention<f32, 128>{}(x);
#elif CASE == 53  // extents_known: batch token `as`
  const auto y = [&]() -> F<batch, token, 64> { return reshape(x, x.shape()); };
#elif CASE == 54  // parts_fill_axis: qkv head
  auto y = unflatten<-1, head, 3, 16>(F<batch, named("qkv", 3, head, 16)>{});
#elif CASE == 55  // axes_adjacent: head token
  auto y = join_axes<width, head, 16>(q);  // The heads are not yet beside the depth.
#elif CASE == 56  // mask_fits: batch token queries
  auto y = attend(x, {.mask = unsqueeze<1>(unsqueeze<-1>(padding))});
#elif CASE == 57  // state_matches: batch token batch_first
  auto y = nn::LSTM<f32, 64, 32>{}(x);
#elif CASE == 58  // extents_known: hidden `as`
  const LstmState<f32, 3, dyn, batch, hidden> y = nn::LSTM<f32>{}(swapped).state;
#elif CASE == 59  // broadcastable: hidden*
  auto y = F<named("hidden", 4, width)>{} + F<named("hidden", 4, channel)>{};
#elif CASE == 60  // heads_before_length: head token
  auto y = rotary(swap_axes<head, token>(q), rotary_frequencies(16));
#elif CASE == 61  // heads_before_length: head token
  const auto parts = unflatten<-1, head, 16>(x);
  auto y = attention(parts, parts, parts);
#else
  auto y = Pool{}(attend(x, memory) + as<batch, token, 64>(unnamed));
#endif
}
// NOLINTEND(misc-unused-parameters)
