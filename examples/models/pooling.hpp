// From the states of a text's tokens to one vector, as sentence-transformers' modules get there.
#pragma once
#include "models/activation.hpp"

namespace models {
struct SentenceHead {
  using Vectors = Tensor<f32, 2>;
  enum class Pooling { first, max, mean, mean_sqrt_length, weighted_mean, last };

  struct Dense {
    nn::Linear<f32> linear;
    std::optional<nn::Linear<f32>> residual;
    Activation activation = Activation::tanh;
    bool adds_input = false;

    Vectors operator()(const Vectors& x) const {
      const Vectors y = activate(activation, linear(x));
      return adds_input ? Vectors{y + (residual ? (*residual)(x) : x)} : y;
    }
  };

  std::vector<Pooling> poolings{Pooling::mean};  ///< Their results are joined.
  bool pools_prompt = true;
  Extent skipped = 0;                       ///< The tokens at the start that are not pooled.
  std::vector<std::optional<Dense>> steps;  ///< An empty one normalizes.
  Extent most_dimensions = 0;               ///< 0 keeps all.
  bool gives_unit_vectors = true;

  /// `mask` is false where a row is padded, which is at its end.
  Vectors operator()(const Tensor<f32, 3>& states, const Tensor<boolean, 2>& mask) const {
    std::vector<Vectors> parts;
    for (const Pooling pooling : poolings)
      parts.push_back(pool(pooling, states, unsqueeze<2>(mask)));
    Vectors x = parts.size() == 1 ? parts[0] : concat<1>(parts);
    for (const auto& dense : steps) x = dense ? (*dense)(x) : normalized(x);
    if (most_dimensions > 0) x = slice<1>(x, 0, most_dimensions);
    return gives_unit_vectors ? normalized(x) : x;
  }

  void read_pooling(const Config& config, Extent width) {
    poolings.clear();
    const auto add = [this](const Config& mode) {
      poolings.push_back(
          mode.choice<Pooling>("", {{"cls", Pooling::first},
                                    {"max", Pooling::max},
                                    {"mean", Pooling::mean},
                                    {"mean_sqrt_len_tokens", Pooling::mean_sqrt_length},
                                    {"weightedmean", Pooling::weighted_mean},
                                    {"lasttoken", Pooling::last}}));
    };
    if (config.is_text("pooling_mode"))
      add(config.at("pooling_mode"));
    else
      for (const Config& mode : config.members("pooling_mode")) add(mode);
    // The older spelling counts only without the newer.
    for (const auto& [key, pooling] : {std::pair{"cls_token", Pooling::first},
                                       {"max_tokens", Pooling::max},
                                       {"mean_tokens", Pooling::mean},
                                       {"mean_sqrt_len_tokens", Pooling::mean_sqrt_length},
                                       {"weightedmean_tokens", Pooling::weighted_mean},
                                       {"lasttoken", Pooling::last}})
      if (config.flag(std::string{"pooling_mode_"} + key, false) && !config.has("pooling_mode"))
        poolings.push_back(pooling);
    if (poolings.empty()) poolings = {Pooling::mean};
    pools_prompt = config.flag("include_prompt", true);
    config.match("word_embedding_dimension", width);
    config.match("embedding_dimension", width);
    config.finish();
  }

  void read_dense(const std::filesystem::path& folder) {
    const Config config{folder / "config.json"};
    Dense dense;
    dense.activation =
        config.choice<Activation>("activation_function",
                                  {{"torch.nn.modules.linear.Identity", Activation::identity},
                                   {"torch.nn.modules.activation.Tanh", Activation::tanh},
                                   {"torch.nn.modules.activation.ReLU", Activation::relu},
                                   {"torch.nn.modules.activation.GELU", Activation::gelu},
                                   {"torch.nn.modules.activation.SiLU", Activation::silu},
                                   {"torch.nn.modules.activation.Sigmoid", Activation::sigmoid}},
                                  "torch.nn.modules.activation.Tanh");
    dense.adds_input = config.flag("use_residual", false);
    must(load(dense, folder, {.convert = true}));
    config.match("out_features", dense.linear.weight.shape()[0]);
    config.match("in_features", dense.linear.weight.shape()[1]);
    config.match_flag("bias", true, dense.linear.bias.has_value());
    add_step(config, dense);
  }

  void read_normalize(const std::filesystem::path& folder) {
    add_step(Config::if_present(folder / "config.json"), std::nullopt);
  }

 private:
  static Vectors normalized(const Vectors& x) {
    return x / maximum(l2_norm<1>(x, keep_dims), 1e-12);
  }

  Vectors pool(Pooling pooling, const Tensor<f32, 3>& x, const Tensor<boolean, 3>& present) const {
    const Tensor<s64, 3> position = reshape(arange<s64>(x.shape()[1]), {1, -1, 1});
    const Tensor<boolean, 3> kept =
        skipped > 0 ? Tensor<boolean, 3>{present & (position >= skipped)} : present;
    const auto total = [&](const Tensor<f32, 3>& values) -> Vectors {
      return sum<1>(where(kept, values, 0));
    };
    switch (pooling) {
      case Pooling::first:
        return select<1>(x, skipped);
      case Pooling::max:
        return max<1>(where(kept, x, -std::numeric_limits<float>::infinity()));
      case Pooling::last:
        return sum<1>(where(position + 1 == sum<1>(cast<s64>(present), keep_dims), x, 0));
      case Pooling::weighted_mean: {
        const Tensor<f32, 3> weights = cast<f32>(position + 1);
        return total(x * weights) / total(weights);
      }
      case Pooling::mean_sqrt_length:
        return total(x) / sqrt(sum<1>(cast<f32>(kept)));
      case Pooling::mean:
        break;
    }
    return total(x) / sum<1>(cast<f32>(kept));
  }

  void add_step(const Config& config, const std::optional<Dense>& step) {
    config.expect(R"({"module_input_name": "sentence_embedding",
                      "module_output_name": "sentence_embedding"})");
    config.finish();
    steps.push_back(step);
  }
};
}  // namespace models
