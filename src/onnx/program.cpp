// A call of a model: its stages in turn, between the checks of its inputs and outputs.
module;
#include <atomic>
#include <chrono>

#include "base/standard.hpp"
module onednnl.onnx.importer;
#include "onnx/execution.hpp"

namespace onednnl::importer {
namespace {
using Schedules = std::unordered_map<const Block*, Schedule>;

/// Exporters reuse a name for axes that are free to differ, so this only explains a failure.
std::string broken_symbol(std::span<const Port> ports, std::span<const Value> inputs) {
  std::map<std::string_view, std::pair<const Port*, Extent>> seen;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = ports[i];
    for (int axis = 0; axis < std::ssize(port.symbols); ++axis) {
      const Extent extent = inputs[i].shape()[axis];
      const auto [other, before] =
          seen.try_emplace(port.symbols[axis], &port, extent).first->second;
      if (before != extent && !port.symbols[axis].empty())
        return text(R"(; "{}" is {} in the input "{}" and {} in "{}")",
                    printable(port.symbols[axis]), before, printable(other->name), extent,
                    printable(port.name));
    }
  }
  return {};
}

/// Runs stages on a frame.
class Player {
 public:
  Player(const Schedules& schedules, Frame& frame, runtime::Director::Part part,
         std::vector<ProfileStep>* profile)
      : schedules_(schedules), frame_(frame), part_(part), profile_(profile) {}

  void play(const Schedule& schedule) {
    for (const Stage& stage : schedule) {
      if (stage.node)
        play(*stage.node);
      else if (const Schedule* parts = instead_of(*stage.segment))
        play(*parts);
      else
        play(*stage.segment);
      for (const Slot slot : stage.dead) frame_.drop(slot);
    }
  }

 private:
  const Schedule* instead_of(const Segment& segment) {
    const Schedule* nodes =
        segment.bookkeeping ? segment.bookkeeping->instead_of(segment, frame_) : nullptr;
    return nodes ? nodes : segment.parts();
  }

  void play(const Segment& segment) {
    std::vector<ProfileStep> steps;
    run_segment(segment, frame_, part_, profile_ ? &steps : nullptr, nullptr);
    if (profile_) add_steps(&segment, std::move(steps));
  }

  void play(const Node& node) {
    using Clock = std::chrono::steady_clock;
    const bool is_timed = profile_ && node.blocks.empty();
    const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point{};
    frame_.apply(node, [&](const Block& block) { play(schedules_.at(&block)); });
    if (!is_timed) return;
    const std::chrono::duration<double, std::milli> time = Clock::now() - start;
    const Operand result = frame_.get(*std::ranges::max_element(node.outputs));
    add_steps(&node, {{result.value.ok() ? describe(result.value) : "sequence",
                       node.label,
                       "host",
                       {},
                       time.count()}});
  }

  /// The trips of a loop add their times to the steps of the first.
  void add_steps(const void* stage, std::vector<ProfileStep> steps) {
    const int end = static_cast<int>(profile_->size());
    const auto [entry, is_new] = first_steps_.try_emplace({stage, steps.size()}, end);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      for (int& earlier : steps[i].after) earlier += end;
      if (is_new)
        profile_->push_back(std::move(steps[i]));
      else
        (*profile_)[entry->second + i].milliseconds += steps[i].milliseconds;
    }
  }

  const Schedules& schedules_;
  Frame& frame_;
  runtime::Director::Part part_;
  std::vector<ProfileStep>* profile_;
  std::map<std::pair<const void*, std::size_t>, int> first_steps_;
};

std::vector<Port> inputs_with(const Model& model, const std::vector<int>& overridden) {
  std::vector<Port> ports = model.inputs;
  for (const int position : overridden) ports.push_back(model.defaults[position]);
  return ports;
}

class ScheduledModel final : public Program {
 public:
  ScheduledModel(std::shared_ptr<const Model> model, ProgramOptions options)
      : model_(std::move(model)),
        options_(std::move(options)),
        inputs_(inputs_with(*model_, options_.overridden)),
        facts_(*model_, inputs_) {
    const RunOptions& settings = options_.settings;
    check(settings.max_trips >= 0 && settings.max_open_trips >= 0, Errc::invalid_arguments,
          "a limit on trips is negative");
    add_schedule(*model_);
    Schedule& main = schedules_[model_.get()];
    if (std::ranges::any_of(main, &Stage::node)) return;
    if (main.empty()) main.push_back({std::make_shared<Segment>()});
    whole_ = main[0].segment;
    whole_->is_whole = true;
    whole_->inputs.clear();
    whole_->outputs.clear();
    for (const Port& input : inputs_) whole_->inputs.push_back(input.slot);
    for (const Port& output : model_->outputs) whole_->outputs.push_back(output.slot);
    whole_->known.assign(inputs_.size(), Segment::Known::never);
  }

  Values record(std::span<const Value> inputs) const override {
    return on_frame(inputs, -1, [&](Frame& frame) {
      for (const Node& node : model_->nodes)
        if (!any_marked(node.outputs, facts_.is_constant)) frame.apply(node);
      return outputs_in(frame);
    });
  }

