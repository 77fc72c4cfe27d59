// Continues a text, or holds a conversation, with GPT-2 or a model of the Llama family.

#include <chrono>
#include <cstdint>

#include <format>
#include <iostream>
#include <random>

#include "command_line.hpp"
#include "text/chat.hpp"
#include "text/tokenizer.hpp"
#include "text/unicode.hpp"
//
#include "device.hpp"
#include "models/decoding.hpp"
#include "models/generation.hpp"

namespace {
using namespace models;
using Clock = std::chrono::steady_clock;

struct Arguments {
  std::optional<std::string> prompt;
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  std::string precision = "f32";
  /// Each overrides the model's own setting.
  std::optional<std::int64_t> max_tokens, top_k;
  std::optional<double> temperature, top_p, repetition_penalty;
  std::uint64_t seed = std::random_device{}();
  bool chat = false;
};

Decoding decoding_of(const Arguments& arguments, const std::filesystem::path& folder,
                     const Config& config) {
  Decoding decoding = Decoding::read(folder, config);
  Sampling& sampling = decoding.sampling;
  sampling.temperature = arguments.temperature.value_or(sampling.temperature);
  sampling.top_k = arguments.top_k.value_or(sampling.top_k);
  sampling.top_p = arguments.top_p.value_or(sampling.top_p);
  decoding.repetition_penalty = arguments.repetition_penalty.value_or(decoding.repetition_penalty);
  if (arguments.max_tokens) decoding.max_new_tokens = arguments.max_tokens;
  if (sampling.temperature == 0 && (arguments.top_k || arguments.top_p))
    std::cerr << "generate: --top-k and --top-p have no effect at temperature 0\n";
  return decoding;
}

class Writer {
 public:
  Writer(const Arguments& arguments, const text::Settings& settings, const Config& config)
      : decoding_(decoding_of(arguments, settings.folder, config)),
        generator_(Generator::read(settings.folder, config, precisions.at(arguments.precision))),
        tokenizer_(text::Tokenizer::read(settings)),
        rng_(arguments.seed),
        frames_(!arguments.chat) {}

  /// Streams what follows `prompt`, and returns it. The model reads only what is new to it.
  std::string answer(const std::string& prompt, bool ends_at_newline) {
    std::vector<s64> tokens = tokenizer_.encode(prompt, frames_);
    if (tokens.empty()) tokens = decoding_.start;
    if (tokens.empty())
      throw std::runtime_error{"the prompt is empty, and the model has no start token"};
    const Extent most = most_new_tokens(std::ssize(tokens));

    const auto start = Clock::now();
    const std::vector<s64> unread = generator_.rewind_to(tokens);
    Tensor<f32, 1> logits = generator_.feed(unread);
    must(logits.engine().wait());
    const auto read = Clock::now();
    std::string output;
    std::int64_t written = 0, steps = 0;
    for (; written < most; ++written) {
      if (std::ssize(tokens) == generator_.context()) {
        std::cerr << "\ngenerate: the model's context of " << generator_.context()
                  << " tokens is full";
        break;
      }
      if (written > 0) logits = generator_.feed({tokens.back()}), ++steps;
      const s64 id = decoding_.next(logits, tokens, written, rng_);
      if (decoding_.is_stop(id)) break;
      const std::string piece = tokenizer_.is_special(id) ? "" : tokenizer_.decode(id);
      if (ends_at_newline && piece.starts_with('\n')) break;
      std::cout << piece << std::flush;
      output += piece;
      tokens.push_back(id);
    }
    const std::chrono::duration<double> reading = read - start, writing = Clock::now() - read;
    std::cout << '\n' << std::flush;
    std::cerr << std::format("[{} prompt tokens in {:.2f} s, compiling included; {} new tokens",
                             unread.size(), reading.count(), written)
              << (steps > 0 ? std::format(" at {:.1f} tokens/s]\n",
                                          static_cast<double>(steps) / writing.count())
                            : "]\n");
    return output;
  }

 private:
  Extent most_new_tokens(Extent prompt) const {
    if (decoding_.max_new_tokens || !decoding_.max_length)
      return decoding_.max_new_tokens.value_or(128);
    if (prompt >= *decoding_.max_length)
      throw std::runtime_error{
          std::format("the text has {} tokens, and the model's max_length is {}: give --max-tokens",
                      prompt, *decoding_.max_length)};
    return *decoding_.max_length - prompt;
  }

  Decoding decoding_;
  Generator generator_;
  text::Tokenizer tokenizer_;
  Rng rng_;
  bool frames_;  ///< A chat template writes its special tokens itself.
};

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

void generate(const Arguments& arguments) {
  const std::filesystem::path folder = find_model(arguments.model);
  const Config config{folder / "config.json"};
  const auto settings = text::Settings::read(folder);
  const auto own_format = arguments.chat ? text::ChatFormat::read(settings) : std::nullopt;
  Writer writer{arguments, settings, config};
  if (!arguments.chat) {
    writer.answer(*arguments.prompt, false);
    return;
  }

  if (!own_format)
    std::cerr << "generate: the model has no chat template, so it continues a transcript\n";
  const text::ChatFormat format =
      own_format.value_or(text::ChatFormat{"", "User: ", "\nAssistant:", "\n"});
  // All of it is tokenized for each answer, since tokens can reach across the seams.
  std::string conversation = format.opening;
  for (auto message = arguments.prompt ? arguments.prompt : read_message(); message;
       message = read_message()) {
    text::check_utf8(*message);
    conversation += format.before_message + *message + format.before_answer;
    const std::string answer = writer.answer(conversation, !own_format);
    conversation += text::repaired_utf8(answer) + format.after_answer;
  }
  std::cerr << '\n';
}
}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  examples::Device device;
  const examples::Program program{
      "generate",
      "Continues a text, or holds a conversation.",
      {{"--prompt", &arguments.prompt, "The text to continue, or the first message"},
       {"--chat", &arguments.chat, "Answer each line of standard input"},
       {"--max-tokens", &arguments.max_tokens, "The most for each answer"},
       {"--temperature", &arguments.temperature, "0 takes the most probable token", 0, 1000},
       {"--top-k", &arguments.top_k, "Draw from so many of the best tokens; 0 for all"},
       {"--top-p", &arguments.top_p, "Draw from the best tokens that have this share", 0, 1},
       {"--repetition-penalty", &arguments.repetition_penalty, "1 for none", 0.001, 1000},
       {"--seed", &arguments.seed, "For the same text on every run"},
       examples::model_option(arguments.model),
       examples::precision_option(arguments.precision),
       device.option(),
       device.cache_option()}};
  return program.run(argc, argv, [&] {
    if (!arguments.prompt && !arguments.chat)
      throw std::runtime_error{"give --prompt TEXT or --chat"};
    return device.run([&] { return generate(arguments), 0; });
  });
}
