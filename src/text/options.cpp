// The settings of generation, from generation_config.json or a GGUF file.
module;

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {
GenerationOptions read_gguf_options(const Config& file) {
  const Config general = file.at("general"), tokenizer = file.at("tokenizer");
  GenerationOptions options;
  // The converter takes these from a generation_config.json that asks for sampling.
  const bool samples = general.has("sampling.temp") || general.has("sampling.top_k") ||
                       general.has("sampling.top_p") || general.has("sampling.min_p");
  options.temperature = general.number("sampling.temp", samples ? 1 : 0);
  options.top_k = std::max<Extent>(general.integer("sampling.top_k", samples ? 50 : 0), 0);
  options.top_p = general.number("sampling.top_p", 1);
  options.min_p = general.number("sampling.min_p", 0);
  options.repetition_penalty = general.number("sampling.penalty_repeat", 1);
  general.expect(
      R"({"sampling.xtc_probability": 0, "sampling.mirostat": 0, "sampling.penalty_last_n": -1, "sampling.sequence": null})");
  if (tokenizer.has("ggml.bos_token_id"))
    options.start_token = tokenizer.integer("ggml.bos_token_id");
  for (const char* key : {"ggml.eos_token_id", "ggml.eot_token_id", "ggml.eom_token_id"})
    if (tokenizer.has(key)) options.stop_tokens.push_back(tokenizer.integer(key));
  return options;
}

void read_beams(const Config& config, GenerationOptions& options) {
  options.beams = config.count("num_beams", 1);
  options.length_penalty = config.number("length_penalty", 1);
  if (config.is_text("early_stopping"))
    options.early_stopping =
        config.choice<EarlyStopping>("early_stopping", {{"never", EarlyStopping::when_certain}});
  else if (config.flag("early_stopping", false))
    options.early_stopping = EarlyStopping::when_enough;
  if (options.beams > 1) config.expect(R"({"renormalize_logits": false, "diversity_penalty": 0})");
}
}  // namespace

GenerationOptions read_options(const Config& config, const Config& model) {
  const auto natural = [&config](const char* key) -> std::optional<Extent> {
    if (config.integer(key, 0) < 0) config.reject(key, "0 or more");
    return config.has(key) ? std::optional{config.integer(key)} : std::nullopt;
  };
  const auto share = [&config](const char* key, double otherwise) {
    const double value = config.number(key, otherwise);
    if (value < 0 || value > 1) config.reject(key, "a number from 0 to 1");
    return value;
  };
  GenerationOptions options;
  const bool samples = config.flag("do_sample", false);
  const double temperature = config.number("temperature", 1);
  if (temperature < 0) config.reject("temperature", "0 or more");
  options.temperature = samples ? temperature : 0;
  options.top_k = natural("top_k").value_or(samples ? 50 : 0);
  options.top_p = share("top_p", 1);
  options.min_p = share("min_p", 0);
  options.repetition_penalty = config.number("repetition_penalty", 1);
  if (options.repetition_penalty <= 0) config.reject("repetition_penalty", "a positive number");
  options.no_repeat_ngram_size = natural("no_repeat_ngram_size").value_or(0);
  for (const Config& word : config.members("bad_words_ids"))
    options.bad_words.push_back(word.integers(""));
  options.suppress_tokens = config.integers("suppress_tokens");
  options.begin_suppress_tokens = config.integers("begin_suppress_tokens");
  for (const s64 id : (config.has("bos_token_id") ? config : model).integers("bos_token_id"))
    options.start_token = id;
  options.stop_tokens = (config.has("eos_token_id") ? config : model).integers("eos_token_id");
  for (const s64 stop : options.stop_tokens) std::erase(options.bad_words, Ids{stop});
  options.min_length = natural("min_length");
  options.min_new_tokens = natural("min_new_tokens");
  options.max_new_tokens = natural("max_new_tokens");
  // Old versions wrote their default of 20 into the file, where nobody chose it.
  if (natural("max_length") != 20) options.max_length = natural("max_length");

  if (config.is_text("stop_strings"))
    options.stop_strings = {config.text("stop_strings")};
  else
    for (const Config& stop : config.members("stop_strings"))
      options.stop_strings.push_back(stop.text(""));
  read_beams(config, options);
  config.expect(
      R"({"num_beam_groups": 1, "num_return_sequences": 1, "penalty_alpha": 0,
      "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "guidance_scale": 1,
      "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0,
      "exponential_decay_length_penalty": null, "forced_bos_token_id": null,
      "forced_eos_token_id": null, "remove_invalid_values": false, "token_healing": false})");
  // For groups of beams, for batches, for what Python returns, and for ways to the same text in
  // less time.
  config.ignore(
      "_* *_version diversity_penalty low_memory pad_token_id "
      "decoder_start_token_id output_* return_* renormalize_logits use_cache max_cache_len "
      "compile_config disable_compile prefill_chunk_size is_assistant num_assistant_tokens* "
      "assistant_confidence_threshold *_lookbehind");
  if (config.text("cache_implementation", "").starts_with("quantized"))
    config.reject("cache_implementation", "one that keeps the keys and values exact");
  return options;
}

GenerationOptions read_options(const Origin& origin) {
  if (origin.is_gguf) return read_gguf_options(origin.config);
  // As in transformers, config.json serves if there is no file of its own.
  const Config own = Config::if_present(origin.path / "generation_config.json");
  GenerationOptions options = read_options(own.has() ? own : origin.config, origin.config);
  own.finish();
  return options;
}

void check_options(const GenerationOptions& options) {
  const auto require = [](bool holds, const char* rule) {
    core::check(holds, Errc::invalid_arguments, "{}", rule);
  };
  require(options.temperature >= 0 && std::isfinite(options.temperature),
          "the temperature must be a number from 0 on");
  require(options.top_p >= 0 && options.top_p <= 1 && options.min_p >= 0 && options.min_p <= 1,
          "top_p and min_p must be from 0 to 1");
  require(options.repetition_penalty > 0 && std::isfinite(options.repetition_penalty),
          "the repetition_penalty must be a positive number");
  require(std::isfinite(options.length_penalty), "the length_penalty must be finite");
  require(options.top_k >= 0 && options.no_repeat_ngram_size >= 0,
          "top_k and no_repeat_ngram_size must not be negative");
  for (const auto& limit :
       {options.min_length, options.max_length, options.min_new_tokens, options.max_new_tokens})
    require(limit.value_or(0) >= 0, "a limit on the length must not be negative");
  for (const std::string& stop : options.stop_strings) {
    require(!stop.empty(), "a stop string is empty");
    check_utf8(stop);
  }
  require(options.beams > 0, "there must be at least one beam");
  require(options.beams == 1 || (options.temperature == 0 && options.stop_strings.empty()),
          "a beam search cannot be combined with sampling or with stop strings");
}
}  // namespace onednnl::text::inner
