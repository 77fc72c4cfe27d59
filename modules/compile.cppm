// Compiled functions: a callable is recorded once for each shape of its arguments, and then run as
// a plan.
module;
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>
export module onednnl:compile;
import onednnl.core;
import onednnl.io;
import onednnl.runtime;
import :calibration;
import :call;
import :concepts;
import :engine;
import :error;
import :model;
import :runner;
import :signature;
import :tensor;
import :verdict;

export namespace onednnl {
using onednnl::AccumulationMode;
using onednnl::Attributes;
using onednnl::FpmathMode;
using onednnl::ProfileStep;
using onednnl::Route;

/// The steps of one run of a compiled function, in order, with their times.
struct Profile {
  std::vector<ProfileStep> steps = {};

  /// A line for each step, and each provider's share of the time.
  std::string table() const { return io::profile_table(steps); }
  /// A picture of the plan in Graphviz's DOT language. The slower a step, the darker its box.
  std::string dot() const { return io::profile_dot(steps); }
  /// JSON for Perfetto or chrome://tracing.
  std::string chrome_trace() const { return io::profile_trace(steps); }
};

/// How a function is compiled and where it runs.
struct CompileOptions {
  /// Gives the threads, and the memory for results, arenas and packed weights. By default it is
  /// the current one, or if that is the CPU, any GPU that the arguments are on.
  Engine engine = detail::EngineAccess::unnamed();
  /// Applies to f32 convolutions and matrix products. Only bf16 takes weights that are variables.
  Precision precision = Precision::f32;
  /// For `Precision::static_int8` alone.
  Calibration calibration = {};
  Attributes attributes = {};
  Route route = Route::fastest;
  /// Runs each op by itself, and fails at the first whose result holds a NaN or an infinity.
  bool check_finite = false;
  /// The most plans to keep. The one that has gone unused for longest makes room.
  std::size_t cache_capacity = 256;
  /// Times the kernels that could run each step, where estimates would otherwise choose.
  bool measure_kernels = false;
  /// With `measure_kernels`: a file that keeps the times, so that each step is measured only once.
  std::filesystem::path timings_file = {};
};
}  // namespace onednnl

namespace onednnl::detail {
runtime::FunctionOptions untyped_options(const CompileOptions& options) {
  std::function<void(std::vector<core::Timing>&)> sync;
  if (!options.timings_file.empty()) sync = std::bind_front(io::sync_timings, options.timings_file);
  return {.target = {.device = EngineAccess::device(options.engine),
                     .threads = options.engine.threads(),
                     .attributes = options.attributes,
                     .route = options.route},
          .check_finite = options.check_finite,
          .cache_capacity = options.cache_capacity,
          .precision = {options.precision, Access::value(options.calibration)},
          .measures = options.measure_kernels,
          .sync_timings = std::move(sync),
          .follows_arguments = EngineAccess::is_unnamed(options.engine)};
}

/// An argument as the callable gets it. Only a non-const lvalue can be state.
template <class T>
decltype(auto) argument(T&& given) {
  if constexpr (is_result<std::remove_cvref_t<T>>)
    return carry(given);
  else
    return std::forward<T>(given);
}
template <class T, class Given = decltype(argument(std::declval<T>()))>
using Passed = std::conditional_t<std::is_lvalue_reference_v<Given>, std::remove_reference_t<Given>,
                                  const std::remove_reference_t<Given>>;

/// What a callable gives, out of its `Result`, and with an empty tuple for nothing.
template <class F, class... Args>
auto invoke_unwrapped(const F& callable, Args&... args) {
  const auto invoke = [&] {
    if constexpr (std::is_void_v<std::invoke_result_t<const F&, Args&...>>)
      std::invoke(callable, args...);
    else
      return unwrapped(std::invoke(callable, args...));
  };
  if constexpr (std::is_void_v<decltype(invoke())>)
    return invoke(), std::tuple<>{};
  else
    return invoke();
}

enum class Purpose { run, warm, profile, prepare };

template <Purpose For, class... Args, class F>
auto call_compiled(const runtime::Function& function, const F* callable,
                   std::type_identity_t<Args>&... args) {
  using Out = decltype(invoke_unwrapped(*callable, args...));
  std::optional<Out> out;
  const auto trace = [&](runtime::Tracer& tracer) -> std::shared_ptr<const void> {
    return [&](std::remove_const_t<Args>... copies) {
      tracer.begin(walker_over(copies...));
      const auto result =
          std::make_shared<Out>(invoke_unwrapped(*callable, static_cast<Args&>(copies)...));
      tracer.end(walker_over(copies...), walker_over(*result));
      return result;
    }(args...);
  };
  const auto deliver = [&](const void* result, core::Walker& walker) {
    walk<false>(out.emplace(*static_cast<const Out*>(result)), walker);
  };
  const auto inline_call = [&] {
    runtime::check_tensors(walker_over(out.emplace(invoke_unwrapped(*callable, args...))));
  };
  const auto arguments = walker_over(args...);
  runtime::Call call{&type_tag<Args...>, arguments, trace, deliver, inline_call};
  // What is returned in the place of the callable's result, if anything is.
  std::conditional_t<For == Purpose::profile, Profile,
                     std::conditional_t<For == Purpose::prepare, Runner, std::tuple<>>>
      other;
  if constexpr (For == Purpose::profile) call.profile = &other.steps;
  if constexpr (For == Purpose::prepare) call.runner = &Access::value(other);
  core::Status status = function.call(call, For == Purpose::run || For == Purpose::profile);

  using Given = std::conditional_t<For == Purpose::run, Out, decltype(other)>;
  using Returned = Result<std::conditional_t<std::is_same_v<Given, std::tuple<>>, void, Given>>;
  if (status) return Returned{Failure{std::move(*status)}};
  if constexpr (std::is_same_v<Given, std::tuple<>>)
    return Returned{};
  else if constexpr (For == Purpose::run)
    return Returned{std::move(*out)};
  else
    return Returned{std::move(other)};
}

/// What both forms of `Compiled` have. `Self` holds a callable of type `F`.
template <class Self, class F>
class CompiledBase {
 public:
  CompiledBase(runtime::Function function, std::shared_ptr<const F> callable)
      : function_(std::move(function)), callable_(std::move(callable)) {}
  // Moving copies, so that no function is ever empty.
  CompiledBase(const CompiledBase&) = default;
  CompiledBase& operator=(const CompiledBase&) = default;