  Values direct(std::span<const Value> arguments, const runtime::Call& call, bool run,
                Part part) const override {
    const Schedule& main = schedules_.at(model_.get());
    if (!run && !whole_)
      fail(Errc::unimplemented,
           "the model has no one plan to warm or prepare, for {} runs between segments: call it",
           std::ranges::find_if(main, &Stage::node)->node->label);
    Values outputs = on_frame(arguments, run ? calls_++ : -1, [&](Frame& frame) {
      if (!run) return run_segment(*whole_, frame, part, nullptr, call.runner), Values{};
      if (call.profile) call.profile->clear();
      Player{schedules_, frame, part, call.profile}.play(main);
      return outputs_in(frame);
    });
    for (Value& output : outputs)
      if (!output.is_exclusive() || !output.layout().is_row_major())
        output = core::owned_copy(output);
    return outputs;
  }

  std::string explain() const override {
    if (whole_ && !whole_->parts()) return whole_->plans.explain();
    return cached_plans() == 0 && calls_ == 0 ? "" : explain(schedules_.at(model_.get()), "");
  }

  std::size_t cached_plans() const override {
    std::vector<const runtime::Plans*> counted;
    std::size_t count = 0;
    const auto add = [&](const Stage& stage) {
      const runtime::Plans& plans = stage.segment->plans;
      if (std::ranges::any_of(counted, [&](const auto* other) { return *other == plans; })) return;
      counted.push_back(&plans);
      count += plans.size();
    };
    for (const auto& [block, schedule] : schedules_) {
      for (const Stage& stage : schedule) {
        if (stage.node) continue;
        add(stage);
        if (const Schedule* parts = stage.segment->parts()) std::ranges::for_each(*parts, add);
      }
    }
    return count;
  }

 private:
  void add_schedule(const Block& block) {
    for (const Stage& stage : schedules_[&block] = cut_at_host({*model_, facts_, options_}, block))
      if (stage.node)
        for (const Block& inner : stage.node->blocks) add_schedule(inner);
  }

  Values on_frame(std::span<const Value> inputs, Extent number,
                  core::FunctionRef<Values(Frame&)> work) const {
    Run run{*model_, facts_, options_, number};
    Frame frame{run};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = inputs_[i];
      const Value& input = inputs[i];
      const bool typed = port.dtype.value_or(input.dtype()) == input.dtype();
      if (!typed || !core::rules::same(port.extents.value_or(input.shape()), input.shape()))
        fail(typed ? Errc::invalid_shape : Errc::invalid_data_type,
             "the input \"{}\" is {}, and the model takes {}", printable(port.name), input,
             describe(port));
      frame.set(port.slot, as_given(input));
    }
    try {
      return work(frame);
    } catch (Error& error) {
      error.message += broken_symbol(inputs_, inputs);
      throw;
    }
  }

  std::string explain(const Schedule& schedule, const std::string& indent) const {
    std::string out;
    for (const Stage& stage : schedule) {
      if (stage.node) {
        out += text("{}on the host: {}\n", indent, stage.node->label);
        for (const Block& inner : stage.node->blocks) {
          if (&inner != stage.node->blocks.data()) out += indent + "else\n";
          out += explain(schedules_.at(&inner), indent + "  ");
        }
      } else if (const Schedule* parts = stage.segment->parts()) {
        out += explain(*parts, indent);
      } else {
        const std::string plan = stage.segment->plans.explain();
        out += indent + (plan.empty() ? "a segment that has not run\n" : "a segment of ");
        for (const char& character : plan) {
          out += character;
          if (character == '\n' && &character != &plan.back()) out += indent + "  ";
        }
      }
    }
    return out;
  }

  std::shared_ptr<const Model> model_;
  ProgramOptions options_;
  std::vector<Port> inputs_;
  Facts facts_;
  Schedules schedules_;
  std::shared_ptr<Segment> whole_;  ///< Null if the host has to run any node.
  mutable std::atomic<Extent> calls_ = 0;
};
}  // namespace

Values outputs_in(Frame& frame) {
  const Run& run = frame.run;
  Values outputs;
  outputs.reserve(run.model.outputs.size());
  for (const Port& port : run.model.outputs) {
    const Operand operand = frame.get(port.slot);
    const Value& output = outputs.emplace_back(ops::cast(tensor_in(operand), operand.declared));
    // Exporters often declare a wrong shape, and only a signature relies on its rank.
    const bool is_typed = port.dtype.value_or(output.dtype()) == output.dtype();
    if (!is_typed || (!run.options.results.empty() &&
                      port.extents.value_or(output.shape()).rank() != output.rank()))
      fail(Errc::invalid_file, "the output \"{}\" is {}, and the model declares {}{}",
           printable(port.name), output, describe(port),
           is_typed ? "; load it without a signature" : "");
    if (!run.options.results.empty())
      check_type(output, run.options.results[outputs.size() - 1], port.name);
  }
  return outputs;
}

std::shared_ptr<const Program> make_program(std::shared_ptr<const Model> model,
                                            ProgramOptions options) {
  return std::make_shared<const ScheduledModel>(std::move(model), std::move(options));
}

Values call(const runtime::Function& function, const Program& program, Values inputs,
            std::size_t count, std::vector<ProfileStep>* profile) {
  Values outputs(count);
  const auto over = [](Values& values, core::Walker& walker) {
    for (Value& value : values) walker.tensor(value, {}, {});
  };
  const auto arguments = [&](core::Walker& walker) { over(inputs, walker); };
  const auto never_traced = [](runtime::Tracer&) { return std::shared_ptr<const void>{}; };
  const auto deliver = [&](const void*, core::Walker& walker) { over(outputs, walker); };
  const auto record = [&] { outputs = program.record(inputs); };
  if (const core::Status failure =
          function.call({nullptr, arguments, never_traced, deliver, record, profile}, true))
    core::raise(*failure);
  return outputs;
}
}  // namespace onednnl::importer
