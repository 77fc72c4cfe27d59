// The parts of onednnl.text that give a `Result`, and so depend on the standard.
module;
#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_set>
#include <utility>
#include <vector>
module onednnl.text;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::text {
namespace {
using inner::attempt;
using inner::must;

template <class Stored>
class CompiledStepper final : public inner::Stepper {
 public:
  CompiledStepper(Caches<Stored> cache, const Step<Stored>& step, const CompileOptions& options)
      : step_(compile(step, options)), cache_(std::move(cache)), engine_(Engine::current()) {
    if (!cache_.empty()) engine_ = must(cache_[0].keys.checked()).engine();
  }

  void run(const inner::Ids& ids, const inner::Ids& starts, const inner::Ids& rows,
           inner::UseLogits use) override {
    const EngineScope scope{engine_};
    const Extent batch = std::ssize(rows);
    const nn::Positions positions{must(Tensor<s64, 1>::from(starts, {batch})),
                                  must(Tensor<s64, 1>::from(rows, {batch}))};
    Tensor<f32, 2> result =
        must(step_(Tensor<s64, 2>::from(ids, {batch, std::ssize(ids) / batch}), cache_, positions));
    core::check(result.shape()[0] == batch, Errc::invalid_shape,
                "the model has given {} rows of logits for {} sequences", result.shape()[0], batch);
    must(result.write(use));
  }
  void resize(Extent rows, Extent capacity, Extent length) override {
    for (nn::KeyValueCache<Stored>& layer : cache_) must(layer.resize(rows, capacity, length));
  }
  void copy_tokens(Extent from, Extent to, Extent begin, Extent end) override {
    for (nn::KeyValueCache<Stored>& layer : cache_) must(layer.copy_tokens(from, to, begin, end));
  }
  std::string explain() const override { return step_.explain(); }

 private:
  Compiled<Step<Stored>> step_;
  Caches<Stored> cache_;
  Engine engine_;
};
}  // namespace

std::unique_ptr<inner::Stepper> make_stepper(Caches<f32> cache, const Step<f32>& step,
                                             const CompileOptions& options) {
  return std::make_unique<CompiledStepper<f32>>(std::move(cache), step, options);
}
std::unique_ptr<inner::Stepper> make_stepper(Caches<bf16> cache, const Step<bf16>& step,
                                             const CompileOptions& options) {
  return std::make_unique<CompiledStepper<bf16>>(std::move(cache), step, options);
}
std::unique_ptr<inner::Stepper> make_stepper(Caches<f16> cache, const Step<f16>& step,
                                             const CompileOptions& options) {
  return std::make_unique<CompiledStepper<f16>>(std::move(cache), step, options);
}
std::unique_ptr<inner::Stepper> make_stepper(Caches<s8> cache, const Step<s8>& step,
                                             const CompileOptions& options) {
  return std::make_unique<CompiledStepper<s8>>(std::move(cache), step, options);
}

Result<Tokenizer> Tokenizer::read(const std::filesystem::path& path, Where where) {
  return attempt("read", where, [&] { return Tokenizer{inner::read_tokenizer(path)}; });
}

Result<std::vector<s64>> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                           Where where) const {
  return attempt("encode", where, [&] { return pipeline_->encode(text, add_special_tokens); });
}

Result<std::string> Tokenizer::decode(const std::vector<s64>& ids, bool skip_special_tokens,
                                      Where where) const {
  return attempt("decode", where, [&] {
    inner::Speller speller{pipeline_, skip_special_tokens, false};
    std::string text;
    for (const s64 id : ids) text += speller.push(id);
    return text + speller.finish();
  });
}

bool Tokenizer::is_special(s64 id) const { return pipeline_->special.contains(id); }

Result<std::string> TextStream::push(s64 id, Where where) {
  return attempt("push", where, [&] { return speller_.push(id); });
}

Result<ChatFormat> ChatFormat::of(const Tokenizer& tokenizer, Where where) {
  return attempt("chat format", where, [&] {
    const auto [write, end_of_turn] = inner::Chat::of(tokenizer.pipeline_);
    return ChatFormat{write, end_of_turn};
  });
}

Result<ChatFormat> ChatFormat::named(std::string_view name, const Tokenizer& tokenizer,
                                     Where where) {
  return attempt("chat format", where, [&] {
    const auto [write, end_of_turn] = inner::Chat::named(name, tokenizer.pipeline_);
    return ChatFormat{write, end_of_turn};
  });
}

Result<std::string> ChatFormat::prompt(const std::vector<Message>& messages, Where where) const {
  return attempt("prompt", where, [&] { return chat_.write(messages); });
}

Result<Generator> Generator::assemble(const std::function<Scheduled()>& make,
                                      const std::filesystem::path* path,
                                      const std::optional<Tokenizer>& tokenizer,
                                      const ServingOptions& serving, const Where& where) {
  return attempt("create", where, [&] {
    Generator made;
    made.tokenizer_ = tokenizer;
    if (path) {
      const inner::Origin origin = inner::Origin::open(*path);
      made.options = inner::read_options(origin);
      made.tokenizer_ = Tokenizer{inner::read_tokenizer(origin)};
    }
    const EngineScope scope{serving.compile.engine};
    auto [stepper, context] = make();
    made.scheduler_ =
        std::make_unique<inner::Scheduler>(std::move(stepper), context, serving.max_batch,
                                           made.tokenizer_ ? made.tokenizer_->pipeline_ : nullptr);
    return made;
  });
}

Extent Generator::enter(const Request& request) {
  if (request.messages.empty() || !tokenizer_) return scheduler_->start(request, options, nullptr);
  const inner::Chat chat =
      chat_format ? chat_format->chat_ : inner::Chat::of(tokenizer_->pipeline_);
  return scheduler_->start(request, options, &chat);
}

Result<Completion> Generator::generate(const Request& request, Where where) {
  Result<std::vector<Completion>> all = generate_all({request}, where);
  if (!all) return Failure{all.error()};
  if (all->front().finish_reason == FinishReason::failed) return Failure{*all->front().error};
  return std::move(all->front());
}

Result<std::vector<Completion>> Generator::generate_all(const std::vector<Request>& requests,
                                                        Where where) {
  return attempt("generate", where, [&] {
    scheduler_->check_idle();
    std::vector<Completion> all(requests.size());
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Result<Extent> id = attempt("generate", where, [&] { return enter(requests[i]); });
      all[i] = id ? Completion{.id = *id}
                  : Completion{.finish_reason = FinishReason::failed, .error = id.error()};
    }
    for (Completion& completion : all) {
      if (completion.error) continue;
      while (!scheduler_->has_ended(completion.id)) scheduler_->step();
      completion = scheduler_->take_ended([&](Extent id) { return id == completion.id; }).at(0);
    }
    return all;
  });
}

Result<Extent> Generator::start(const Request& request, Where where) {
  return attempt("start", where, [&] { return enter(request); });
}

Result<std::vector<Completion>> Generator::step(Where where) {
  return attempt("step", where, [&] {
    scheduler_->step();
    return scheduler_->take_ended([](Extent /*id*/) { return true; });
  });
}

Result<Tensor<f32, 1>> Generator::logits(const std::vector<s64>& tokens, Where where) {
  return attempt("logits", where, [&] {
    const std::vector<float> logits = scheduler_->logits(tokens);
    return must(Tensor<f32, 1>::from(logits, {logits.size()}, where));
  });
}
}  // namespace onednnl::text
