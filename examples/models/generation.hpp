// Text generation with GPT-2 or a Llama: feeding tokens, and drawing the next.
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

  Extent length() const { return length_; }
  Extent context() const { return context_; }
  std::size_t plans() const { return step_.cached_plans(); }

  /// Reads more tokens, at least one, and returns the logits of the next.
  Tensor<f32, 1> feed(const std::vector<s64>& tokens) {
    const Extent count = std::ssize(tokens);
    if (length_ + count > context_)
      throw std::runtime_error{"the text has " + std::to_string(length_ + count) +
                               " tokens, and the model's context holds " +
                               std::to_string(context_)};
    reserve(length_ + count);
    const auto ids = must(Tensor<s64, 2>::view(tokens, {1, count}));
    Tensor<f32, 2> logits;
    for (Extent at = 0; at < count; at += chunk)
      logits = must(step_(slice<1>(ids, at, at + chunk), cache_, scalar<s64>(length_ + at)));
    length_ += count;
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
  Extent length_ = 0;
};

/// Draws from the fewest most probable tokens whose probabilities reach `top_p`. Temperature 0
/// takes the most probable.
inline s64 sample(const Tensor<f32, 1>& logits, double temperature, double top_p, Rng& rng) {
  if (static_cast<float>(temperature) == 0) return must(argmax(logits).item());
  const auto probabilities = softmax<0>((logits - max(logits)) / temperature);
  // The best few nearly always suffice, and sorting a whole vocabulary takes as long as a token.
  auto best = topk(probabilities, std::min<Extent>(256, logits.size()));
  if (must(sum(best.values).item()) < top_p) best = sort(probabilities, {.descending = true});
  const auto reached = cumsum<0>(best.values);
  const Extent last = std::min(must(sum(reached < top_p).item()), reached.size() - 1);
  const auto drawn = Tensor<f32, 0>::uniform(rng, {}) * select<0>(reached, last);
  return must(select<0>(best.indices, std::min(must(sum(reached <= drawn).item()), last)).item());
}
}  // namespace models
