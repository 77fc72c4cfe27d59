// What the typed layer needs to hold oneDNN's partitions, and to run them. Faults are thrown.
module;
#include <cstddef>
#include <memory>
#include <source_location>
#include <span>
#include <string>
#include <vector>
export module onednnl.runtime.partitions;
export import onednnl.partitioner;
import onednnl.core;

export namespace onednnl {
/// One op of a partition.
struct PartitionOp {
  std::string name;            ///< Of the op that was called.
  std::source_location where;  ///< The line that called it.
  std::string primitive;       ///< Which part of that op it is, such as the `matmul` of a `linear`.
};
}  // namespace onednnl

export namespace onednnl::runtime {
/// A value that goes into a partition, or comes out of one.
struct Port : core::PortSpec {
  /// The graph and the node say which value it is. An input or an output of the user's graph goes
  /// by its node there.
  std::shared_ptr<const core::Graph> graph = {};
  core::NodeId node = -1;
  bool is_constant = false;
};

// bindings.cpp
/// That of a recorded value of the graph, row-major.
Port port_of(const std::shared_ptr<core::Graph>& graph, const core::Value& value);
/// The same, but it fails for what is neither an input nor among the outputs. Nothing would ever
/// write such a port.
Port end_port(const std::shared_ptr<core::Graph>& graph, const core::Value& value,
              std::span<const core::NodeId> outputs);
/// Fails unless the port has this dtype and this rank.
void check_port(const Port& port, core::DType dtype, int rank);
/// The elements of a constant port of a compiled partition, in its layout.
core::HostBytes constant_bytes(const Port& port);

/// The values of some ports.
class Bindings {
 public:
  Bindings();
  ~Bindings();
  Bindings(const Bindings& other);
  Bindings& operator=(const Bindings& other);

  /// Fails unless the value has the port's dtype and shape. A run that computes the port replaces
  /// it.
  void set(const Port& port, const core::Value& value);
  /// The caller's memory, which has the port's layout. A run that computes the port writes there.
  void borrow(const Port& port, const void* elements, std::size_t count, bool is_writable);
  /// Fails if the port has no value.
  const core::Value& get(const Port& port) const;
  /// The memory into which a run has to write a port, or null if it may choose.
  const core::Value* destination(const Port& port) const;
  /// Takes what a run has computed for a port.
  void deliver(const Port& port, const core::Value& value);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// partitions.cpp
class CompiledPartition {
 public:
  virtual ~CompiledPartition() = default;
  virtual void run(Bindings& bindings) const = 0;

  std::vector<Port> inputs;
  Port output;
  std::vector<int> in_place;  ///< The inputs whose memory may serve as the output's.
  const void *handle = nullptr, *engine = nullptr;
};

class Partition {
 public:
  virtual ~Partition() = default;
  virtual std::shared_ptr<const CompiledPartition> compile() const = 0;
  virtual void run_eagerly(Bindings& bindings) const = 0;

  std::vector<PartitionOp> ops;
  std::vector<Port> inputs, outputs;
  const void* handle = nullptr;  ///< Null if oneDNN does not support it.
};

/// The partitions of a part of an explicit graph, in an order in which they can run.
std::vector<std::shared_ptr<const Partition>> partitions(const std::shared_ptr<core::Graph>& graph,
                                                         core::Walk inputs, core::Walk outputs,
                                                         PartitionPolicy policy,
                                                         const Attributes& attributes);
/// Runs a compiled partition on values for those of its inputs that are not constant.
core::Value run_on(const CompiledPartition& partition, std::span<const core::Value> inputs);
}  // namespace onednnl::runtime
