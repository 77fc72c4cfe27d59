// Training, with the types taken out. Every walk of a model here must have field names.
module;
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>
export module onednnl.train;
import onednnl.core;

export namespace onednnl {
/// As `torch.optim.SGD`.
struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
};

/// As `torch.optim.Adagrad`.
struct AdagradOptions {
  double lr = 1e-2;
  double eps = 1e-10;
  double weight_decay = 0;
};

/// As `torch.optim.RMSprop`.
struct RmspropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double momentum = 0;
  double weight_decay = 0;
};

/// As `torch.optim.Adam`.
struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

/// As `torch.optim.AdamW`.
struct AdamwOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

/// How the learning rate falls after the warm-up.
enum class Decay { none, linear, cosine, step };

/// The share of the learning rate that each update uses.
struct Schedule {
  Extent warmup = 0;  ///< The share rises evenly to 1 over so many updates.
  Decay decay = Decay::none;
  Extent steps = 0;   ///< The length of a linear or cosine decay, or the updates between two steps.
  double factor = 0;  ///< The share at the end of the decay, or what each step multiplies it by.
};

/// What any optimiser does around its rule.
struct StepOptions {
  Schedule schedule = {};
  double clip_norm = 0;   ///< If positive, all gradients together are scaled to at most this norm.
  Extent accumulate = 1;  ///< Updates once in so many calls, by the mean of their gradients.
};
}  // namespace onednnl

export namespace onednnl::train {
using core::Value;
using core::Walk;

// tape.cpp
/// One differentiation. While it lives, the ops on the model's tensors are recorded.
class Tape {
 public:
  /// Replaces the model's tensors by recorded ones. `others` are the function's other tensors.
  Tape(Walk model, Walk others);
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// Turns the model into its gradient. The first tensor of `result` is the loss.
  void finish(Walk result);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

/// Makes every tensor carry the error.
void spoil(Walk values, const Error& error);
/// What a buffer of a model that is being differentiated is to hold. Null for any other value.
Value* next_value_of(const Value& buffer);

/// The random streams of one training step: one for each use of each field of a model.
class Streams {
 public:
  /// This walk needs no names.
  Streams(Walk model, Value& random_state);
  Value next(const core::FieldId& layer) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// optimizer.cpp
/// Whether it is the zeros that `grad` gives a frozen weight, or one on which the loss does not
/// depend.
bool is_blank(const Value& gradient);

struct Rule {
  enum class Kind : std::int64_t { sgd, adagrad, rmsprop, adam, adamw };
  Kind kind = Kind::sgd;
  double first = 0;   ///< The momentum, or beta1.
  double second = 0;  ///< alpha, or beta2.
  double eps = 0;
  double weight_decay = 0;
  std::int64_t nesterov = 0;

  bool is_adam() const { return kind == Kind::adam || kind == Kind::adamw; }
};

class Optimizer {
 public:
  Optimizer() = default;
  /// A fault is kept, and is the error of every step.
  Optimizer(const core::Site& site, Walk model, const Rule& rule, double lr,
            const StepOptions& options);

  /// Assigns to the model, and to nothing at all if it fails.
  void step(Walk model, Walk gradient);
  /// The rate of the next update.
  Value scheduled_lr() const;
  /// A fault is kept, and is the error of every step.
  void set_lr(const core::Site& site, double lr);
  const Value& steps() const { return steps_; }
  void walk(core::Walker& walker);

 private:
  /// What it keeps for one weight. The tensors that the rule has no use for are empty.
  struct Entry {
    std::string key;
    core::DType dtype;
    Value first, second, pending;
  };
  struct Scalars;
  void walk_options(core::Walker& walker) const;
  void update(Value& weight, Entry& entry, Value gradient, const Scalars& scalars) const;

  Rule rule_;
  StepOptions options_;
  core::DType widest_ = core::DType::f32;  ///< Of the rate: f64 if any weight is.
  Value lr_, steps_, pending_;
  std::vector<Entry> entries_;
};

// sampler.cpp
class Sampler {
 public:
  Sampler(const core::Site& site, Extent count, Extent batch, std::uint64_t seed);

  Value next();
  Extent epoch() const;
  Extent batches() const { return batch_ > 0 && count_ > 0 ? count_ / batch_ : 0; }
  void shard(Extent rank, Extent ranks);
  void walk(core::Walker& walker);

 private:
  std::array<s64, 3> position() const;

  Extent count_, batch_, rank_ = 0, ranks_ = 1;
  bool has_failed_ = false;
  Value position_;  ///< The seed, the epoch, and how many of its samples have been used.
  /// What the buffer with this serial holds. Reading it from a GPU would wait for all its work.
  std::array<s64, 3> known_ = {};
  std::uint64_t known_serial_ = 0;
};
}  // namespace onednnl::train

namespace onednnl::train {
using core::check;
using core::DType;

/// Shows a walker one tensor of a class, as a field that is saved and not trained.
inline void walk_own(core::Walker& walker, const std::string& name, Value& value, DType dtype,
                     int rank) {
  if (!walker.enter(name, 0, {&value})) return;
  walker.tensor(value, {dtype, core::Dims::filled(rank, dyn), false}, {&value});
  walker.leave();
}
}  // namespace onednnl::train
