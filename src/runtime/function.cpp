// Compiled functions: recording one, and a call from arguments to committed state.
module;
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "base/process.hpp"
module onednnl.runtime;
import onednnl.cpu.native;
import onednnl.passes;
import onednnl.runtime.leaves;
import onednnl.runtime.plan;

namespace onednnl::runtime {
namespace {
using core::check;
using core::Digest;
using core::Dims;

class Recorder;
thread_local Recorder* innermost = nullptr;

class Recorder final : public Tracer {
 public:
  explicit Recorder(const core::Device& device) : program{std::make_shared<core::Graph>(device)} {}
  ~Recorder() override {
    innermost = outer_;
    program.graph->close();
  }

  struct Expectation {
    std::vector<core::NodeId> nodes;
    Error error;
  };

  /// Refuses a function whose calls would silently lose some of its work.
  void check_effects() const {
    check(program.graph.use_count() == 1, Errc::invalid_graph,
          "it assigns a tensor to something that it has captured, which a plan cannot repeat: make "
          "that a reference argument");
    const std::vector<int> uses = expectations.empty() ? std::vector<int>{} : program.count_uses();
    for (const auto& [nodes, error] : expectations)
      if (std::none_of(nodes.begin(), nodes.end(), [&](core::NodeId id) { return uses[id] > 0; }))
        core::raise(error);
  }

  void begin(Walk arguments) override {
    const Leaves leaves{arguments};
    structure_ = leaves.structure;
    for (Value* value : leaves.values) {
      *value = program.graph->input(value->dtype(), value->shape());
      program.inputs.push_back(value->node());
    }
    watch_.emplace();
  }

  void end(Walk arguments, Walk result) override {
    captures = watch_->stop();
    const Leaves results{result}, after{arguments};
    for (Value* value : results.checked().values)
      program.outputs.push_back(program.graph->adopt(std::exchange(*value, {})).node());
    check(after.structure == structure_, Errc::invalid_graph,
          "the function changes a setting or the length of a list in its state; what changes "
          "between calls must be a tensor");
    after.checked();
    for (int i = 0; i < std::ssize(after.values); ++i) {
      const Value value = program.graph->adopt(*after.values[i]);
      if (value.node() == program.inputs[i]) continue;
      const Dims& before = (*program.graph)[program.inputs[i]].shape;
      check(value.shape() == before, Errc::invalid_shape,
            "state must keep its shape, and {} became {}", before, value.shape());
      program.outputs.push_back(value.node());
      state.push_back(i);
    }
  }

  core::Program program;
  std::vector<int> state;
  std::vector<Expectation> expectations;
  std::vector<CaptureWatch::Capture> captures;

 private:
  Recorder* outer_ = std::exchange(innermost, this);
  Digest structure_;
  std::optional<CaptureWatch> watch_;
};

void check_options(const FunctionOptions& options) {
  const auto& [accumulation, deterministic, fpmath] = options.target.attributes;
  options.precision.check();
  check(options.cache_capacity > 0, Errc::invalid_arguments, "the cache's capacity is 0");
  check(options.target.threads > 0 && options.target.threads <= core::max_threads,
        Errc::invalid_arguments, "the thread count {} is not between 1 and {}",
        options.target.threads, core::max_threads);
  check(accumulation >= AccumulationMode::strict && accumulation <= AccumulationMode::f16 &&
            fpmath >= FpmathMode::strict && fpmath <= FpmathMode::any,
        Errc::invalid_arguments, "a mode in the attributes is none of its enumerators");
  check(options.target.route == Route::fastest || options.target.route == Route::graph,
        Errc::invalid_arguments, "the route is none of its enumerators");
}
}  // namespace

void expect_use(std::span<const Value> values, const char* complaint) {
  std::vector<core::NodeId> nodes;
  for (const Value& value : values)
    if (innermost && value.graph() == innermost->program.graph &&
        (*value.graph())[value.node()].variable)
      nodes.push_back(value.node());
  if (nodes.empty()) return;
  const core::Site& site = core::current_site();
  innermost->expectations.push_back(
      {nodes, {Errc::invalid_graph, core::text("{}: {}", site.name, complaint), site.where}});
}

struct Function::Shared {
  core::Status failure;
  PlanCache plans;
  CaptureHistory captures;

  Compilation compile(const Call& call, const std::vector<Dims>& strides,
                      const FunctionOptions& options) {
    const core::DeviceScope device{options.target.device};
    Recorder recorder{options.target.device};
    Compilation made;
    {
      const core::Recording recording{recorder.program.graph.get()};
      made.result = call.trace(recorder);
    }
    recorder.check_effects();
    made.model_bytes = captures.add(recorder.captures);
    const passes::PlanOptions settings{options.target, options.check_finite, options.precision};
    made.plan = passes::compile_plan(recorder.program, strides, recorder.state, settings);
    if (call.runner && !made.plan.has_realtime_kernels()) {
      made.plan.remake = [program = recorder.program, strides, state = recorder.state,
                          settings](int threads) {
        const core::DeviceScope scope{settings.target.device};
        passes::PlanOptions fewer = settings;
        fewer.target.threads = threads;
        return passes::compile_plan(program, strides, state, fewer);
      };
    }
    return made;
  }

