// What the typed layer needs to read tensors and to run compiled functions.
module;
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>
export module onednnl.runtime;
import onednnl.core;
import onednnl.ops;

export namespace onednnl {
/// One kernel of a plan, and the time that it took.
struct ProfileStep {
  std::string result;  ///< Its dtype and shape.
  std::string ops;     ///< With their source lines.
  std::string kernel;
  std::vector<int> after;  ///< The steps whose results it reads.
  double milliseconds = 0;
};
}  // namespace onednnl

export namespace onednnl::runtime {
using core::Value;
using core::Walk;

// access.cpp. Each throws the error that a value carries.
/// The value with its data at hand. Fails if that depends on the input of a graph.
Value readable(const Value& value);
/// As `readable`, and row-major.
Value contiguous(const Value& value);
/// Copies the elements out in row-major order. Fails unless there are `count` of them.
void copy_out(const Value& value, void* to, Extent count);
/// Makes the value row-major and exclusive, for its elements are about to change.
void make_writable(Value& value);
/// Makes the value writable, and calls `edit` on its elements.
void edit_on_host(Value& value, core::FunctionRef<void(void*)> edit);
/// The dtype, the shape and the elements, or the error. It does not throw an `Error`.
std::string print(const Value& value);

// encodings.cpp
/// Throws the first error that a tensor carries.
void check_tensors(Walk values);
/// Makes every tensor carry the error.
void fail_tensors(Walk values, const Error& error);
/// Replaces the weights that the precision applies to by encoded values.
void encode_weights(Walk model, const ops::PrecisionOptions& options);
/// Replaces encoded values by plain ones, or while a graph is recorded, by ops on their codes.
void decode_weights(Walk model, const core::Where& where);

// key_cache.cpp
/// For a cache whose new tokens never reach its owner.
Error lost_tokens(const core::Where& where);
/// Stores `k` and `v` in a cache, as `ops::update_rows` would, and gives what `attend` makes of its
/// keys and values. On a failure the cache is as it was.
Value attend_to_cache(Value& keys, Value& values, const Value& k, const Value& v,
                      const Value& start, const Value* rows,
                      core::FunctionRef<Value(const Value&, const Value&)> attend);
/// With the first `length` tokens of each row that stays, and else zeros.
Value resized_cache(const Value& whole, Extent rows, Extent capacity, Extent length);
/// In each array, gives the rows `to` some tokens of the rows `from`, all at once.
void copy_cached_rows(std::span<Value* const> arrays, std::span<const s64> from,
                      std::span<const s64> to, Extent begin, Extent end);

// moving.cpp
/// The value itself if it is on the device, and else a copy there. Encoded values stay encoded.
Value moved(const Value& value, const core::DevicePtr& device);
void move_all(Walk values, const core::DevicePtr& device);
/// Where new tensors should go that belong with these: the first of their devices that is not the
/// host, and else that of the thread's scope, which may be null.
core::DevicePtr device_for(Walk values);

// function.cpp
struct FunctionOptions {
  core::Target target = {};
  bool check_finite = false;
  std::size_t cache_capacity = 0;
  ops::PrecisionOptions precision = {};
  bool measures = false;
  /// Null without a timings file. Else it gives the file and the list each other's timings.
  std::function<void(std::vector<core::Timing>&)> sync_timings = {};
  /// The user has named no engine, so a host device gives way to that of the arguments.
  bool follows_arguments = false;
};

void check_attributes(const Attributes& attributes);

/// If a function is being compiled, it fails with this complaint unless its results or its state
/// depend on one of the values.
void expect_use(std::span<const Value> values, const char* complaint);

/// The typed layer's part in recording a function.
class Tracer {
 public:
  virtual ~Tracer() = default;
  /// Turns the tensors in a copy of the arguments into the inputs of a graph.
  virtual void begin(Walk arguments) = 0;
  /// Takes the tensors out of the result, and notes which of the arguments were assigned to.
  virtual void end(Walk arguments, Walk result) = 0;
};

// runner.cpp
/// One plan with an arena of its own, run on the caller's memory. As a walker, it takes the tensors
/// that it is shown for its next buffers.
class Runner : public core::Walker {
 public:
  /// Forgets the buffers of the last run.
  virtual void begin() = 0;
  virtual void bind(core::DType dtype, const void* elements, std::size_t count, bool is_const) = 0;
  virtual void run() = 0;
  virtual bool is_realtime() const = 0;
  virtual std::string explain() const = 0;

