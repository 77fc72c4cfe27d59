// Choosing tokens, and running many sequences through one model.
module;
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
export module onednnl.text.core:generation;
import onednnl.core;
import :config;
import :pipeline;
import :vocabulary;

export namespace onednnl::text {
/// One turn of a conversation.
struct Message {
  std::string role;  ///< "system", "user" or "assistant".
  std::string content;
};

/// When a beam search ends, as transformers' `early_stopping` of false, true and "never".
enum class EarlyStopping { when_unlikely_to_improve, when_enough, when_certain };

/// How tokens are chosen, with the meanings that transformers gives these settings. The penalties
/// and bans apply first, and then the filters in the order of the members.
struct GenerationOptions {
  double temperature = 0;  ///< 0 takes the most probable token.
  Extent top_k = 0;        ///< Keeps so many of the most probable tokens, or all if 0.
  double top_p = 1;        ///< Keeps the fewest whose probabilities reach this.
  double min_p = 0;        ///< Keeps those with this share of the highest probability.
  std::optional<std::uint64_t> seed = {};  ///< Without one, each sequence draws its own.

  double repetition_penalty = 1;
  Extent no_repeat_ngram_size = 0;
  std::vector<std::vector<s64>> bad_words = {};
  std::vector<s64> suppress_tokens = {};
  std::vector<s64> begin_suppress_tokens = {};  ///< For the first new token alone.

  std::vector<s64> stop_tokens = {};
  std::vector<std::string> stop_strings = {};  ///< The text ends just before the first of these.
  /// A length counts the prompt too. The limits on new tokens come before those on the length.
  std::optional<Extent> min_length = {}, max_length = {}, min_new_tokens = {}, max_new_tokens = {};
  std::optional<s64> start_token = {};  ///< Stands for an empty prompt.

  Extent beams = 1;  ///< More make a beam search, which needs temperature 0 and no stop strings.
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::when_unlikely_to_improve;
};

/// What to go on from: a prompt, or else messages, or else tokens.
struct Request {
  std::string prompt = {};
  std::vector<Message> messages = {};
  std::vector<s64> tokens = {};
  std::optional<GenerationOptions> options = {};  ///< In the place of the generator's.
  /// Gets the text piece by piece, in whole characters, and cancels by returning false.
  std::function<bool(std::string_view)> on_text = {};
};

/// Why a sequence has ended.
enum class FinishReason { stop_token, stop_string, length, cancelled, context_full, failed };

/// What a request has led to.
struct Completion {
  Extent id = 0;                 ///< As `start` gave it.
  std::string text = {};         ///< Without special tokens.
  std::vector<s64> tokens = {};  ///< The new ones, with any stop token.
  Extent prompt_tokens = 0;
  FinishReason finish_reason = FinishReason::length;
  std::optional<Error> error = {};  ///< Names the cause of `context_full` and of `failed`.
};
}  // namespace onednnl::text

export namespace onednnl::text::inner {
// chat.cpp
struct Chat {
  /// The prompt for the assistant's next answer.
  std::function<std::string(const std::vector<Message>&)> write;
  std::string end_of_turn;

  static Chat of(const PipelinePtr& pipeline);
  static Chat named(std::string_view name, const PipelinePtr& pipeline);
};

// options.cpp
GenerationOptions read_options(const Origin& origin);
/// From the keys that `config` shares with generation_config.json. It leaves others as they are.
GenerationOptions read_options(const Config& config, const Config& model);
void check_options(const GenerationOptions& options);

// sampling.cpp
/// The first of the highest scores. Fails if one is NaN, or if all are -infinity.
s64 best_token(std::span<const float> scores);
/// Applies the penalties and the bans. The last `written` tokens of `text` are the model's own.
void constrain(std::span<float> scores, const GenerationOptions& options, const Ids& text,
               Extent written);
/// `uniform` is in [0, 1).
s64 draw_token(std::span<const float> scores, const GenerationOptions& options, double uniform);

/// Gets the logits where the model has put them, and may change them.
using UseLogits = core::FunctionRef<void(std::span<float>)>;

/// A model with its cache.
class Stepper {
 public:
  virtual ~Stepper() = default;
  /// Reads as many of `ids` for each of the cache's `rows`, from `starts` on, and gives the logits
  /// of the next token of each.
  virtual void run(const Ids& ids, const Ids& starts, const Ids& rows, UseLogits use) = 0;
  /// As `KeyValueCache` has them.
  virtual void resize(Extent rows, Extent capacity, Extent length) = 0;
  virtual void copy_tokens(Extent from, Extent to, Extent begin, Extent end) = 0;
  virtual std::string explain() const = 0;
};

// rows.cpp
/// The rows of a cache, and the tokens that each holds. A row that is given back keeps them, for
/// the next text that starts so.
class CacheRows {
 public:
  CacheRows(std::unique_ptr<Stepper> stepper, Extent context)
      : stepper_(std::move(stepper)), context_(context) {}

