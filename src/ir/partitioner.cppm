// A library that cuts a graph into partitions of its own, which users can hold.
module;
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>
export module onednnl.partitioner;
import onednnl.core;

export namespace onednnl {
/// How oneDNN cuts a graph.
enum class PartitionPolicy {
  fusion,  ///< It fuses all that it can, and that it gets right.
  debug,   ///< Each op is a partition.
};
}  // namespace onednnl

export namespace onednnl::core {
/// An input or the output of a partition, as the library sees it.
struct PortSpec {
  std::size_t id = 0;
  /// Among the task's operands. -1 for the output, and for a constant that the lowering added.
  int operand = -1;
  DType dtype = DType::f32;
  Dims shape = {};
  std::optional<Dims> strides = {};  ///< Nothing if the layout is the library's secret.
  std::size_t layout_id = 0;         ///< The library's name for such a layout.
  Extent bytes = 0;
  /// The elements of a constant that the kernel holds.
  std::shared_ptr<DeviceBuffer> data = {};
};

/// A partition, with the layouts that the library has chosen for it.
struct BuiltPartition {
  std::shared_ptr<const Kernel> kernel;
  /// As a candidate's.
  std::vector<std::optional<Dims>> reads;
  std::vector<PortSpec> inputs;
  PortSpec output;
  /// The library's compiled partition and its engine, which the kernel keeps alive.
  const void *handle = nullptr, *engine = nullptr;
};

class LibraryPartition {
 public:
  virtual ~LibraryPartition() = default;
  /// The library's own object.
  virtual const void* handle() const = 0;
  /// The task is the one that it was made for, now with its constants.
  virtual BuiltPartition compile(const Task& task, const Target& target) const = 0;
  /// The strides that its output is expected to get, from those of the task's operands.
  virtual Dims writes(const Task& task) const = 0;

  std::vector<PortSpec> inputs;  ///< Row-major, in the library's order, and each once.
};

/// A `Provider` may be one too.
class Partitioner {
 public:
  virtual ~Partitioner() = default;
  /// Cuts nodes, each of which has a `partition` by itself, into the ascending sets that the
  /// library would fuse. It knows nothing of their other users, and some sets may be wrong to fuse.
  virtual std::vector<std::vector<NodeId>> fuse(const Graph& graph, std::span<const NodeId> nodes,
                                                const Target& target) const = 0;
  /// Null unless the library runs the task as one partition, and correctly. There is an id for each
  /// operand and then for each node.
  virtual std::shared_ptr<const LibraryPartition> partition(const Task& task,
                                                            std::span<const std::size_t> ids,
                                                            const Target& target) const = 0;
};

/// The code for one of oneDNN's statuses. The CPU defines it, in a later layer.
extern "C++" Errc code_of_status(int status);
}  // namespace onednnl::core
