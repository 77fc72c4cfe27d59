// From the chosen candidates to steps: builds each kernel, and adds the copies that it needs.
module;
#include "base/standard.hpp"
module onednnl.passes;
#include "compile/patterns/views.hpp"

namespace onednnl::passes {
namespace {
using core::Dims;
using core::Node;
using core::NodeId;

class Planner {
 public:
  explicit Planner(PlanRequest& request)
      : request_(request),
        graph_(*request.program.graph),
        groups_(form_groups(request)),
        selection_(select_kernels(request, groups_)),
        constants_(graph_),
        storage_of_(graph_.size(), -1) {
    plan_.threads = request.options.target.threads;
    plan_.check_finite = request.options.check_finite;
  }

  /// If this adds to the request's rejected candidates, the plan is not fit to run.
  Plan build() {
    const std::size_t rejected = request_.rejected.size();
    for (std::size_t g = 0; g < groups_.size(); ++g)
      if (!selection_.choices[g].candidate) reject_group(groups_[g]);
    if (request_.rejected.size() > rejected) return {};

    const Program& program = request_.program;
    const auto arguments = static_cast<int>(program.inputs.size());
    for (int i = 0; i < arguments; ++i)
      storage_of_[program.inputs[i]] = store(program.inputs[i], Kind::argument, i);
    plan_.steps.reserve(groups_.size());
    plan_.commands.reserve(groups_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (request_.uses[id] == 0 || storage_of_[id] >= 0) continue;
      const core::SiteScope site{graph_[id].site};
      if (graph_[id].op.custom) plan_.held.push_back(graph_[id].op.custom);
      if (const int g = selection_.group_of[id]; g < 0)
        place(id);
      else if (selection_.choices[g].is_in_place)
        add_concat(id);
      else
        add_group(groups_[g], selection_.choices[g]);
    }
    if (request_.rejected.size() > rejected) return std::move(plan_);

    const std::size_t results = program.outputs.size() - request_.state.size();
    std::vector<int> new_state;
    for (const int argument : request_.state) {
      new_state.push_back(output_storage(results + new_state.size(), new_state));
      plan_.state.push_back({argument});
    }
    for (std::size_t i = 0; i < results; ++i) {
      const int storage = output_storage(i, new_state);
      storages_[storage].kind = Kind::result;
      storages_[storage].index = static_cast<int>(i);
      plan_.results.push_back({graph_[program.outputs[i]].dtype, graph_[program.outputs[i]].shape});
    }
    lay_out(plan_, std::move(wiring_), std::move(storages_), new_state, arguments);
    if (plan_.check_finite) add_finite_checks();
    add_state_commits();
    return std::move(plan_);
  }

 private:
  using Kind = Storage::Kind;

  /// The next round asks before it fuses anything, and so makes no such group again.
  void reject_group(const Group& group) {
    const Node& head = group.task.first();
    const core::SiteScope site{head.site};
    core::check(group.nodes.size() > 1 && request_.rejected.insert(group.key(0)).second,
                Errc::unimplemented, "no kernel runs {} on {}{}", head.op->name,
                group.task.dtype(0), group.task.shape(0));
  }

  const core::Device& device() const { return *request_.options.target.device; }
  const core::Layout& layout_of(NodeId id) const { return selection_.layouts[id]; }
  bool has_strides(NodeId id, const Dims& strides) const {
    return core::same_layout(graph_[id].shape, layout_of(id).strides, strides);
  }
  bool is_constant(NodeId id) const { return storages_[storage_of_[id]].kind == Kind::constant; }
  Extent bytes_of(NodeId id) const {
    return graph_[id].shape.product() * core::size_of(graph_[id].dtype);
  }

  /// A new storage for a node's elements. One with gaps is given a parent later.
  int store(NodeId id, Kind kind = Kind::temporary, int index = 0) {
    storages_.push_back({kind, bytes_of(id), index});
    return static_cast<int>(storages_.size()) - 1;
  }

