// Continues a text, or holds a conversation, with a language model.
#include <chrono>
#include <cstdint>
#include <format>
#include <iostream>

#include "command_line.hpp"
//
#include "device.hpp"

namespace {
using namespace examples;

struct Arguments {
  std::optional<std::string> prompt, chat_format;
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct", precision = "f32";
  /// Each overrides the model's own setting.
  std::optional<std::int64_t> max_tokens, top_k, beams, seed;
  std::optional<double> temperature, top_p, repetition_penalty;
  bool chat = false;

  void amend(text::GenerationOptions& options) const {
    options.temperature = temperature.value_or(options.temperature);
    options.top_k = top_k.value_or(options.top_k);
    options.top_p = top_p.value_or(options.top_p);
    options.repetition_penalty = repetition_penalty.value_or(options.repetition_penalty);
    options.beams = beams.value_or(options.beams);
    options.seed = seed;
    if (max_tokens || !(options.max_new_tokens || options.max_length))
      options.max_new_tokens = max_tokens.value_or(128);
    if (options.temperature == 0 && (top_k || top_p))
      std::cerr << "generate: --top-k and --top-p have no effect at temperature 0\n";
  }
};

/// Streams the text to standard output, and returns it.
std::string answer(text::Generator& model, text::Request request) {
  request.on_text = [](std::string_view piece) { return bool(std::cout << piece << std::flush); };
  const auto start = std::chrono::steady_clock::now();
  const text::Completion done = must(model.generate(request));
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::cout << '\n' << std::flush;
  if (done.error) std::cerr << done.error->message << '\n';
  std::cerr << std::format("[{} prompt tokens and {} new ones in {:.2f} s: {:.1f} tokens/s]\n",
                           done.prompt_tokens, done.tokens.size(), time.count(),
                           static_cast<double>(done.tokens.size()) / time.count());
  return done.text;
}

/// The next line of standard input that is not blank. A carriage return ends a line too.
std::optional<std::string> read_message() {
  while (std::cin) {
    std::cerr << "> ";
    std::string line;
    for (char c = 0; std::cin.get(c) && c != '\n' && c != '\r';) line += c;
    if (line.find('\0') != std::string::npos)
      throw std::runtime_error{"the input has a zero byte, as UTF-16 does: give it as UTF-8"};
    // Editors on Windows start a file with a byte order mark.
    if (line.starts_with("\uFEFF")) line.erase(0, 3);
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
  return std::nullopt;
}

std::string transcript(const std::vector<text::Message>& messages) {
  std::string all;
  for (const auto& [role, content] : messages)
    all += role == "user" ? "User: " + content + "\nAssistant:" : content + "\n";
  return all;
}

int generate(const Arguments& arguments) {
  text::Generator model = must(
      models::read_generator(find_model(arguments.model), {precisions.at(arguments.precision)}));
  arguments.amend(model.options);
  if (!arguments.chat) return answer(model, {.prompt = *arguments.prompt}), 0;

  if (arguments.chat_format) {
    model.chat_format = must(text::ChatFormat::named(*arguments.chat_format, *model.tokenizer()));
  } else if (!model.tokenizer()->chat_template()) {
    std::cerr << "generate: the model has no chat template, so it continues a transcript\n";
    model.chat_format = text::ChatFormat{transcript};
    model.options.stop_strings.emplace_back("\n");
  }
  std::vector<text::Message> messages;
  for (auto message = arguments.prompt ? arguments.prompt : read_message(); message;
       message = read_message()) {
    messages.push_back({"user", *message});
    messages.push_back({"assistant", answer(model, {.messages = messages})});
  }
  std::cerr << '\n';
  return 0;
}
}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  Device device;
  const Program program{
      "generate",
      "Continues a text, or holds a conversation.",
      {{"--prompt", &arguments.prompt, "The text to continue, or the first message"},
       {"--chat", &arguments.chat, "Answer each line of standard input"},
       {"--chat-format", &arguments.chat_format, "In the place of the model's own, such as chatml"},
       {"--max-tokens", &arguments.max_tokens, "The most for each answer"},
       {"--temperature", &arguments.temperature, "0 takes the most probable token", 0, 1000},
       {"--top-k", &arguments.top_k, "Draw from so many of the best tokens; 0 for all"},
       {"--top-p", &arguments.top_p, "Draw from the best tokens that have this share", 0, 1},
       {"--repetition-penalty", &arguments.repetition_penalty, "1 for none", 0.001, 1000},
       {"--beams", &arguments.beams, "Search with so many beams", 1, 1000},
       {"--seed", &arguments.seed, "For the same text on every run", 0, 9e18},
       model_option(arguments.model),
       precision_option(arguments.precision),
       device.option(),
       device.cache_option()}};
  return program.run(argc, argv, [&] {
    if (!arguments.chat && (!arguments.prompt || arguments.chat_format))
      throw std::runtime_error{"give --prompt TEXT, or --chat with any --chat-format"};
    return device.run([&] { return generate(arguments); });
  });
}
