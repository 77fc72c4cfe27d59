// The chat formats of the supported families, and the templates that they stand for.
module;
#include <ctime>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {
using Messages = std::span<const Message>;

/// As Python's `strip`.
std::string trimmed(std::string_view content) {
  const auto is_blank = [](Character c) {
    return is_white_space(c.code) || (c.code >= 0x1c && c.code <= 0x1f);
  };
  while (!content.empty() && is_blank(first_character(content)))
    content.remove_prefix(first_character(content).size);
  while (!content.empty() && is_blank(last_character(content)))
    content.remove_suffix(last_character(content).size);
  return std::string{content};
}

/// Takes a first message of the system off the list.
std::optional<std::string> take_system(Messages& messages) {
  if (messages[0].role != "system") return std::nullopt;
  return std::exchange(messages, messages.subspan(1))[0].content;
}

/// With `is_lenient`, the system may have a turn of the assistant's.
void check_turns(Messages messages, bool is_lenient = false) {
  for (std::size_t i = 0; i < messages.size(); ++i)
    if (messages[i].role != (i % 2 == 0 ? "user" : "assistant") &&
        !(is_lenient && i % 2 == 1 && messages[i].role == "system"))
      throw std::invalid_argument(
          "in this chat format the user and the assistant must take turns, and the user comes "
          "first");
}

std::string chatml_turn(const std::string& role, const std::string& content) {
  return "<|im_start|>" + role + "\n" + content + "<|im_end|>\n";
}

std::string chatml(Messages messages, const std::string& without_system) {
  std::string out = messages[0].role == "system" ? "" : without_system;
  for (const auto& [role, content] : messages) out += chatml_turn(role, content);
  return out + "<|im_start|>assistant\n";
}

/// Only the answers after the user's last question keep their reasoning.
std::string qwen3(Messages given, const Marks& /*marks*/) {
  const auto without_lines = [](std::string text, bool at_end) {
    if (at_end) text.erase(text.find_last_not_of('\n') + 1);
    return text.erase(0, text.find_first_not_of('\n'));
  };
  std::vector<Message> messages{given.begin(), given.end()};
  std::size_t question = messages.size() - 1;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const auto& [role, content] = messages[i];
    if (role == "user" &&
        !(content.starts_with("<tool_response>") && content.ends_with("</tool_response>")))
      question = i;
  }
  for (std::size_t i = 0; i < messages.size(); ++i) {
    auto& [role, content] = messages[i];
    if (role != "assistant") continue;
    constexpr std::string_view opening = "<think>", closing = "</think>";
    std::string reasoning;
    if (const std::size_t end = content.find(closing); end != std::string::npos) {
      reasoning = content.substr(0, end);
      if (const std::size_t start = reasoning.rfind(opening); start != std::string::npos)
        reasoning.erase(0, start + opening.size());
      reasoning = without_lines(reasoning, true);
      content = without_lines(content.substr(content.rfind(closing) + closing.size()), false);
    }
    if (i > question && (i + 1 == messages.size() || !reasoning.empty()))
      content = "<think>\n" + reasoning + "\n</think>\n\n" + without_lines(content, false);
  }
  return chatml(messages, "");
}

std::string llama3_turns(Messages messages) {
  std::string out;
  for (const auto& [role, content] : messages)
    out += "<|start_header_id|>" + role + "<|end_header_id|>\n\n" + trimmed(content) + "<|eot_id|>";
  return out + "<|start_header_id|>assistant<|end_header_id|>\n\n";
}

std::string dated_llama3(Messages messages, const Marks& marks, const std::string& date) {
  const std::string system = trimmed(take_system(messages).value_or(""));
  return marks.start() +
         "<|start_header_id|>system<|end_header_id|>\n\nCutting Knowledge Date: December "
         "2023\nToday Date: " +
         date + "\n\n" + system + "<|eot_id|>" + llama3_turns(messages);
}

/// Such as "05 Mar 2025", whatever the locale.
std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm date{};
  localtime_r(&now, &date);
  return core::text(
      "{}{} {} {}", date.tm_mday / 10, date.tm_mday % 10,
      std::string_view{"JanFebMarAprMayJunJulAugSepOctNovDec"}.substr(date.tm_mon * 3L, 3),
      1900 + date.tm_year);
}

std::string gemma(Messages messages, const Marks& marks, std::string before_first) {
  check_turns(messages, true);
  std::string out = marks.start();
  for (const auto& [role, content] : messages)
    out += "<start_of_turn>" + (role == "assistant" ? "model" : role) + "\n" +
           std::exchange(before_first, "") + trimmed(content) + "<end_of_turn>\n";
  return out + "<start_of_turn>model\n";
}

