// The layers against PyTorch's, from a checkpoint that tests/expected/layers.py writes.
#include <algorithm>
#include <functional>
#include <optional>

#include "support/ways.hpp"

namespace {
using namespace checks;

template <class Layer, int Rank, class Input = Tensor<f32, Rank>>
struct Plain {
  Layer layer;
  Input x;
  Tensor<f32, Rank> y;
};

template <class Layer>
struct Recurrent {
  Layer layer;
  Tensor<f32, 3> x, y, last_h;
  std::optional<Tensor<f32, 3>> h, c, last_c;
  std::optional<Tensor<f32, 2>> attention;
};

struct Recorded {
  Plain<nn::Linear<f32, 5, 3>, 3, Tensor<f32, 3, dyn, dyn, 5>> linear;
  Plain<nn::Linear<f32>, 1> linear_without_bias;
  Plain<nn::Conv1d<f32>, 3> conv1d;
  Plain<nn::Conv2d<f32>, 4> conv2d;
  Plain<nn::Conv3d<f32>, 5> conv3d;
  Plain<nn::ConvTranspose1d<f32, 4, 6>, 3> conv_transpose1d;
  Plain<nn::ConvTranspose2d<f32>, 4> conv_transpose2d;
  Plain<nn::ConvTranspose3d<f32>, 5> conv_transpose3d;
  Plain<nn::BatchNorm1d<f32>, 2> batch_norm1d;
  Plain<nn::BatchNorm2d<f32>, 4> batch_norm2d;
  Plain<nn::BatchNorm3d<f32>, 5> batch_norm3d;
  Plain<nn::LayerNorm<f32>, 2> layer_norm;
  Plain<nn::RMSNorm<f32>, 2> rms_norm;
  Plain<nn::GroupNorm<f32>, 3> group_norm;
  Plain<nn::Embedding<f32>, 3, Tensor<s64, 2>> embedding;
  Recurrent<nn::LSTM<f32>> lstm;
  Recurrent<nn::GRU<f32>> gru, bidirectional_gru;
  Recurrent<nn::AUGRU<f32>> augru;
};

Recorded recorded() {
  Recorded all;
  ok(load(all, data_file("layers.safetensors")));
  all.conv1d.layer.options = {.stride = 2, .padding = 1, .groups = 2};
  all.conv2d.layer.options = {.padding = {2, 0}, .dilation = {2, 1}};
  all.conv_transpose1d.layer.options = {
      .stride = 2, .padding = 1, .output_padding = 1, .groups = 2};
  all.conv_transpose2d.layer.options.stride = {2, 1};
  all.conv_transpose3d.layer.options.dilation = 2;
  all.batch_norm2d.layer.eps = 0.1;
  all.group_norm.layer.groups = 2;
  all.gru.layer.batch_first = all.augru.layer.batch_first = true;
  return all;
}

using Flat = Tensor<f32, 1>;

/// Compiles one function type for all layers, which is quicker to build than one for each.
void check_layer(const char* name, const Flat& expected, const Flat& x,
                 const std::function<Flat(const Flat&)>& layer) {
  INFO(name);
  check_all_ways(values(expected), 2e-6, layer, x);
}

template <class Case>
void check_plain(const char* name, const Case& c) {
  check_layer(name, flatten(c.y), flatten(c.x), [&](const Flat& x) -> Flat {
    const auto y = c.layer(reshape(x, c.x.shape()));
    return flatten(require(y, y.shape() == c.y.shape(), "the shape is not PyTorch's"));
  });
}

Flat joined(const std::vector<Tensor<f32, 3>>& parts) {
  std::vector<Flat> flat(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) flat[i] = flatten(parts[i]);
  return concat<0>(flat);
}

/// The numbers fill the range from `-bound` to `bound`, and stay in it.
void check_spread(const std::vector<double>& numbers, double bound) {
  const auto [low, high] = std::ranges::minmax(numbers);
  CHECK(std::max(-low, high) <= bound * (1 + 1e-6));
  CHECK(std::min(-low, high) > 0.8 * bound);
}
}  // namespace