  /// The same function and plan cache, run on this many threads.
  Self with_threads(int threads) const { return {function_.with_threads(threads), callable_}; }
  /// The plan that was used last: each provider's share of the time, and each step with its ops
  /// and their source lines, its kernel and why that was chosen.
  std::string explain() const { return function_.explain(); }
  /// How many plans the cache holds.
  std::size_t cached_plans() const { return function_.cached_plans(); }
  /// Those that it was compiled with.
  const Attributes& attributes() const { return function_.attributes(); }

 protected:
  template <class, class>
  friend class CompiledBase;
  template <class Other, class G>
  static Self erasing(const CompiledBase<Other, G>& other) {
    const auto forward = [callable = other.callable_](auto&... args) -> F::result_type {
      if constexpr (std::is_void_v<typename F::result_type>)
        invoke_unwrapped(*callable, args...);
      else
        return invoke_unwrapped(*callable, args...);
    };
    return {other.function_, std::make_shared<const F>(forward)};
  }

  Result<Runner> keeping(Result<Runner> runner) const {
    if (runner) Access::value(*runner)->keeps = callable_;
    return runner;
  }

  runtime::Function function_;
  std::shared_ptr<const F> callable_;
};

/// A parameter of a signature as a call takes it: state by reference, all else as const.
template <class T>
using Parameter = std::conditional_t<std::is_lvalue_reference_v<T>, std::remove_reference_t<T>,
                                     const std::remove_reference_t<T>>;

template <class Model, class Method>
struct BoundMethod {
  Model model;
  Method method;

  template <class... Args>
  auto operator()(Args&... args) const -> std::invoke_result_t<Method, const Model&, Args&...> {
    return std::invoke(method, model, args...);
  }
};
template <class Model, class Method>
struct SignatureOf<BoundMethod<Model, Method>> : SignatureOf<Method> {};
}  // namespace onednnl::detail

export namespace onednnl {
/// The callable can be called as const with these arguments. State must be a non-const lvalue.
template <class F, class... Args>
concept callable_with =
    detail::Rule<detail::shown<detail::ArgumentsKnown<F, detail::Passed<Args>...>>>::holds &&
    std::is_invocable_v<const F&, detail::Passed<Args>&...>;

/// What `compile` returns. Calls are thread-safe, and copies share their plans.
template <class F>
class Compiled : public detail::CompiledBase<Compiled<F>, F> {
 public:
  using detail::CompiledBase<Compiled, F>::CompiledBase;

