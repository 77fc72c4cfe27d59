// Optimisers, shuffled batches, and the state that a checkpoint holds.
module;
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
export module onednnl:training;
import onednnl.core;
import onednnl.io;
import onednnl.ops;
import onednnl.runtime;
import onednnl.train;
import :call;
import :concepts;
import :error;
import :model;
import :tensor;

export namespace onednnl {
using onednnl::AdagradOptions;
using onednnl::AdamOptions;
using onednnl::AdamwOptions;
using onednnl::Decay;
using onednnl::RmspropOptions;
using onednnl::Schedule;
using onednnl::SgdOptions;
using onednnl::StepOptions;

/// An update rule with its state, for the weights that one model has when it is made. A fault in
/// the model or the options is the error of every step.
class Optimizer {
 public:
  /// Gradient descent, with or without momentum.
  template <model_field Model>
  static Optimizer sgd(const Model& model, const SgdOptions& options = {},
                       const StepOptions& step = {}, Where where = Where::current()) {
    return make({"sgd", where}, detail::walker_over<true>(model),
                {Kind::sgd, options.momentum, 0, 0, options.weight_decay, options.nesterov},
                options.lr, step);
  }
  /// Divides by the root of the sum of all squared gradients so far.
  template <model_field Model>
  static Optimizer adagrad(const Model& model, const AdagradOptions& options = {},
                           const StepOptions& step = {}, Where where = Where::current()) {
    return make({"adagrad", where}, detail::walker_over<true>(model),
                {Kind::adagrad, 0, 0, options.eps, options.weight_decay}, options.lr, step);
  }
  /// Divides by the root of a running mean of the squared gradients.
  template <model_field Model>
  static Optimizer rmsprop(const Model& model, const RmspropOptions& options = {},
                           const StepOptions& step = {}, Where where = Where::current()) {
    return make({"rmsprop", where}, detail::walker_over<true>(model),
                {Kind::rmsprop, options.momentum, options.alpha, options.eps, options.weight_decay},
                options.lr, step);
  }
  /// Its weight decay is added to the gradient.
  template <model_field Model>
  static Optimizer adam(const Model& model, const AdamOptions& options = {},
                        const StepOptions& step = {}, Where where = Where::current()) {
    return make({"adam", where}, detail::walker_over<true>(model),
                {Kind::adam, options.beta1, options.beta2, options.eps, options.weight_decay},
                options.lr, step);
  }
  /// Adam whose weight decay shrinks the weights directly.
  template <model_field Model>
  static Optimizer adamw(const Model& model, const AdamwOptions& options = {},
                         const StepOptions& step = {}, Where where = Where::current()) {
    return make({"adamw", where}, detail::walker_over<true>(model),
                {Kind::adamw, options.beta1, options.beta2, options.eps, options.weight_decay},
                options.lr, step);
  }

  /// Updates the weights, and gives each `Buffer` its value in `gradient`. If a gradient is not
  /// finite, nothing changes, and the error names it. In a compiled function, that call fails.
  template <model_field Model>
  Result<void> step(Model& model, const Model& gradient, Where where = Where::current()) {
    return detail::attempt("step", where, [&] {
      value_.step(detail::walker_over<true>(model), detail::walker_over<true>(gradient));
    });
  }

  /// How many updates it has made.
  Tensor<s64, 0> steps() const { return detail::Access::make<Tensor<s64, 0>>(value_.steps()); }
  /// The rate of the next update, with the schedule applied.
  Tensor<f32, 0> lr(Where where = Where::current()) const {
    return detail::call<Tensor<f32, 0>>(
        "lr", where, [&] { return ops::cast(value_.scheduled_lr(), core::DType::f32); });
  }
  /// Sets the rate that the schedule starts from. No function is compiled again for that.
  void set_lr(double lr, Where where = Where::current()) { value_.set_lr({"set_lr", where}, lr); }

 private:
  friend detail::Access;
  using Kind = train::Rule::Kind;

  static Optimizer make(const core::Site& site, core::Walk model, const train::Rule& rule,
                        double lr, const StepOptions& step) {
    Optimizer made;
    made.value_ = {site, model, rule, lr, step};
    return made;
  }

  train::Optimizer value_;
};

/// Batches of indices into a data set, in a new random order for each epoch. An epoch ends when
/// fewer samples than a batch are left.
class Sampler {
 public:
  /// Has no samples.
  Sampler() : Sampler(0, 1) {}
  Sampler(Extent count, Extent batch, std::uint64_t seed = 0, Where where = Where::current())
      : value_({"Sampler", where}, count, batch, seed) {}

  /// The next batch, for `take<0>`. Call it outside compiled functions.
  Tensor<s64, 1> next(Where where = Where::current()) {
    return detail::call<Tensor<s64, 1>>("next", where, [&] { return value_.next(); });
  }
  /// The epoch of the next batch, from 0. Once `next` has failed it is the largest `Extent`, so
  /// that a loop over epochs shows the error and ends.
  Extent epoch() const {
    Extent epoch = 0;
    core::attempt({}, [&] { epoch = value_.epoch(); });
    return epoch;
  }
  /// How many batches an epoch has.
  Extent batches() const { return value_.batches(); }
  /// From now on, gives only this one of so many equal parts of each batch.
  Result<void> shard(Extent part, Extent parts, Where where = Where::current()) {
    return detail::attempt("shard", where, [&] { value_.shard(part, parts); });
  }

 private:
  friend detail::Access;
  train::Sampler value_;
};
}  // namespace onednnl

namespace onednnl::detail {
template <>
inline constexpr bool walks_itself<Optimizer> = true;
template <>
inline constexpr bool walks_itself<Sampler> = true;
}  // namespace onednnl::detail

export namespace onednnl {
/// All that a run needs to go on exactly where it stopped.
template <model_field Model>
struct TrainState {
  Model model = {};
  Optimizer optimizer = {};
  Sampler sampler = {};
  Rng rng = {};

  /// The model keeps its own keys, so that other programs can read the weights.
  void describe(Fields& fields) const {
    const std::string own{io::own_prefix};
    fields.rename(model, "");
    fields.rename(optimizer, own + "optimizer");
    fields.rename(sampler, own + "sampler");
    fields.rename(rng, own + "rng");
  }
};

/// Writes a checkpoint as safetensors, with a format version in the metadata. A failure, or the end
/// of the process, leaves an earlier file whole.
template <class Model>
Result<void> save(const TrainState<Model>& state, const std::filesystem::path& path,
                  const SaveOptions& options = {}, Where where = Where::current()) {
  return detail::attempt("save", where, [&] {
    io::write_training(path, detail::walker_over<true>(state), options.metadata);
  });
}

/// Resumes from a checkpoint. `state` is first made as for a new run, and settings that do not fit
/// the saved state are refused. A failure leaves it as it was.
template <class Model>
Result<void> load(TrainState<Model>& state, const std::filesystem::path& path,
                  const LoadOptions& options = {}, Where where = Where::current()) {
  return detail::attempt("load", where, [&] {
    TrainState<Model> loaded = state;
    const core::DeviceScope device{runtime::device_for(detail::walker_over<true>(loaded))};
    io::read_training(path, detail::walker_over<true>(loaded), options);
    state = std::move(loaded);
  });
}
}  // namespace onednnl
