// A call of a compiled function, from its arguments to its new state.
module;
#include <atomic>
#include <mutex>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "base/standard.hpp"
module onednnl.runtime;
import onednnl.passes;
import onednnl.runtime.leaves;
import onednnl.runtime.plan;

namespace onednnl::runtime {
namespace {
using core::check;
using core::Digest;
using core::Dims;

void check_options(const FunctionOptions& options, const core::Device& device) {
  options.precision.check();
  check(options.cache_capacity > 0, Errc::invalid_arguments, "the cache's capacity is 0");
  check(options.target.threads > 0 && options.target.threads <= core::max_threads,
        Errc::invalid_arguments, "the thread count {} is not between 1 and {}",
        options.target.threads, core::max_threads);
  check_attributes(options.target.attributes);
  check(core::is_one_of(options.target.route, Route::fastest, Route::graph),
        Errc::invalid_arguments, "the route is none of its enumerators");
  check(options.measures || !options.sync_timings, Errc::invalid_arguments,
        "a timings_file keeps what measure_kernels finds, and that option is off");
  check(!options.measures ||
            (options.target.route == Route::fastest && device.kind == EngineKind::cpu),
        Errc::invalid_arguments,
        "measure_kernels has nothing to choose, for this route or engine prescribes the kernels");
  check(options.target.route == Route::fastest ||
            !core::is_one_of(device.kind, EngineKind::opencl, EngineKind::cuda),
        Errc::invalid_arguments, "Route::graph asks for oneDNN's kernels, and {} has none",
        device.name);
}

/// Fails unless each name of an axis has one size among the tensors of a walk.
void check_names(core::Walk arguments) {
  struct Sizes final : core::Walker {
    struct First {
      Extent name, size;
      Dims extents;
      const Value* value;
    };
    std::vector<First> seen;

    void tensor(Value& value, const core::TensorType& type, const core::FieldId& /*id*/) override {
      for (int axis = 0; axis < type.extents.rank(); ++axis) {
        const Extent name = type.extents[axis];
        if (!core::is_name(name)) continue;
        const Extent size = value.shape()[axis];
        const auto first = std::ranges::find(seen, name, &First::name);
        if (first == seen.end())
          seen.push_back({name, size, type.extents, &value});
        else if (size != first->size)
          core::fail(Errc::invalid_shape, "the axis `{}` is {} in {} of {}, and {} in {} of {}",
                     core::names::decode(name).text, first->size, *first->value, first->extents,
                     size, value, type.extents);
      }
    }
  } sizes;
  arguments(sizes);
}

void run_timed(const Plan& plan, core::Work work, std::span<const Value> arguments,
               std::span<const Value> results, const core::DevicePtr& device,
               std::vector<ProfileStep>& profile) {
  profile.clear();
  for (const Step& step : plan.steps)
    profile.push_back({core::text("{}{}", step.dtype, step.shape), step.ops(),
                       plan.commands[step.command].kernel->name(), step.after});
  std::vector<double> times(plan.commands.size());
  work.milliseconds = times;
  core::submit_and_wait(*device, std::move(work), arguments, results);
  for (std::size_t s = 0; s < profile.size(); ++s)
    profile[s].milliseconds = times[plan.steps[s].command];
}
}  // namespace

void check_attributes(const Attributes& attributes) {
  using A = AccumulationMode;
  using F = FpmathMode;
  check(core::is_one_of(attributes.accumulation_mode, A::strict, A::relaxed, A::any, A::s32, A::f32,
                        A::f16) &&
            core::is_one_of(attributes.fpmath_mode, F::strict, F::bf16, F::f16, F::tf32, F::any),
        Errc::invalid_arguments, "a mode in the attributes is none of its enumerators");
}

struct Plans::State {
  PlanCache cache;
  CaptureHistory captures;
};

Plans::Plans() : state_(std::make_shared<State>()) {}
std::size_t Plans::size() const { return state_->cache.size(); }

std::string Plans::explain() const {
  const std::shared_ptr<const Compilation> latest = state_->cache.latest();
  return latest ? latest->plan.explain() : "";
}

struct Function::Shared {
  core::Status failure;
  Plans plans;
  std::shared_ptr<const Director> director;
  std::shared_ptr<const void> result;
  Spares spares;
  std::atomic<bool> uses_precision = false;
  core::Mutex timings_mutex;
  std::vector<core::Timing> timings;

