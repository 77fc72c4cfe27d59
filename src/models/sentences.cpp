// A model's folder as sentence-transformers reads it. Any of that library's files may be absent.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
using inner::Config;
using inner::must;
using inner::Origin;
using text::inner::Ids;

enum class Similarity { cosine, dot, euclidean, manhattan };

struct SentenceModel {
  Origin origin;  ///< Of the transformer and its tokenizer.
  Bert bert;
  inner::SentenceHead head;
  std::optional<Extent> max_length;
  bool lowercase = false;
  std::map<std::string, std::string> prompts;
  std::optional<std::string> default_prompt;
  Similarity similarity = Similarity::cosine;
  Config usage;

  void read(const std::filesystem::path& path) {
    if (std::filesystem::is_directory(path) && std::filesystem::exists(path / "modules.json")) {
      read_modules(path);
    } else {
      read_transformer(path);
      if (origin.is_gguf) return read_gguf_pooling();
      read_pooling(Config::if_present(path / "1_Pooling/config.json"));
    }
    read_usage(Config::if_present(path / "config_sentence_transformers.json"));
  }

  std::string prompt(std::optional<std::string> name) const {
    if (!name) name = default_prompt;
    if (!name || prompts.contains(*name)) return name ? prompts.at(*name) : "";
    std::string names;
    for (const auto& [own, text] : prompts) names += (names.empty() ? "" : ", ") + own;
    usage.refuse("no prompt is named " + *name + "; the model has " +
                 (names.empty() ? "none" : names));
  }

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
        head.read_dense(path);
      else if (i > 1 && is("Normalize"))
        head.add_step(Config::if_present(path / "config.json"), std::nullopt);
      else if (i < 2 || !is("Dropout"))
        entry.reject("type",
                     "a Transformer, a Pooling, and then Dense, Normalize or Dropout modules");
      entry.ignore("idx name");
    }
    list.finish();
  }

  void read_transformer(const std::filesystem::path& path) {
    origin = Origin::open(path);
    bert = inner::read_bert(origin);
    if (origin.is_gguf) return;
    Config config;
    for (const std::string family : {"bert", "roberta", "distilbert", "camembert", "xlm-roberta"})
      if (!config.has())
        config = Config::if_present(path / ("sentence_" + family + "_config.json"));
    if (config.has("max_seq_length")) max_length = config.count("max_seq_length");
    lowercase = config.flag("do_lower_case", false);
    config.expect(
        R"({"transformer_task": "feature-extraction", "module_output_name": "token_embeddings",
        "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}})");
    config.ignore("unpad_inputs");
    config.finish();
  }

  void read_pooling(const Config& config) {
    head.read_pooling(config, bert.words.weight.shape()[1]);
  }

  void read_gguf_pooling() {
    using Pooling = inner::SentenceHead::Pooling;
    const Extent type = origin.config.integer("bert/pooling_type", 0);
    if (type < 1 || type > 3)
      origin.config.reject("bert/pooling_type",
                           "1 for the mean, 2 for the first token or 3 for the last");
    head.poolings = {type == 1 ? Pooling::mean : type == 2 ? Pooling::first : Pooling::last};
  }

  void read_usage(const Config& config) {
    usage = config;
    if (config.has("default_prompt_name")) default_prompt = config.text("default_prompt_name");
    for (const Config& named : config.members("prompts"))
      prompts[named.name()] = named.text("", "");
    prompt({});
    similarity = config.choice<Similarity>("similarity_fn_name",
                                           {{"cosine", Similarity::cosine},
                                            {"dot", Similarity::dot},
                                            {"euclidean", Similarity::euclidean},
                                            {"manhattan", Similarity::manhattan}},
                                           "cosine");
    if (config.has("truncate_dim")) head.most_dimensions = config.count("truncate_dim");
    config.expect(R"({"model_type": "SentenceTransformer"})");
    config.ignore("__version__ requirements prompts default_prompt_name");
    config.finish();
  }
};

using Encoder = Compiled<Tensor<f32, 2>(Tensor<s64, 2>, Tensor<boolean, 2>, Tensor<s64, 0>)>;

