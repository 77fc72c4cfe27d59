// Sequences that join and leave a running batch.
module;
#include <random>

#include "text/standard.hpp"
module onednnl.text.core;

namespace onednnl::text::inner {
namespace {
/// A prompt is read in parts, which bounds its memory and the wait of the other sequences.
constexpr Extent prompt_part = 128;

/// What `work` throws, under the name and the line of the user's call.
core::Status fault_of(core::FunctionRef<void()> work) {
  return core::attempt(core::Site{core::current_site()}, [&] { with_codes(work); });
}

Ids prompt_of(const Request& request, const Pipeline* pipeline, const Chat* chat) {
  core::check(!request.prompt.empty() + !request.messages.empty() + !request.tokens.empty() <= 1,
              Errc::invalid_arguments,
              "a request has a prompt, messages or tokens, and not several of these");
  core::check(pipeline || (request.prompt.empty() && request.messages.empty() && !request.on_text),
              Errc::invalid_arguments,
              "a generator without a tokenizer takes and gives only tokens");
  if (!pipeline || !request.tokens.empty()) return request.tokens;
  // A chat format writes its special tokens itself.
  return request.messages.empty() ? pipeline->encode(request.prompt, true)
                                  : pipeline->encode(chat->write(request.messages), false);
}
}  // namespace

void with_codes(core::FunctionRef<void()> work) {
  try {
    work();
  } catch (const ConfigError& error) {
    core::raise(Errc::invalid_file, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    core::raise(Errc::io_error, error.what());
  } catch (const std::invalid_argument& error) {
    core::raise(Errc::invalid_arguments, error.what());
  } catch (const std::out_of_range& error) {
    core::raise(Errc::out_of_range, error.what());
  }
}

/// A cache that grows for a prompt gets room for so many more tokens.
constexpr Extent headroom = 64;

struct Scheduler::Sequence {
  GenerationOptions options;
  std::function<bool(std::string_view)> on_text;
  Ids tokens;                                  ///< With the prompt.
  Extent limit = 0;                            ///< On those, by the options.
  std::optional<std::mt19937_64> random = {};  ///< Where it samples.
  std::optional<Speller> speller = {};
  std::optional<BeamSearch> search = {};
  Ids rows = {};  ///< One for each beam. It has none while it waits.
  Completion result = {};
  std::size_t told = 0;  ///< The bytes of the text that `on_text` has got.
  bool has_ended = false;

  const Ids& text_of(std::size_t beam) const {
    return search ? search->beams()[beam].tokens : tokens;
  }

  void end(FinishReason finish_reason) {
    if (!std::exchange(has_ended, true)) result.finish_reason = finish_reason;
  }
  void fail(const core::Status& fault) {
    if (!fault) return;
    has_ended = true;
    result.finish_reason = FinishReason::failed;
    result.error = fault;
  }

  void append(s64 token, const Pipeline* pipeline) {
    tokens.push_back(token);
    result.tokens.push_back(token);
    if (std::ranges::count(options.stop_tokens, token) > 0) return end(FinishReason::stop_token);
    // A model may have more outputs than its tokenizer has tokens.
    if (speller && pipeline->token(token)) add_text(speller->push(token));
  }

  void add_text(const std::string& piece) {
    std::string& text = result.text;
    std::size_t stop = std::string::npos;
    text += piece;
    for (const std::string& string : options.stop_strings)
      stop = std::min(stop, text.find(string, told));
    if (stop == std::string::npos) return;
    text.resize(stop);
    speller.reset();
    end(FinishReason::stop_string);
  }

  /// Holds back what may turn out to start a stop string.
  void tell() {
    const auto may_stop = [&](std::size_t at) {
      const auto starts = [&](const std::string& stop) {
        return stop.starts_with(std::string_view{result.text}.substr(at));
      };
      return !has_ended && std::ranges::any_of(options.stop_strings, starts);
    };
    std::size_t sure = told;
    while (sure < result.text.size() && !may_stop(sure)) ++sure;
    const std::string piece = result.text.substr(told, sure - told);
    told = sure;
    if (!piece.empty() && on_text && !on_text(piece)) end(FinishReason::cancelled);
  }

  /// Ends it if it can have no more tokens.
  void check_room(Extent context) {
    if (std::ssize(tokens) >= limit) end(FinishReason::length);
    if (has_ended || std::ssize(tokens) < context) return;
    end(FinishReason::context_full);
    result.error = fault_of([&] {
      core::fail(Errc::out_of_range, "the model's context of {} tokens is full", context);
    });
  }

  void finish() {
    if (result.finish_reason == FinishReason::cancelled ||
        result.finish_reason == FinishReason::failed)
      return;
    if (speller) result.text += speller->finish();
    tell();
  }
};

Scheduler::Scheduler(std::unique_ptr<Stepper> stepper, Extent context, Extent most_rows,
                     PipelinePtr pipeline)
    : rows_(std::move(stepper), context), most_rows_(most_rows), pipeline_(std::move(pipeline)) {
  core::check(context > 0 && most_rows > 0, Errc::invalid_arguments,
              "the context {} and the batch {} must be positive", context, most_rows);
}

Scheduler::~Scheduler() = default;

void Scheduler::check_length(const Ids& tokens, Extent room) const {
  core::check(!tokens.empty(), Errc::invalid_arguments,
              "the prompt is empty, and the model has no start token");
  core::check(
      std::ssize(tokens) + room <= rows_.context_length(), Errc::out_of_range,
      "the text has {} tokens, and the model's context holds {}{}", tokens.size(),
      rows_.context_length(),
      std::ssize(tokens) == rows_.context_length() ? ", which leaves no room for an answer" : "");
}

Extent Scheduler::start(const Request& request, const GenerationOptions& defaults,
                        const Chat* chat) {
  auto own =
      std::make_unique<Sequence>(Sequence{request.options.value_or(defaults), request.on_text,
                                          prompt_of(request, pipeline_.get(), chat)});
  GenerationOptions& options = own->options;
  // These are facts of the model, which a request should not lose by setting something else.
  if (options.stop_tokens.empty()) options.stop_tokens = defaults.stop_tokens;
  if (!options.start_token) options.start_token = defaults.start_token;
  check_options(options);
  core::check(pipeline_ || options.stop_strings.empty(), Errc::invalid_arguments,
              "stop strings need a tokenizer");
  if (own->tokens.empty() && options.start_token) own->tokens = {*options.start_token};
  check_length(own->tokens, 1);
  const Extent length = own->result.prompt_tokens = std::ssize(own->tokens);
  if (!options.max_new_tokens && options.max_length)
    core::check(length < *options.max_length, Errc::out_of_range,
                "the text has {} tokens, and max_length is {}: set max_new_tokens", length,
                *options.max_length);
  own->limit = options.max_new_tokens
                   ? length + std::min(*options.max_new_tokens, core::max_elements)
                   : options.max_length.value_or(core::max_elements);
  const bool is_chat = !request.messages.empty();
  if (const auto id = is_chat ? pipeline_->find(chat->end_of_turn) : std::nullopt;
      id && std::ranges::count(options.stop_tokens, *id) == 0)
    options.stop_tokens.push_back(*id);
  if (pipeline_)
    own->speller.emplace(pipeline_, true,
                         !is_chat && (!request.prompt.empty() || !request.tokens.empty()));
  if (options.beams > 1)
    own->search.emplace(own->tokens, std::min(own->limit, rows_.context_length()));
  if (options.temperature > 0)
    own->random.emplace(options.seed ? *options.seed : std::random_device{}());
  own->check_room(rows_.context_length());
  own->result.id = next_id_;
  sequences_.push_back(std::move(own));
  return next_id_++;
}

/// Sequences get their rows in the order of their starts.
void Scheduler::admit() {
  Extent rows = 0, length = 0;
  std::vector<Sequence*> joining;
  for (const auto& sequence : sequences_) {
    if (sequence->has_ended) continue;
    if (sequence->rows.empty() && rows > 0 && rows + sequence->options.beams > most_rows_) break;
    rows += sequence->options.beams;
    if (!sequence->rows.empty()) continue;
    joining.push_back(sequence.get());
    length = std::max(length, std::min(sequence->limit, std::ssize(sequence->tokens) + headroom));
  }
  for (Sequence* sequence : joining)
    sequence->fail(fault_of([&] {
      rows_.reserve(rows, length);
      sequence->rows = {rows_.take(sequence->tokens)};
    }));
}

Extent Scheduler::read_prompt(Sequence& sequence) {
  // One that came before it may have read the start that they share.
  rows_.catch_up(sequence.rows[0], sequence.tokens);
  const Ids* text = &sequence.tokens;
  const Extent unread = rows_.unread(sequence.rows[0], *text);
  core::Status fault;
  rows_.read(sequence.rows, {&text, 1}, std::min(unread, prompt_part),
             [&](std::span<float> logits) {
               if (unread <= prompt_part) fault = fault_of([&] { choose(sequence, logits); });
             });
  sequence.fail(fault);
  return std::min(unread, prompt_part);
}

void Scheduler::decode(const std::vector<Sequence*>& sequences) {
  Ids rows;
  std::vector<const Ids*> texts;
  for (const Sequence* sequence : sequences) {
    rows.insert(rows.end(), sequence->rows.begin(), sequence->rows.end());
    for (std::size_t beam = 0; beam < sequence->rows.size(); ++beam)
      texts.push_back(&sequence->text_of(beam));
  }
  const auto choose_all = [&](std::span<float> logits) {
    const std::size_t width = logits.size() / rows.size();
    for (Sequence* sequence : sequences) {
      const std::span<float> own = logits.first(sequence->rows.size() * width);
      logits = logits.subspan(own.size());
      if (!sequence->has_ended) sequence->fail(fault_of([&] { choose(*sequence, own); }));
    }
  };
  const core::Status fault = fault_of([&] { rows_.read(rows, texts, 1, choose_all); });
  if (sequences.size() == 1) return sequences[0]->fail(fault);
  // The fault may be of one alone, such as a token that the model lacks.
  for (Sequence* sequence : sequences)
    if (fault && !sequence->has_ended) decode({sequence});
}

void Scheduler::choose(Sequence& sequence, std::span<float> logits) {
  if (!sequence.search) {
    constrain(logits, sequence.options, sequence.tokens, std::ssize(sequence.result.tokens));
    const auto bits = sequence.random ? (*sequence.random)() >> 11 : 0;
    sequence.append(draw_token(logits, sequence.options, static_cast<double>(bits) * 0x1p-53),
                    pipeline_.get());
  } else if (sequence.search->advance(logits, sequence.options)) {
    return follow_beams(sequence);
  } else {
    for (const s64 token : sequence.search->best()) sequence.append(token, pipeline_.get());
  }
  sequence.check_room(rows_.context_length());
  if (!sequence.has_ended) sequence.tell();
}

/// A beam's first child keeps its row, and any other gets a copy of the tokens that it lacks.
void Scheduler::follow_beams(Sequence& sequence) {
  const auto& beams = sequence.search->beams();
  Ids left = sequence.rows, rows;
  for (const BeamSearch::Beam& beam : beams) rows.push_back(std::exchange(left[beam.parent], -1));
  for (const Extent row : left)
    if (row >= 0) rows_.give_back(row);
  sequence.rows = rows;
  for (std::size_t i = 0; i < beams.size(); ++i)
    if (rows[i] < 0) sequence.rows[i] = rows_.take(beams[i].tokens);
}

void Scheduler::check_idle() const {
  core::check(!is_stepping_, Errc::invalid_arguments,
              "a callback cannot run the generator that has called it");
}

void Scheduler::step() {
  check_idle();
  is_stepping_ = true;
  const std::unique_ptr<bool, void (*)(bool*)> guard{&is_stepping_,
                                                     [](bool* flag) { *flag = false; }};
  admit();
  std::vector<Sequence*> decoding, reading;
  for (const auto& sequence : sequences_)
    if (!sequence->has_ended && !sequence->rows.empty())
      (rows_.unread(sequence->rows[0], sequence->text_of(0)) == 1 ? decoding : reading)
          .push_back(sequence.get());
  if (!decoding.empty()) decode(decoding);
  Extent read = 0;
  for (Sequence* sequence : reading)
    if (!sequence->has_ended && read < prompt_part)
      sequence->fail(fault_of([&] { read += read_prompt(*sequence); }));
  // A callback may start or cancel others.
  for (Extent i = 0; i < std::ssize(sequences_);) {
    Sequence& sequence = *sequences_[i];
    if (!sequence.has_ended) {
      ++i;
      continue;
    }
    sequence.fail(fault_of([&] { sequence.finish(); }));
    for (const Extent row : sequence.rows)
      if (row >= 0) rows_.give_back(row);
    ended_.push_back(std::move(sequence.result));
    sequences_.erase(sequences_.begin() + i);
  }
}

void Scheduler::cancel(Extent id) {
  for (const auto& sequence : sequences_)
    if (sequence->result.id == id) sequence->end(FinishReason::cancelled);
}

Extent Scheduler::pending() const { return std::ssize(sequences_) + std::ssize(ended_); }

bool Scheduler::has_ended(Extent id) const {
  return std::none_of(sequences_.begin(), sequences_.end(),
                      [&](const auto& sequence) { return sequence->result.id == id; });
}

std::vector<Completion> Scheduler::take_ended(core::FunctionRef<bool(Extent)> wanted) {
  std::vector<Completion> taken, left;
  for (Completion& completion : ended_)
    (wanted(completion.id) ? taken : left).push_back(std::move(completion));
  ended_ = std::move(left);
  return taken;
}

std::vector<float> Scheduler::logits(const Ids& tokens) {
  check_idle();
  check_length(tokens, 0);
  rows_.reserve(1, std::ssize(tokens) + (rows_.capacity() < std::ssize(tokens) ? headroom : 0));
  const Extent row = rows_.take(tokens);
  rows_.give_back(row);
  const Ids* text = &tokens;
  std::vector<float> last;
  while (const Extent unread = rows_.unread(row, tokens))
    rows_.read({row}, {&text, 1}, std::min(unread, prompt_part),
               [&](std::span<float> logits) { last.assign(logits.begin(), logits.end()); });
  return last;
}
}  // namespace onednnl::text::inner
