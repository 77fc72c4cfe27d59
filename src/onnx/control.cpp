// If, Loop and Scan.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
using Operands = std::vector<Operand>;

bool is_true(const Operand& condition) { return integer_in(tensor_in(condition)) != 0; }

const Block& block_of(const Flow& flow, std::size_t index, std::size_t outputs) {
  check(index < flow.node.blocks.size(), Errc::invalid_file, "a subgraph is missing");
  const Block& block = flow.node.blocks[index];
  check(block.outputs.size() == outputs, Errc::invalid_file,
        "its subgraph has {} outputs, and needs {}", block.outputs.size(), outputs);
  return block;
}

void choose_branch(const Flow& flow) {
  Operands results =
      flow.call(block_of(flow, is_true(flow[0]) ? 0 : 1, flow.node.outputs.size()), {});
  for (std::size_t i = 0; i < results.size(); ++i) flow.give(i, std::move(results[i]));
}

/// The values that the trips of a loop give for one output.
class Pile {
 public:
  explicit Pile(const Port& port) : port_(&port) {}

  void add(const Operand& operand) {
    const Value& value = tensor_in(operand);
    if (!shape_) shape_ = value.shape();
    check(value.shape() == *shape_, Errc::invalid_shape,
          "the output \"{}\" was {} on the first trip, and is {} on a later one",
          printable(port_->name), *shape_, value.shape());
    declared_ = operand.declared;
    loose_.push_back(widened(value));
    // A value takes far more memory than a few elements do.
    if (loose_.size() == 256) stacks_.push_back(ops::stack(std::exchange(loose_, {}), 0));
  }

  /// Along a new first axis. Without a trip, only the file tells the dtype and the other axes.
  Operand stacked() {
    if (!loose_.empty()) stacks_.push_back(ops::stack(std::exchange(loose_, {}), 0));
    if (!stacks_.empty()) return {ops::concat(stacks_, 0), declared_};
    Extents shape{0};
    for (const Extent extent : port_->extents.value_or(Dims{}))
      shape.push_back(core::rules::known(extent, 0));
    check(port_->dtype.has_value(), Errc::invalid_file,
          "it makes no trip, and the output \"{}\" has no type", printable(port_->name));
    return as_given(Value::allocate(*port_->dtype, dims_of(shape)));
  }

 private:
  const Port* port_;
  std::optional<Dims> shape_;
  DType declared_ = DType::f32;
  Values loose_, stacks_;
};

std::vector<Pile> piles_from(const Block& body, std::size_t first) {
  return {body.outputs.begin() + static_cast<Extent>(first), body.outputs.end()};
}

/// Whether a condition that is true stays so.
bool keeps_going(const Flow& flow, const Block& body) {
  const Slot next = body.outputs[0].slot;
  return next == body.inputs[1].slot ||
         (flow.frame.run.facts.is_constant[next] && is_true(flow.frame.get(next)));
}

void loop(const Flow& flow) {
  Run& run = flow.frame.run;
  const RunOptions& limits = run.options.settings;
  const Block& body = block_of(flow, 0, flow.node.outputs.size() + 1);
  const std::size_t carried = std::max<std::size_t>(flow.node.inputs.size(), 2) - 2;
  check(carried <= flow.node.outputs.size() && body.inputs.size() == carried + 2,
        Errc::invalid_file,
        "it carries {} values, which does not fit its outputs or its body's inputs", carried);
  const Extent count =
      flow.has(0) ? integer_in(flow.tensor(0)) : std::numeric_limits<Extent>::max();
  const bool is_open = count > limits.max_trips;
  // The trip's number, the condition, and the carried values.
  Operands state{{}, flow.has(1) ? flow[1] : as_given(ops::scalar(DType::boolean, 1))};
  for (std::size_t i = 0; i < carried; ++i) state.push_back(flow[2 + i]);
  bool goes_on = is_true(state[1]);
  const bool only_counts = keeps_going(flow, body);
  if (goes_on && is_open && only_counts)
    fail(Errc::out_of_range, "its condition is always true, and {}",
         flow.has(0) ? text("its {} trips are more than max_trips, {}", count, limits.max_trips)
                     : "it has no trip count, so it never ends");
  // A scalar, unless the body says that it is a vector of one.
  const Dims one = Dims::filled(body.inputs[0].extents.value_or(Dims{}).rank(), 1);
  std::vector<Pile> piles = piles_from(body, carried + 1);
  for (Extent trip = 0; goes_on && trip < count; ++trip) {
    check(!is_open || trip < limits.max_open_trips, Errc::out_of_range,
          "it has not ended after {} trips, which is max_open_trips", trip);
    count_trip(run);
    state[0] = as_given(tensor_of(std::span{&trip, 1}, one));
    Operands results = flow.call(body, state);
    for (std::size_t i = 0; i < piles.size(); ++i) piles[i].add(results[carried + 1 + i]);
    std::move(results.begin(), results.begin() + static_cast<Extent>(carried) + 1,
              state.begin() + 1);
    goes_on = only_counts || is_true(state[1]);
  }
  for (std::size_t i = 0; i < carried; ++i) flow.give(i, state[2 + i]);
  for (std::size_t i = 0; i < piles.size(); ++i) flow.give(carried + i, piles[i].stacked());
}

/// An attribute with a number for each of `count` operands, or else zeros.
Extents for_each(const Flow& flow, const char* name, std::size_t count) {
  Extents numbers = flow.attributes().integers(name);
  if (numbers.empty()) numbers.resize(count);
  check(numbers.size() == count, Errc::invalid_arguments, "{} has {} numbers, and needs {}", name,
        numbers.size(), count);
  return numbers;
}