/// Its versions differ in their spaces, and in the question that gets the system's message.
struct Mistral {
  const char *opening, *closing, *before_answer;
  bool trims_answers, tells_last;

  std::string operator()(Messages messages, const Marks& marks) const {
    const auto system = take_system(messages);
    check_turns(messages);
    std::string out = marks.start();
    for (const Message& message : messages) {
      const bool is_told =
          system && &message == (tells_last ? &messages.back() : &messages.front());
      if (message.role == "user")
        out += opening + (is_told ? *system + "\n\n" : "") + message.content + closing;
      else
        out += before_answer + (trims_answers ? trimmed(message.content) : message.content) +
               marks.end();
    }
    return out;
  }
};

/// Joins all that the system says, and neighbouring messages of one role.
std::string merged_mistral(Messages messages, const Marks& marks) {
  if (messages.size() == 1 && messages[0].role == "assistant")
    throw std::invalid_argument("in this chat format the assistant cannot have the only message");
  std::string system, previous;
  std::vector<Message> turns;
  for (const auto& [role, content] : messages) {
    if (role == "system" && previous == "assistant")
      throw std::invalid_argument("in this chat format the system cannot follow the assistant");
    if (std::exchange(previous, role) != role && role != "system") turns.push_back({role, ""});
    std::string& joined = role == "system" ? system : turns.back().content;
    joined += joined.empty() || content.empty() ? content : "\n\n" + content;
  }
  if (turns.empty() || turns[0].role != "user") turns.insert(turns.begin(), {"user", ""});
  if (!system.empty()) turns[0].content.insert(0, system + "\n\n");
  std::string out = marks.start();
  for (const auto& [role, content] : turns) {
    if (role == "assistant" && content.empty())
      throw std::invalid_argument("in this chat format an answer cannot be empty");
    out += role == "user" ? " [INST] " + content + " [/INST]" : " " + content + marks.end();
  }
  return out;
}

std::string zephyr(Messages messages, const Marks& marks) {
  std::string out;
  for (const auto& [role, content] : messages)
    out += "<|" + role + "|>\n" + content + marks.end() + "\n";
  return out + "<|assistant|>\n";
}

struct KnownFormat {
  std::string_view name;
  std::string_view end_of_turn;  ///< Empty if that is the tokenizer's end token.
  /// The low halves of the 128-bit XXH3 of the published templates, as `as_jinja_reads` gives them.
  std::array<std::uint64_t, 3> templates;
  std::string (*write)(Messages, const Marks&);
};

constexpr KnownFormat known_formats[] = {
    {"chatml",
     "<|im_end|>",
     {0x8fb5d937b1e8f5d0},
     [](Messages all, const Marks&) { return chatml(all, ""); }},
    {"qwen2.5",
     "<|im_end|>",
     {0x2469c9508f79506e, 0xef2b96adf9b87224},
     [](Messages all, const Marks&) {
       return chatml(
           all,
           chatml_turn("system",
                       "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."));
     }},
    {"qwen2",
     "<|im_end|>",
     {0xc31e98db8c19d1d3},
     [](Messages all, const Marks&) {
       return chatml(all, chatml_turn("system", "You are a helpful assistant."));
     }},
    {"qwen3", "<|im_end|>", {0xc9e0155c80737cf2, 0x0283f874ff58d644, 0x0851ab9cd45ab48a}, qwen3},
    {"qwen3-thinking",
     "<|im_end|>",
     {0xbdee364f122d2352},
     [](Messages all, const Marks& marks) { return qwen3(all, marks) + "<think>\n"; }},
    {"llama3",
     "<|eot_id|>",
     {0x9799ad6e2dea0594, 0xb97891b7adc1beb8},
     [](Messages all, const Marks& marks) { return marks.start() + llama3_turns(all); }},
    {"llama3.1",
     "<|eot_id|>",
     {0x6ca7779b7730196a},
     [](Messages all, const Marks& marks) { return dated_llama3(all, marks, "26 Jul 2024"); }},
    {"llama3.2",
     "<|eot_id|>",
     {0xc3d57e38f5ff0756},
     [](Messages all, const Marks& marks) { return dated_llama3(all, marks, today()); }},
    {"gemma",
     "<end_of_turn>",
     {0x2c2e86beabccd2a4},
     [](Messages all, const Marks& marks) { return gemma(all, marks, ""); }},
    {"gemma3",
     "<end_of_turn>",
     {0xd9c620dcaf86f38d},
     [](Messages all, const Marks& marks) {
       const auto system = take_system(all);
       return gemma(all, marks, system ? *system + "\n\n" : "");
     }},
    {"mistral",
     "",
     {0xf89cfc57f651ff3d},
     [](Messages all, const Marks& marks) {
       return Mistral{" [INST] ", " [/INST]", " ", false, false}(all, marks);
     }},
    {"mistral-2023",
     "",
     {0xa5d004210ebce758},
     [](Messages all, const Marks& marks) {
       check_turns(all);
       return Mistral{"[INST] ", " [/INST]", "", false, false}(all, marks);
     }},
    {"mistral-merged", "", {0x554f5a0cf8416be9}, merged_mistral},
    {"mistral-v0.3",
     "",
     {0xc6614466504d495b},
     [](Messages all, const Marks& marks) {
       return Mistral{"[INST] ", "[/INST]", " ", true, true}(all, marks);
     }},
    {"mistral-nemo",
     "",
     {0xcae647ce0048756b},
     [](Messages all, const Marks& marks) {
       return Mistral{"[INST]", "[/INST]", "", false, true}(all, marks);
     }},
    {"zephyr", "", {0x1db34e9fc60441d8}, zephyr},
};

