// The optimisers, as ordinary ops. Compiled, each new value is one fused pass in its old place.
module;
#include "base/standard.hpp"
module onednnl.train;
import onednnl.io;
import onednnl.ops;
import onednnl.runtime;

namespace onednnl::train {
namespace {
using namespace ops;
using Kind = Rule::Kind;
constexpr double max_lr = 1e38;

void check_options(const Rule& rule, double lr, const StepOptions& options) {
  const auto at_least_0 = [](double number, const char* name) {
    check(number >= 0 && std::isfinite(number), Errc::invalid_arguments,
          "{} is {}, and must be 0 or more", name, number);
  };
  const Schedule& schedule = options.schedule;
  at_least_0(lr, "lr");
  check(lr < max_lr, Errc::invalid_arguments, "lr is {}, which is too large", lr);
  at_least_0(rule.eps, "eps");
  at_least_0(rule.weight_decay, "weight_decay");
  at_least_0(options.clip_norm, "clip_norm");
  at_least_0(schedule.factor, "the schedule's factor");
  at_least_0(static_cast<double>(schedule.warmup), "the schedule's warmup");
  for (const double decay : {rule.first, rule.second})
    check(decay >= 0 && decay < 1, Errc::invalid_arguments,
          "a momentum, alpha or beta is {}, and must be from 0 to below 1", decay);
  check(!rule.nesterov || rule.first > 0, Errc::invalid_arguments, "nesterov needs a momentum");
  check(options.accumulate > 0, Errc::invalid_arguments, "accumulate is {}, and must be 1 or more",
        options.accumulate);
  check(core::is_one_of(schedule.decay, Decay::none, Decay::linear, Decay::cosine, Decay::step),
        Errc::invalid_arguments, "the decay is none of its enumerators");
  check(schedule.decay == Decay::none || schedule.steps > 0, Errc::invalid_arguments,
        "a schedule with a decay needs its steps");
  check(schedule.decay != Decay::none || (schedule.steps == 0 && schedule.factor == 0),
        Errc::invalid_arguments, "a schedule with steps or a factor needs its decay");
  check(schedule.decay != Decay::step || schedule.factor > 0, Errc::invalid_arguments,
        "a decay in steps needs a positive factor");
}

Value checked(const Value& value) {
  if (!value.ok()) core::raise(value.error());
  return value;
}

Value share_at(const Schedule& schedule, const Value& steps, DType dtype) {
  const Value since = ops::maximum(steps - schedule.warmup, 0);
  Value share = ops::minimum(cast(steps + 1, dtype) / std::max<Extent>(schedule.warmup, 1), 1);
  if (schedule.decay == Decay::none) return share;
  if (schedule.decay == Decay::step)
    return share * ops::pow(schedule.factor, cast(ops::floor_divide(since, schedule.steps), dtype));
  const Value gone = ops::minimum(cast(since, dtype) / schedule.steps, 1);
  const Value left =
      schedule.decay == Decay::linear ? 1 - gone : ops::cos(gone * std::numbers::pi) * 0.5 + 0.5;
  return share * (left * (1 - schedule.factor) + schedule.factor);
}

/// The factor that clips the gradients. Computing it fails if one of them is not finite, and every
/// update waits for it.
Value clipping(std::span<const Value> gradients, std::vector<std::string> keys, double limit,
               DType dtype) {
  std::vector<Value> squares;
  for (const Value& gradient : gradients)
    squares.push_back(cast(reduce(ops::Reducer::sum, square(gradient), {}, false), dtype));
  const Value all = stack(squares, 0);
  // The mean is finite where the sum might not be.
  const Value norm = ops::sqrt(reduce(ops::Reducer::sum, all / all.size(), {}, false)) *
                     std::sqrt(static_cast<double>(all.size()));
  const Value factor = limit > 0 ? ops::minimum(limit / (norm + 1e-6), 1) : scalar(dtype, 1);
  Value guarded = finite_guard(all, factor, [keys = std::move(keys)](Extent i) {
    core::fail(
        Errc::not_finite,
        "the gradient of {} holds a NaN or an infinity, or is too large to square; nothing was "
        "changed",
        keys[i].empty() ? "the tensor" : keys[i]);
  });
  // Eager ops on a late queue would replace the weights before the fault is known.
  if (!guarded.graph()) core::to_host(guarded);
  return guarded;
}

/// The slots that an optimiser updates.
std::vector<std::size_t> trained_among(std::span<const io::Slot> slots) {
  std::vector<std::size_t> trained;
  for (std::size_t i = 0; i < slots.size(); ++i)
    if (slots[i].source == i && io::is_trained(slots[i])) trained.push_back(i);
  return trained;
}
}  // namespace

bool is_blank(const Value& gradient) {
  Value zero = gradient;
  if (const auto& graph = gradient.graph()) {
    const Node& node = (*graph)[gradient.node()];
    zero = node.op.is<ops::Broadcast>() ? (*graph)[node.inputs[0]].constant : Value{};
  }
  if (!zero.ok() || gradient.size() <= 1 || zero.buffer()->size() != core::size_of(zero.dtype()))
    return false;
  const auto bytes = core::to_host(zero);
  return std::all_of(bytes.get(), bytes.get() + zero.buffer()->size(),
                     [](std::byte each) { return each == std::byte{}; });
}

struct Optimizer::Scalars {
  Value lr;
  Value applies = {};  ///< While gradients are accumulated: whether this call updates.
  Value adam_lr = {}, adam_scale = {}, shrink = {};
};

Optimizer::Optimizer(const core::Site& site, Walk model, const Rule& rule, double lr,
                     const StepOptions& options)
    : rule_(rule), options_(options) {
  steps_ = core::attempt(site, {}, [&] {
    check_options(rule, lr, options);
    const core::DeviceScope own{runtime::device_for(model)};
    const std::vector<io::Slot> slots = io::slots_of(model);
    io::check_ties(slots);
    for (const std::size_t i : trained_among(slots)) {
      const Value weight = checked(*slots[i].value);
      const core::DeviceScope device{weight.device()};
      const DType dtype = core::working_type(weight.dtype());
      if (dtype == DType::f64) widest_ = dtype;
      const auto zeros = [&](bool wanted) {
        return wanted ? full(dtype, weight.shape(), 0) : Value{};
      };
      entries_.push_back({slots[i].key, dtype, zeros(rule.first > 0 || rule.is_adam()),
                          zeros(rule.kind != Kind::sgd), zeros(options.accumulate > 1)});
    }
    check(!entries_.empty(), Errc::invalid_arguments, "the model has nothing to train");
    lr_ = scalar(widest_, lr);
    if (options.accumulate > 1) pending_ = scalar(DType::s64, 0);
    return alias(scalar(DType::s64, 0));
  });
}

Value Optimizer::scheduled_lr() const {
  check(!steps_.is_empty(), Errc::uninitialised,
        "the optimiser has no rule: make one, as with Optimizer::adamw");
  const core::DeviceScope device{checked(steps_).device()};
  const Value share = share_at(options_.schedule, steps_, widest_);
  return checked(lr_) * share;
}

void Optimizer::set_lr(const core::Site& site, double lr) {
  lr_ = core::attempt(site, {}, [&] {
    const core::DeviceScope device{steps_.ok() ? steps_.device() : core::current_device()};
    check(lr >= 0 && lr < max_lr, Errc::requirement_failed, "lr must be 0 or more");
    return scalar(widest_, lr);
  });
}

void Optimizer::update(Value& weight, Entry& entry, Value gradient, const Scalars& scalars) const {
  const auto assign = [&](Value& old, const Value& next) {
    return old = scalars.applies.ok() ? where(scalars.applies, next, old) : next;
  };
  const auto blend = [&](Value& old, double keep, const Value& next) {
    return assign(old, old * keep + next * (1 - keep));
  };
  const auto with_momentum = [&](const Value& next) {
    return rule_.first > 0 ? assign(entry.first, entry.first * rule_.first + next) : next;
  };
  const auto own = [&](const Value& scalar) { return cast(scalar, gradient.dtype()); };
  Value start = cast(weight, gradient.dtype()), change;
  if (rule_.weight_decay > 0 && rule_.kind != Kind::adamw)
    gradient = gradient + start * rule_.weight_decay;
  switch (rule_.kind) {
    case Kind::sgd:
      change = with_momentum(gradient);
      change = (rule_.nesterov ? gradient + change * rule_.first : change) * own(scalars.lr);
      break;
    case Kind::adagrad:
      change = gradient /
               (ops::sqrt(assign(entry.second, entry.second + square(gradient))) + rule_.eps) *
               own(scalars.lr);
      break;
    case Kind::rmsprop:
      change =
          with_momentum(gradient / (ops::sqrt(blend(entry.second, rule_.second, square(gradient))) +
                                    rule_.eps)) *
          own(scalars.lr);
      break;
    default:
      blend(entry.first, rule_.first, gradient);
      blend(entry.second, rule_.second, square(gradient));
      change = entry.first / (ops::sqrt(entry.second) * own(scalars.adam_scale) + rule_.eps) *
               own(scalars.adam_lr);
      if (rule_.kind == Kind::adamw) start = start * own(scalars.shrink);
  }
  assign(weight, cast(start - change, weight.dtype()));
}

void Optimizer::step(Walk model, Walk gradient) {
  const core::DeviceScope device{runtime::device_for(model)};
  Scalars scalars{scheduled_lr()};
  const std::vector<io::Slot> slots = io::slots_of(model), given = io::slots_of(gradient);
  const std::vector<std::size_t> trained = trained_among(slots);
  check(given.size() == slots.size(), Errc::invalid_arguments,
        "the model has {} tensors, and the gradient {}", slots.size(), given.size());
  check(trained.size() == entries_.size(), Errc::invalid_arguments,
        "the optimiser was made for {} weights, and the model has {} to train", entries_.size(),
        trained.size());
  std::vector<Value> values, gradients;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Value own = checked(*slots[slots[i].source].value),
                other = checked(*given[slots[i].source].value);
    check(other.shape() == own.shape(), Errc::invalid_shape, "{} is {}, and its gradient is {}",
          slots[i].key, own, other);
    values.push_back(slots[i].type.trained ? own : other);
  }

