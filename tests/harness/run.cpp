// Turns arrays into tensors with awkward layouts, runs a program on them, and reads the results.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>

#include "harness/program.hpp"
// Last, because they import.
#include "harness/library.hpp"
//
#include "harness/gpu_device.hpp"
#include "harness/kernels.hpp"
#include "harness/late_device.hpp"

import onednnl.ops;
import onednnl.runtime;
import onednnl.runtime.partitions;
import onednnl.train;

namespace harness {
namespace {
using namespace onednnl;
using core::Dims;
using core::Value;
using reference::Draw;
using reference::Index;
using Values = std::vector<Value>;

// Kernels keep what they pack, so the choice comes before any of them has run.
[[maybe_unused]] const bool kernels_chosen = (choose_kernels(), true);

[[maybe_unused]] const bool engine_chosen =
    is_on_gpu_engine() && (core::thread_context().device = gpu_device());

// AddressSanitizer does not see what oneDNN writes, so without it each block ends in a fence.
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t fence = 0;
#else
constexpr std::size_t fence = 4096;
#endif
std::atomic<bool> fence_broken = false;
std::atomic<std::size_t> largest_allocation = 0;

// Fresh memory reads as NaN, so that a kernel which relies on zeros is found out.
void* allocate_poisoned(std::size_t bytes, std::size_t alignment) {
  if (bytes > largest_allocation) return nullptr;
  auto* block = static_cast<char*>(::operator new(bytes + fence, std::align_val_t{alignment}));
  // NOLINTNEXTLINE(bugprone-suspicious-memset-usage): there is no fence under a sanitizer.
  std::memset(block + bytes, 'f', fence);
  return std::memset(block, 0xff, std::min<std::size_t>(bytes, 1 << 20));
}

void free_checked(void* block, std::size_t bytes, std::size_t alignment) {
  static constexpr auto intact = [] {
    std::array<char, fence + 1> bytes{};
    bytes.fill('f');
    return bytes;
  }();
  if (std::memcmp(static_cast<char*>(block) + bytes, intact.data(), fence) != 0)
    fence_broken = true;
  ::operator delete(block, std::align_val_t{alignment});
}

const core::DevicePtr& device_with(int threads) {
  if (chosen_device() == "late") return late_device(threads);
  if (is_on_gpu_engine()) return gpu_device();
  const auto make = [](int count) {
    return core::make_device(
        {.threads = count, .allocate = allocate_poisoned, .free = free_checked});
  };
  static const std::array devices{make(1), make(2), make(3)};
  return devices.at(threads - 1);
}

bool repeats_along(const Array& array, int axis) {
  const Extent inner = reference::size_of(reference::part(array.shape, axis + 1, array.rank()));
  for (Extent i = 0; i < std::ssize(array.values); ++i) {
    if (i / inner % array.shape[axis] == 0) continue;
    const reference::Real here = array.values[i].value, before = array.values[i - inner].value;
    if (here != before || std::signbit(here) != std::signbit(before)) return false;
  }
  return true;
}

/// Row-major, channels last, or any order with gaps; axes along which it repeats may have stride 0.
core::Layout draw_layout(Draw& draw, const Array& array) {
  core::Layout layout;
  for (const Extent extent : array.shape) layout.shape.push_back(extent);
  const int rank = layout.shape.rank();
  layout.strides = Dims::filled(rank, 0);
  if (array.values.size() == 1 && layout.shape.product() > 1) return layout;
  if (draw.chance(0.3)) layout.offset = draw.between(1, 5);
  if (draw.chance(0.5)) {
    layout.strides = rank > 2 && draw.chance(0.3) ? core::channels_last(layout.shape)
                                                  : core::row_major(layout.shape);
    return layout;
  }
  const bool gaps = rank <= 5 && draw.chance(0.5), in_order = draw.chance(0.4);
  const Index order = draw.order(rank);
  Extent step = gaps ? draw.between(1, 2) : 1;
  for (int i = rank - 1; i >= 0; --i) {
    const int axis = in_order ? i : static_cast<int>(order[i]);
    if (array.shape[axis] > 2 && repeats_along(array, axis)) continue;
    layout.strides[axis] = step;
    step = step * std::max<Extent>(layout.shape[axis], 1) + (gaps ? draw.between(0, 2) : 0);
  }
  return layout;
}

Value tensor_of(Draw& draw, const Array& array) {
  const auto dtype = static_cast<core::DType>(array.type);
  const core::Layout layout = draw_layout(draw, array);
  const Value memory =
      Value::allocate(dtype, {layout.offset + core::footprint(layout.shape, layout.strides)});
  const auto fill = [&]<class T>(T* elements) {
    for (Extent i = 0; i < std::ssize(array.values); ++i) {
      Extent at = layout.offset;
      for (Extent axis = array.rank() - 1, left = i; left > 0; left /= array.shape[axis--])
        at += left % array.shape[axis] * layout.strides[axis];
      using Through = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
      elements[at] = T(static_cast<Through>(array.values[i].value));
    }
  };
  core::to_device(memory, [&](std::byte* first) {
    core::with_type(dtype, [&]<class T>(T) { fill(reinterpret_cast<T*>(first)); });
  });
  return {dtype, layout, memory.buffer()};
}

Array array_of(const Value& value) {
  const Value data = runtime::contiguous(value);
  Array array{static_cast<reference::Type>(data.dtype()),
              {data.shape().begin(), data.shape().end()}};
  array.values.resize(data.size());
  core::with_type(data.dtype(), [&]<class T>(T) {
    const auto held = core::to_host<T>(data);
    const T* elements = held.get();
    for (reference::Number& number : array.values)
      number.value = static_cast<reference::Real>(*elements++);
  });
  return array;
}

Values run_steps(const Program& program, const Values& given) {
  static std::set<std::string> names;  // A cached kernel may outlive the program.
  Values values(program.values.size()), outputs;
  for (std::size_t i = 0; i < given.size(); ++i) values[program.given[i]] = given[i];
  for (const auto& [call, result] : program.steps) {
    const core::SiteScope site{{names.insert(call.op).first->c_str()}};
    Values tensors;
    for (const Array& input : call.inputs)
      tensors.push_back(input.id < 0 ? Value{} : values[input.id]);
    values[result] = call_library(call, tensors);
  }
  for (const int id : program.outputs) outputs.push_back(values[id]);
  return outputs;
}

Values apply_decomposed(const Program& program, const Values& given) {
  const auto graph = std::make_shared<core::Graph>(core::current_device());
  Values constants, values;
  for (const Value& value : given) constants.push_back(graph->adopt(value));
  Values outputs = run_steps(program, constants);
  for (core::NodeId id = 0; id < graph->size(); ++id) {
    const core::Node& node = (*graph)[id];
    Values inputs;
    for (const core::NodeId input : node.inputs) inputs.push_back(values[input]);
    const bool has_parts = node.op.is<ops::BatchNorm>() || node.op->has_gradient_by_parts;
    if (node.is_extra_output()) continue;
    const core::Outputs results = node.is_constant() ? core::Outputs{node.constant}
                                  : has_parts && node.shape.product() > 0
                                      ? ops::decompose(node, inputs)
                                      : ops::emit(node, inputs);
    values.push_back(results.first);
    values.insert(values.end(), results.rest.begin(), results.rest.end());
  }
  for (Value& output : outputs)
    if (output.graph()) output = values[output.node()];
  return outputs;
}

auto walk_over(Values& values) {
  return [&values](core::Walker& walker) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!walker.enter({}, i, {&values[i]})) continue;
      walker.tensor(values[i], {values[i].ok() ? values[i].dtype() : core::DType::f32},
                    {&values[i]});
      walker.leave();
    }
  };
}