TEST_CASE("layers give PyTorch's outputs") {
  const Recorded all = recorded();
  check_plain("linear", all.linear);
  check_plain("linear without bias", all.linear_without_bias);
  check_plain("conv1d", all.conv1d);
  check_plain("conv2d", all.conv2d);
  check_plain("conv3d", all.conv3d);
  check_plain("conv_transpose1d", all.conv_transpose1d);
  check_plain("conv_transpose2d", all.conv_transpose2d);
  check_plain("conv_transpose3d", all.conv_transpose3d);
  check_plain("batch_norm1d", all.batch_norm1d);
  check_plain("batch_norm2d", all.batch_norm2d);
  check_plain("batch_norm3d", all.batch_norm3d);
  check_plain("layer_norm", all.layer_norm);
  check_plain("rms_norm", all.rms_norm);
  check_plain("group_norm", all.group_norm);
  check_all_ways(values(all.embedding.y), 0, all.embedding.layer, all.embedding.x);
}

TEST_CASE("recurrent stacks give PyTorch's outputs and states") {
  const Recorded all = recorded();
  const auto& lstm = all.lstm;
  check_layer("lstm", joined({lstm.y, lstm.last_h, *lstm.last_c}), flatten(lstm.x),
              [&](const Flat& x) {
                const auto [y, last] = lstm.layer(reshape(x, lstm.x.shape()), {{*lstm.h, *lstm.c}});
                return joined({y, last.h, last.c});
              });
  check_layer("lstm of constants", joined({lstm.last_h, *lstm.last_c}), Flat::ones({1}),
              [&](const Flat& one) {
                const auto [h, c] = lstm.layer(lstm.x, {{*lstm.h, *lstm.c}}).state;
                return joined({h * one, c * one});
              });
  for (const auto& gru : {all.gru, all.bidirectional_gru}) {
    check_layer("gru", joined({gru.y, gru.last_h}), flatten(gru.x), [&](const Flat& x) {
      const auto [y, last] = gru.layer(reshape(x, gru.x.shape()), gru.h);
      return joined({y, last});
    });
  }
  const auto& augru = all.augru;
  check_layer("augru", joined({augru.y, augru.last_h}), flatten(augru.x), [&](const Flat& x) {
    const auto [y, last] = augru.layer(reshape(x, augru.x.shape()), *augru.attention, augru.h);
    return joined({y, last});
  });
}

TEST_CASE("init draws weights as PyTorch does") {
  Rng rng{1};
  const auto linear = nn::Linear<f32>::init(rng, 25, 100);
  CHECK(linear.weight.shape() == Shape{100, 25});
  check_spread(values(linear.weight), 0.2);
  check_spread(values(*linear.bias), 0.2);
  CHECK(!nn::Linear<f32>::init(rng, 2, 2, nn::Bias::no).bias);

  const auto conv = nn::Conv2d<f32>::init(rng, 8, 100, {2, 2}, {.groups = 2});
  CHECK(conv.weight.shape() == Shape{100, 4, 2, 2});
  check_spread(values(conv.weight), 0.25);
  // PyTorch takes the fan-in from the weight's second axis, which here counts outputs.
  const auto transposed = nn::ConvTranspose1d<f32>::init(rng, 100, 8, 4, {.groups = 2});
  CHECK(transposed.weight.shape() == Shape{100, 4, 4});
  CHECK(transposed.bias->shape() == Shape{8});
  check_spread(values(transposed.weight), 0.25);

  const auto lstm = nn::LSTM<f32>::init(rng, 3, 16, {.layers = 2, .bidirectional = true});
  CHECK(lstm.reverse.at(1).weight_ih.shape() == Shape{64, 32});
  check_spread(values(lstm.layers.at(0).weight_ih), 0.25);

  const auto norm = nn::BatchNorm2d<f32>::init(1);
  check_near(values(concat<0>(
                 std::vector<Flat>{*norm.weight, *norm.bias, norm.running_mean, norm.running_var})),
             {1, 0, 0, 1}, 0);
}

TEST_CASE("a layer's error names the caller's line") {
  Rng rng;
  const auto x = Tensor<f32, 3>::ones({2, 4, 5});
  const auto line = std::source_location::current().line() + 1;
  const auto y = nn::GRU<f32>::init(rng, 3, 2)(x).output;
  check_error(y, Errc::invalid_shape, {"weight_ih", "f32[2,4,5]"});
  CHECK(y.checked().error().where.line() == line);
  check_error(nn::Linear<f32>{}(x), Errc::uninitialised, {"linear"});
  check_error(nn::Conv1d<f32>::init(rng, 4, 6, 3, {.groups = 4})(x), Errc::requirement_failed,
              {"groups"});
}
