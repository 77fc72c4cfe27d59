// oneDNN's engines, and the conditions under which they may be called. This is a header because
// oneDNN's types may appear in no module interface.
//
// oneDNN's process-wide settings belong to the host program: none is changed, and none is relied
// on.
#pragma once
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/parallel.hpp"
#include "base/process.hpp"

namespace onednnl::onednn {
/// An engine: a partition runs only on the engine object that it was compiled for.
struct Context {
  dnnl::engine engine;
  std::function<dnnl::stream()> make_stream;
  std::uint64_t serial = 0;  ///< No other has it. That of the CPU's is 0.
};
/// Null stands for the CPU's, which is made when it is first needed.
using ContextPtr = std::shared_ptr<const Context>;

/// That of this thread's innermost `Session`.
const ContextPtr& current_context();
/// The same context's.
const dnnl::engine& engine();
dnnl::stream new_stream();

/// Every kernel is made and run while one of these lives. It throws `core::StaleKernel` if oneDNN
/// has ended, or if OpenMP will not give so many threads.
class Session {
 public:
  /// `exit_watches` is a count that the kernels of one op share.
  Session(std::atomic<int>& exit_watches, int threads, const ContextPtr& context);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

 private:
  core::CriticalSection section_;
  std::optional<core::WholeTeam> team_;
  std::atomic<int>& exit_watches_;
  const ContextPtr* outer_ = nullptr;
};

/// Runs `work`, which may destroy compiled partitions. oneDNN crashes if that happens while a
/// thread that has run one is ending, so this waits for such threads.
void destroying_partitions(const std::function<void()>& work);
/// Runs `work`, which executes a compiled partition.
void executing_partition(const std::function<void()>& work);
}  // namespace onednnl::onednn