/// Jinja reads each kind of line end as a line feed, also inside a literal, and drops a last one.
std::string as_jinja_reads(std::string_view source) {
  std::string out;
  for (std::size_t i = 0; i < source.size(); ++i)
    if (source.substr(i, 2) != "\r\n") out += source[i] == '\r' ? '\n' : source[i];
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

Chat chat_by(std::function<std::string(Messages, const Marks&)> write, std::string_view end_of_turn,
             const PipelinePtr& pipeline) {
  const auto checked = [write = std::move(write),
                        marks = Marks{pipeline}](const std::vector<Message>& messages) {
    if (messages.empty()) throw std::invalid_argument("there are no messages");
    for (const auto& [role, content] : messages) {
      check_utf8(content);
      if (role != "system" && role != "user" && role != "assistant")
        throw std::invalid_argument("the role \"" + repaired_utf8(role) +
                                    "\" is none of system, user and assistant");
    }
    return write(messages, marks);
  };
  return {checked, end_of_turn.empty() ? pipeline->end_token : std::string{end_of_turn}};
}

std::string format_names() {
  std::string names;
  for (const KnownFormat& format : known_formats)
    names.append(names.empty() ? "" : ", ").append(format.name);
  return names;
}

void check_token(const std::string& token, const char* name, const Pipeline& pipeline) {
  if (token.empty())
    throw ConfigError(
        core::text("{}: the chat format needs {}, which is missing", pipeline.file, name));
}
}  // namespace

const std::string& Marks::start() const {
  check_token(pipeline->start_token, "bos_token", *pipeline);
  return pipeline->start_token;
}
const std::string& Marks::end() const {
  check_token(pipeline->end_token, "eos_token", *pipeline);
  return pipeline->end_token;
}

Chat Chat::named(std::string_view name, const PipelinePtr& pipeline) {
  for (const KnownFormat& format : known_formats)
    if (format.name == name) return chat_by(format.write, format.end_of_turn, pipeline);
  throw std::invalid_argument(
      core::text("the chat format \"{}\" is none of {}", repaired_utf8(name), format_names()));
}

Chat Chat::of(const PipelinePtr& pipeline) {
  if (!pipeline->chat_fault.empty()) throw ConfigError(pipeline->chat_fault);
  const std::string advice =
      "Give the format yourself, as a function or as one of " + format_names();
  core::check(pipeline->chat_template.has_value(), Errc::unimplemented,
              "{}: the model has no chat template. {}", pipeline->file, advice);
  const std::string source = as_jinja_reads(*pipeline->chat_template);
  const std::uint64_t digest = core::Digest::of(source.data(), source.size()).low;
  for (const KnownFormat& format : known_formats)
    if (std::ranges::count(format.templates, digest) != 0) return named(format.name, pipeline);
  const std::optional<ChatMl> plain = ChatMl::recognize(source);
  core::check(plain.has_value(), Errc::unimplemented,
              "{}: the model's chat template is not supported. {}", pipeline->file, advice);
  const auto write = [plain](Messages all, const Marks& marks) {
    return (plain->has_start_token ? marks.start() : "") + chatml(all, plain->without_system);
  };
  return chat_by(write, "<|im_end|>", pipeline);
}
}  // namespace onednnl::text::inner