  void run(const Compilation& compilation, const Call& call, std::span<Value* const> given,
           std::vector<Value> arguments, const core::Device& device) {
    const Plan& plan = compilation.plan;
    std::vector<Value> results;
    for (const auto& [dtype, shape] : plan.results)
      results.push_back(Value::allocate(dtype, shape, core::row_major(shape), device));
    Filler filler{results};
    call.deliver(compilation.result.get(), filler);

    // State that anything else can see, another argument included, is copied before it is written.
    for (const StateOutput& state : plan.state) {
      Value& value = arguments[state.argument];
      if (value.is(*given[state.argument])) {
        value = {};
        value =
            given[state.argument]->is_exclusive()
                ? *given[state.argument]
                : core::executor().copy(*given[state.argument], given[state.argument]->strides());
      } else if (!value.is_exclusive()) {
        value = core::executor().copy(value, value.strides());
      }
    }

    std::unique_ptr<core::Buffer> arena = plans.lease(device, plan.arena_size);
    std::vector<std::byte*> bases{arena->bytes()};
    for (const Value& argument : arguments)
      bases.push_back(const_cast<std::byte*>(argument.bytes()));
    for (const Value& result : results) bases.push_back(result.raw_bytes());
    std::vector<double> times(call.profile ? plan.steps.size() : 0);
    if (call.profile) {
      call.profile->clear();
      for (const Step& step : plan.steps)
        call.profile->push_back({core::text("{}{}", step.dtype, step.shape), step.ops(),
                                 step.kernel->name(), step.after});
    }
    run_plan(plan, bases, times);
    for (std::size_t s = 0; s < times.size(); ++s) (*call.profile)[s].milliseconds = times[s];
    for (const StateOutput& state : plan.state) {
      Value& value = arguments[state.argument];
      if (!state.in_place)
        native::copy(value.dtype(), {value.size()}, arena->bytes() + state.offset, {1},
                     value.raw_bytes(), {1});
      value.buffer()->touch();
      *given[state.argument] = std::move(value);
    }
    plans.give_back(std::move(arena));
  }
};

Function::Function(FunctionOptions options, core::Where where, core::FunctionRef<void()> keep)
    : shared_(std::make_shared<Shared>()), options_(std::move(options)), where_(where) {
  shared_->failure = core::attempt({"compile", where}, keep);
}

core::Status Function::call(const Call& call, bool run) const noexcept {
  const auto once = [&] {
    if (shared_->failure) core::raise(*shared_->failure);
    check_options(options_);
    const Leaves leaves{call.arguments};
    std::vector<Value> arguments;
    for (const Value* value : leaves.checked().values) arguments.push_back(*value);
    if (core::Recording::graph_for(arguments)) {
      check(run && !call.profile, Errc::invalid_graph,
            "no plan can be warmed, prepared or profiled while a graph is recorded");
      return call.inline_call();
    }

    core::Target target = options_.target;
    target.threads = core::usable_threads(call.runner ? runner_threads_ : target.threads);
    target.wants_realtime = call.runner != nullptr;
    const core::ThreadScope threads{target.threads};
    // Copies and folded constants are eager ops, which would take their own engine's count.
    const core::ThreadLimit limit{target.threads};
    Digest key = leaves.structure;
    key.add(call.signature, target.threads, target.wants_realtime, core::is_ending());
    std::vector<Dims> strides;
    for (Value& argument : arguments) {
      if (call.runner ? !argument.layout().is_row_major() : !argument.layout().is_dense())
        argument = core::owned_copy(argument);
      strides.push_back(core::dense_like(argument.shape(), argument.strides()));
      key.add(argument.dtype(), argument.shape(), strides.back());
    }
    const auto compilation = shared_->plans.find(key, options_.cache_capacity, [&] {
      FunctionOptions options = options_;
      options.target = target;
      return shared_->compile(call, strides, options);
    });
    if (call.runner)
      *call.runner = make_runner({compilation, &compilation->plan}, arguments, target.device);
    if (run) shared_->run(*compilation, call, leaves.values, std::move(arguments), target.device);
  };
  return core::attempt({"compiled function", where_}, [&] { core::with_fresh_kernels(once); });
}

Function Function::with_threads(int threads) const {
  Function other = *this;
  other.options_.target.threads = other.runner_threads_ = threads;
  return other;
}

std::string Function::explain() const {
  const std::shared_ptr<const Compilation> latest = shared_->plans.latest();
  return latest ? latest->plan.explain() : "no plan yet: call the function, or warm it\n";
}

std::size_t Function::cached_plans() const { return shared_->plans.size(); }
}  // namespace onednnl::runtime