  /// Places a node that needs no kernel of its own: a constant, a view or an empty tensor.
  void place(NodeId id) {
    const Node& node = graph_[id];
    const bool is_view = node.is_view() && bytes_of(id) > 0;
    if (is_view && core::view_layout(node, layout_of(node.inputs[0]))) {
      storage_of_[id] = storage_of_[node.inputs[0]];
    } else if (is_view && node.variable) {
      const NodeId input = node.inputs[0];
      const Dims& shape = graph_[input].shape;
      const Dims strides = layout_of(id).is_row_major()
                               ? core::row_major(shape)
                               : strides_before(node, shape, layout_of(id).strides).value();
      const bool is_part = !layout_of(id).is_dense();
      storage_of_[id] =
          is_part ? add_copy(input, strides, node.site) : shared_copy(input, strides, node.site);
      if (is_part) copied_parts_.push_back(id);
    } else if (!node.variable || bytes_of(id) == 0) {
      storage_of_[id] = store(id, Kind::constant, id);
      if (plan_.check_finite && bytes_of(id) > 0 && !is_view && !node.is_constant())
        check_folded(id);
    }
  }

  void hold(const core::Digest& digest, const std::shared_ptr<const Value>& constant) {
    plan_.held.push_back(constant);
    plan_.constants.emplace_back(digest, constant->buffer()->size());
  }

  void check_folded(NodeId id) {
    const std::shared_ptr<const Value> folded = constants_.value(id);
    hold(constants_.digest(id), folded);
    if (!core::is_floating(folded->dtype())) return;
    const core::Recording eager{nullptr};
    const Value is_finite = ops::all(ops::is_finite(*folded), {}, false);
    core::check(*core::to_host<bool>(is_finite), Errc::not_finite,
                "its result {} holds a NaN or an infinity", *folded);
  }

  /// The node that has the data of a constant, which may be a view of it.
  NodeId viewed_constant(NodeId id) const { return storages_[storage_of_[id]].index; }
  core::Digest digest_of(NodeId id) {
    return constants_.digest(viewed_constant(id)).add(layout_of(id));
  }

  /// A constant's data. `whole` gets what must be held for it to stay shared.
  Value data_of(NodeId id, std::shared_ptr<const Value>& whole, bool to_pack = false) {
    whole = constants_.value(viewed_constant(id), to_pack);
    core::Layout layout = layout_of(id);
    layout.offset += whole->layout().offset;
    return {graph_[id].dtype, layout, whole->buffer()};
  }

  core::RelativeAddress constant_address(NodeId id, const Dims& strides) {
    if (bytes_of(id) == 0) return {.base = 0};
    std::shared_ptr<const Value> held;
    Value data;
    core::Digest digest = constants_.digest(viewed_constant(id));
    if (has_strides(id, strides)) {
      data = data_of(id, held);
    } else {
      digest.add(layout_of(id), strides);
      held = core::shared<Value>(
          digest, [&] { return std::make_shared<Value>(core::copy(data_of(id, held), strides)); });
      data = *held;
    }
    hold(digest, held);
    if (data.buffer()->status) plan_.sources.push_back(data.buffer()->status);
    return {.address = data.address()};
  }

  /// Adds an input to a step. Without strides, its kernel has a copy of that constant.
  void add_input(core::Command& command, Wiring& wiring, NodeId id,
                 const std::optional<Dims>& strides, const core::Site& site) {
    core::RelativeAddress address;
    Location location;
    if (!strides)
      plan_.constants.emplace_back(digest_of(id), bytes_of(id));
    else if (is_constant(id))
      address = constant_address(id, *strides);
    else if (has_strides(id, *strides))
      location = {storage_of_[id], layout_of(id).offset * core::size_of(graph_[id].dtype)};
    else
      location = {shared_copy(id, *strides, site)};
    command.inputs.push_back(address);
    wiring.inputs.push_back(location);
  }

  void add_step(Step step, core::Command command) {
    step.command = plan_.commands.size();
    plan_.steps.push_back(std::move(step));
    plan_.commands.push_back(std::move(command));
  }

