// A generator for whichever language model a path holds.
module;

#include "text/standard.hpp"
module onednnl.models;
import onednnl.core;
import onednnl.text.core;

namespace onednnl::models {
namespace {
template <class Model, class Stored>
struct WithCache {
  Model model;

  Tensor<f32, 2> operator()(const Tensor<s64, 2>& ids, Cache<Stored>& cache,
                            const nn::Positions& positions) const {
    return model(ids, cache, positions);
  }
  Cache<Stored> make_cache() const { return model.template make_cache<Stored>(); }
  Extent context_length() const { return model.context_length(); }
};

template <class Model>
text::Generator generator_of(const Model& model, const inner::Origin& origin,
                             const ModelOptions& options, const Where& where) {
  const text::GenerationOptions defaults = text::inner::read_options(origin);
  const text::Tokenizer tokenizer{text::inner::read_tokenizer(origin)};
  const auto with = [&]<class Stored>(Stored /*type*/) {
    auto made = inner::must(text::Generator::create(
        WithCache<Model, Stored>{model}, std::optional{tokenizer},
        {inner::compile_options(origin, options), options.max_batch}, where));
    made.options = defaults;
    return made;
  };
  switch (options.cache.value_or(inner::is_quantized(origin, options) ? CacheDtype::f16
                                                                      : CacheDtype::f32)) {
    case CacheDtype::f32:
      return with(f32{});
    case CacheDtype::bf16:
      return with(bf16{});
    case CacheDtype::f16:
      return with(f16{});
    case CacheDtype::s8:
      return with(s8{});
  }
  core::fail(Errc::invalid_arguments, "the type of the cache is none of its enumerators");
}
}  // namespace

Result<text::Generator> read_generator(const std::filesystem::path& path,
                                       const ModelOptions& options, Where where) {
  return inner::attempt("read_generator", where, [&] {
    const inner::Origin origin = inner::Origin::open(path);
    if (origin.architecture() == "gpt2")
      return generator_of(inner::read_gpt2(origin), origin, options, where);
    return generator_of(inner::read_llama(origin), origin, options, where);
  });
}
}  // namespace onednnl::models
