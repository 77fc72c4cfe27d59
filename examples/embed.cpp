// Prints how similar some texts are, or their vectors.

#include <format>
#include <iostream>

#include "command_line.hpp"
#include "text/settings.hpp"
#include "text/tokenizer.hpp"
//
#include "device.hpp"
#include "models/embedding.hpp"
#include "models/sentence_model.hpp"

namespace {
using namespace models;
using Similarity = SentenceModel::Similarity;

struct Arguments {
  std::vector<std::string> texts;
  std::string model = "sentence-transformers/all-MiniLM-L6-v2";
  std::string precision = "f32";
  std::optional<std::string> prompt_name;
  bool json = false;
};

/// The most tokens of a text that the model is meant to see.
Extent length_limit(const SentenceModel& model, const Config& tokenizer) {
  // A tokenizer without a limit gives 1e30.
  const auto context = static_cast<double>(model.bert.embeddings.context());
  const double limit =
      model.max_length ? static_cast<double>(*model.max_length)
                       : tokenizer.number("model_max_length", tokenizer.number("max_len", context));
  return static_cast<Extent>(std::max(0.0, std::min(limit, context)));
}

Tensor<f32, 2> vectors_of(const SentenceModel& model, const Arguments& arguments) {
  const auto settings = text::Settings::read(model.text_folder);
  const auto tokenizer = text::Tokenizer::read(settings, model.lowercase);
  const Extent limit = length_limit(model, settings.config);
  Bert bert = model.bert;
  if (!bert.head.pools_prompt && !model.prompt.empty()) {
    const std::vector<s64> prompt = tokenizer.encode(model.prompt);
    bert.head.skipped =
        std::ssize(prompt) - (!prompt.empty() && tokenizer.is_special(prompt.back()) ? 1 : 0);
  }
  std::vector<std::vector<s64>> texts;
  for (const std::string& text : arguments.texts) {
    std::vector<s64>& ids = texts.emplace_back(tokenizer.encode(model.prompt + text));
    if (std::ssize(ids) > limit)
      std::cerr << std::format(
          "embed: text {} has {} tokens, and is cut to the model's limit of {}\n", texts.size(),
          ids.size(), limit);
    tokenizer.truncate(ids, limit);
    if (std::ssize(ids) <= bert.head.skipped)
      throw std::runtime_error{std::format("text {} leaves no token to pool", texts.size())};
  }
  return embed(compile(bert, {.precision = precisions.at(arguments.precision)}), texts);
}

void print_json(const Tensor<f32, 2>& vectors) {
  if (!must(all(isfinite(vectors)).item()))
    throw std::runtime_error{"the model gave a NaN or an infinity, which JSON cannot hold"};
  for (Extent row = 0; row < vectors.shape()[0]; ++row) {
    const char* separator = row == 0 ? "[[" : ",\n [";
    for (const float value : must(select<0>(vectors, row).to_vector()))
      std::cout << std::format("{}{}", std::exchange(separator, ", "), value);
    std::cout << ']';
  }
  std::cout << "]\n";
}

/// Of each row to `other`. For the cosine, all are unit vectors already.
Tensor<f32, 1> similarities(const Tensor<f32, 2>& rows, const Tensor<f32, 1>& other,
                            Similarity measure) {
  if (measure == Similarity::euclidean) return 0 - l2_norm<1>(rows - other);
  if (measure == Similarity::manhattan) return 0 - sum<1>(abs(rows - other));
  return matmul(rows, other);
}

void print_similarities(const Tensor<f32, 2>& vectors, Similarity measure,
                        const std::vector<std::string>& texts) {
  for (std::size_t column = 1; column <= texts.size(); ++column)
    std::cout << std::format("{:{}}", column, column == 1 ? 10 : 7);
  for (Extent row = 0; row < std::ssize(texts); ++row) {
    std::cout << std::format("\n{:3}", row + 1);
    for (const float value :
         must(similarities(vectors, select<0>(vectors, row), measure).to_vector()))
      std::cout << std::format(" {:6.3f}", value);
    std::cout << "  " << texts[row].substr(0, texts[row].find('\n'));
  }
  std::cout << '\n';
}
}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  examples::Device device;
  const examples::Program program{"embed",
                                  "Prints the similarities of some texts, or their vectors.",
                                  {{"TEXT", &arguments.texts, "One argument for each text"},
                                   {"--json", &arguments.json, "Print the list of vectors"},
                                   {"--prompt-name", &arguments.prompt_name,
                                    "Which of the model's prompts goes before each text"},
                                   examples::model_option(arguments.model),
                                   examples::precision_option(arguments.precision),
                                   device.option(),
                                   device.cache_option()}};
  const auto body = [&] {
    const auto model = SentenceModel::read(find_model(arguments.model), arguments.prompt_name);
    const Tensor<f32, 2> vectors = vectors_of(model, arguments);
    arguments.json ? print_json(vectors)
                   : print_similarities(vectors, model.similarity, arguments.texts);
    return 0;
  };
  return program.run(argc, argv, [&] { return device.run(body); });
}