  /// Adds a step that copies a node, and returns the storage of the copy.
  int add_copy(NodeId id, const Dims& strides, const core::Site& site) {
    const Node& node = graph_[id];
    const Dims& from = layout_of(id).strides;
    core::Command command{.kernel = device().copy_kernel(node.dtype, {node.shape, from}, strides),
                          .site = site};
    Wiring wiring{{}, {{store(id)}}};
    add_input(command, wiring, id, from, site);
    add_step({.dtype = node.dtype,
              .shape = node.shape,
              .sites = {site},
              .computes = false,
              .verdict = {copy_time(node)}},
             std::move(command));
    return wiring_.emplace_back(std::move(wiring)).outputs[0].storage;
  }

  /// One copy serves all the readers that want a node in the same strides.
  int shared_copy(NodeId id, const Dims& strides, const core::Site& site) {
    std::vector<std::pair<Dims, int>>& known = copies_[id];
    for (const auto& [other, storage] : known)
      if (core::same_layout(graph_[id].shape, other, strides)) return storage;
    return known.emplace_back(strides, add_copy(id, strides, site)).second;
  }

  void add_group(Group& group, const Choice& choice) {
    const core::Candidate& candidate = *choice.candidate;
    core::Task task = std::move(group.task);
    task.wanted = choice.wanted;
    for (std::size_t i = 0; i < group.sources.size(); ++i) {
      const NodeId source = group.sources[i];
      core::Operand& operand = task.operands[i];
      operand.strides = candidate.reads[i].value_or(layout_of(source).strides);
      if (!operand.constant) continue;
      operand.digest = digest_of(source);
      operand.constant = [this, source] {
        std::shared_ptr<const Value> whole;
        return core::transient(data_of(source, whole, true));
      };
      operand.constant_rows = [this, source, rows = Constants::Rows{}](Extent begin,
                                                                       Extent end) mutable {
        if (!rows) rows = constants_.rows_of(source);
        return rows(begin, end);
      };
    }
    const core::SiteScope site{task.first().site};
    core::Command command{.kernel = candidate.build(task, request_.options.target, candidate),
                          .site = task.first().site};
    Step step{.dtype = task.result().dtype,
              .shape = task.result().shape,
              .extra_outputs = task.result().extra_outputs,
              .verdict = choice.verdict};
    if (!command.kernel) request_.rejected.insert(group.key(choice.position));
    for (const Node& node : task.nodes) {
      step.sites.push_back(node.site);
      // Beside integers, the scale is that of the weights' codes.
      if (node.op->layer && node.has(ops::Layer::scale) &&
          core::is_floating(task.dtype(node.inputs[ops::Layer::x])))
        step.sites.push_back({"folded batch_norm"});
      if (node.op->layer && node.has(ops::Layer::bias)) step.sites.push_back({"bias"});
      // The only fault of an elementwise group is an integer division by zero.
      if (node.op->divides) command.site = node.site;
    }

    Wiring wiring;
    command.inputs.reserve(group.sources.size());
    wiring.inputs.reserve(group.sources.size());
    for (std::size_t i = 0; i < group.sources.size(); ++i)
      add_input(command, wiring, group.sources[i], candidate.reads[i], step.sites[0]);
    const NodeId first_output = group.nodes.back();
    for (NodeId id = first_output; id <= first_output + std::ssize(step.extra_outputs); ++id)
      wiring.outputs.push_back({storage_of_[id] = store(id)});
    note_destination(first_output);
    add_step(std::move(step), std::move(command));
    wiring_.push_back(std::move(wiring));
  }

  void note_destination(NodeId id) {
    const ConcatPart& part = selection_.choices[selection_.group_of[id]].destination;
    if (part.concat >= 0) destinations_[storage_of_[id]] = part;
  }