/// A row for each list of token ids, in their order. There must be at least one.
Tensor<f32, 2> embed(const Encoder& encoder, const std::vector<Ids>& texts, s64 skipped) {
  // Texts of like length share a batch, so that little of it is padding.
  constexpr Extent tokens_in_a_batch = 2048;
  std::multimap<Extent, std::size_t, std::greater<>> longest_first;
  for (std::size_t i = 0; i < texts.size(); ++i) longest_first.emplace(std::ssize(texts[i]), i);

  std::vector<Tensor<f32, 1>> vectors(texts.size());
  for (auto next = longest_first.begin(); next != longest_first.end();) {
    const Extent width = next->first;
    std::vector<std::size_t> members;
    std::vector<s64> ids, lengths;
    do {
      members.push_back(next->second);
      lengths.push_back(next->first);
      ids.insert(ids.end(), texts[next->second].begin(), texts[next->second].end());
      ids.resize(members.size() * width);
      ++next;
    } while (next != longest_first.end() && std::ssize(ids) + width <= tokens_in_a_batch &&
             2 * next->first >= width);

    const auto mask = arange<s64>(width) < must(Tensor<s64, 2>::from(lengths, {members.size(), 1}));
    const auto batch = must(
        encoder(Tensor<s64, 2>::from(ids, {members.size(), width}), mask, scalar<s64>(skipped)));
    for (Extent row = 0; row < std::ssize(members); ++row)
      vectors[members[row]] = select<0>(batch, row);
  }
  return must(stack<0>(vectors).checked());
}
}  // namespace

struct SentenceEncoder::Parts {
  SentenceModel model;
  text::inner::PipelinePtr tokenizer;
  Encoder encoder;
  Engine engine;
};

Result<SentenceEncoder> SentenceEncoder::read(const std::filesystem::path& path,
                                              const ModelOptions& options, Where where) {
  return inner::attempt("read", where, [&] {
    core::check(!options.cache, Errc::invalid_arguments, "a sentence encoder has no cache");
    SentenceModel model;
    model.read(path);
    const auto forward = [bert = model.bert, head = model.head](const Tensor<s64, 2>& ids,
                                                                const Tensor<boolean, 2>& mask,
                                                                const Tensor<s64, 0>& skipped) {
      return head(bert(as<Bert::batch, Bert::token>(ids), as<Bert::batch, Bert::token>(mask)), mask,
                  skipped);
    };
    return SentenceEncoder{std::make_shared<const Parts>(
        Parts{model, text::inner::read_tokenizer(model.origin, model.lowercase),
              compile(forward, inner::compile_options(model.origin, options), where),
              Engine::current()})};
  });
}

Extent SentenceEncoder::max_length() const {
  // A tokenizer without a limit gives 1e30.
  const SentenceModel& model = parts_->model;
  const auto context = static_cast<double>(model.bert.context_length());
  const double limit = model.max_length ? static_cast<double>(*model.max_length)
                                        : parts_->tokenizer->max_length.value_or(context);
  return static_cast<Extent>(std::max(0.0, std::min(limit, context)));
}

Result<Embeddings> SentenceEncoder::encode(const std::vector<std::string>& texts,
                                           const std::optional<std::string>& prompt_name,
                                           Where where) const {
  return inner::attempt("encode", where, [&] {
    core::check(!texts.empty(), Errc::invalid_arguments, "there are no texts");
    const EngineScope scope{parts_->engine};
    const text::inner::Pipeline& tokenizer = *parts_->tokenizer;
    const std::string prompt = parts_->model.prompt(prompt_name);
    Extent skipped = 0;
    if (!parts_->model.head.pools_prompt && !prompt.empty()) {
      const Ids ids = tokenizer.encode(prompt, true);
      skipped = std::ssize(ids) -
                (!ids.empty() && text::Tokenizer{parts_->tokenizer}.is_special(ids.back()) ? 1 : 0);
    }
    Embeddings result;
    std::vector<Ids> all;
    for (const std::string& text : texts) {
      Ids& ids = all.emplace_back(tokenizer.encode(prompt + text, true));
      result.lengths.push_back(std::ssize(ids));
      tokenizer.truncate(ids, max_length());
      core::check(std::ssize(ids) > skipped, Errc::invalid_arguments,
                  "text {} leaves no token to pool", all.size());
    }
    result.vectors = embed(parts_->encoder, all, skipped);
    return result;
  });
}

bool SentenceEncoder::uses_cosine() const { return parts_->model.similarity == Similarity::cosine; }

Tensor<f32, 2> SentenceEncoder::similarity(const Tensor<f32, 2>& a, const Tensor<f32, 2>& b) const {
  const Similarity measure = parts_->model.similarity;
  if (measure == Similarity::dot) return linear(a, b);
  const auto unit = [](const Tensor<f32, 2>& x) {
    return x / maximum(l2_norm<1>(x, keep_dims), 1e-12);
  };
  if (measure == Similarity::cosine) return linear(unit(a), unit(b));
  if (a.shape()[0] == 0) return linear(a, b);
  // A row at a time, so that the differences of all pairs are never held.
  std::vector<Tensor<f32, 1>> rows;
  for (Extent row = 0; row < a.shape()[0]; ++row) {
    const auto differences = b - select<0>(a, row);
    rows.push_back(0 - (measure == Similarity::euclidean ? l2_norm<1>(differences)
                                                         : sum<1>(abs(differences))));
  }
  return stack<0>(rows);
}
}  // namespace onednnl::models
