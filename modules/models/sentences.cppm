// The BERT family, and vectors for sentences.
module;
#include <filesystem>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>
export module onednnl.models:sentences;
import onednnl.text;
import :options;
import :reading;

export namespace onednnl::models {
/// The encoders of BERT, RoBERTa, XLM-RoBERTa, CamemBERT, DistilBERT and MPNet, under the keys of
/// Hugging Face's models or of GGUF.
struct Bert {
  static constexpr Extent batch = named("batch"), token = named("token"), width = named("width"),
                          hidden = named("hidden"), head = named("head");
  using Ids = Tensor<s64, 2, batch, token>;
  using Mask = Tensor<boolean, 2, batch, token>;
  using Sequence = Tensor<f32, 3, batch, token, width>;
  using Table = nn::Embedding<f32, dyn, width>;
  using Norm = nn::LayerNorm<f32, width>;

  struct Layer {
    nn::MultiHeadAttention<f32, width> attention = {};
    Norm attention_norm = {}, output_norm = {};
    nn::Linear<f32, width, hidden> up = {};
    nn::Linear<f32, hidden, width> down = {};
  };

  Table words = {}, positions = {};
  std::optional<Table> token_types = {};
  std::optional<nn::Embedding<f32, dyn, head>> distances = {};  ///< MPNet adds these to its scores.
  Norm norm = {};
  std::vector<Layer> layers = {};
  Activation activation = Activation::gelu;
  Extent first_position = 0;  ///< RoBERTa's is the one after its padding token's id.
  /// These decide the keys.
  std::string model_type = "bert";
  bool has_gguf_keys = false;

  /// From a folder or a GGUF file. Any heads that it was trained with are left out.
  static Result<Bert> read(const std::filesystem::path& path, Where where = Where::current());

  /// The last hidden states. `mask` is false where a row is padded.
  Sequence operator()(const Ids& ids, const Mask& mask) const;
  Extent context_length() const { return positions.weight.shape()[0] - first_position; }
  void describe(Fields& fields) const;
};

/// The vectors of some texts.
struct Embeddings {
  Tensor<f32, 2> vectors = {};  ///< A row for each text.
  /// How many tokens each text has. Those beyond the encoder's `max_length` were left out.
  std::vector<Extent> lengths = {};
};

/// A model as sentence-transformers runs it. Threads may share one.
class SentenceEncoder {
 public:
  /// From a folder or a GGUF file.
  static Result<SentenceEncoder> read(const std::filesystem::path& path,
                                      const ModelOptions& options = {},
                                      Where where = Where::current());
  // Moving copies, so that no encoder is ever empty.
  SentenceEncoder(const SentenceEncoder&) = default;
  SentenceEncoder& operator=(const SentenceEncoder&) = default;

  /// They have length 1 if the model has a Normalize module. Before each text goes the model's
  /// prompt of this name, or else its default one.
  Result<Embeddings> encode(const std::vector<std::string>& texts,
                            const std::optional<std::string>& prompt_name = {},
                            Where where = Where::current()) const;
  /// Of each row of `a` to each of `b`, by the model's own measure.
  Tensor<f32, 2> similarity(const Tensor<f32, 2>& a, const Tensor<f32, 2>& b) const;
  /// Whether that measure is the cosine, to which a vector's length means nothing.
  bool uses_cosine() const;
  /// The most tokens of a text that it reads.
  Extent max_length() const;

 private:
  struct Parts;
  explicit SentenceEncoder(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}
  std::shared_ptr<const Parts> parts_;
};
}  // namespace onednnl::models

// Shared by the files of this module alone.
namespace onednnl::models::inner {
// bert.cpp
Bert read_bert(const Origin& origin);

// pooling.cpp
/// From the states of a text's tokens to one vector, as sentence-transformers' modules get there.
struct SentenceHead {
  using Vectors = Tensor<f32, 2>;
  enum class Pooling { first, max, mean, mean_sqrt_length, weighted_mean, last };

  struct Dense {
    nn::Linear<f32> linear;
    std::optional<nn::Linear<f32>> residual;
    Activation activation = Activation::tanh;
    bool adds_input = false;
  };

  std::vector<Pooling> poolings{Pooling::mean};  ///< Their results are joined.
  bool pools_prompt = true;
  std::vector<std::optional<Dense>> steps;  ///< An empty one normalizes.
  Extent most_dimensions = 0;               ///< 0 keeps all.

  /// `mask` is false where a row is padded, which is at its end. The first `skipped` tokens are not
  /// pooled.
  Vectors operator()(const Tensor<f32, 3>& states, const Tensor<boolean, 2>& mask,
                     const Tensor<s64, 0>& skipped) const;
  void read_pooling(const Config& config, Extent width);
  void read_dense(const std::filesystem::path& folder);
  void add_step(const Config& config, const std::optional<Dense>& step);
};
}  // namespace onednnl::models::inner
