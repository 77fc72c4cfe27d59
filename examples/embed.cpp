// Prints how similar some texts are, or their vectors.

#include <format>
#include <iostream>

#include "command_line.hpp"
//
#include "device.hpp"

namespace {
using namespace examples;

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

void print_similarities(const Tensor<f32, 2>& similarities, const std::vector<std::string>& texts) {
  for (std::size_t column = 1; column <= texts.size(); ++column)
    std::cout << std::format("{:{}}", column, column == 1 ? 10 : 7);
  for (Extent row = 0; row < std::ssize(texts); ++row) {
    std::cout << std::format("\n{:3}", row + 1);
    for (const float value : must(select<0>(similarities, row).to_vector()))
      std::cout << std::format(" {:6.3f}", value);
    std::cout << "  " << texts[row].substr(0, texts[row].find('\n'));
  }
  std::cout << '\n';
}
}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> texts;
  std::string name = "sentence-transformers/all-MiniLM-L6-v2", precision = "f32";
  std::optional<std::string> prompt_name;
  bool json = false;
  Device device;
  const Program program{
      "embed",
      "Prints the similarities of some texts, or their vectors.",
      {{"TEXT", &texts, "One argument for each text"},
       {"--json", &json, "Print the list of vectors"},
       {"--prompt-name", &prompt_name, "Which of the model's prompts goes before each text"},
       model_option(name),
       precision_option(precision),
       device.option(),
       device.cache_option()}};
  const auto body = [&] {
    const auto model =
        must(models::SentenceEncoder::read(find_model(name), {precisions.at(precision)}));
    const auto [vectors, lengths] = must(model.encode(texts, prompt_name));
    for (std::size_t i = 0; i < lengths.size(); ++i)
      if (lengths[i] > model.max_length())
        std::cerr << std::format(
            "embed: text {} has {} tokens, and is cut to the model's limit of {}\n", i + 1,
            lengths[i], model.max_length());
    if (!json) return print_similarities(model.similarity(vectors, vectors), texts), 0;
    print_json(model.uses_cosine() ? vectors / maximum(l2_norm<1>(vectors, keep_dims), 1e-12)
                                   : vectors);
    return 0;
  };
  return program.run(argc, argv, [&] { return device.run(body); });
}
