// Whisper, and the words of a recording.
module;
#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <utility>
#include <vector>
export module onednnl.models:whisper;
import onednnl.text;
import :options;
import :reading;

export namespace onednnl::models {
/// Under the keys of Hugging Face's WhisperForConditionalGeneration.
struct Whisper {
  using Sequence = Tensor<f32, 3>;

  struct Layer {
    nn::MultiHeadAttention<f32> self_attn = {};
    nn::LayerNorm<f32> self_attn_layer_norm = {}, final_layer_norm = {};
    std::optional<nn::MultiHeadAttention<f32>> encoder_attn = {};  ///< The decoder has these two.
    std::optional<nn::LayerNorm<f32>> encoder_attn_layer_norm = {};
    nn::Linear<f32> fc1 = {}, fc2 = {};
  };
  struct Encoder {
    nn::Conv1d<f32> conv1 = {.options = {.padding = 1}},
                    conv2 = {.options = {.stride = 2, .padding = 1}};
    Buffer<Tensor<f32, 2>> positions = {};
    std::vector<Layer> layers = {};
    nn::LayerNorm<f32> layer_norm = {};
  };
  struct Decoder {
    nn::Embedding<f32> embed_tokens = {}, embed_positions = {};
    std::vector<Layer> layers = {};
    nn::LayerNorm<f32> layer_norm = {};
  };

  Encoder encoder = {};
  Decoder decoder = {};
  nn::Linear<f32> proj_out = {};
  Activation activation = Activation::gelu;

  static Result<Whisper> read(const std::filesystem::path& folder, Where where = Where::current());

  /// The encoder's states, from the log-mel features [batch, mels, frames] of 30 seconds.
  Sequence encode(const Sequence& features) const;
  /// The logits after each token, with no cache, as for training.
  Sequence operator()(const Sequence& features, const Tensor<s64, 2>& ids) const;
  void describe(Fields& fields) const;
};

/// How a recording is transcribed.
struct TranscribeOptions {
  /// A code such as "en" or "de". Without one, the model finds the language of the first 30
  /// seconds.
  std::optional<std::string> language = {};
  bool translate = false;  ///< Into English.
  /// A recording of more than 30 seconds always gets them, for they say where its next part starts.
  bool timestamps = false;
};

/// What is said in a recording.
struct Transcript {
  struct Segment {
    double start = 0, end = 0;  ///< In seconds.
    std::string text = {};
  };

  std::string text = {};
  std::string language = {};
  std::vector<Segment> segments = {};  ///< Without timestamps, one for the whole recording.
};

/// Whisper with its features and its tokenizer. Threads may share one.
class Transcriber {
 public:
  static Result<Transcriber> read(const std::filesystem::path& folder,
                                  const ModelOptions& options = {}, Where where = Where::current());
  // Moving copies, so that no transcriber is ever empty.
  Transcriber(const Transcriber&) = default;
  Transcriber& operator=(const Transcriber&) = default;

  /// That of the samples which it takes.
  Extent sample_rate() const;
  /// The samples are of one channel, from -1 to 1, and of any number.
  Result<Transcript> transcribe(std::span<const float> samples,
                                const TranscribeOptions& options = {},
                                Where where = Where::current()) const;

 private:
  struct Parts;
  explicit Transcriber(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}
  std::shared_ptr<const Parts> parts_;
};
}  // namespace onednnl::models

// Shared by the files of this module alone.
namespace onednnl::models::inner {
// whisper.cpp
Whisper read_whisper(const Origin& origin);
/// The decoder's logits for tokens from `start` on. `attend` gives layer i's self-attention, or its
/// cross-attention.
Tensor<f32, 3> decode(const Whisper& model, const Tensor<s64, 2>& ids, const Tensor<s64, 0>& start,
                      const std::function<Tensor<f32, 3>(const Tensor<f32, 3>& x, std::size_t i,
                                                         bool is_cross)>& attend);

// log_mel.cpp
/// Whisper's features.
class LogMel {
 public:
  LogMel(const Config& config, const Whisper& model);

  Extent rate, hop, frames;  ///< The last is that of a window.
  /// [1, mels, frames], of at least a window.
  Tensor<f32, 3> operator()(std::span<const float> samples) const;

 private:
  Extent width_;
  std::optional<Compiled<Tensor<f32, 3>(Tensor<f32, 2>)>> of_window_;
};

// transcript_tokens.cpp
/// What generation_config.json says of Whisper's special tokens.
struct WhisperTokens {
  using Ids = std::vector<s64>;

  text::GenerationOptions options;
  s64 start, end, no_timestamps;
  std::optional<Extent> latest_first_time;
  std::map<std::string, s64> languages, tasks;
  std::optional<s64> usual_language, usual_task;  ///< They serve where the caller names neither.
  bool always_timestamps;

  WhisperTokens(const Origin& origin, Extent vocabulary);
  s64 first_time() const { return no_timestamps + 1; }
  /// Bans what cannot follow these new tokens, when times come in pairs and never go back.
  void order_times(std::span<float> scores, std::span<const s64> written) const;

  struct Stretch {
    Extent start, end;  ///< In the encoder's positions, from the start of the window.
    Ids tokens;
  };
  /// Cuts a window's tokens at their times. Returns where the next window starts, and drops the
  /// tokens after that.
  Extent cut(const Ids& written, Extent length, std::vector<Stretch>& stretches) const;
};
}  // namespace onednnl::models::inner
