// Continues a text, or holds a conversation, with GPT-2 or a model of the Llama family.

#include <chrono>
#include <cstdint>

#include <format>
#include <fstream>
#include <iostream>
#include <iterator>
#include <random>
#include <set>

#include "command_line.hpp"
#include "text/tokenizer.hpp"
//
#include "models/generation.hpp"

namespace {
using namespace models;
using Clock = std::chrono::steady_clock;

struct Arguments {
  std::optional<std::string> prompt;
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  std::string precision = "f32";
  std::int64_t max_tokens = 128;
  double temperature = 0;
  double top_p = 1;
  std::uint64_t seed = std::random_device{}();
  bool chat = false;
};

/// What goes before a conversation, and around each of the user's messages.
struct ChatFormat {
  std::string opening, before, after, closing;
  bool ends_at_newline = false;

  static ChatFormat read(const std::filesystem::path& folder) {
    std::ifstream file{folder / "chat_template.jinja"};
    std::string pattern{std::istreambuf_iterator<char>{file}, {}};
    if (const auto settings = folder / "tokenizer_config.json";
        pattern.empty() && std::filesystem::exists(settings))
      pattern = Config{settings}.text("chat_template", "");
    // A model that was not tuned for chat continues a transcript.
    if (pattern.empty()) return {"", "User: ", "\nAssistant:", "\n", true};
    if (pattern.find("<|im_start|>") == std::string::npos)
      throw std::runtime_error{
          "--chat knows ChatML alone, and the model has another chat template"};
    ChatFormat format{"", "<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n",
                      "<|im_end|>\n"};
    // The template's own system message, if it spells one out.
    if (const auto start = pattern.find("<|im_start|>system\n"); start != std::string::npos) {
      const std::string message = pattern.substr(start, pattern.find("<|im_end|>", start) - start);
      if (message.find_first_of("'{") == std::string::npos)
        format.opening = message + format.closing;
    }
    return format;
  }
};

class Writer {
 public:
  Writer(const Arguments& arguments, const std::filesystem::path& folder, const Config& config)
      : arguments_(arguments),
        generator_(Generator::read(folder, config, precisions.at(arguments.precision))),
        tokenizer_(text::Tokenizer::read(folder / "tokenizer.json")),
        rng_(arguments.seed) {
    if (config.has("bos_token_id")) start_.push_back(config.integer("bos_token_id"));
    add_stops(config);
    if (std::filesystem::exists(folder / "generation_config.json"))
      add_stops(Config{folder / "generation_config.json"});
  }

  /// Reads `input`, and streams what follows it.
  void answer(const std::string& input, bool ends_at_newline) {
    std::vector<s64> tokens = std::exchange(unread_, {});
    for (const s64 id : tokenizer_.encode(input, generator_.length() == 0 && !arguments_.chat))
      tokens.push_back(id);
    if (tokens.empty()) tokens = start_;
    if (tokens.empty())
      throw std::runtime_error{"the prompt is empty, and the model has no start token"};

    const auto start = Clock::now();
    Tensor<f32, 1> logits = generator_.feed(tokens);
    const auto read = Clock::now();
    std::int64_t written = 0, steps = 0;
    while (written < arguments_.max_tokens) {
      if (generator_.length() + std::ssize(unread_) == generator_.context()) {
        std::cerr << "\ngenerate: the model's context of " << generator_.context()
                  << " tokens is full";
        break;
      }
      if (!unread_.empty()) logits = generator_.feed(std::exchange(unread_, {})), ++steps;
      const s64 id = sample(logits, arguments_.temperature, arguments_.top_p, rng_);
      if (stops_.contains(id)) break;
      const std::string piece = tokenizer_.decode(id);
      if (ends_at_newline && piece.starts_with('\n')) break;
      if (!tokenizer_.is_special(id)) std::cout << piece << std::flush;
      unread_ = {id};
      ++written;
    }
    const std::chrono::duration<double> reading = read - start, writing = Clock::now() - read;
    std::cout << '\n' << std::flush;
    std::cerr << std::format("[{} prompt tokens in {:.2f} s, compiling included; {} new tokens",
                             tokens.size(), reading.count(), written)
              << (steps > 0 ? std::format(" at {:.1f} tokens/s]\n",
                                          static_cast<double>(steps) / writing.count())
                            : "]\n");
  }

 private:
  void add_stops(const Config& config) {
    const auto listed = [](int i) { return "eos_token_id/" + std::to_string(i); };
    for (int i = 0; config.has(listed(i)); ++i) stops_.insert(config.integer(listed(i)));
    if (config.has("eos_token_id") && !config.has(listed(0)))
      stops_.insert(config.integer("eos_token_id"));
  }

  const Arguments& arguments_;
  Generator generator_;
  text::Tokenizer tokenizer_;
  Rng rng_;
  std::set<s64> stops_;
  std::vector<s64> start_;
  std::vector<s64> unread_;  ///< The last token written, which the model has not seen yet.
};

void generate(const Arguments& arguments) {
  const std::filesystem::path folder = find_model(arguments.model);
  Writer writer{arguments, folder, Config{folder / "config.json"}};
  if (!arguments.chat) return writer.answer(*arguments.prompt, false);

  const ChatFormat format = ChatFormat::read(folder);
  std::string lead = format.opening;
  const auto reply = [&](const std::string& message) {
    writer.answer(std::exchange(lead, format.closing) + format.before + message + format.after,
                  format.ends_at_newline);
  };
  if (arguments.prompt) reply(*arguments.prompt);
  for (std::string line; std::cerr << "> ", std::getline(std::cin, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) reply(line);
  }
  std::cerr << '\n';
}
}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  const examples::Program program{
      "generate",
      "Continues a text, or holds a conversation.",
      {{"--prompt", &arguments.prompt, "The text to continue, or the first message"},
       {"--chat", &arguments.chat, "Answer each line of standard input"},
       {"--max-tokens", &arguments.max_tokens, "The most for each answer"},
       {"--temperature", &arguments.temperature, "0 takes the most probable token", 0, 1000},
       {"--top-p", &arguments.top_p, "Draw from the best tokens that have this share", 0, 1},
       {"--seed", &arguments.seed, "For the same text on every run"},
       examples::model_option(arguments.model),
       examples::precision_option(arguments.precision)}};
  return program.run(argc, argv, [&] {
    if (!arguments.prompt && !arguments.chat)
      throw std::runtime_error{"give --prompt TEXT or --chat"};
    generate(arguments);
    return 0;
  });
}
