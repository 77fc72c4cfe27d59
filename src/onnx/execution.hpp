// What runs a model: its values, its control flow and its segments. Include it after the module
// declaration. docs/architecture.md has the design.
#pragma once

namespace onednnl::importer {
/// Calls `visit` on each value that a node or its blocks read from outside it.
template <class Visit>
void for_each_operand(const Node& node, const Visit& visit) {
  for (const Slot input : node.inputs)
    if (input != absent) visit(input);
  for (const Slot capture : node.captures) visit(capture);
}

// order.cpp
void make_distinct(std::vector<Slot>& slots);

// facts.cpp
bool any_marked(const std::vector<Slot>& slots, const std::vector<bool>& marks);
bool reads_data(const Node& node, std::size_t operand);
bool reads_only_the_type(const Node& node, std::size_t operand);

/// What is known of each value before any input is.
struct Facts {
  Facts(const Model& model, std::span<const Port> inputs);

  /// Whether a node has to run by itself, between segments: it reads what no plan may depend on.
  bool is_on_host(const Node& node) const;

  std::vector<bool> is_constant;
  /// For a constant that is computed, its node. That belongs to no segment, and is applied wherever
  /// the constant is needed.
  std::vector<const Node*> makers;
  /// Of a constant: those of the file's constants that it is made from.
  std::vector<Extent> bytes;
  /// It depends on more of an input than its shape.
  std::vector<bool> from_data;
  /// It is not from data, and a shape follows from it. So it is computed while a plan is made.
  std::vector<bool> decides_shapes;
  /// The host or a loop has made it. If it is a sequence, each call may give it another length.
  std::vector<bool> from_host;
};

// apply.cpp
/// A value of the model. As in ONNX Runtime, one of f16 or bf16 is rounded only by a cast or as an
/// output, so it may be held as f32.
struct Operand {
  Value value = {};  ///< Empty for a sequence, and for an optional that holds nothing.
  DType declared = DType::f32;
  /// A sequence is the first `count` of these, so that it can grow in place.
  std::shared_ptr<Values> items = {};
  Extent count = 0;

  std::span<const Value> sequence() const {
    return {items->data(), static_cast<std::size_t>(count)};
  }
};
Operand as_given(const Value& value);
/// As f32, if it is of f16 or bf16.
Value widened(const Value& x);
/// Whether its data is at hand, and so small that work on it is not worth a step of a plan.
bool is_tiny(const Value& x);

/// What all the work of one call shares.
struct Run {
  const Model& model;
  const Facts& facts;
  const ProgramOptions& options;
  Extent number = -1;  ///< Of the call, among those of the model. Negative if nothing is to run.
  Extent trips = 0, draws = 0;
};

/// The values that a call or a recording has so far.
class Frame {
 public:
  explicit Frame(Run& owner) : run(owner) {}

  /// A constant is computed when it is first asked for.
  Operand get(Slot slot);
  void set(Slot slot, Operand operand);
  void drop(Slot slot) { operands_.erase(slot); }

  /// Computes the outputs of a block, whose inputs are set.
  using BlockRunner = core::FunctionRef<void(const Block&)>;
  void apply(const Node& node, BlockRunner run_block);
  /// With its blocks node by node.
  void apply(const Node& node);

  Run& run;

 private:
  void apply_to_tensors(const Node& node);
  void make_constant(Slot slot);

  std::unordered_map<Slot, Operand> operands_;
};

/// What a `Control` sees: any kind of value, and the node's blocks.
struct Flow {
  const Node& node;
  Frame& frame;
  Frame::BlockRunner run_block;

  bool has(std::size_t input) const {
    return input < node.inputs.size() && node.inputs[input] != absent;
  }
  Operand operator[](std::size_t input) const;
  Value tensor(std::size_t input) const;
  Use attributes() const { return {node, {}, {}}; }
  /// Runs a block on these inputs, and gives its outputs.
  std::vector<Operand> call(const Block& block, std::vector<Operand> inputs) const;
  void give(std::size_t output, Operand operand) const;
};
/// Fails if the operand is no tensor.
const Value& tensor_in(const Operand& operand);

/// An op on more than tensors.
struct Control : Importer {
  enum class Host { never, always, with_sequences };
  constexpr Control(std::string_view name, void (*work)(const Flow&), Host when, unsigned read = 0)
      : Importer(name, static_cast<Value (*)(In)>(nullptr), read), run(work), host(when) {}