  const auto each_trained = [&](const auto& holds) {
    return std::all_of(trained.begin(), trained.end(), holds);
  };
  check(!core::Recording::graph_for({}) || (steps_.graph() && each_trained([&](std::size_t i) {
                                              return values[i].graph() != nullptr;
                                            })),
        Errc::invalid_graph,
        "a compiled step must take the model and the optimiser as reference arguments, and not "
        "capture them");
  check(!each_trained([&](std::size_t i) { return is_blank(*given[i].value); }),
        Errc::invalid_arguments,
        "the loss depends on no weight: its function must use the model that it is given, through "
        "ops that have gradients, on a batch that is not empty");

  Optimizer next = *this;
  std::vector<std::string> keys;
  for (const std::size_t i : trained) {
    const Entry& entry = entries_[keys.size()];
    const Value& state = entry.first.ok()    ? entry.first
                         : entry.second.ok() ? entry.second
                                             : values[i];
    check(entry.key == slots[i].key && state.shape() == values[i].shape(), Errc::invalid_arguments,
          "the optimiser was made for {} of shape {}, and the model has {} of shape {}", entry.key,
          state.shape(), slots[i].key, values[i].shape());
    keys.push_back(entry.key);
    gradients.push_back(cast(*given[i].value, core::working_type(values[i].dtype())));
    if (entry.pending.ok())
      gradients.back() = entry.pending + gradients.back() / options_.accumulate;
  }
  if (rule_.is_adam()) {
    const Value count = cast(steps_ + 1, widest_);
    const auto warmth = [&](double beta) { return ops::neg(ops::expm1(count * std::log(beta))); };
    scalars.adam_lr = scalars.lr / warmth(rule_.first);
    scalars.adam_scale = ops::rsqrt(warmth(rule_.second));
    scalars.shrink = 1 - scalars.lr * rule_.weight_decay;
  }
  if (pending_.ok()) scalars.applies = ops::greater_equal(pending_ + 1, options_.accumulate);

