// What reading any of Hugging Face's models involves.
#pragma once
#include "models/common.hpp"

namespace models {
/// Loads the weights, and deals with the keys that any config.json may have. The model's own
/// `read` deals with the rest, and ends with `config.finish()`.
template <class Model>
void load_pretrained(Model& model, const std::filesystem::path& folder, const Config& config,
                     const std::vector<std::string>& unused_weights = {}) {
  config.expect(R"({"quantization_config": null, "auto_map": null, "pruned_heads": {},
                    "is_encoder_decoder": false, "add_cross_attention": false})");
  if (std::filesystem::exists(folder / "adapter_config.json"))
    config.refuse("adapter_config.json lies beside it, and adapters are not supported: merge it");
  // Where the files came from, and how Python stores and returns things.
  config.ignore(
      "_* *_version architectures model_type name_or_path tokenizer_class unsloth_* "
      "transformers.js_config dtype torch_dtype use_bfloat16 torchscript xla_device use_cache "
      "attn_implementation chunk_size_feed_forward return_dict return_dict_in_generate "
      "output_attentions output_hidden_states output_past output_scores");
  // Training.
  config.ignore(
      "*dropout* *_pdrop layerdrop initializer_range gradient_checkpointing finetuning_task "
      "tf_legacy_loss tie_encoder_decoder tie_word_embeddings");
  // Old files hold the defaults of every task. The program for a task reads those that are its own.
  config.ignore(
      "id2label label2id num_labels problem_type task_specific_params prefix *_token_id "
      "eos_token_ids do_sample temperature top_k top_p typical_p *_penalty *no_repeat_ngram_size "
      "min_length max_length num_beams num_beam_groups early_stopping num_return_sequences "
      "bad_words_ids *suppress_tokens remove_invalid_values");
  must(load(model, folder, {.convert = true, .ignore = unused_weights}));
}

/// One matrix of a checkpoint, if it is there.
struct StoredMatrix {
  std::string prefix, key;
  std::optional<Tensor<f32, 2>> value = {};

  void describe(Fields& fields) const {
    if (!prefix.empty()) fields.prefix(prefix);
    fields.rename(value, key);
  }
  std::optional<Tensor<f32, 2>> read(const std::filesystem::path& folder) {
    must(load(*this, folder, {.convert = true, .ignore = {"*"}}));
    return value;
  }
};

/// Whether a language model's head is its embedding. As in transformers, a file that holds two
/// different matrices overrules a configuration that ties them.
inline bool is_tied(const std::filesystem::path& folder, bool configured, StoredMatrix embedding) {
  if (!configured) return false;
  const auto head = StoredMatrix{"", "lm_head.weight"}.read(folder);
  if (!head || !embedding.read(folder)) return true;
  return head->shape() == embedding.value->shape() && must(all(*head == *embedding.value).item());
}
}  // namespace models
