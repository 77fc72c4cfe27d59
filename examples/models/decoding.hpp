// Choosing a language model's next token, under the settings of transformers' `generate`.
#pragma once
#include "models/common.hpp"

namespace models {
/// The filters apply in the order of the members.
struct Sampling {
  double temperature = 0;  ///< 0 takes the most probable token.
  Extent top_k = 0;        ///< Keeps so many of the most probable tokens, or all if 0.
  double top_p = 1;        ///< Keeps the fewest whose probabilities reach this.
  double min_p = 0;        ///< Keeps those with this share of the highest probability.
};

inline s64 sample(Tensor<f32, 1> logits, const Sampling& sampling, Rng& rng) {
  const auto [temperature, top_k, top_p, min_p] = sampling;
  if (static_cast<float>(temperature) == 0) return must(argmax(logits).item());
  if (top_k > 0 && top_k < logits.size())
    logits = where(logits < min(topk(logits, top_k).values),
                   -std::numeric_limits<float>::infinity(), logits);
  const auto probabilities = softmax<0>((logits - max(logits)) / temperature);
  // The best few nearly always suffice, and sorting a whole vocabulary takes as long as a token.
  auto best = topk(probabilities, std::min<Extent>(256, logits.size()));
  if (must(sum(best.values).item()) < top_p && must(min(best.values).item()) > 0)
    best = sort(probabilities, {.descending = true});
  const auto reached = cumsum<0>(best.values);
  const auto possible = (best.values > 0) & (best.values >= min_p * max(best.values));
  const Extent last = std::min(must(sum(reached < top_p).item()),
                               std::max<Extent>(must(sum(possible).item()) - 1, 0));
  const auto drawn = Tensor<f32, 0>::uniform(rng, {}) * select<0>(reached, last);
  return must(select<0>(best.indices, std::min(must(sum(reached <= drawn).item()), last)).item());
}

struct Decoding {
  using Tokens = std::vector<s64>;

  Sampling sampling;
  double repetition_penalty = 1;
  Extent no_repeat_ngram_size = 0;
  std::vector<Tokens> bad_words;
  Tokens suppressed, suppressed_first, start, stops;
  /// A length counts the prompt too. The limits on new tokens come before those on the length.
  std::optional<Extent> min_length, max_length, min_new_tokens, max_new_tokens;

  /// From generation_config.json or, as in transformers, from config.json if there is none.
  static Decoding read(const std::filesystem::path& folder, const Config& model) {
    const Config own = Config::if_present(folder / "generation_config.json");
    const Config& config = own.has() ? own : model;
    const auto natural = [&config](const char* key) -> std::optional<Extent> {
      if (config.integer(key, 0) < 0) config.reject(key, "0 or more");
      return config.has(key) ? std::optional{config.integer(key)} : std::nullopt;
    };
    const auto share = [&config](const char* key, double otherwise) {
      const double value = config.number(key, otherwise);
      if (value < 0 || value > 1) config.reject(key, "a number from 0 to 1");
      return value;
    };
    Decoding decoding;
    const bool samples = config.flag("do_sample", false);
    const double temperature = config.number("temperature", 1);
    if (temperature < 0) config.reject("temperature", "0 or more");
    decoding.sampling = {samples ? temperature : 0, natural("top_k").value_or(samples ? 50 : 0),
                         share("top_p", 1), share("min_p", 0)};
    decoding.repetition_penalty = config.number("repetition_penalty", 1);
    if (decoding.repetition_penalty <= 0) config.reject("repetition_penalty", "a positive number");
    decoding.no_repeat_ngram_size = natural("no_repeat_ngram_size").value_or(0);
    for (const Config& word : config.members("bad_words_ids"))
      decoding.bad_words.push_back(word.integers(""));
    decoding.suppressed = config.integers("suppress_tokens");
    decoding.suppressed_first = config.integers("begin_suppress_tokens");
    decoding.start = (config.has("bos_token_id") ? config : model).integers("bos_token_id");
    decoding.stops = (config.has("eos_token_id") ? config : model).integers("eos_token_id");
    for (const s64 stop : decoding.stops) std::erase(decoding.bad_words, Tokens{stop});
    decoding.min_length = natural("min_length");
    decoding.min_new_tokens = natural("min_new_tokens");
    decoding.max_new_tokens = natural("max_new_tokens");
    // Old versions wrote their default of 20 into the file, where nobody chose it.
    if (natural("max_length") != 20) decoding.max_length = natural("max_length");

    config.expect(
        R"({"num_beams": 1, "num_beam_groups": 1, "num_return_sequences": 1, "penalty_alpha": 0,
        "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "guidance_scale": 1,
        "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0,
        "exponential_decay_length_penalty": null, "forced_bos_token_id": null,
        "forced_eos_token_id": null, "remove_invalid_values": false, "token_healing": false})");
    // For beams, for batches, for what Python returns, and for ways to the same text in less time.
    own.ignore(
        "_* *_version early_stopping length_penalty diversity_penalty low_memory pad_token_id "
        "decoder_start_token_id output_* return_* renormalize_logits use_cache max_cache_len "
        "compile_config disable_compile prefill_chunk_size is_assistant num_assistant_tokens* "
        "assistant_confidence_threshold *_lookbehind");
    if (own.text("cache_implementation", "").starts_with("quantized"))
      own.reject("cache_implementation", "one that keeps the keys and values exact");
    own.finish();
    return decoding;
  }

  bool is_stop(s64 token) const { return std::ranges::find(stops, token) != stops.end(); }

  /// The token after `text`, of which the last `written` are the model's own.
  s64 next(const Tensor<f32, 1>& logits, const Tokens& text, Extent written, Rng& rng) const {
    const Tokens banned = banned_after(text, written);
    if (banned.empty() && repetition_penalty == 1) return sample(logits, sampling, rng);
    const std::vector<f32> plain = must(logits.to_vector());
    std::vector<f32> scores = plain;
    const auto penalty = static_cast<f32>(repetition_penalty);
    for (const s64 id : text)
      scores.at(id) = plain[id] < 0 ? plain[id] * penalty : plain[id] / penalty;
    for (const s64 id : banned)
      if (id >= 0 && id < std::ssize(scores)) scores[id] = -std::numeric_limits<float>::infinity();
    return sample(must(Tensor<f32, 1>::from(scores, {scores.size()})), sampling, rng);
  }

 private:
  Tokens banned_after(const Tokens& text, Extent written) const {
    Tokens banned = suppressed;
    const auto ban = [&banned](const Tokens& ids) {
      banned.insert(banned.end(), ids.begin(), ids.end());
    };
    if (written == 0) ban(suppressed_first);
    if (min_new_tokens ? written < *min_new_tokens : std::ssize(text) < min_length.value_or(0))
      ban(stops);
    // Bans the last token of a phrase if the text ends in the others.
    const auto ban_phrase = [&](Tokens::const_iterator first, Extent size) {
      if (size > 0 && size <= std::ssize(text) &&
          std::equal(first, first + size - 1, text.end() - (size - 1)))
        banned.push_back(first[size - 1]);
    };
    for (const Tokens& word : bad_words) ban_phrase(word.begin(), std::ssize(word));
    if (no_repeat_ngram_size > 0)
      for (auto first = text.begin(); text.end() - first >= no_repeat_ngram_size; ++first)
        ban_phrase(first, no_repeat_ngram_size);
    return banned;
  }
};
}  // namespace models