  const Value factor = clipping(gradients, std::move(keys), options_.clip_norm, widest_);
  for (std::size_t n = 0; n < trained.size(); ++n) {
    Entry& entry = next.entries_[n];
    update(values[trained[n]], entry, gradients[n] * cast(factor, gradients[n].dtype()), scalars);
    if (pending_.ok()) entry.pending = where(scalars.applies, 0, gradients[n]);
  }
  next.steps_ = pending_.ok() ? steps_ + cast(scalars.applies, DType::s64) : steps_ + 1;
  if (pending_.ok()) next.pending_ = where(scalars.applies, 0, pending_ + 1);

  std::vector<Value> weights;
  for (const std::size_t i : trained) weights.push_back(values[i]);
  runtime::expect_use(weights,
                      "the updated model is lost: a compiled step must take it by reference");
  runtime::expect_use({&next.steps_, 1},
                      "the updated optimiser is lost: a compiled step must take it by reference");
  for (const io::Slot& slot : slots) *slot.value = values[slot.source];
  *this = std::move(next);
}

void Optimizer::walk(core::Walker& walker) {
  const Schedule& schedule = options_.schedule;
  const double settings[] = {static_cast<double>(schedule.warmup),
                             static_cast<double>(schedule.decay),
                             static_cast<double>(schedule.steps),
                             schedule.factor,
                             options_.clip_norm,
                             static_cast<double>(options_.accumulate)};
  walker.setting(std::as_bytes(std::span{&rule_, 1}));
  walker.setting(std::as_bytes(std::span{settings}));
  walk_own(walker, "steps", steps_, DType::s64, 0);
  if (!steps_.ok()) return;
  walk_own(walker, "lr", lr_, widest_, 0);
  if (options_.accumulate > 1) walk_own(walker, "pending", pending_, DType::s64, 0);
  // PyTorch's names.
  const bool adam = rule_.is_adam();
  const char* first = adam ? "exp_avg" : "momentum_buffer";
  const char* second = adam ? "exp_avg_sq" : rule_.kind == Kind::adagrad ? "sum" : "square_avg";
  for (Entry& entry : entries_) {
    walker.setting(std::as_bytes(std::span{entry.key}));
    for (const auto& [name, value] :
         {std::pair{first, &entry.first}, {second, &entry.second}, {"pending_sum", &entry.pending}})
      if (!value->is_empty())
        walk_own(walker, entry.key.empty() ? name : name + ('.' + entry.key), *value, entry.dtype,
                 value->ok() ? value->rank() : 0);
  }
  walk_options(walker);
}

