// The language models.
module;
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <source_location>
#include <string>
#include <vector>
export module onednnl.models:language;
import onednnl.text;
import :options;
import :reading;

export namespace onednnl::models {
/// A cache for each layer of a language model.
template <class Stored = f32>
using Cache = std::vector<nn::KeyValueCache<Stored>>;

/// Llama, Mistral, Qwen 2 and 3, and Gemma 3, under the keys of Hugging Face's models or of GGUF.
struct Llama {
  using Sequence = Tensor<f32, 3>;
  using Norm = nn::RMSNorm<f32>;

  struct Layer {
    Norm attention_norm = {}, mlp_norm = {};
    std::optional<Norm> after_attention = {}, after_mlp = {};  ///< Gemma has these too.
    nn::MultiHeadAttention<f32> self_attn = {};
    nn::Linear<f32> gate_proj = {}, up_proj = {}, down_proj = {};
    double scale = 1;  ///< Of the attention scores.
  };

  nn::Embedding<f32> embed_tokens = {};
  std::vector<Layer> layers = {};
  Norm norm = {};
  nn::Linear<f32> lm_head = {};
  Activation activation = Activation::silu;
  double embedding_scale = 1;
  double norm_offset = 0;  ///< Is added to the weight of each norm.
  std::optional<double> logit_soft_cap = {};
  Extent key_heads = 0, depth = 0, max_positions = 0;
  /// These decide the keys.
  bool tied = false, has_gguf_keys = false, is_gemma = false;
  std::string prefix = "model";

  /// From a folder or a GGUF file. The weights stay as they are stored.
  static Result<Llama> read(const std::filesystem::path& path, Where where = Where::current());

  /// The logits of each sequence's next token.
  template <class Stored>
  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, Cache<Stored>& cache,
                            const nn::Positions& positions) const {
    return squeeze<1>(logits(slice<1>(hidden(ids, cache, positions), -1, ids.shape()[1])));
  }
  /// The logits after each token of whole texts, with no cache, as for training.
  Tensor<f32, 3> operator()(const Tensor<s64, 2>& ids) const;
  /// The last hidden states of the tokens from `positions` on.
  template <class Stored>
  Sequence hidden(const Tensor<s64, 2>& ids, Cache<Stored>& cache, const nn::Positions& at) const {
    return run(ids,
               [&](const nn::MultiHeadAttention<f32>& attend, const Sequence& x, std::size_t i) {
                 return attend(x, cache.at(i), at, {.scale = layers[i].scale});
               });
  }
  Sequence logits(const Sequence& states) const;

  Extent context_length() const { return max_positions; }
  template <class Stored = f32>
  Cache<Stored> make_cache(Extent rows = 0, Extent capacity = 0) const {
    Cache<Stored> cache;
    while (cache.size() < layers.size())
      cache.push_back(nn::KeyValueCache<Stored>::zeros({rows, key_heads, capacity, depth}));
    return cache;
  }
  void describe(Fields& fields) const;

 private:
  Sequence run(const Tensor<s64, 2>& ids,
               const std::function<Sequence(const nn::MultiHeadAttention<f32>&, const Sequence&,
                                            std::size_t)>& attend) const;
};

/// GPT-2, under the keys of Hugging Face's GPT2LMHeadModel or of GGUF.
struct Gpt2 {
  using Sequence = Tensor<f32, 3>;

  struct Layer {
    nn::LayerNorm<f32> ln_1 = {}, ln_2 = {};
    nn::Linear<f32> qkv = {}, out = {}, up = {}, down = {};
    double scale = 1;  ///< Of the attention scores.
  };

  nn::Embedding<f32> wte = {}, wpe = {};
  std::vector<Layer> h = {};
  nn::LayerNorm<f32> ln_f = {};
  nn::Linear<f32> lm_head = {};
  Activation activation = Activation::gelu_tanh;
  Extent heads = 0;
  /// These decide the keys.
  bool tied = true, has_gguf_keys = false;
  std::string prefix = "transformer";

  /// From a folder or a GGUF file. The weights stay as they are stored.
  static Result<Gpt2> read(const std::filesystem::path& path, Where where = Where::current());

  /// The logits of each sequence's next token.
  template <class Stored>
  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, Cache<Stored>& cache,
                            const nn::Positions& positions) const {
    return squeeze<1>(logits(slice<1>(hidden(ids, cache, positions), -1, ids.shape()[1])));
  }
  /// The logits after each token of whole texts, with no cache, as for training.
  Tensor<f32, 3> operator()(const Tensor<s64, 2>& ids) const;
  /// The last hidden states of the tokens from `positions` on.
  template <class Stored>
  Sequence hidden(const Tensor<s64, 2>& ids, Cache<Stored>& cache, const nn::Positions& at) const {
    return run(ids, at.start, [&](const Heads& q, const Heads& k, const Heads& v, std::size_t i) {
      return cache.at(i).attend(q, k, v, at, {.scale = h[i].scale});
    });
  }
  Sequence logits(const Sequence& states) const;

  Extent context_length() const { return wpe.weight.shape()[0]; }
  template <class Stored = f32>
  Cache<Stored> make_cache(Extent rows = 0, Extent capacity = 0) const {
    const Extent depth = heads > 0 ? wte.weight.shape()[1] / heads : 0;
    Cache<Stored> cache;
    while (cache.size() < h.size())
      cache.push_back(nn::KeyValueCache<Stored>::zeros({rows, heads, capacity, depth}));
    return cache;
  }
  void describe(Fields& fields) const;

 private:
  using Heads = Tensor<f32, 4>;
  Sequence run(const Tensor<s64, 2>& ids, const Tensor<s64, 1>& start,
               const std::function<Heads(const Heads&, const Heads&, const Heads&, std::size_t)>&
                   attend) const;
};

/// A generator for a model of any of these families, from its folder or its GGUF file. It has the
/// model's tokenizer, chat format and options.
Result<text::Generator> read_generator(const std::filesystem::path& path,
                                       const ModelOptions& options = {},
                                       Where where = Where::current());
}  // namespace onednnl::models

// Shared by the files of this module alone.
namespace onednnl::models::inner {
Llama read_llama(const Origin& origin);
Gpt2 read_gpt2(const Origin& origin);
}  // namespace onednnl::models::inner
