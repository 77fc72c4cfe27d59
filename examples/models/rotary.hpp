// Rotary positions as a configuration sets them, with the ways to stretch a context.
#pragma once
#include "models/common.hpp"

namespace models {
struct Rotary {
  Tensor<f32, 1> frequencies;
  double gain = 1;  ///< Multiplies both the queries and the keys.

  static Rotary read(const Config& config, Extent depth) {
    enum class Scaling { none, linear, llama3, yarn };
    const Config rope =
        config.at(config.has("rope_parameters") ? "rope_parameters" : "rope_scaling");
    for (const Config& part : {config, rope}) part.expect(R"({"partial_rotary_factor": 1})");
    const double base = rope.number("rope_theta", config.number("rope_theta", 10000));
    const auto plain = rotary_frequencies(depth, base);
    // Dynamic scaling starts beyond max_position_embeddings, where the context ends.
    const auto scaling = rope.choice<Scaling>(rope.has("rope_type") ? "rope_type" : "type",
                                              {{"default", Scaling::none},
                                               {"dynamic", Scaling::none},
                                               {"linear", Scaling::linear},
                                               {"llama3", Scaling::llama3},
                                               {"yarn", Scaling::yarn}},
                                              "default");
    rope.ignore("type factor original_max_position_embeddings");
    if (scaling == Scaling::none) return {plain};

    const double factor = rope.number("factor");
    if (factor <= 0) rope.reject("factor", "a positive number");
    const auto slowed = plain / factor;
    if (scaling == Scaling::linear) return {slowed};

    // Both others slow only the pairs that make few turns over the original context.
    const double original =
        config.number("original_max_position_embeddings",
                      rope.number("original_max_position_embeddings",
                                  config.number("max_position_embeddings", 2048)));
    const double most_turns = original / (2 * std::numbers::pi);
    if (scaling == Scaling::llama3) {
      const double low = rope.number("low_freq_factor"), high = rope.number("high_freq_factor");
      return {slowed + (plain - slowed) * clamp((plain * most_turns - low) / (high - low), 0, 1)};
    }
    const auto pair_with = [&](double turns) {
      return static_cast<double>(depth) * std::log(most_turns / turns) / (2 * std::log(base));
    };
    double first = pair_with(rope.number("beta_fast", 32)),
           last = pair_with(rope.number("beta_slow", 1));
    if (rope.flag("truncate", true)) first = std::floor(first), last = std::ceil(last);
    first = std::max(first, 0.0);
    last = std::min(last, static_cast<double>(depth - 1));
    const auto ramp = (arange<f32>(depth / 2) - first) / (last == first ? 0.001 : last - first);
    return {plain + (slowed - plain) * clamp(ramp, 0, 1),
            rope.number("attention_factor", 1 + 0.1 * std::log(std::max(factor, 1.0)))};
  }
};
}  // namespace models