// The caller's options hold for a resumed run. Refused are those under which the saved state would
// mean something else, and those that the caller seems to have forgotten.
void Optimizer::walk_options(core::Walker& walker) const {
  const double decoupled = rule_.kind == Kind::adamw ? 1 : 0;
  check(walker.option("decoupled_weight_decay", decoupled).value_or(decoupled) == decoupled,
        Errc::key_mismatch, "the checkpoint was saved with another optimiser: {}, not {}",
        decoupled != 0 ? "adam" : "adamw", decoupled != 0 ? "adamw" : "adam");

  const auto accumulate = static_cast<double>(options_.accumulate);
  if (const auto saved = walker.option("accumulate", accumulate); saved && pending_.ok()) {
    s64 pending = 0;
    runtime::copy_out(pending_, &pending, 1);
    check(pending == 0 || (*saved == accumulate && pending > 0 && pending < options_.accumulate),
          Errc::invalid_arguments,
          "the checkpoint has {} gradients pending for another `accumulate` than {}: resume with "
          "the one that it was saved with, and change it just after an update",
          pending, options_.accumulate);
  }

  const auto compare = [&](std::string_view name, double own, bool is_default) {
    const double saved = walker.option(name, own).value_or(own);
    check(saved == own || !is_default, Errc::invalid_arguments,
          "the checkpoint was saved with {} = {}, and the optimiser has its default of {}: set it "
          "again, or load with {{.ignore = {{\"onednnl.setting.*{}*\"}}}}",
          name, saved, own, name.substr(0, name.find('.')));
  };
  const auto option = [&](std::string_view name, double own, double standard) {
    compare(name, own, own == standard);
  };
  const bool adam = rule_.is_adam();
  if (rule_.kind != Kind::adagrad)
    option(adam ? "beta1" : "momentum", rule_.first, adam ? AdamOptions{}.beta1 : 0);
  if (adam) option("beta2", rule_.second, AdamOptions{}.beta2);
  if (rule_.kind == Kind::rmsprop) option("alpha", rule_.second, RmspropOptions{}.alpha);
  if (rule_.kind == Kind::sgd)
    option("nesterov", static_cast<double>(rule_.nesterov), 0);
  else
    option("eps", rule_.eps,
           rule_.kind == Kind::adagrad ? AdagradOptions{}.eps : AdamOptions{}.eps);
  option("weight_decay", rule_.weight_decay, decoupled * AdamwOptions{}.weight_decay);
  option("clip_norm", options_.clip_norm, 0);
  // A schedule is given whole.
  const auto& [warmup, decay, steps, factor] = options_.schedule;
  const bool constant = warmup == 0 && decay == Decay::none;
  compare("schedule.warmup", static_cast<double>(warmup), constant);
  compare("schedule.decay", static_cast<double>(decay), constant);
  compare("schedule.steps", static_cast<double>(steps), constant);
  compare("schedule.factor", factor, constant);
}
}  // namespace onednnl::train
