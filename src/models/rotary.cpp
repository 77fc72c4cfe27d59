// The frequencies of rotary positions.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
using inner::Config;
using inner::must;
using inner::Rotary;

/// It slows only the pairs that make few turns over the original context.
struct Yarn {
  double base, factor, original, fast, slow;
  bool truncates;

  Rotary operator()(Extent depth) const {
    const auto plain = rotary_frequencies(depth, base);
    const auto pair_with = [&](double turns) {
      return static_cast<double>(depth) * std::log(original / (2 * std::numbers::pi) / turns) /
             (2 * std::log(base));
    };
    double first = pair_with(fast), last = pair_with(slow);
    if (truncates) first = std::floor(first), last = std::ceil(last);
    first = std::max(first, 0.0);
    last = std::min(last, static_cast<double>(depth - 1));
    const auto ramp = (arange<f32>(depth / 2) - first) / (last == first ? 0.001 : last - first);
    return {plain + (plain / factor - plain) * clamp(ramp, 0, 1),
            1 + 0.1 * std::log(std::max(factor, 1.0))};
  }
};

double stretch(const Config& config, const char* key) {
  const double factor = config.number(key);
  if (factor <= 0) config.reject(key, "a positive number");
  return factor;
}

/// Llama 3's scaling, as GGUF has it.
struct Divisors {
  std::optional<Tensor<f32, 1>> values;
  void describe(Fields& fields) const { fields.rename(values, "rope_freqs.weight"); }
};
}  // namespace

Rotary Rotary::read(const Config& config, const Config& rope, double base, Extent depth) {
  enum class Scaling { none, linear, llama3, yarn };
  for (const Config& part : {config, rope}) part.expect(R"({"partial_rotary_factor": 1})");
  base = rope.number("rope_theta", base);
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
  const double factor = stretch(rope, "factor");
  const auto slowed = plain / factor;
  if (scaling == Scaling::linear) return {slowed};

  const double original =
      config.number("original_max_position_embeddings",
                    rope.number("original_max_position_embeddings",
                                config.number("max_position_embeddings", 2048)));
  if (scaling == Scaling::llama3) {
    const double low = rope.number("low_freq_factor"), high = rope.number("high_freq_factor");
    return {slowed +
            (plain - slowed) *
                clamp((plain * (original / (2 * std::numbers::pi)) - low) / (high - low), 0, 1)};
  }
  const Rotary yarn = Yarn{base,
                           factor,
                           original,
                           rope.number("beta_fast", 32),
                           rope.number("beta_slow", 1),
                           rope.flag("truncate", true)}(depth);
  return {yarn.frequencies, rope.number("attention_factor", yarn.gain)};
}

Rotary Rotary::read_gguf(const inner::Origin& origin, const Config& config, double base,
                         Extent depth) {
  enum class Scaling { none, linear, yarn };
  config.match("rope.dimension_count", depth);
  base = config.number("rope.freq_base", base);
  const auto scaling = config.choice<Scaling>(
      "rope.scaling.type",
      {{"none", Scaling::none}, {"linear", Scaling::linear}, {"yarn", Scaling::yarn}},
      config.has("rope.scaling.factor") ? "linear" : "none");
  Rotary rotary{rotary_frequencies(depth, base)};
  if (scaling == Scaling::linear) rotary.frequencies /= stretch(config, "rope.scaling.factor");
  if (scaling == Scaling::yarn)
    rotary =
        Yarn{base,
             stretch(config, "rope.scaling.factor"),
             config.number("rope.scaling.original_context_length", config.number("context_length")),
             config.number("rope.scaling.yarn_beta_fast", 32),
             config.number("rope.scaling.yarn_beta_slow", 1),
             true}(depth);
  config.ignore("rope.scaling.factor rope.scaling.original_context_length");
  if (std::ranges::count(origin.keys(), "rope_freqs.weight") == 0) return rotary;
  Divisors divisors;
  must(load(divisors, origin.path, {.convert = true, .ignore = {"*"}}));
  return {rotary.frequencies / *divisors.values, rotary.gain};
}
}  // namespace onednnl::models