  /// Null for another importer.
  static const Control* of(const Node& node) {
    const Importer* own = node.importer;
    return own && !own->one && !own->several ? static_cast<const Control*>(own) : nullptr;
  }

  void (*run)(const Flow&);
  /// When it runs on the host, though it reads no data. `with_sequences` is for a first operand
  /// from there.
  Host host;
};
std::span<const Control> control_importers();
std::span<const Control> sequence_importers();
/// Gives a random op the state of its generator, as a last operand.
void make_noise(const Flow& flow);

// control.cpp
/// Counts one more trip of the call's loops.
void count_trip(Run& run);

// schedule.cpp
struct Segment;
class ChangeWatch;
class Bookkeeping;

/// A segment, or else a node that the host runs.
struct Stage {
  std::shared_ptr<Segment> segment = {};
  const Node* node = nullptr;
  std::vector<Slot> dead = {};  ///< What no later stage needs.
};
using Schedule = std::vector<Stage>;

/// Nodes that run as one plan for each shape of their inputs.
struct Segment {
  /// Whether an input's elements are known to a plan, and so part of its key. None from data is.
  enum class Known { never, if_tiny, always };

  std::vector<const Node*> nodes;
  std::vector<Slot> inputs, outputs;
  std::vector<Known> known;  ///< For each input.
  runtime::Plans plans;
  /// It is all of the model, and takes and gives exactly the model's inputs and outputs.
  bool is_whole = false;
  /// Null for one that is itself a part.
  std::shared_ptr<ChangeWatch> watch;
  /// Null unless the segment is such.
  std::shared_ptr<Bookkeeping> bookkeeping;

  /// What runs in its place, if the watch has cut it.
  const Schedule* parts() const;
};

/// Cuts a block into segments, at the nodes that the host has to run.
Schedule cut_at_host(const Run& run, const Block& block);

/// What has differed between the recordings of a segment.
struct Changes {
  std::vector<bool> nodes;     ///< Those whose shapes have.
  std::vector<Slot> contents;  ///< Sorted: the tiny values whose elements have.
};
/// Cuts a segment into parts that change, and parts that do not. Equal parts share their plans.
Schedule cut_at_changes(const Run& run, const Segment& segment, const Changes& changes);

// changes.cpp
/// Finds out that only a light part of a segment changes from call to call, as attention does in a
/// decoder whose past grows. Any thread may use it.
class ChangeWatch {
 public:
  ChangeWatch();
  ~ChangeWatch();
  /// After the segment has been recorded in the frame.
  void note(const Segment& segment, Frame& frame);
  /// What should run in the place of the segment, or null.
  const Schedule* parts() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};
/// Equal for segments that compute the same from their inputs, with the same constants.
class Likeness {
 public:
  explicit Likeness(const Run& run) : run_(run) {}
  core::Digest operator()(const Segment& segment);

 private:
  core::Digest of_constant(Slot slot);
  void add(core::Digest& digest, const Node& node, std::map<Slot, Extent>& numbers);
  void add(core::Digest& digest, Slot slot, std::map<Slot, Extent>& numbers);

  const Run& run_;
  std::map<Slot, core::Digest> constants_;
  int depth_ = 0;
};

// bookkeeping.cpp
/// A segment of exact ops without weights, on what the host has made, such as the sorting of a
/// detector's boxes. Its shapes may never come again, and then a plan costs more than it saves. Any
/// thread may use it.
class Bookkeeping {
 public:
  static bool describes(const Run& run, const Segment& segment);
  explicit Bookkeeping(Schedule nodes);
  ~Bookkeeping();

  /// What should run in the place of the segment for these inputs, or null.
  const Schedule* instead_of(const Segment& segment, Frame& frame);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// segment.cpp
/// Adds a value's dtype, shape and elements.
void add_contents(core::Digest& digest, const Value& value);
/// Runs the plan of a segment on the frame. The last two are as in a `runtime::Call`.
void run_segment(const Segment& segment, Frame& frame, runtime::Director::Part part,
                 std::vector<ProfileStep>* profile, std::unique_ptr<runtime::Runner>* runner);

// program.cpp
/// The model's outputs in their declared types, checked.
Values outputs_in(Frame& frame);
}  // namespace onednnl::importer