  /// Whether the tensors that are being shown may be written.
  bool may_write = false;
  /// The callable, which may own the names in the plan.
  std::shared_ptr<const void> keeps;
  /// The line that compiled the function.
  core::Where where = core::current_site().where;
};

/// One call of a compiled function, with the types taken out.
struct Call {
  /// Tells apart the argument types of a generic callable.
  const void* signature;
  Walk arguments;
  /// Runs the callable between `begin` and `end`, and returns the result without its tensors.
  core::FunctionRef<std::shared_ptr<const void>(Tracer&)> trace;
  /// Copies such a result, and walks the copy past a walker that puts tensors in.
  core::FunctionRef<void(const void* result, core::Walker&)> deliver;
  /// Runs the callable on the arguments themselves, as part of a recording.
  core::FunctionRef<void()> inline_call;
  /// If not null, gets the steps of the run.
  std::vector<ProfileStep>* profile = nullptr;
  /// If not null, gets a runner for such arguments.
  std::unique_ptr<Runner>* runner = nullptr;
};

/// The plans of one callable, by the shapes of its arguments. Copies share them.
class Plans {
 public:
  Plans();
  std::size_t size() const;
  /// The one that was used last, or nothing.
  std::string explain() const;
  bool operator==(const Plans&) const = default;

 private:
  friend class Function;
  struct State;
  std::shared_ptr<State> state_;
};

/// Runs a function whose work depends on its data, and which so has no one plan. It works on the
/// host, and has its parts compiled and run.
class Director {
 public:
  /// Finds or compiles the plan for a part's call, and runs that unless the call only asks for it.
  using Part = core::FunctionRef<void(const Plans&, const Call&)>;

  virtual ~Director() = default;
  /// The results, if it is to `run`. Of the call it needs the `profile` and the `runner`.
  virtual std::vector<Value> direct(std::span<const Value> arguments, const Call& call, bool run,
                                    Part part) const = 0;
  /// Nothing if there is no plan yet.
  virtual std::string explain() const = 0;
  virtual std::size_t cached_plans() const = 0;
};

/// A callable's options and plans. Copies share the plans.
class Function {
 public:
  /// `keep` copies the callable. If that fails, so does every call.
  Function(FunctionOptions options, core::Where where, core::FunctionRef<void()> keep);
  /// Its calls are not traced. `result` is for their `deliver`.
  Function(FunctionOptions options, core::Where where, std::shared_ptr<const Director> director,
           std::shared_ptr<const void> result);

  /// Compiles a plan if there is none for such arguments, and if `run`, runs it.
  core::Status call(const Call& call, bool run) const noexcept;
  Function with_threads(int threads) const;
  std::string explain() const;
  std::size_t cached_plans() const;
  const Attributes& attributes() const { return options_.target.attributes; }

 private:
  struct Shared;
  class Performance;
  std::shared_ptr<Shared> shared_;
  FunctionOptions options_;
  core::Where where_;
  int runner_threads_ = 1;
};

// subgraph.cpp
/// The part of an explicit graph between some inputs and outputs, to be run as a callable.
class Subgraph {
 public:
  /// Fails unless `inputs` are distinct inputs of `graph` on which the outputs alone depend.
  Subgraph(const std::shared_ptr<core::Graph>& graph, Walk inputs, Walk outputs);
  /// Applies its ops to `arguments`, and puts the results in `results`.
  void replay(Walk arguments, Walk results) const;
  /// Gives the tensors the shapes of its inputs, and no data worth reading.
  void exemplify(Walk arguments) const;

  /// Its ends in the graph that it was taken from. Fails as the constructor does.
  static core::Program ends(const std::shared_ptr<core::Graph>& graph, Walk inputs, Walk outputs);

 private:
  std::shared_ptr<const core::Program> program_;
};
}  // namespace onednnl::runtime

// Shared by the files of this module alone.
namespace onednnl::runtime {
// captures.cpp
/// Finds the tensors that a callable reads from outside itself, from its construction to `stop`.
class CaptureWatch {
 public:
  struct Capture {
    const void* holder;  ///< The tensor object that was read.
    core::Value value;
  };

  CaptureWatch();
  ~CaptureWatch();
  std::vector<Capture> stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// What the recordings of one function have read. Any thread may use it.
class CaptureHistory {
 public:
  CaptureHistory();
  ~CaptureHistory();
  /// Fails if a tensor is not what an earlier recording found in its place. Returns the bytes of
  /// all the tensors that have been read.
  Extent add(std::span<const CaptureWatch::Capture> captures);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// recorder.cpp
/// What one run of a callable on recorded tensors has left.
struct Trace {
  core::Program program;
  std::vector<int> state;              ///< The arguments whose new values are the last outputs.
  std::shared_ptr<const void> result;  ///< Without its tensors.
  Extent model_bytes = 0;              ///< Of the tensors that the callable holds or refers to.
};
Trace record(const Call& call, const core::DevicePtr& device, CaptureHistory& captures);

// runner.cpp
/// `plan` points to a `Plan`, whose module this interface does not import.
std::unique_ptr<Runner> make_runner(const std::shared_ptr<const void>& plan,
                                    std::span<const Value> arguments,
                                    const core::DevicePtr& device);
}  // namespace onednnl::runtime
