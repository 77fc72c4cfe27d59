// Tokenizers, chat formats, and generation with any causal language model.
module;
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
export module onednnl.text;
export import onednnl;
import onednnl.core;
import onednnl.text.core;

export namespace onednnl::text {
using onednnl::text::Completion;
using onednnl::text::EarlyStopping;
using onednnl::text::FinishReason;
using onednnl::text::GenerationOptions;
using onednnl::text::Message;
using onednnl::text::Request;

/// Turns text into a model's token ids and back. Copies are cheap, and threads may share one.
class Tokenizer {
  using Where = std::source_location;

 public:
  /// From a model's folder, a tokenizer.json by itself, or a GGUF file.
  static Result<Tokenizer> read(const std::filesystem::path& path, Where where = Where::current());
  explicit Tokenizer(inner::PipelinePtr pipeline) : pipeline_(std::move(pipeline)) {}
  // Moving copies, so that no tokenizer is ever empty.
  Tokenizer(const Tokenizer&) = default;
  Tokenizer& operator=(const Tokenizer&) = default;

  /// The ids of UTF-8 text, never cut or padded. `add_special_tokens` puts the model's own frame,
  /// such as [CLS] and [SEP], around them. Special tokens that are written in the text get their
  /// ids either way.
  Result<std::vector<s64>> encode(std::string_view text, bool add_special_tokens = true,
                                  Where where = Where::current()) const;
  /// Bytes that make no character become U+FFFD.
  Result<std::string> decode(const std::vector<s64>& ids, bool skip_special_tokens = true,
                             Where where = Where::current()) const;

  /// The id of a token as the file spells it, such as "<|im_end|>", "##ing" or "Ġthe".
  std::optional<s64> find(std::string_view token) const { return pipeline_->find(token); }
  bool is_special(s64 id) const;
  /// The model's Jinja template, if it has one.
  const std::optional<std::string>& chat_template() const { return pipeline_->chat_template; }

 private:
  friend class TextStream;
  friend class ChatFormat;
  friend class Generator;
  inner::PipelinePtr pipeline_;
};

/// Decodes ids one by one. Its pieces never split a character, and together are what `decode`
/// gives.
class TextStream {
  using Where = std::source_location;

 public:
  explicit TextStream(const Tokenizer& tokenizer, bool skip_special_tokens = true)
      : speller_(tokenizer.pipeline_, skip_special_tokens, false) {}

  /// The text that this token completes, which may be empty.
  Result<std::string> push(s64 id, Where where = Where::current());
  /// The text that was held back, with U+FFFD if the last character is unfinished.
  std::string finish() { return speller_.finish(); }

 private:
  inner::Speller speller_;
};

/// How a conversation is written for a model.
class ChatFormat {
  using Where = std::source_location;

 public:
  /// Your own. `write` gives the whole prompt for the assistant's next answer, with any start
  /// token. An answer also ends at the token `end_of_turn`.
  explicit ChatFormat(std::function<std::string(const std::vector<Message>&)> write,
                      std::string end_of_turn = {})
      : chat_{std::move(write), std::move(end_of_turn)} {}
  /// That of the model's template. A template that is not known exactly is refused.
  static Result<ChatFormat> of(const Tokenizer& tokenizer, Where where = Where::current());
  /// One of the known formats, such as "chatml", "llama3" or "gemma3".
  static Result<ChatFormat> named(std::string_view name, const Tokenizer& tokenizer,
                                  Where where = Where::current());

  /// The prompt for the assistant's next answer.
  Result<std::string> prompt(const std::vector<Message>& messages,
                             Where where = Where::current()) const;

 private:
  friend class Generator;
  inner::Chat chat_;
};

/// A model that a `Generator` can run. `make_cache()` gives a vector of `nn::KeyValueCache`s with
/// their heads and depth. The call reads ids [batch, length] into them, and gives the logits
/// [batch, vocabulary] of each sequence's next token. `context_length()` is the most tokens that a
/// text may have.
template <class Model>
concept causal_lm = requires(const Model& model, const Tensor<s64, 2>& ids,
                             decltype(model.make_cache())& cache, const nn::Positions& positions) {
  { model(ids, cache, positions) } -> std::convertible_to<Tensor<f32, 2>>;
  { model.context_length() } -> std::convertible_to<Extent>;
};

/// How a generator runs its model.
struct ServingOptions {
  CompileOptions compile = {};
  Extent max_batch = 16;  ///< The most sequences in a step. Others wait for their turn.
};
}  // namespace onednnl::text