  /// Adds new timings to those of all the plans and of any file, and returns them all.
  std::vector<core::Timing> share(std::span<const core::Timing> news,
                                  const FunctionOptions& options) {
    const std::scoped_lock lock{timings_mutex};
    timings.insert(timings.end(), news.begin(), news.end());
    if (options.sync_timings) options.sync_timings(timings);
    return timings;
  }
};

/// One call. The plans that it runs share an arena.
class Function::Performance {
 public:
  Performance(const Function& function, const core::Target& target, bool runs)
      : shared_(*function.shared_),
        options_(function.options_),
        target_(target),
        runs_(runs),
        memory_(shared_.spares, target.device) {}

  void perform(const Plans& plans, const Call& call, const Leaves& leaves) {
    Digest key = leaves.structure;
    key.add(call.signature, target_.threads, target_.wants_realtime, core::is_ending(),
            target_.device->memory_space);
    std::vector<Value> arguments;
    std::vector<Dims> strides;
    arguments.reserve(leaves.values.size());
    strides.reserve(leaves.values.size());
    for (const Value* given : leaves.values) {
      core::check_reach(*target_.device, *given);
      Value& argument = arguments.emplace_back(*given);
      if (argument.encoding()) argument = core::decoded(argument);
      if (call.runner ? !argument.layout().is_row_major() : !argument.layout().is_dense())
        argument = core::owned_copy(argument);
      strides.push_back(core::dense_like(argument.shape(), argument.strides()));
      key.add(argument.dtype(), argument.shape(), strides.back());
    }
    const auto compilation = plans.state_->cache.find(key, options_.cache_capacity, [&] {
      return compile(call, strides, plans.state_->captures);
    });
    const passes::PrecisionUse& use = compilation->plan.precision_use;
    has_large_weight_ |= use.has_large_weight;
    if (use.is_used && !shared_.uses_precision) shared_.uses_precision = true;
    if (call.runner)
      *call.runner = make_runner({compilation, &compilation->plan}, arguments, target_.device);
    if (runs_) run(*compilation, call, leaves.values, std::move(arguments));
  }

  void finish() {
    if (runs_) memory_.end();
    // It is enough that a precision serves one of a director's parts.
    check_precision({has_large_weight_, shared_.uses_precision});
  }

 private:
  void check_precision(passes::PrecisionUse use) const {
    if (use.has_large_weight && !use.is_used) ops::refuse_unused(options_.precision.precision);
  }

  Compilation compile(const Call& call, const std::vector<Dims>& strides,
                      CaptureHistory& captures) {
    check_names(call.arguments);  // A plan is for one set of types and shapes, so once is enough.
    const core::DeviceScope device{target_.device};
    const Trace trace = record(call, target_.device, captures);
    passes::PlanOptions settings{target_, options_.check_finite, options_.precision};
    std::vector<core::Timing> known;
    if (options_.measures) settings.timings = &(known = shared_.share({}, options_));
    const std::size_t old = known.size();
    Plan plan = passes::compile_plan(trace.program, strides, trace.state, settings);
    if (!shared_.director) check_precision(plan.precision_use);
    if (known.size() > old) shared_.share(std::span{known}.subspan(old), options_);
    settings.timings = nullptr;  // A runner that has lost its threads goes by the estimates.
    if (call.runner && !plan.has_realtime_kernels()) {
      plan.remake = [program = trace.program, strides, state = trace.state, settings](int threads) {
        const core::DeviceScope scope{settings.target.device};
        passes::PlanOptions fewer = settings;
        fewer.target.threads = threads;
        return passes::compile_plan(program, strides, state, fewer);
      };
    }
    return {target_.device, std::move(plan), trace.result, trace.model_bytes};
  }

