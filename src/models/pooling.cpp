// sentence-transformers' modules after the transformer.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
using inner::Config;
using inner::must;
using inner::SentenceHead;
using Vectors = SentenceHead::Vectors;
using Pooling = SentenceHead::Pooling;

Vectors normalized(const Vectors& x) { return x / maximum(l2_norm<1>(x, keep_dims), 1e-12); }

Vectors pool(Pooling pooling, const Tensor<f32, 3>& x, const Tensor<boolean, 3>& present,
             const Tensor<s64, 0>& skipped) {
  const Tensor<s64, 3> position = reshape(arange<s64>(x.shape()[1]), {1, -1, 1});
  const Tensor<boolean, 3> kept = present & (position >= skipped);
  const auto total = [&](const Tensor<f32, 3>& values) -> Vectors {
    return sum<1>(where(kept, values, 0));
  };
  switch (pooling) {
    case Pooling::first:
      return take<1>(x, skipped);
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

Vectors through(const SentenceHead::Dense& dense, const Vectors& x) {
  const Vectors y = activate(dense.activation, dense.linear(x));
  return dense.adds_input ? Vectors{y + (dense.residual ? (*dense.residual)(x) : x)} : y;
}
}  // namespace

Vectors SentenceHead::operator()(const Tensor<f32, 3>& states, const Tensor<boolean, 2>& mask,
                                 const Tensor<s64, 0>& skipped) const {
  std::vector<Vectors> parts;
  for (const Pooling pooling : poolings)
    parts.push_back(pool(pooling, states, unsqueeze<2>(mask), skipped));
  Vectors x = parts.size() == 1 ? parts[0] : concat<1>(parts);
  for (const auto& dense : steps) x = dense ? through(*dense, x) : normalized(x);
  if (most_dimensions > 0) x = slice<1>(x, 0, most_dimensions);
  return x;
}

void SentenceHead::read_pooling(const Config& config, Extent width) {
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

void SentenceHead::read_dense(const std::filesystem::path& folder) {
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

void SentenceHead::add_step(const Config& config, const std::optional<Dense>& step) {
  config.expect(R"({"module_input_name": "sentence_embedding",
                      "module_output_name": "sentence_embedding"})");
  config.finish();
  steps.push_back(step);
}
}  // namespace onednnl::models
