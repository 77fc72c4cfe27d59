// ResNet, under the keys of Hugging Face's ResNetForImageClassification.
#pragma once
#include "models/common.hpp"

namespace examples {
struct ResNet {
  using Images = Tensor<f32, 4>;

  struct ConvNorm {
    nn::Conv2d<f32> convolution;
    nn::BatchNorm2d<f32> normalization;

    Images operator()(const Images& x) const { return normalization(convolution(x)); }
    void set_stride(int stride) {
      convolution.options = {.stride = stride, .padding = convolution.weight.shape()[2] / 2};
    }
  };

  struct Block {
    std::optional<ConvNorm> shortcut;
    std::vector<ConvNorm> layer;

    Images operator()(const Images& x) const {
      Images y = x;
      for (const ConvNorm& part : layer) y = &part == &layer.back() ? part(y) : relu(part(y));
      return relu(y + (shortcut ? (*shortcut)(x) : x));
    }
  };

  struct Stage {
    std::vector<Block> layers;
  };

  ConvNorm stem;
  std::vector<Stage> stages;
  nn::Linear<f32> classifier;

  Images features(const Images& images) const {
    Images x = max_pool(relu(stem(images)), {.window = 3, .stride = 2, .padding = 1});
    for (const Stage& stage : stages)
      for (const Block& block : stage.layers) x = block(x);
    return x;
  }
  /// The logits of a batch of preprocessed images.
  Tensor<f32, 2> operator()(const Images& images) const {
    return classifier(mean<2, 3>(features(images)));
  }

  void describe(Fields& fields) const {
    fields.rename(stem, "resnet.embedder.embedder");
    fields.rename(stages, "resnet.encoder.stages");
    fields.rename(classifier, "classifier.1");
  }

  /// The checkpoint gives the depths and the widths, and the configuration where the strides go.
  static ResNet read(const std::filesystem::path& folder, const Config& config) {
    config.expect(R"({"hidden_act": "relu", "is_decoder": false})");
    const bool shrinks_first = config.flag("downsample_in_first_stage", false),
               shrinks_early = config.flag("downsample_in_bottleneck", false);
    ResNet model;
    load_pretrained(model, folder, config);
    model.match(config);
    // For use as a backbone.
    config.ignore("out_features out_indices stage_names");
    config.finish();
    model.stem.set_stride(2);
    for (Stage& stage : model.stages) {
      const bool shrinks = &stage != &model.stages.front() || shrinks_first;
      for (Block& block : stage.layers) {
        const int stride = shrinks && &block == &stage.layers.front() ? 2 : 1;
        const std::size_t strided = block.layer.size() == 3 && !shrinks_early ? 1 : 0;
        for (std::size_t i = 0; i < block.layer.size(); ++i)
          block.layer[i].set_stride(i == strided ? stride : 1);
        if (block.shortcut) block.shortcut->set_stride(stride);
      }
    }
    return model;
  }

 private:
  void match(const Config& config) const {
    config.match("embedding_size", stem.convolution.weight.shape()[0]);
    config.match("num_channels", stem.convolution.weight.shape()[1]);
    if (config.has("depths") && config.members("depths").size() != stages.size())
      config.reject("depths", std::to_string(stages.size()) + " stages, as in the weights");
    for (std::size_t i = 0; i < stages.size(); ++i) {
      config.match("depths/" + std::to_string(i), std::ssize(stages[i].layers));
      for (const Block& block : stages[i].layers) {
        const std::string type = block.layer.size() == 3 ? "bottleneck" : "basic";
        if (block.layer.empty() || config.text("layer_type", type) != type)
          config.reject("layer_type", type + ", as in the weights");
        config.match("hidden_sizes/" + std::to_string(i),
                     block.layer.back().convolution.weight.shape()[0]);
      }
    }
  }
};
}  // namespace examples
