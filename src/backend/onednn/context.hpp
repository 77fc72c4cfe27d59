// oneDNN's engine and streams, and ownership of what its constant cache holds. This is a header
// because oneDNN's types may appear in no module interface.
#pragma once
#include <cstddef>
#include <functional>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_graph.hpp>

namespace onednnl::onednn {
/// The one CPU engine: a partition runs only on the engine object that it was compiled for.
const dnnl::engine& engine();
/// This thread's stream.
dnnl::stream& stream();

/// Destroys a compiled partition. oneDNN crashes if that happens while a thread that has run it
/// is ending, so this waits for such threads.
void retire(dnnl::graph::compiled_partition& compiled);

/// Memory, and what keeps it.
struct Block {
  void* address = nullptr;
  std::shared_ptr<void> keeper;
};

/// Owns the weights that oneDNN packs for one partition.
///
/// oneDNN keeps packed weights in a process-wide cache from which no entry can be removed. But the
/// cache gets its memory through our allocator, and an entry is found only through its partition.
/// So the memory is freed with this object, which outlives the partition, and the empty entries are
/// flushed once there are many. After a flush, living partitions pack their weights again.
class PackedWeights {
 public:
  PackedWeights() = default;
  ~PackedWeights();
  PackedWeights(const PackedWeights&) = delete;
  PackedWeights& operator=(const PackedWeights&) = delete;

  /// Runs `execute`. If oneDNN is about to pack, `allocate` is asked for the memory first, and may
  /// use the moment to produce the weights. What it throws is thrown from here afterwards.
  void run(const std::function<void()>& execute,
           const std::function<Block(std::size_t)>& allocate) const;
};
}  // namespace onednnl::onednn
