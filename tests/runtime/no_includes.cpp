// g++ looks some standard names up in the importer when it instantiates our templates. This file
// includes nothing, so it compiles only if the interface brings all that it needs.
import onednnl;
using namespace onednnl;

namespace {
using Vector = Tensor<f32, 1>;
using Matrix = Tensor<f32, 2>;
using Sequence = Tensor<f32, 3>;

struct Net {
  nn::Embedding<f32> embed;
  nn::MultiHeadAttention<f32> attention;
  nn::LSTM<f32> lstm;
  nn::GRU<f32> gru;
  nn::Conv1d<f32> conv;
  nn::BatchNorm1d<f32> norm;
  nn::Dropout drop;
  nn::Linear<f32> head;

  static Net init(Rng& rng) {
    return {nn::Embedding<f32>::init(rng, 4, 4),
            nn::MultiHeadAttention<f32>::init(rng, 4, 2),
            nn::LSTM<f32>::init(rng, 4, 4),
            nn::GRU<f32>::init(rng, 4, 4),
            nn::Conv1d<f32>::init(rng, 4, 4, 1),
            nn::BatchNorm1d<f32>::init(4),
            {},
            nn::Linear<f32>::init(rng, 4, 4)};
  }
  Sequence operator()(const Sequence& x) const { return (*this)(x, Context{}); }
  Sequence operator()(const Sequence& x, const Context& context) const {
    const Sequence mixed = attention(x + embed(arange<s64>(4))) + attention(x, x + 1);
    return head(drop(norm(conv(gru(lstm(mixed).output).output), context), context));
  }
  void describe(Fields& fields) const { fields.rename(head, "out"); }
};

bool trains(Net net, Rng& rng, const Sequence& x, const char* file) {
  TrainState<Net> state{net, Optimizer::adam(net), Sampler{4, 2, 0}, rng};
  const auto loss = [&](const Net& now) {
    return mse_loss(now(x, Context::training(now, rng)), x);
  };
  const auto [value, gradient] = value_and_grad(loss)(net);
  return value.item() && state.optimizer.step(net, gradient) && save(state, file) &&
         load(state, file) && save(net, file) && load(net, file) && read_metadata(file);
}

bool compiles(const Net& net, const Sequence& x) {
  auto cache = nn::KeyValueCache<f32>::zeros({1, 2, 8, 2});
  const auto step = compile([net](const Sequence& y, nn::KeyValueCache<f32>& state) {
    return net.attention(y, state, scalar<s64>(0));
  });
  const Compiled<Sequence(Sequence)> erased = compile(net);
  Sequence out = x + 1;
  auto runner = erased.prepare(x);
  const auto small = quantize(net, {Precision::bf16});
  Graph graph;
  const auto input = graph.input<f32, 1>({2});
  return step(x, cache) && erased.profile(x) && runner && (*runner)(x, out) && small &&
         compile(*small)(x) && compile(net.head, {.check_finite = true}).warm(x) &&
         graph.compile(inputs(input), input + 1);
}

bool computes(const Matrix& x) {
  const CustomOp<Vector(Vector)> plain{
      "first", [](Shape<1>) { return Shape<1>{1}; },
      [](Elements<f32, 1> out, Elements<const f32, 1> in) { out.values[0] = in.values[0]; }};
  const auto first =
      plain.with_gradient([](const Vector& up, const auto&, const auto&) { return up; });
  const auto [rows, columns] = x.shape();
  const auto [left, right] = chunk<1, 2>(x);
  const auto [sorted, order] = sort<1>(stack<0>({flatten(left), flatten(right)}));
  const Matrix joined = concat<1>({split<1>(x, {1, 3})[1], topk<1>(x, 1).values});
  const auto layout = Descriptor<f32, 2>::row_major({rows, columns});
  return layout && sorted.to_vector() && order.checked() && Vector::from({1, 2}, {2}) &&
         cross_entropy(joined, arange<s64>(rows)).item() &&
         grad([&](const Vector& y) { return sum(first(y)); })(Vector::ones({1})).item();
}

bool names_axes(const Net& net, const Sequence& given) {
  constexpr Extent batch = named("batch"), token = named("token"), part = named("part");
  const auto x = roll<token>(as<batch, token, 4>(given), 1);
  const auto steps = swap_axes<batch, token>(join_axes<4, part, 2>(unflatten<-1, part, 2>(x)));
  const auto [h, c] = net.lstm(steps).state;
  const auto seen = unsqueeze<1>(unsqueeze<1>(sum<-1>(x) == sum<-1>(x)));
  return net.lstm(steps, {h, c}).output.checked() &&
         net.attention(x, net.attention.project_memory(x), {.mask = seen}).checked() &&
         concat<-1>({x, merge_heads(split_heads<2>(x))}).checked();
}
}  // namespace

bool works_without_includes(const char* file) {
  Rng rng{1};
  const Net net = Net::init(rng);
  const Sequence x = Sequence::normal(rng, {1, 4, 4});
  return trains(net, rng, x, file) && compiles(net, x) && computes(select<0>(x, 0)) &&
         names_axes(net, x);
}