  /// Arguments are tensors, aggregates of them, or `Result`s of tensors. One that the callable
  /// assigns to is state: it is updated in place, and is as it was if the call fails. The call
  /// fails if one name of an axis has two sizes among them.
  template <class... Args>
    requires callable_with<F, Args...>
  auto operator()(Args&&... args) const {
    return detail::call_compiled<detail::Purpose::run, detail::Passed<Args>...>(
        this->function_, this->callable_.get(), detail::argument(std::forward<Args>(args))...);
  }

  /// Makes a call, and times each step of it. The first call of a plan also packs weights.
  template <class... Args>
    requires callable_with<F, Args...>
  Result<Profile> profile(Args&&... args) const {
    return detail::call_compiled<detail::Purpose::profile, detail::Passed<Args>...>(
        this->function_, this->callable_.get(), detail::argument(std::forward<Args>(args))...);
  }

  /// A runner for arguments like these. It has one thread, unless `with_threads` gave it more.
  template <class... Args>
    requires callable_with<F, Args...>
  Result<Runner> prepare(Args&&... args) const {
    return this->keeping(detail::call_compiled<detail::Purpose::prepare, detail::Passed<Args>...>(
        this->function_, this->callable_.get(), detail::argument(std::forward<Args>(args))...));
  }

  /// Compiles the plan for such arguments, and runs nothing.
  template <class... Args>
    requires callable_with<F, Args...>
  Result<void> warm(Args&&... args) const {
    return detail::call_compiled<detail::Purpose::warm, detail::Passed<Args>...>(
        this->function_, this->callable_.get(), detail::argument(std::forward<Args>(args))...);
  }
};

/// A compiled function known by its signature alone. `Graph::compile` returns one, and any other
/// converts to one, so that it can be a member of a class.
template <class R, class... Args>
class Compiled<R(Args...)>
    : public detail::CompiledBase<Compiled<R(Args...)>,
                                  std::function<R(detail::Parameter<Args>&...)>> {
  using Base = detail::CompiledBase<Compiled, std::function<R(detail::Parameter<Args>&...)>>;

 public:
  using Base::Base;
  template <class F>
    requires(!std::is_function_v<F>) && callable_with<F, Args...>
  Compiled(const Compiled<F>& other) : Base(Base::erasing(other)) {}

  /// As the call of any compiled function.
  template <class... Given>
    requires callable_with<std::function<R(detail::Parameter<Args>&...)>, Given...>
  Result<R> operator()(Given&&... args) const {
    return detail::call_compiled<detail::Purpose::run, detail::Parameter<Args>...>(
        this->function_, this->callable_.get(), detail::argument(std::forward<Given>(args))...);
  }

  /// Makes a call, and times each step of it. The first call of a plan also packs weights.
  Result<Profile> profile(detail::Parameter<Args>&... args) const {
    return detail::call_compiled<detail::Purpose::profile, detail::Parameter<Args>...>(
        this->function_, this->callable_.get(), args...);
  }

  /// A runner for arguments like these. It has one thread, unless `with_threads` gave it more.
  Result<Runner> prepare(detail::Parameter<Args>&... args) const {
    return this->keeping(
        detail::call_compiled<detail::Purpose::prepare, detail::Parameter<Args>...>(
            this->function_, this->callable_.get(), args...));
  }

  /// Compiles the plan for such arguments, and runs nothing.
  Result<void> warm(detail::Parameter<Args>&... args) const {
    return detail::call_compiled<detail::Purpose::warm, detail::Parameter<Args>...>(
        this->function_, this->callable_.get(), args...);
  }
};

/// Keeps a copy of a model, a lambda or a function, whose tensors become constants. Nothing is
/// compiled until the first call or `warm`, which also reports any fault in the options.
template <class F, class Kept = std::decay_t<const F&>>
Compiled<Kept> compile(const F& callable, const CompileOptions& options = {},
                       Where where = Where::current()) {
  static_assert(!detail::drops_cache(detail::SignatureOf<Kept>{}),
                "cache_by_reference: this function would store tokens in a copy of its cache: "
                "add & to that parameter");
  std::shared_ptr<const Kept> copy;
  const auto keep = [&] {
    const core::DetachScope detach;
    copy = std::make_shared<const Kept>(callable);
  };
  return {runtime::Function{detail::untyped_options(options), where, keep}, copy};
}

/// Compiles a const method of a model. Functions of one model share its packed weights.
template <class Model, class Method>
  requires std::is_member_function_pointer_v<Method>
auto compile(const Model& model, Method method, const CompileOptions& options = {},
             Where where = Where::current()) {
  return compile(detail::BoundMethod<Model, Method>{model, method}, options, where);
}
}  // namespace onednnl
