// Prints how similar some texts are, or their vectors.
#include <CLI/CLI.hpp>
#include <exception>
#include <format>
#include <iostream>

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

int main(int argc, char** argv) try {
  Arguments arguments;
  CLI::App app{"Prints the cosine similarities of some texts, or their vectors.", "embed"};
  // The texts are not declared, for CLI11 would read one in square brackets as a list.
  app.allow_extras()->usage("Usage: embed [OPTIONS] [--] TEXT...");
  app.add_flag("--json", arguments.json, "Print the list of unit vectors");
  app.add_option("--model", arguments.model, "A Hugging Face name or a folder")
      ->capture_default_str();
  app.add_option("--precision", arguments.precision)
      ->check(CLI::IsMember({"f32", "bf16", "int8", "int4"}))
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  bool literal = false;
  for (const std::string& word : app.remaining()) {
    if (literal || !word.starts_with("--"))
      arguments.texts.push_back(word);
    else if (word == "--")
      literal = true;
    else
      throw std::runtime_error{"there is no option " + word};
  }
  if (arguments.texts.empty()) throw std::runtime_error{"give at least one text"};
  const Tensor<f32, 2> vectors = vectors_of(arguments);
  if (arguments.json)
    print_json(vectors);
  else
    print_similarities(vectors, arguments.texts);
} catch (const std::exception& error) {
  std::cerr << "embed: " << error.what() << '\n';
  return 1;
}