  void run(const Compilation& compilation, const Call& call, std::span<Value* const> given,
           std::vector<Value> arguments) {
    const Plan& plan = compilation.plan;
    const core::DevicePtr& device = target_.device;
    std::vector<Value> results;
    results.reserve(plan.results.size());
    for (const auto& [dtype, shape] : plan.results) results.push_back(memory_.result(dtype, shape));
    Filler filler{results};
    call.deliver(compilation.result.get(), filler);

    // State that anything else can see, another argument included, is copied before it is written.
    for (const StateOutput& state : plan.state) {
      Value& value = arguments[state.argument];
      if (value.is(*given[state.argument])) {
        value = {};
        value = given[state.argument]->is_exclusive()
                    ? *given[state.argument]
                    : core::copy(*given[state.argument], given[state.argument]->strides());
      } else if (!value.is_exclusive()) {
        value = core::copy(value, value.strides());
      }
    }

    std::vector<core::Address> bases;
    bases.reserve(1 + arguments.size() + results.size());
    bases.push_back(memory_.arena(plan.arena_size));
    for (const Value& argument : arguments) bases.push_back(argument.address());
    for (const Value& result : results) bases.push_back(result.address());
    core::Work work{.commands = plan.commands, .bases = bases, .sources = plan.sources};
    if (call.profile)
      run_timed(plan, std::move(work), arguments, results, device, *call.profile);
    else
      core::submit(*device, std::move(work), arguments, results);
    for (const StateOutput& state : plan.state) {
      Value& value = arguments[state.argument];
      value.buffer()->touch();
      *given[state.argument] = std::move(value);
    }
  }

  Shared& shared_;
  const FunctionOptions& options_;
  const core::Target& target_;
  bool runs_;
  bool has_large_weight_ = false;
  Spares::Loan memory_;
};

Function::Function(FunctionOptions options, core::Where where, core::FunctionRef<void()> keep)
    : shared_(std::make_shared<Shared>()), options_(std::move(options)), where_(where) {
  shared_->failure = core::attempt({"compile", where}, keep);
}

Function::Function(FunctionOptions options, core::Where where,
                   std::shared_ptr<const Director> director, std::shared_ptr<const void> result)
    : shared_(std::make_shared<Shared>()), options_(std::move(options)), where_(where) {
  shared_->director = std::move(director);
  shared_->result = std::move(result);
}

core::Status Function::call(const Call& call, bool run) const noexcept {
  const auto once = [&] {
    if (shared_->failure) core::raise(*shared_->failure);
    const Leaves leaves{call.arguments};
    core::Target target = options_.target;
    for (const Value* value : leaves.values)
      if (options_.follows_arguments && value->ok() && !value->device()->is_host() &&
          target.device->is_host())
        target.threads = (target.device = value->device())->threads;
    check_options(options_, *target.device);
    const auto is_recorded = [](const Value* value) { return value->graph() != nullptr; };
    if (std::ranges::any_of(leaves.checked().values, is_recorded) ||
        core::Recording::graph_for({})) {
      check(run && !call.profile, Errc::invalid_graph,
            "no plan can be warmed, prepared or profiled while a graph is recorded");
      check_names(call.arguments);
      return call.inline_call();
    }

    target.threads = core::usable_threads(call.runner ? runner_threads_ : target.threads);
    target.wants_realtime = call.runner != nullptr;
    const core::ThreadScope threads{target.threads};
    // Copies and folded constants are eager ops, which would take their own engine's count.
    const core::ThreadLimit limit{target.threads};
    Performance performance{*this, target, run};
    if (shared_->director) {
      check_names(call.arguments);
      const core::DeviceScope device{target.device};
      std::vector<Value> arguments;
      for (const Value* value : leaves.values) {
        core::check_reach(*target.device, *value);
        arguments.push_back(core::decoded(*value));
      }
      const std::vector<Value> results = shared_->director->direct(
          arguments, call, run, [&](const Plans& plans, const Call& part) {
            performance.perform(plans, part, Leaves{part.arguments});
          });
      Filler filler{results};
      if (run) call.deliver(shared_->result.get(), filler);
    } else {
      performance.perform(shared_->plans, call, leaves);
    }
    performance.finish();
  };
  return core::attempt({"compiled function", where_}, [&] { core::with_fresh_kernels(once); });
}

Function Function::with_threads(int threads) const {
  Function other = *this;
  other.options_.target.threads = other.runner_threads_ = threads;
  return other;
}

std::string Function::explain() const {
  const std::string plan =
      shared_->director ? shared_->director->explain() : shared_->plans.explain();
  return plan.empty() ? "no plan yet: call the function, or warm it\n" : plan;
}

std::size_t Function::cached_plans() const {
  return shared_->director ? shared_->director->cached_plans() : shared_->plans.size();
}
}  // namespace onednnl::runtime