  Extent context_length() const { return context_; }
  Extent capacity() const { return capacity_; }
  Extent taken() const;
  const Stepper& stepper() const { return *stepper_; }
  /// Makes room for so many rows of so many tokens.
  void reserve(Extent rows, Extent length);
  /// A free row, which holds as much of `text` before its last token as any row does.
  Extent take(const Ids& text);
  /// The same for a row that is taken already.
  void catch_up(Extent row, const Ids& text);
  void give_back(Extent row) { rows_[row].is_taken = false; }
  /// Free rows keep at most so many tokens.
  void trim_cache(Extent length);
  /// How many tokens of `text` the row has yet to read.
  Extent unread(Extent row, const Ids& text) const {
    return std::ssize(text) - std::ssize(rows_[row].tokens);
  }
  /// Each row reads the next `count` tokens of its text.
  void read(const Ids& rows, std::span<const Ids* const> texts, Extent count, UseLogits use);

 private:
  struct Row {
    Ids tokens;
    bool is_taken = false;
  };
  std::unique_ptr<Stepper> stepper_;
  std::vector<Row> rows_;
  Extent context_, capacity_ = 0;
};

// beams.cpp
/// transformers' beam search.
class BeamSearch {
 public:
  struct Beam {
    Ids tokens;  ///< With the prompt.
    double score = 0;
    std::size_t parent = 0;  ///< Among the beams of the step before.
  };

  /// A text ends when it has `limit` tokens.
  BeamSearch(const Ids& prompt, Extent limit)
      : beams_{{prompt}}, prompt_(std::ssize(prompt)), limit_(limit) {}
  const std::vector<Beam>& beams() const { return beams_; }
  /// Goes on by one token, from the logits of each beam. False once the search has ended.
  bool advance(std::span<float> logits, const GenerationOptions& options);
  /// The new tokens of the best text that has ended, or else of the best so far.
  Ids best() const;

 private:
  std::vector<Beam> beams_, ended_;
  Extent prompt_, limit_;
};

// generation.cpp
class Scheduler {
 public:
  Scheduler(std::unique_ptr<Stepper> stepper, Extent context, Extent most_rows,
            PipelinePtr pipeline);
  ~Scheduler();

  /// `chat` is needed for a request with messages.
  Extent start(const Request& request, const GenerationOptions& defaults, const Chat* chat);
  /// Reads a part of the new prompts, and gives each other sequence its next token.
  void step();
  /// Fails inside a step, where only a callback can call it.
  void check_idle() const;
  void cancel(Extent id);
  /// The sequences that have started, and whose completions have not been taken.
  Extent pending() const;
  /// Hands over the completions with such ids that are there.
  std::vector<Completion> take_ended(core::FunctionRef<bool(Extent)> wanted);
  bool has_ended(Extent id) const;
  std::vector<float> logits(const Ids& tokens);
  CacheRows& rows() { return rows_; }

 private:
  struct Sequence;
  void admit();
  /// Returns how many tokens it has read.
  Extent read_prompt(Sequence& sequence);
  void decode(const std::vector<Sequence*>& sequences);
  void choose(Sequence& sequence, std::span<float> logits);
  void follow_beams(Sequence& sequence);
  void check_length(const Ids& tokens, Extent room) const;

  CacheRows rows_;
  Extent most_rows_, next_id_ = 1;
  PipelinePtr pipeline_;
  std::vector<std::unique_ptr<Sequence>> sequences_;  ///< In the order of their starts.
  std::vector<Completion> ended_;
  bool is_stepping_ = false;
};
}  // namespace onednnl::text::inner