namespace onednnl::text {
template <class Stored>
using Step = std::function<Tensor<f32, 2>(
    const Tensor<s64, 2>&, std::vector<nn::KeyValueCache<Stored>>&, const nn::Positions&)>;
template <class Stored>
using Caches = std::vector<nn::KeyValueCache<Stored>>;

std::unique_ptr<inner::Stepper> make_stepper(Caches<f32> cache, const Step<f32>& step,
                                             const CompileOptions& options);
std::unique_ptr<inner::Stepper> make_stepper(Caches<bf16> cache, const Step<bf16>& step,
                                             const CompileOptions& options);
std::unique_ptr<inner::Stepper> make_stepper(Caches<f16> cache, const Step<f16>& step,
                                             const CompileOptions& options);
std::unique_ptr<inner::Stepper> make_stepper(Caches<s8> cache, const Step<s8>& step,
                                             const CompileOptions& options);
}  // namespace onednnl::text

export namespace onednnl::text {
/// Writes text with a language model, for one request or for many at a time. It keeps what it has
/// read, so a text that starts as an earlier one costs only its new tokens. One thread at a time
/// may use it.
class Generator {
  using Where = std::source_location;

 public:
  /// With the tokenizer, the chat format and the options that a folder or a GGUF file has.
  template <causal_lm Model>
  static Result<Generator> create(const Model& model, const std::filesystem::path& path,
                                  const ServingOptions& serving = {},
                                  Where where = Where::current()) {
    return assemble([&] { return scheduled(model, serving); }, &path, {}, serving, where);
  }
  /// Without a tokenizer it takes and gives only tokens.
  template <causal_lm Model>
  static Result<Generator> create(const Model& model,
                                  const std::optional<Tokenizer>& tokenizer = {},
                                  const ServingOptions& serving = {},
                                  Where where = Where::current()) {
    return assemble([&] { return scheduled(model, serving); }, nullptr, tokenizer, serving, where);
  }

  /// For the requests that have none of their own.
  GenerationOptions options = {};
  /// In the place of the model's own.
  std::optional<ChatFormat> chat_format = {};
  const std::optional<Tokenizer>& tokenizer() const { return tokenizer_; }
  Extent context_length() const { return scheduler_->rows().context_length(); }

  /// Runs until the request has ended. A context that fills up meanwhile is no failure: the
  /// completion has the text so far, and an error.
  Result<Completion> generate(const Request& request, Where where = Where::current());
  /// The same for a batch, in its order. Each completion has its own `finish_reason`, which
  /// may be `failed`.
  Result<std::vector<Completion>> generate_all(const std::vector<Request>& requests,
                                               Where where = Where::current());

  /// Lets a request join the running batch, and gives its id.
  Result<Extent> start(const Request& request, Where where = Where::current());
  /// Gives each running sequence its next token, and reads a part of the new prompts. The result
  /// has those that have ended.
  Result<std::vector<Completion>> step(Where where = Where::current());
  /// It ends in the next step. An id that is not running is passed over.
  void cancel(Extent id) { scheduler_->cancel(id); }
  /// How many completions are still to come.
  Extent pending() const { return scheduler_->pending(); }

  /// Those of the token after these.
  Result<Tensor<f32, 1>> logits(const std::vector<s64>& tokens, Where where = Where::current());
  /// Keeps at most so many tokens of each text that has ended.
  void trim_cache(Extent length = 0) { scheduler_->rows().trim_cache(length); }
  /// As that of a compiled function.
  std::string explain() const { return scheduler_->rows().stepper().explain(); }

 private:
  struct Scheduled {
    std::unique_ptr<inner::Stepper> stepper;
    Extent context;
  };

  template <class Model>
  static Scheduled scheduled(const Model& model, const ServingOptions& serving) {
    return {make_stepper(model.make_cache(), model, serving.compile), model.context_length()};
  }
  static Result<Generator> assemble(const std::function<Scheduled()>& make,
                                    const std::filesystem::path* path,
                                    const std::optional<Tokenizer>& tokenizer,
                                    const ServingOptions& serving, const Where& where);
  Generator() = default;
  Extent enter(const Request& request);

  std::optional<Tokenizer> tokenizer_;
  std::unique_ptr<inner::Scheduler> scheduler_;
};
}  // namespace onednnl::text

export namespace onednnl::text::inner {
/// The boundary of each function of this module and of onednnl.models.
template <class Work>
auto attempt(const char* name, const std::source_location& where, const Work& work) {
  using Out = decltype(work());
  std::optional<Out> out;
  const Result<void> done =
      detail::Extension::attempt(name, where, [&] { with_codes([&] { out.emplace(work()); }); });
  return done ? Result<Out>{std::move(*out)} : Result<Out>{Failure{done.error()}};
}

/// Inside that boundary.
template <class T>
T must(Result<T> result) {
  if (!result) core::raise(result.error());
  if constexpr (!std::same_as<T, void>) return std::move(*result);
}
}  // namespace onednnl::text::inner
