// From a recording to its words, a window of 30 seconds at a time, as transformers' `generate`
// goes.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
using inner::must;
using text::inner::Ids;

/// The decoder's state in one window.
class Listener {
 public:
  virtual ~Listener() = default;
  /// Starts anew, on these features.
  virtual void hear(const Tensor<f32, 3>& features) = 0;
  /// The logits after one more token.
  virtual void read(s64 token, Extent position, std::vector<float>& logits) = 0;
};
using MakeListener = std::function<std::unique_ptr<Listener>()>;

template <class Stored>
MakeListener listeners(const Whisper& model, const CompileOptions& options, const Where& where) {
  using Memories = std::vector<nn::ProjectedMemory<Stored>>;
  struct State final : Listener {
    Compiled<Memories(Tensor<f32, 3>)> encode;
    Compiled<Tensor<f32, 3>(Tensor<s64, 2>, Memories, Cache<Stored>&, Tensor<s64, 0>)> decode;
    Cache<Stored> cache;
    Memories memories = {};

    State(decltype(encode) first, decltype(decode) second, Cache<Stored> empty)
        : encode(std::move(first)), decode(std::move(second)), cache(std::move(empty)) {}
    void hear(const Tensor<f32, 3>& features) override {
      memories = {};
      memories = must(encode(features));
    }
    void read(s64 token, Extent position, std::vector<float>& logits) override {
      const auto result = must(decode(Tensor<s64, 2>::full({1, 1}, token), std::as_const(memories),
                                      cache, scalar<s64>(position)));
      logits.resize(result.size());
      must(result.copy_to(logits));
    }
  };
  const auto remember = [model](const Tensor<f32, 3>& features) {
    const Tensor<f32, 3> states = model.encode(features);
    Memories memories;
    for (const Whisper::Layer& layer : model.decoder.layers)
      memories.push_back(layer.encoder_attn->project_memory<Stored>(states));
    return memories;
  };
  const auto next = [model](const Tensor<s64, 2>& ids, const Memories& memories,
                            Cache<Stored>& cache, const Tensor<s64, 0>& position) {
    return inner::decode(model, ids, position,
                         [&](const Tensor<f32, 3>& x, std::size_t i, bool is_cross) {
                           const Whisper::Layer& layer = model.decoder.layers[i];
                           return is_cross ? (*layer.encoder_attn)(x, memories[i])
                                           : layer.self_attn(x, cache[i], position);
                         });
  };
  const Extent heads = model.decoder.layers[0].self_attn.heads;
  const Shape<4> shape{1, heads, model.decoder.embed_positions.weight.shape()[0],
                       model.proj_out.weight.shape()[1] / heads};
  return [encode = compile(remember, options, where), decode = compile(next, options, where), shape,
          layers = model.decoder.layers.size()] {
    Cache<Stored> cache;
    while (cache.size() < layers) cache.push_back(nn::KeyValueCache<Stored>::zeros(shape));
    return std::make_unique<State>(encode, decode, std::move(cache));
  };
}

/// The tokens after the first that say what to do. `logits` are those after the first.
Ids instructions(const inner::WhisperTokens& tokens, const TranscribeOptions& options,
                 std::span<const float> logits, std::string& language) {
  if (tokens.languages.empty()) {
    core::check(options.language.value_or("en") == "en" && !options.translate,
                Errc::invalid_arguments, "this model knows only English");
    language = "en";
    return {};
  }
  const bool is_told = options.language || options.translate;
  const auto is_better = [&](const auto& a, const auto& b) {
    return logits[a.second] < logits[b.second];
  };
  const auto is_usual = [&](const auto& entry) { return entry.second == tokens.usual_language; };
  const auto chosen = options.language ? tokens.languages.find(*options.language)
                      : !is_told && std::ranges::any_of(tokens.languages, is_usual)
                          ? std::ranges::find_if(tokens.languages, is_usual)
                          : std::ranges::max_element(tokens.languages, is_better);
  core::check(chosen != tokens.languages.end(), Errc::invalid_arguments,
              "the model knows no language with the code \"{}\": give one such as en or de",
              options.language.value_or(""));
  language = chosen->first;
  if (!is_told)
    return tokens.usual_task ? Ids{chosen->second, *tokens.usual_task} : Ids{chosen->second};
  const char* task = options.translate ? "translate" : "transcribe";
  core::check(tokens.tasks.contains(task), Errc::invalid_arguments, "the model cannot {}", task);
  return {chosen->second, tokens.tasks.at(task)};
}
}  // namespace

struct Transcriber::Parts {
  inner::LogMel features;
  inner::WhisperTokens tokens;
  text::Tokenizer tokenizer;
  MakeListener make_listener;
  Extent context;
  Engine engine;

