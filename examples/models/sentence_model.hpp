// A model's folder as sentence-transformers reads it. Any of that library's files may be absent.
#pragma once
#include "models/bert.hpp"

namespace models {
struct SentenceModel {
  enum class Similarity { cosine, dot, euclidean, manhattan };

  Bert bert;
  std::filesystem::path text_folder;  ///< Holds the transformer and its tokenizer.
  std::optional<Extent> max_length;
  bool lowercase = false;
  std::string prompt;  ///< Goes before each text.
  Similarity similarity = Similarity::cosine;

  /// Without `prompt_name`, it takes the model's default prompt, if there is one.
  static SentenceModel read(const std::filesystem::path& folder,
                            const std::optional<std::string>& prompt_name) {
    SentenceModel model;
    if (std::filesystem::exists(folder / "modules.json")) {
      model.read_modules(folder);
    } else {
      model.read_transformer(folder);
      model.read_pooling(Config::if_present(folder / "1_Pooling/config.json"));
    }
    model.read_usage(Config::if_present(folder / "config_sentence_transformers.json"), prompt_name);
    return model;
  }

 private:
  void read_modules(const std::filesystem::path& folder) {
    const Config list = Config::list(folder / "modules.json");
    const std::vector<Config> modules = list.members();
    if (modules.size() < 2) list.refuse("expected a Transformer module and a Pooling module");
    for (std::size_t i = 0; i < modules.size(); ++i) {
      const Config& entry = modules[i];
      const std::string type = entry.text("type");
      // The package of each class has changed over time.
      const auto is = [&type](const std::string& name) {
        return type.starts_with("sentence_transformers.") && type.ends_with("." + name);
      };
      const std::filesystem::path path = folder / entry.text("path");
      if (i == 0 && is("Transformer"))
        read_transformer(path);
      else if (i == 1 && is("Pooling"))
        read_pooling(Config{path / "config.json"});
      else if (i > 1 && is("Dense"))
        bert.head.read_dense(path);
      else if (i > 1 && is("Normalize"))
        bert.head.read_normalize(path);
      else if (i < 2 || !is("Dropout"))
        entry.reject("type",
                     "a Transformer, a Pooling, and then Dense, Normalize or Dropout modules");
      entry.ignore("idx name");
    }
    list.finish();
  }

  void read_transformer(const std::filesystem::path& folder) {
    text_folder = folder;
    bert = Bert::read(folder, Config{folder / "config.json"});
    Config config;
    for (const std::string family : {"bert", "roberta", "distilbert"})
      if (!config.has())
        config = Config::if_present(folder / ("sentence_" + family + "_config.json"));
    if (config.has("max_seq_length")) max_length = config.count("max_seq_length");
    lowercase = config.flag("do_lower_case", false);
    config.expect(
        R"({"transformer_task": "feature-extraction", "module_output_name": "token_embeddings",
        "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}})");
    config.ignore("unpad_inputs");
    config.finish();
  }

  void read_pooling(const Config& config) {
    bert.head.read_pooling(config, bert.embeddings.word_embeddings.weight.shape()[1]);
  }

  void read_usage(const Config& config, std::optional<std::string> prompt_name) {
    if (!prompt_name && config.has("default_prompt_name"))
      prompt_name = config.text("default_prompt_name");
    std::string names;
    bool found = false;
    for (const Config& named : config.members("prompts")) {
      names += (names.empty() ? "" : ", ") + named.name();
      if (named.name() == prompt_name) prompt = named.text("", ""), found = true;
    }
    if (prompt_name && !found)
      config.refuse("no prompt is named " + *prompt_name + "; the model has " +
                    (names.empty() ? "none" : names));
    similarity = config.choice<Similarity>("similarity_fn_name",
                                           {{"cosine", Similarity::cosine},
                                            {"dot", Similarity::dot},
                                            {"euclidean", Similarity::euclidean},
                                            {"manhattan", Similarity::manhattan}},
                                           "cosine");
    // To the other measures, a vector's length matters.
    bert.head.gives_unit_vectors = similarity == Similarity::cosine;
    if (config.has("truncate_dim")) bert.head.most_dimensions = config.count("truncate_dim");
    config.expect(R"({"model_type": "SentenceTransformer"})");
    config.ignore("__version__ requirements prompts default_prompt_name");
    config.finish();
  }
};
}  // namespace models