Values run_derivative(const Program& program, Values given, std::size_t order) {
  if (order == 0) return run_steps(program, given);
  train::Tape tape{walk_over(given), [](core::Walker&) {}};
  const Values results = run_derivative(program, given, order - 1);
  Values loss{ops::scalar(core::DType::f32, 0)};
  Draw draw{order};
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!core::is_floating(results[i].dtype())) continue;
    Array weight = program.weights[order - 1][i];
    weight.type = static_cast<reference::Type>(results[i].dtype());
    const Value terms = ops::multiply(results[i], tensor_of(draw, weight));
    loss[0] = ops::add(
        loss[0], ops::cast(ops::reduce(ops::Reducer::sum, terms, {}, false), core::DType::f32));
  }
  tape.finish(walk_over(loss));
  return given;
}

/// What the typed layer does for a compiled function, with a list of values for its arguments.
Values call_compiled(const runtime::Function& function, const Program& program, const Values& given,
                     std::size_t variables) {
  Values arguments(given.begin(), given.begin() + static_cast<std::ptrdiff_t>(variables)), results;
  const auto trace = [&](runtime::Tracer& tracer) -> std::shared_ptr<const void> {
    Values inputs = arguments, all = given;
    tracer.begin(walk_over(inputs));
    std::copy(inputs.begin(), inputs.end(), all.begin());
    results = run_derivative(program, all, program.weights.size());
    tracer.end(walk_over(inputs), walk_over(results));
    return {};
  };
  const auto deliver = [&](const void*, core::Walker& walker) {
    results.resize(program.weights.empty() ? program.outputs.size() : given.size());
    walk_over(results)(walker);
  };
  const auto nested = [] { core::raise(Errc::unknown, "the harness is not recording"); };
  if (const core::Status status =
          function.call({&program, walk_over(arguments), trace, deliver, nested}, true))
    core::raise(*status);
  return results;
}