/// The last states, and then the stacked outputs. The operands after the states are scanned along
/// their first axes.
Operands scanned(const Flow& flow, const Operands& operands, std::size_t states,
                 const Extents& backwards) {
  const Block& body = block_of(flow, 0, flow.node.outputs.size());
  const auto length_of = [](const Operand& x) {
    return tensor_in(x).shape()[checked_axis(0, x.value.rank())];
  };
  const Extent length = length_of(operands[states]);
  for (const Operand& other : std::span{operands}.subspan(states))
    check(length_of(other) == length, Errc::invalid_shape,
          "it scans {} steps of one input, and {} of another", length, length_of(other));
  Operands state = operands;
  std::vector<Pile> piles = piles_from(body, states);
  for (Extent step = 0; step < length; ++step) {
    count_trip(flow.frame.run);
    for (std::size_t i = states; i < operands.size(); ++i)
      state[i].value =
          ops::select(operands[i].value, 0, backwards[i - states] != 0 ? length - 1 - step : step);
    Operands results = flow.call(body, state);
    for (std::size_t i = 0; i < piles.size(); ++i) piles[i].add(results[states + i]);
    std::move(results.begin(), results.begin() + static_cast<Extent>(states), state.begin());
  }
  state.resize(states);
  for (Pile& pile : piles) state.push_back(pile.stacked());
  return state;
}

Value with_axis_moved(const Value& x, int from, int to) {
  return ops::transpose(x, Dims::iota(x.rank()).without(from).inserted(to, from));
}

/// In opset 8 every operand has a batch axis, and each row of the batch may have its own length.
Operands scanned_by_rows(const Flow& flow, const Operands& operands, std::size_t states) {
  const Value& first = tensor_in(operands[states]);
  check(first.rank() >= 2, Errc::invalid_shape, "{} has no batch axis and sequence axis", first);
  const Extent rows = first.shape()[0], steps = first.shape()[1];
  const Extents backwards = for_each(flow, "directions", operands.size() - states);
  const Extents lengths = flow.has(0) ? integers_in(flow.tensor(0)) : Extents{};
  check(!flow.has(0) || std::ssize(lengths) == rows, Errc::invalid_shape,
        "it has {} lengths for {} rows", lengths.size(), rows);
  std::vector<Pile> piles = piles_from(block_of(flow, 0, flow.node.outputs.size()), 0);
  for (Extent row = 0; row < rows; ++row) {
    count_trip(flow.frame.run);
    const Extent length = lengths.empty() ? steps : lengths[row];
    check(length > 0 && length <= steps, Errc::invalid_shape, "the length {} is not from 1 to {}",
          length, steps);
    Operands own = operands;
    for (std::size_t i = 0; i < own.size(); ++i) {
      own[i].value = ops::select(tensor_in(own[i]), 0, row);
      if (i >= states) own[i].value = ops::slice(own[i].value, 0, 0, length);
    }
    own = scanned(flow, own, states, backwards);
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (i >= states) own[i].value = ops::pad(own[i].value, {0}, 0, steps - length, {});
      piles[i].add(own[i]);
    }
  }
  Operands results;
  for (Pile& pile : piles) results.push_back(pile.stacked());
  return results;
}

void scan(const Flow& flow) {
  const bool has_batch = flow.node.version < 9;
  Operands operands;
  for (std::size_t i = has_batch ? 1 : 0; i < flow.node.inputs.size(); ++i)
    operands.push_back(flow[i]);
  const Extent inputs = flow.attributes().integer("num_scan_inputs", 0);
  check(inputs > 0 && inputs <= std::ssize(operands) &&
            operands.size() - inputs <= flow.node.outputs.size(),
        Errc::invalid_arguments, "num_scan_inputs, {}, does not fit its inputs and outputs",
        inputs);
  const std::size_t states = operands.size() - inputs, outputs = flow.node.outputs.size() - states;
  const Extents input_axes = for_each(flow, "scan_input_axes", inputs);
  for (Extent i = 0; i < inputs; ++i) {
    const Value x = tensor_in(operands[states + i]);
    operands[states + i].value = with_axis_moved(x, checked_axis(input_axes[i], x.rank()), 0);
  }
  Operands results =
      has_batch ? scanned_by_rows(flow, operands, states)
                : scanned(flow, operands, states, for_each(flow, "scan_input_directions", inputs));
  const Extents axes = for_each(flow, "scan_output_axes", outputs);
  const Extents prepends = for_each(flow, "scan_output_directions", outputs);
  for (std::size_t i = 0; i < outputs; ++i) {
    Value& y = results[states + i].value;
    y = with_axis_moved(prepends[i] != 0 ? ops::flip(y, {0}) : y, 0,
                        checked_axis(axes[i], y.rank()));
  }
  for (std::size_t i = 0; i < results.size(); ++i) flow.give(i, std::move(results[i]));
}

constexpr Control control_table[] = {
    {"If", choose_branch, Control::Host::never, reads<0>},
    {"Loop", loop, Control::Host::always, reads<0, 1>},
    {"Scan", scan, Control::Host::always},
    {"#Noise", make_noise, Control::Host::always},
};
}  // namespace

void count_trip(Run& run) {
  check(run.trips < run.options.settings.max_trips, Errc::out_of_range,
        "the loops of this call have made {} trips, which is max_trips", run.trips);
  ++run.trips;
}

std::span<const Control> control_importers() { return control_table; }
}  // namespace onednnl::importer
