// What layers need that differ between training and evaluation.
module;
#include <optional>
export module onednnl:context;
import onednnl.core;
import onednnl.ops;
import onednnl.train;
import :call;
import :concepts;
import :error;
import :model;
import :tensor;

export namespace onednnl {
/// The mode of one call of a model. A default one is evaluation.
class Context {
 public:
  /// For one training step of `model`. It draws once from `rng`.
  template <model_field Model>
  static Context training(const Model& model, Rng& rng, Where where = Where::current()) {
    const core::SiteScope site{{"Context", where}};
    Context context;
    context.streams_.emplace(detail::walker_over(model), detail::Access::value(rng));
    return context;
  }

  /// False for evaluation.
  bool is_training() const { return streams_.has_value(); }

  /// Fresh random numbers for a layer, which passes `*this`. They follow from its place in the
  /// model and from how often it has asked, not from the order in which different layers run.
  template <class Layer>
  Rng rng_for(const Layer& layer, Where where = Where::current()) const {
    return detail::Access::make<Rng>(core::attempt({"rng_for", where}, {}, [&] {
      core::check(is_training(), Errc::invalid_arguments, "an evaluation has no random numbers");
      return streams_->next(detail::id_of(layer));
    }));
  }

  /// In training under `grad`, puts `change(buffer)` in the buffer's place in the gradient, from
  /// where an optimiser's step commits it. A second change starts from the first one's result.
  template <class T, class Change>
  void update(const Buffer<T>& buffer, const Change& change) const {
    core::Value* next =
        is_training() ? train::next_value_of(detail::Access::value(buffer)) : nullptr;
    if (!next) return;
    const T changed = change(detail::Access::make<T>(*next));
    *next = detail::Access::value(changed);
  }

 private:
  std::optional<train::Streams> streams_;
};

/// Zeroes each element with this probability, and scales the others so that the mean stays.
template <floating D, int R, Extent... E>
auto dropout(const Tensor<D, R, E...>& x, double probability, Rng& rng,
             Where where = Where::current()) {
  const auto drop = [&](const core::Value& value) {
    return ops::dropout(value, probability, detail::Access::value(rng));
  };
  return detail::call<Tensor<D, R, E...>>("dropout", where, drop, x);
}
}  // namespace onednnl