/// What a user does with an explicit graph: compiles each supported partition, and runs them all.
Values call_partitions(const Program& program, const Way& way, const Values& given,
                       std::string& plan) {
  const auto graph = std::make_shared<core::Graph>(core::current_device());
  Values inputs, all;
  runtime::Bindings bindings;
  for (const Value& value : given) {
    if (way.constants && !all.empty()) {
      all.push_back(graph->adopt(value));
      continue;
    }
    all.push_back(inputs.emplace_back(graph->input(value.dtype(), value.shape())));
    bindings.set(runtime::port_of(graph, inputs.back()), value);
  }
  Values outputs = run_steps(program, all);
  for (Value& output : outputs) output = graph->adopt(output);
  Values taken;
  for (const Value& output : outputs)
    if (!(*graph)[output.node()].is_input() &&
        std::ranges::find(taken, output.node(), &Value::node) == taken.end())
      taken.push_back(output);
  for (const auto& partition :
       runtime::partitions(graph, walk_over(inputs), walk_over(taken),
                           way.fuses ? PartitionPolicy::fusion : PartitionPolicy::debug, {})) {
    for (const PartitionOp& op : partition->ops) plan += op.name + " ";
    plan += partition->handle ? "\n" : "unsupported\n";
    if (partition->handle)
      partition->compile()->run(bindings);
    else
      partition->run_eagerly(bindings);
  }
  for (Value& output : outputs) output = bindings.get(runtime::port_of(graph, output));
  return outputs;
}

ops::PrecisionOptions precision_of(const Program& program, const Values& given) {
  const auto precision = static_cast<Precision>(program.precision);
  if (precision != Precision::static_int8) return {precision};
  const auto ranges = std::make_shared<ops::Ranges>();
  const ops::Observer observer{*ranges};
  run_steps(program, given);
  return {precision, ranges};
}
}  // namespace

Outcome run(const Program& program, const Way& way, const Settings& settings) {
  largest_allocation = settings.largest_allocation;
  const core::DevicePtr device = settings.device
                                     ? std::static_pointer_cast<const core::Device>(settings.device)
                                     : device_with(settings.threads);
  const core::DeviceScope scope{device};
  Draw draw{settings.layout_seed};
  Values given;
  // Outside `attempt`, so that a fault of the harness cannot pass for an error of the library.
  for (const int id : program.given) given.push_back(tensor_of(draw, program.values[id]));

  Outcome outcome;
  const auto read = [&](const Values& results) {
    for (const Value& result : results) outcome.outputs.push_back(array_of(result));
  };
  const core::Status status = core::attempt({"harness"}, [&] {
    if (way.decomposed) return read(apply_decomposed(program, given));
    if (way.partitions) return read(call_partitions(program, way, given, outcome.plan));
    if (!way.compiled) return read(run_derivative(program, given, program.weights.size()));
    // Most tests are too small for these kernels to be chosen on merit.
    const char* favourite = way.graph_route ? "oneDNN tuned" : "native Winograd";
    if (settings.favourite || settings.layout_seed % 3 == 2) favourite = settings.favourite;
    const core::Target target{.device = device,
                              .threads = settings.threads,
                              .route = way.graph_route ? Route::graph : Route::fastest,
                              .guard_fusions = settings.guard_fusions,
                              .favourite = favourite};
    const runtime::Function function{
        {.target = target, .cache_capacity = 1, .precision = precision_of(program, given)}, {}, [] {
        }};
    for (int turn = 0; turn < settings.runs; ++turn)
      read(call_compiled(function, program, given, way.constants ? 1 : given.size()));
    if (is_on_gpu_engine())
      core::check(function.explain().find("[host") == std::string::npos, Errc::unknown,
                  "an op was sent to the host");
    if (settings.explain) outcome.plan = function.explain();
  });
  if (status) outcome = {make_error_code(status->code).message(), status->text(), {}, outcome.plan};
  if (fence_broken.exchange(false))
    outcome = {"overrun", "a kernel wrote past the end of a buffer"};
  return outcome;
}
}  // namespace harness
