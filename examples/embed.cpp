// Prints how similar some texts are, or their vectors.

#include <format>
#include <iostream>

#include "command_line.hpp"
#include "text/tokenizer.hpp"
//
#include "models/embedding.hpp"

namespace {
using namespace models;

struct Arguments {
  std::vector<std::string> texts;
  std::string model = "sentence-transformers/all-MiniLM-L6-v2";
  std::string precision = "f32";
  bool json = false;
};

Tensor<f32, 2> vectors_of(const Arguments& arguments) {
  const std::filesystem::path folder = find_model(arguments.model);
  const Config config{folder / "config.json"};
  const Bert model = Bert::read(folder, config);
  const auto tokenizer = text::Tokenizer::read(folder / "tokenizer.json");
  std::vector<std::vector<s64>> ids;
  for (const std::string& text : arguments.texts) {
    if (const Extent length = std::ssize(ids.emplace_back(tokenizer.encode(text)));
        length > model.embeddings.context())
      throw std::runtime_error{
          std::format("text {} has {} tokens, and the model's context holds {}", ids.size(), length,
                      model.embeddings.context())};
  }
  return embed(compile(model, {.precision = precisions.at(arguments.precision)}), ids);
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

void print_similarities(const Tensor<f32, 2>& vectors, const std::vector<std::string>& texts) {
  for (std::size_t column = 1; column <= texts.size(); ++column)
    std::cout << std::format("{:{}}", column, column == 1 ? 10 : 7);
  for (Extent row = 0; row < std::ssize(texts); ++row) {
    std::cout << std::format("\n{:3}", row + 1);
    for (const float cosine : must(matmul(vectors, select<0>(vectors, row)).to_vector()))
      std::cout << std::format("{:7.3f}", cosine);
    std::cout << "  " << texts[row].substr(0, texts[row].find('\n'));
  }
  std::cout << '\n';
}
}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  const examples::Program program{"embed",
                                  "Prints the cosine similarities of some texts, or their vectors.",
                                  {{"TEXT", &arguments.texts, "One argument for each text"},
                                   {"--json", &arguments.json, "Print the list of unit vectors"},
                                   examples::model_option(arguments.model),
                                   examples::precision_option(arguments.precision)}};
  return program.run(argc, argv, [&] {
    const Tensor<f32, 2> vectors = vectors_of(arguments);
    arguments.json ? print_json(vectors) : print_similarities(vectors, arguments.texts);
    return 0;
  });
}
