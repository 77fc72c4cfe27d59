// The networks whose training is timed and tested. nets.py has their PyTorch twins. Their sizes
// come from the file that they are loaded from. Include this last: it imports.
#pragma once
#include <optional>
#include <vector>

import onednnl;

namespace nets {
using namespace onednnl;

/// A ResNet of basic blocks, such as ResNet-18.
struct ResNet {
  using Input = Tensor<f32, 4>;

  struct ConvNorm {
    nn::Conv2d<f32> conv;
    nn::BatchNorm2d<f32> norm;

    Input operator()(const Input& x, int stride, const Context& context) const {
      return norm(onednnl::conv(x, conv.weight, conv.bias,
                                {.stride = stride, .padding = conv.weight.shape()[2] / 2}),
                  context);
    }
  };

  struct Block {
    ConvNorm first, second;
    std::optional<ConvNorm> shortcut;

    Input operator()(const Input& x, const Context& context) const {
      const Input y = second(relu(first(x, shortcut ? 2 : 1, context)), 1, context);
      return relu(y + (shortcut ? (*shortcut)(x, 2, context) : x));
    }
  };

  ConvNorm stem;
  std::vector<Block> blocks;
  nn::Linear<f32> head;

  Tensor<f32, 2> operator()(const Input& images, const Context& context = {}) const {
    Input x = max_pool(relu(stem(images, 2, context)), {.window = 3, .stride = 2, .padding = 1});
    for (const Block& block : blocks) x = block(x, context);
    return head(mean<2, 3>(x));
  }
};

/// A causal language model with four heads, whose last layer is tied to its embedding.
struct Transformer {
  using Input = Tensor<s64, 2>;

  struct Block {
    nn::LayerNorm<f32> attention_norm, norm;
    nn::MultiHeadAttention<f32> attention{.heads = 4};
    nn::Linear<f32> up, down;
  };

  nn::Embedding<f32> tokens, positions;
  std::vector<Block> blocks;
  nn::LayerNorm<f32> norm;
  nn::Linear<f32> head;

  /// The logits of all tokens, one text after the other.
  Tensor<f32, 2> operator()(const Input& ids, const Context& /*context*/ = {}) const {
    Tensor<f32, 3> x = tokens(ids) + positions.weight;
    for (const Block& block : blocks) {
      x += block.attention(block.attention_norm(x), {.causal = true});
      x += block.down(gelu(block.up(block.norm(x))));
    }
    return flatten<0, 1>(head(norm(x)));
  }
  void describe(Fields& fields) const { fields.tie(head.weight, tokens.weight); }
};

/// MobileNetV3-Large.
struct MobileNet {
  using Input = Tensor<f32, 4>;

  struct ConvNorm {
    nn::Conv2d<f32> conv;
    nn::BatchNorm2d<f32> norm{.eps = 1e-3};

    Input operator()(const Input& x, int stride = 1) const {
      const Shape<4> filters = conv.weight.shape();
      return norm(onednnl::conv(
          x, conv.weight, conv.bias,
          {.stride = stride, .padding = filters[2] / 2, .groups = x.shape()[1] / filters[1]}));
    }
  };

  struct Gate {
    nn::Conv2d<f32> fc1, fc2;
  };

  struct Block {
    std::optional<ConvNorm> expand;
    ConvNorm depthwise;
    std::optional<Gate> gate;
    ConvNorm project;

    Input operator()(const Input& x, int stride, bool hard) const {
      const auto activate = [&](const Input& y) { return hard ? hardswish(y) : relu(y); };
      Input y = activate(depthwise(expand ? activate((*expand)(x)) : x, stride));
      if (gate) y *= hardsigmoid(gate->fc2(relu(gate->fc1(mean<2, 3>(y, keep_dims)))));
      y = project(y);
      return y.shape() == x.shape() ? y + x : y;
    }
  };

  ConvNorm stem, last;
  std::vector<Block> blocks;
  nn::Linear<f32> hidden, head;

  Tensor<f32, 2> operator()(const Input& images) const {
    Input x = hardswish(stem(images, 2));
    for (int i = 0; const Block& block : blocks) {
      x = block(x, i == 1 || i == 3 || i == 6 || i == 12 ? 2 : 1, i >= 6);
      ++i;
    }
    return head(hardswish(hidden(mean<2, 3>(hardswish(last(x))))));
  }
};

struct Mlp {
  nn::Linear<f32> first, second, third;

  Tensor<f32, 2> operator()(const Tensor<f32, 2>& x) const {
    return third(relu(second(relu(first(x)))));
  }
};

inline Tensor<f32, 2> chain(const Tensor<f32, 2>& x) {
  return clamp(relu(x * 1.5 + 0.25) * x - 1, -2, 2);
}

/// One step of training a classifier. It gives the loss.
template <class Net>
Result<Tensor<f32, 0>> step(TrainState<Net>& state, const typename Net::Input& x,
                            const Tensor<s64, 1>& labels) {
  const auto [loss, gradient] = value_and_grad([&](const Net& net) {
    return cross_entropy(net(x, Context::training(net, state.rng)), labels);
  })(state.model);
  if (auto done = state.optimizer.step(state.model, gradient); !done) return Failure{done.error()};
  return loss;
}
}  // namespace nets
