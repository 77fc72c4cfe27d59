// ResNet, under the keys of Hugging Face's ResNetForImageClassification.
#pragma once
#include "models/common.hpp"

namespace models {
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
    config.expect("hidden_act", "relu");
    ResNet model;
    must(load(model, folder, {.convert = true}));
    model.stem.set_stride(2);
    for (Stage& stage : model.stages) {
      const bool shrinks =
          &stage != &model.stages.front() || config.flag("downsample_in_first_stage", false);
      for (Block& block : stage.layers) {
        const int stride = shrinks && &block == &stage.layers.front() ? 2 : 1;
        const std::size_t strided =
            block.layer.size() == 3 && !config.flag("downsample_in_bottleneck", false) ? 1 : 0;
        for (std::size_t i = 0; i < block.layer.size(); ++i)
          block.layer[i].set_stride(i == strided ? stride : 1);
        if (block.shortcut) block.shortcut->set_stride(stride);
      }
    }
    return model;
  }
};
}  // namespace models
