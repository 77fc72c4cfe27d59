// Finds the activations and the norms that a model spells out.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/rules.hpp"

namespace onednnl::passes {
namespace {
using Wildcards = const Formula::Wildcards&;
using Found = const Formula::Match&;

struct Spelling {
  const char* name;  ///< For `explain`, and for messages.
  Formula formula;
  Value (*fused)(Found);
};

Value row_mean(const Value& x) { return ops::reduce(ops::Reducer::mean, x, {-1}, true); }
/// As `variance` has it.
Value row_mean_by_sum(const Value& x) {
  return ops::reduce(ops::Reducer::sum, x, {-1}, true) / x.shape()[-1];
}

template <bool Centres, Value (*Mean)(const Value&), Value (*Centre)(const Value&) = row_mean>
Spelling norm_spelling() {
  const auto spelled = [](Wildcards w) {
    const Value centred = Centres ? w.x - Centre(w.x) : w.x;
    return centred / ops::sqrt(Mean(centred * centred) + w.eps) * w.row;
  };
  const auto fused = [](Found found) {
    const Value x = found.x.value();
    const Value row = found.row ? ops::reshape(found.row.value(), {-1}) : Value{};
    const Value* weight = found.row ? &row : nullptr;
    return Centres ? ops::layer_norm(x, weight, nullptr, found.eps)
                   : ops::rms_norm(x, weight, found.eps);
  };
  return {Centres ? "layer_norm" : "rms_norm", Formula{spelled}, fused};
}

/// A file of f16 has the constants of a formula rounded to that.
template <class T>
double held_as(double constant) {
  return static_cast<float>(T{static_cast<float>(constant)});
}

template <class T, bool Divides = true>
Spelling gelu_spelling() {
  const auto spelled = [](Wildcards w) {
    using std::numbers::sqrt2;
    return 0.5 * w.x *
           (1 + ops::erf(Divides ? w.x / held_as<T>(sqrt2) : w.x * held_as<T>(1 / sqrt2)));
  };
  return {"gelu", Formula{spelled}, [](Found f) { return ops::gelu(f.x.value()); }};
}

template <class T>
Spelling gelu_tanh_spelling() {
  const auto spelled = [](Wildcards w) {
    const Value& x = w.x;
    const double slope = held_as<T>(std::sqrt(2 / std::numbers::pi));
    return 0.5 * x * (1 + ops::tanh(slope * (x + held_as<T>(0.044715) * x * x * x)));
  };
  return {"gelu_tanh", Formula{spelled}, [](Found f) { return ops::gelu_tanh(f.x.value()); }};
}

std::vector<Spelling> all_spellings() {
  return {
      {"silu", Formula{[](Wildcards w) { return w.x * ops::sigmoid(w.x); }},
       [](Found f) { return ops::silu(f.x.value()); }},
      {"silu", Formula{[](Wildcards w) { return w.x / (1 + ops::exp(ops::neg(w.x))); }},
       [](Found f) { return ops::silu(f.x.value()); }},
      {"hardswish", Formula{[](Wildcards w) { return w.x * ops::hardsigmoid(w.x, 1.0 / 6, 0.5); }},
       [](Found f) { return ops::hardswish(f.x.value()); }},
      gelu_spelling<f32>(),
      gelu_spelling<f16>(),
      gelu_spelling<f16, false>(),
      gelu_tanh_spelling<f32>(),
      gelu_tanh_spelling<f16>(),
      // A layer norm is also the RMS norm of a centred input, so it comes first.
      norm_spelling<true, row_mean>(),
      norm_spelling<true, row_mean_by_sum>(),
      norm_spelling<true, row_mean, row_mean_by_sum>(),
      norm_spelling<true, row_mean_by_sum, row_mean_by_sum>(),
      norm_spelling<false, row_mean>(),
      norm_spelling<false, row_mean_by_sum>()};
}
}  // namespace

Replacement as_activation_or_norm(NodeCursor y) {
  if (y.algebra().kind != Algebra::product) return nullptr;
  static const auto& spellings = *new std::vector<Spelling>{all_spellings()};
  for (const Spelling& spelling : spellings) {
    if (const std::optional<Formula::Match> found = spelling.formula.match(y))
      return [&spelling, found] {
        const core::SiteScope site{{spelling.name, core::current_site().where}};
        return spelling.fused(*found);
      };
  }
  return nullptr;
}
}  // namespace onednnl::passes
