// Calls of the reference's ops, strung together and run through the library in each of its ways.
#pragma once
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reference/op.hpp"
#include "reference/precision.hpp"

namespace harness {
using reference::Array;
using reference::Call;

struct Program {
  struct Step {
    Call call;
    int result;
  };
  std::vector<Array> values = {};  ///< By id: the given tensors, and the reference's results.
  std::vector<int> given = {};
  std::vector<Step> steps = {};
  std::vector<int> outputs = {};
  /// For each order of derivative, a weight for each result of the order before. The results are
  /// then the gradients of that weighted sum, one for each given tensor.
  std::vector<std::vector<Array>> weights = {};
  std::vector<Array> gradients = {};  ///< What `fault` then expects, for each given tensor.
  /// What it is compiled at. Static int8 is calibrated on the given tensors.
  reference::Precision precision = reference::Precision::f32;

  /// Inputs without an id become given tensors. Returns the id of the result.
  int add(Call call, Array result);
  /// A program of one call.
  static Program of(const Call& call, const Array& result);
  /// Some of the steps, with the reference's values for what comes before them.
  Program excerpt(std::size_t first, std::size_t count) const;
  std::string text() const;
};

struct Way {
  const char* name;
  bool compiled = true;
  bool graph_route = false;
  bool constants = false;   ///< Whether all given tensors but the first are constants.
  bool decomposed = false;  ///< Whether the ops that can be are run as their parts.
  bool partitions = false;  ///< Whether it runs as the partitions of an explicit graph.
  bool fuses = true;        ///< Else those have the debug policy.
};

inline constexpr Way ways[] = {{"eager", false},
                               {"fastest route, weights as inputs"},
                               {"fastest route, weights as constants", true, false, true},
                               {"graph route, weights as inputs", true, true},
                               {"graph route, weights as constants", true, true, true}};

/// What ONEDNNL_DEVICE says: nothing, `late`, `opencl` or `cuda`.
std::string_view chosen_device();
/// With one of the last two, that engine is also the current one of the main thread.
bool is_on_gpu_engine();
/// Those of `ways` that the chosen device has.
std::span<const Way> usable_ways();

/// The library decomposes an op only where no back end runs it, which few calls reach.
inline constexpr Way decomposed{.name = "decomposed", .compiled = false, .decomposed = true};

/// They serve no lower precision, and no device but the CPU.
inline constexpr Way partition_ways[] = {
    {.name = "partitions, weights as inputs", .partitions = true},
    {.name = "partitions, weights as constants", .constants = true, .partitions = true},
    {.name = "partitions of one op each", .partitions = true, .fuses = false}};
/// Whether the program has an op that partitions round more than the reference allows, as
/// docs/partitions.md lists them.
bool is_coarse_in_partitions(const Program& program);

struct Settings {
  /// Chooses the strides and offsets of the given tensors. For two seeds in three, Winograd's
  /// convolution and oneDNN's tuned primitives also run wherever they can.
  std::uint64_t layout_seed = 0;
  int threads = 1;  ///< From 1 to 3.
  bool guard_fusions = true;
  bool explain = false;  ///< Whether the outcome has the plan, which takes time to describe.
  /// Of a compiled program. The second tests what the first leaves behind.
  int runs = 2;
  std::size_t largest_allocation = std::size_t{1} << 24;  ///< In bytes. The engine refuses more.
  std::shared_ptr<const void> device = {};  ///< A `core::Device` in the place of the harness's.
  const char* favourite = nullptr;  ///< Candidates of this name always win, whatever the seed.
};

struct Outcome {
  std::string code = {};  ///< The text of the `Errc`, if it failed.
  std::string error = {};
  std::vector<Array> outputs = {};
  std::string plan = {};  ///< For partitions, a line for each, which says if it is "unsupported".
};

/// A given array with one value and a larger shape is broadcast. The outputs of all runs are
/// listed. It runs on the chosen device.
Outcome run(const Program& program, const Way& way, const Settings& settings);
/// Nothing if the outputs are the reference's, and else what is wrong, with the plan.
std::string fault(const Program& program, const Way& way, const Settings& settings);
}  // namespace harness