  /// The new tokens of a window. The listener has read the first of `text`, and `logits` follow
  /// that.
  Ids write(Listener& listener, Ids text, bool has_times, std::vector<float>& logits) const {
    const Extent told = std::ssize(text);
    const text::GenerationOptions& options = tokens.options;
    const Extent limit =
        std::min(context, told + std::min(context, options.max_new_tokens.value_or(
                                                       options.max_length.value_or(context))));
    for (Extent position = 1; std::ssize(text) < limit;) {
      for (; position < std::ssize(text); ++position)
        listener.read(text[position], position, logits);
      text::inner::constrain(logits, options, text, std::ssize(text) - told);
      if (has_times) tokens.order_times(logits, std::span{text}.subspan(told));
      const s64 token = text::inner::best_token(logits);
      if (token == tokens.end) break;
      text.push_back(token);
    }
    return {text.begin() + told, text.end()};
  }

  std::string words(Ids ids) const {
    std::erase_if(ids, [this](s64 id) { return id >= tokens.first_time(); });
    return must(tokenizer.decode(ids));
  }
};

Result<Transcriber> Transcriber::read(const std::filesystem::path& folder,
                                      const ModelOptions& options, Where where) {
  return inner::attempt("read", where, [&] {
    const inner::Origin origin = inner::Origin::open(folder);
    const Whisper model = inner::read_whisper(origin);
    const CacheDtype cache = options.cache.value_or(
        inner::is_quantized(origin, options) ? CacheDtype::f16 : CacheDtype::f32);
    core::check(cache == CacheDtype::f32 || cache == CacheDtype::f16, Errc::invalid_arguments,
                "Whisper's cache is f32 or f16");
    // The encoder's states have a few huge channels, beside which 8 bits lose the others.
    ModelOptions own = options;
    own.accumulation_mode = options.accumulation_mode.value_or(AccumulationMode::strict);
    return Transcriber{std::make_shared<const Parts>(
        Parts{{text::inner::preprocessor_config(folder, "feature_extractor"), model},
              {origin, model.proj_out.weight.shape()[0]},
              text::Tokenizer{text::inner::read_tokenizer(origin)},
              (cache == CacheDtype::f32
                   ? listeners<f32>
                   : listeners<f16>)(model, inner::compile_options(origin, own), where),
              model.decoder.embed_positions.weight.shape()[0],
              Engine::current()})};
  });
}

Extent Transcriber::sample_rate() const { return parts_->features.rate; }

Result<Transcript> Transcriber::transcribe(std::span<const float> samples,
                                           const TranscribeOptions& options, Where where) const {
  return inner::attempt("transcribe", where, [&] {
    const auto& [log_mel, tokens, tokenizer, make_listener, context, engine] = *parts_;
    core::check(!samples.empty(), Errc::invalid_arguments, "there are no samples");
    const EngineScope scope{engine};
    const Tensor<f32, 3> features = log_mel(samples);
    const Extent frames = features.shape()[2], window = log_mel.frames;
    const bool has_times = options.timestamps || tokens.always_timestamps || frames > window;
    const auto seconds = [rate = static_cast<double>(log_mel.rate), hop = log_mel.hop](
                             Extent frame) { return static_cast<double>(frame * hop) / rate; };
    const double duration = static_cast<double>(samples.size()) / static_cast<double>(log_mel.rate);
    const std::unique_ptr<Listener> listener = make_listener();
    Transcript transcript;
    std::vector<float> logits;
    Ids prompt, all;
    for (Extent at = 0; at < frames;) {
      const Extent length = std::min(window, frames - at);
      // With the frames inside, as the convolutions take them.
      listener->hear(swap_axes<1, 2>(
          pad<1>(swap_axes<1, 2>(slice<2>(features, at, at + length)), 0, window - length)));
      listener->read(tokens.start, 0, logits);
      if (prompt.empty()) {
        prompt = instructions(tokens, options, logits, transcript.language);
        prompt.insert(prompt.begin(), tokens.start);
        if (!has_times) prompt.push_back(tokens.no_timestamps);
      }
      std::vector<inner::WhisperTokens::Stretch> stretches;
      const Extent done =
          tokens.cut(parts_->write(*listener, prompt, has_times, logits), length / 2, stretches);
      for (const auto& [start, end, ids] : stretches) {
        transcript.segments.push_back({seconds(at + 2 * start),
                                       has_times ? seconds(at + 2 * end) : duration,
                                       parts_->words(ids)});
        all.insert(all.end(), ids.begin(), ids.end());
      }
      at += done == length / 2 ? length : 2 * done;
    }
    transcript.text = parts_->words(all);
    return transcript;
  });
}
}  // namespace onednnl::models
