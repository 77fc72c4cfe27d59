// The call of a segment's plan: its values as arguments and results.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
/// Operands as a list of tensors, and all else that tells them apart.
struct Packed {
  struct Form {
    DType declared;
    bool is_sequence;
    Extent tensors;
    Value known;  ///< A tensor that is not in the list, for a plan knows its elements.
  };
  std::vector<Form> forms;
  Values tensors;

  void add(const Operand& operand, bool is_known) {
    const std::size_t before = tensors.size();
    if (operand.items)
      tensors.insert(tensors.end(), operand.sequence().begin(), operand.sequence().end());
    else if (operand.value.ok() && !is_known)
      tensors.push_back(operand.value);
    forms.push_back({operand.declared, operand.items != nullptr,
                     static_cast<Extent>(tensors.size() - before),
                     is_known ? operand.value : Value{}});
  }

  void unpack(Frame& frame, const std::vector<Slot>& slots) {
    auto next = tensors.begin();
    for (std::size_t i = 0; i < slots.size(); ++i) {
      Form& form = forms[i];
      if (form.is_sequence)
        frame.set(
            slots[i],
            {{}, form.declared, std::make_shared<Values>(next, next + form.tensors), form.tensors});
      else
        frame.set(slots[i], {std::move(form.tensors > 0 ? *next : form.known), form.declared});
      next += form.tensors;
    }
  }

  void operator()(core::Walker& walker) {
    for (Value& tensor : tensors) walker.tensor(tensor, {}, {});
  }

  core::Digest key() const {
    core::Digest digest;
    for (const Form& form : forms) {
      digest.add(form.declared, form.is_sequence, form.tensors);
      if (form.known.ok()) add_contents(digest, form.known);
    }
    return digest;
  }
};

std::shared_ptr<const void> record_segment(const Segment& segment, Run& run, Packed arguments,
                                           runtime::Tracer& tracer) {
  const auto walk = [&](core::Walker& walker) { arguments(walker); };
  tracer.begin(walk);
  Frame frame{run};
  {
    // Copies, or the recording would take them for tensors that it has captured.
    const core::Recording eager{nullptr};
    Packed own = arguments;
    for (Packed::Form& form : own.forms)
      if (form.known.ok()) form.known = core::owned_copy(form.known);
    own.unpack(frame, segment.inputs);
  }
  for (const Node* node : segment.nodes) frame.apply(*node);
  const auto results = std::make_shared<Packed>();
  if (segment.is_whole) {
    for (const Value& output : outputs_in(frame)) results->add(as_given(output), false);
  } else {
    for (const Slot output : segment.outputs) {
      const Operand operand = frame.get(output);
      results->add(operand, is_tiny(operand.value));
    }
  }
  tracer.end(walk, [&](core::Walker& walker) { (*results)(walker); });
  if (const core::Recording eager{nullptr}; segment.watch && run.number >= 0)
    segment.watch->note(segment, frame);
  return results;
}
}  // namespace

void add_contents(core::Digest& digest, const Value& value) {
  // What is broadcast may be far larger than its memory.
  const core::Layout& layout = value.layout();
  const bool repeats = value.size() > 32 && layout.strides.contains(0);
  const Value data = repeats ? value : core::in_row_major(value);
  const Extent count = repeats ? core::footprint(layout.shape, layout.strides) : data.size();
  digest.add(data.dtype(), data.shape(), repeats ? layout.strides : Dims{});
  if (count > 0) digest.add_bytes(core::to_host(data).get(), count * core::size_of(data.dtype()));
}

void run_segment(const Segment& segment, Frame& frame, runtime::Director::Part part,
                 std::vector<ProfileStep>* profile, std::unique_ptr<runtime::Runner>* runner) {
  Packed arguments;
  arguments.forms.reserve(segment.inputs.size());
  arguments.tensors.reserve(segment.inputs.size());
  for (std::size_t i = 0; i < segment.inputs.size(); ++i) {
    const Operand operand = frame.get(segment.inputs[i]);
    using enum Segment::Known;
    arguments.add(operand, segment.known[i] == always ||
                               (segment.known[i] == if_tiny && is_tiny(operand.value)));
  }
  std::optional<Packed> results;
  const auto walk = [&](core::Walker& walker) {
    const core::Digest key = arguments.key();
    walker.setting(std::as_bytes(std::span{&key, 1}));
    arguments(walker);
  };
  const auto trace = [&](runtime::Tracer& tracer) {
    return record_segment(segment, frame.run, arguments, tracer);
  };
  const auto deliver = [&](const void* blank, core::Walker& walker) {
    results.emplace (*static_cast<const Packed*>(blank))(walker);
  };
  part(segment.plans, {nullptr, walk, trace, deliver, [] {}, profile, runner});
  if (results) results->unpack(frame, segment.outputs);
}
}  // namespace onednnl::importer
