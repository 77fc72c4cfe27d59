// The ops on sequences and optionals.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
Operand sequence_of(Values items, DType declared) {
  const Extent count = std::ssize(items);
  return {{}, declared, std::make_shared<Values>(std::move(items)), count};
}

Operand sequence_in(const Flow& flow) {
  Operand operand = flow[0];
  check(operand.items != nullptr, Errc::invalid_data_type, "its first input is no sequence");
  return operand;
}

/// From the start, and at most `last`.
Extent position_in(const Flow& flow, std::size_t input, Extent count, Extent last) {
  const Extent given = flow.has(input) ? integer_in(flow.tensor(input)) : last;
  const Extent position = given < 0 ? given + count : given;
  check(position >= 0 && position <= last, Errc::out_of_range,
        "the position {} is outside a sequence of {}", given, count);
  return position;
}

/// It takes constant time at the end, where no other sequence sees the new item.
Operand with_item(Operand sequence, Extent position, const Operand& item) {
  check(item.declared == sequence.declared || sequence.count == 0, Errc::invalid_data_type,
        "a sequence of {} cannot take {}", sequence.declared, item.declared);
  if (position != std::ssize(*sequence.items))
    sequence = sequence_of({sequence.sequence().begin(), sequence.sequence().end()}, item.declared);
  sequence.items->insert(sequence.items->begin() + position, widened(tensor_in(item)));
  sequence.declared = item.declared;
  ++sequence.count;
  return sequence;
}

void construct_sequence(const Flow& flow) {
  Operand sequence = sequence_of({}, checked_dtype(flow.attributes().integer("dtype", 1)));
  for (std::size_t i = 0; i < flow.node.inputs.size(); ++i)
    sequence = with_item(sequence, sequence.count, flow[i]);
  flow.give(0, sequence);
}

void insert_item(const Flow& flow) {
  const Operand sequence = sequence_in(flow);
  flow.give(0, with_item(sequence, position_in(flow, 2, sequence.count, sequence.count), flow[1]));
}

void erase_item(const Flow& flow) {
  const Operand sequence = sequence_in(flow);
  const Extent position = position_in(flow, 1, sequence.count, sequence.count - 1);
  Values items{sequence.sequence().begin(), sequence.sequence().end()};
  items.erase(items.begin() + position);
  flow.give(0, sequence_of(std::move(items), sequence.declared));
}

void pick_item(const Flow& flow) {
  const Operand sequence = sequence_in(flow);
  const Extent position = position_in(flow, 1, sequence.count, sequence.count - 1);
  flow.give(0, {sequence.sequence()[position], sequence.declared});
}

void split_to_sequence(const Flow& flow) {
  const Value x = widened(flow.tensor(0));
  const int axis = checked_axis(flow.attributes().integer("axis", 0), x.rank());
  const Extent length = x.shape()[axis];
  Extents sizes = flow.has(1) ? integers_in(flow.tensor(1)) : Extents{1};
  if (!flow.has(1) || flow.tensor(1).rank() == 0) {
    const Extent each = sizes[0];
    check(each > 0, Errc::invalid_arguments, "the size {} is not positive", each);
    check(length / each <= flow.frame.run.options.settings.max_trips, Errc::out_of_range,
          "{} parts are more than max_trips", length / each);
    sizes.assign(length / each, each);
    if (length % each != 0) sizes.push_back(length % each);
  }
  const bool keeps_axis = flow.has(1) || flow.attributes().flag("keepdims", true);
  Values parts;
  Extent start = 0;
  for (const Extent size : sizes) {
    check(size >= 0 && size <= length - start, Errc::invalid_shape,
          "the sizes do not fit axis {} of {}", axis, x);
    parts.push_back(keeps_axis ? ops::slice(x, axis, start, start + size)
                               : ops::select(x, axis, start));
    start += size;
  }
  check(start == length, Errc::invalid_shape, "the sizes do not fit axis {} of {}", axis, x);
  flow.give(0, sequence_of(std::move(parts), flow[0].declared));
}

void join_sequence(const Flow& flow) {
  const Operand sequence = sequence_in(flow);
  check(sequence.count > 0, Errc::invalid_shape, "the sequence is empty");
  const bool stacks = flow.attributes().flag("new_axis");
  const int axis = checked_axis(flow.attributes().integer("axis", 0),
                                sequence.sequence()[0].rank() + (stacks ? 1 : 0));
  flow.give(
      0, {stacks ? ops::stack(sequence.sequence(), axis) : ops::concat(sequence.sequence(), axis),
          sequence.declared});
}

void map_sequence(const Flow& flow) {
  const Extent count = sequence_in(flow).count;
  check(flow.node.blocks.size() == 1 &&
            flow.node.blocks[0].outputs.size() == flow.node.outputs.size(),
        Errc::invalid_file, "it and its body differ in their outputs");
  std::vector<Operand> results;
  while (results.size() < flow.node.outputs.size()) results.push_back(sequence_of({}, DType::f32));
  for (Extent item = 0; item < count; ++item) {
    count_trip(flow.frame.run);
    std::vector<Operand> inputs;
    for (std::size_t i = 0; i < flow.node.inputs.size(); ++i) {
      const Operand input = flow[i];
      check(!input.items || input.count == count, Errc::invalid_shape,
            "its sequences have {} and {} items", count, input.count);
      inputs.push_back(input.items ? Operand{input.sequence()[item], input.declared} : input);
    }
    const std::vector<Operand> outputs = flow.call(flow.node.blocks[0], std::move(inputs));
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = with_item(results[i], item, outputs[i]);
  }
  for (std::size_t i = 0; i < results.size(); ++i) flow.give(i, results[i]);
}

bool holds_something(const Flow& flow) {
  return flow.has(0) && (flow[0].value.ok() || flow[0].items);
}

void get_element(const Flow& flow) {
  check(holds_something(flow), Errc::invalid_arguments, "the optional holds nothing");
  flow.give(0, flow[0]);
}

using enum Control::Host;
constexpr Control sequence_table[] = {
    {"ConcatFromSequence", join_sequence, with_sequences},
    {"Optional", [](const Flow& f) { f.give(0, f.has(0) ? f[0] : Operand{}); }, with_sequences},
    {"OptionalGetElement", get_element, with_sequences},
    {"OptionalHasElement",
     [](const Flow& f) { f.give(0, as_given(ops::scalar(DType::boolean, holds_something(f)))); },
     with_sequences},
    {"SequenceAt", pick_item, with_sequences, reads<1>},
    {"SequenceConstruct", construct_sequence, never},
    {"SequenceEmpty", construct_sequence, never},
    {"SequenceErase", erase_item, with_sequences, reads<1>},
    {"SequenceInsert", insert_item, with_sequences, reads<2>},
    {"SequenceLength",
     [](const Flow& f) { f.give(0, as_given(ops::scalar(DType::s64, sequence_in(f).count))); },
     with_sequences},
    {"SequenceMap", map_sequence, always},
    {"SplitToSequence", split_to_sequence, never, reads<1>},
};
}  // namespace

std::span<const Control> sequence_importers() { return sequence_table; }
}  // namespace onednnl::importer