  /// Makes the storages of a concat's parts into parts of its own.
  void add_concat(NodeId id) {
    const Node& node = graph_[id];
    const Dims& strides = layout_of(id).strides;
    const Extent axis = node.op->joined_axis(node.op);
    std::vector<int> parts;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const NodeId input = node.inputs[i];
      const auto asked = destinations_.find(storage_of_[input]);
      const bool is_there = std::ranges::count(copied_parts_, input) > 0 ||
                            (asked != destinations_.end() && asked->second == ConcatPart{id, i} &&
                             has_strides(input, strides));
      parts.push_back(is_there ? storage_of_[input] : add_copy(input, strides, node.site));
    }
    storage_of_[id] = store(id);
    Extent offset = 0;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      storages_[parts[i]].parent = storage_of_[id];
      storages_[parts[i]].offset = offset * strides[axis] * core::size_of(node.dtype);
      offset += graph_[node.inputs[i]].shape[axis];
    }
    note_destination(id);
  }

  /// A temporary that holds exactly an output of the program, and that nothing else claims.
  int output_storage(std::size_t output, std::span<const int> claimed) {
    const NodeId id = request_.program.outputs[output];
    const Dims strides = request_.output_strides(output);
    const Storage& storage = storages_[storage_of_[id]];
    const bool fits = storage.kind == Kind::temporary && storage.parent < 0 &&
                      storage.bytes == bytes_of(id) && has_strides(id, strides) &&
                      std::find(claimed.begin(), claimed.end(), storage_of_[id]) == claimed.end();
    return fits ? storage_of_[id] : add_copy(id, strides, graph_[id].site);
  }

  /// Follows each step with a command for each floating result, which fails as the step would.
  void add_finite_checks() {
    std::vector<core::Command> unchecked = std::exchange(plan_.commands, {});
    for (Step& step : plan_.steps) {
      const core::Command& command = unchecked[std::exchange(step.command, plan_.commands.size())];
      plan_.commands.push_back(command);
      for (std::size_t i = 0; step.computes && i < command.outputs.size(); ++i) {
        const auto [dtype, shape] =
            i == 0 ? core::TensorSpec{step.dtype, step.shape} : step.extra_outputs[i - 1];
        if (core::is_floating(dtype))
          plan_.commands.push_back({.kernel = device().finite_check(dtype, shape),
                                    .inputs = {command.outputs[i]},
                                    .site = command.site});
      }
    }
  }

  /// After all that can fail, copies the new state that waits in the arena over the old.
  void add_state_commits() {
    for (const StateOutput& state : plan_.state) {
      const Node& node = graph_[request_.program.inputs[state.argument]];
      if (state.in_place || node.shape.contains(0)) continue;
      plan_.commands.push_back(
          {.kernel = device().copy_kernel(node.dtype, {{node.shape.product()}, {1}}, {1}),
           .inputs = {{0, {.offset = state.offset}}},
           .outputs = {{1 + state.argument}},
           .site = node.site,
           .writes_state = true});
    }
  }

  PlanRequest& request_;
  const core::Graph& graph_;
  std::vector<Group> groups_;
  Selection selection_;
  Constants constants_;
  std::vector<int> storage_of_;  ///< For each node.
  std::vector<Storage> storages_;
  std::map<NodeId, std::vector<std::pair<Dims, int>>> copies_;
  std::map<int, ConcatPart> destinations_;  ///< By storage.
  std::vector<NodeId> copied_parts_;        ///< The reshapes that copy straight into their concats.
  std::vector<Wiring> wiring_;
  Plan plan_;
};
}  // namespace

core::Dims PlanRequest::output_strides(std::size_t output) const {
  const std::size_t results = program.outputs.size() - state.size();
  return output < results ? core::row_major((*program.graph)[program.outputs[output]].shape)
                          : argument_strides[state[output - results]];
}

Plan make_plan(PlanRequest request) {
  // A round with a failed build lives through the next, which then finds its packed weights.
  Plan plan;
  while (true) {
    const std::size_t rejected = request.rejected.size();
    plan = Planner{request}.build();
    if (request.rejected.size() == rejected) return plan;
  }
}
}  // namespace onednnl::passes
