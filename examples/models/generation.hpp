// Text generation with GPT-2 or a Llama: the tokens so far, and the logits of the next.
#pragma once
#include "models/gpt2.hpp"
#include "models/llama.hpp"

namespace models {
/// A language model with the tokens that it has read so far.
class Generator {
 public:
  /// Chooses the architecture from the configuration.
  static Generator read(const std::filesystem::path& folder, const Config& config,
                        Precision precision) {
    const std::string type = config.text("model_type");
    if (type == "gpt2") return {Gpt2::read(folder, config), precision};
    if (type == "llama") return {Llama::read(folder, config), precision};
    config.refuse("the architecture \"" + type +
                  "\" is not supported: generate takes gpt2 and llama");
  }

  Extent length() const { return std::ssize(read_); }
  Extent context() const { return context_; }
  std::size_t plans() const { return step_.cached_plans(); }

  /// Forgets all from the first token that differs from `text`, and returns the rest of `text`.
  /// That is at least its last token.
  std::vector<s64> rewind_to(const std::vector<s64>& text) {
    const auto [own, rest] =
        std::mismatch(read_.begin(), read_.end(), text.begin(), text.end() - 1);
    read_.erase(own, read_.end());
    return {rest, text.end()};
  }

  /// Reads more tokens, at least one, and returns the logits of the next.
  Tensor<f32, 1> feed(const std::vector<s64>& tokens) {
    const Extent count = std::ssize(tokens);
    if (length() + count > context_)
      throw std::runtime_error{"the text has " + std::to_string(length() + count) +
                               " tokens, and the model's context holds " +
                               std::to_string(context_)};
    reserve(length() + count);
    const auto ids = must(Tensor<s64, 2>::from(tokens, {1, count}));
    Tensor<f32, 2> logits;
    for (Extent at = 0; at < count; at += chunk)
      logits = must(step_(slice<1>(ids, at, at + chunk), cache_, scalar<s64>(length() + at)));
    read_.insert(read_.end(), tokens.begin(), tokens.end());
    return squeeze<0>(logits);
  }

 private:
  /// A long prompt is read in parts, which bounds the memory that it needs.
  static constexpr Extent chunk = 512;

  template <class Model>
  Generator(const Model& model, Precision precision)
      : step_(compile(model, {.precision = precision})),
        cache_(model.make_cache(0)),
        context_(model.context()) {}

  /// The cache doubles when it is full, so a model with a long context pays only for what is used.
  void reserve(Extent needed) {
    for (auto& [keys, values] : cache_) {
      const Extent capacity = keys.shape()[2];
      if (capacity >= needed) return;
      const Extent added = std::min(context_, std::max({needed, 2 * capacity, chunk})) - capacity;
      keys = pad<2>(keys, 0, added);
      values = pad<2>(values, 0, added);
    }
  }

  Compiled<Tensor<f32, 2>(Tensor<s64, 2>, Cache&, Position)> step_;
  Cache cache_;
  Extent context_;
  std::vector<s64> read_;
};
}  // namespace models
