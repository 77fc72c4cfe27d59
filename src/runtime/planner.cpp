// From a graph to steps: a kernel for each group, with the layouts that the kernels chose.
module;
#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>
module onednnl.runtime.plan;
import onednnl.cpu.native;
import onednnl.passes;

namespace onednnl::runtime {
namespace {
using core::Dims;
using core::Node;
using core::NodeId;
using core::Op;
using core::Value;
using Kind = Storage::Kind;

class Planner {
 public:
  Planner(const core::Program& program, const core::Target& target, bool check_finite)
      : program_(program),
        graph_(*program.graph),
        target_(target),
        constants_(graph_),
        placed_(graph_.size()) {
    plan_.threads = target.threads;
    plan_.check_finite = check_finite;
  }

  Plan build(std::span<const Dims> argument_strides, std::span<const int> state) {
    const auto arguments = static_cast<int>(program_.inputs.size());
    for (int i = 0; i < arguments; ++i)
      placed_[program_.inputs[i]] =
          store(graph_[program_.inputs[i]], argument_strides[i], Kind::argument, i);

    const std::vector<int> uses = program_.count_uses();
    const std::vector<Group> groups = form_groups(program_, uses, target_, !plan_.check_finite);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (uses[id] == 0 || graph_[id].op == Op::input) continue;
      const core::SiteScope site{graph_[id].site};
      if (graph_[id].custom) plan_.held.push_back(graph_[id].custom);
      if (groups[id].nodes.empty())
        place(id);
      else
        add_group(groups[id].nodes, groups[id].backend);
    }

    const std::span results =
        std::span{program_.outputs}.first(program_.outputs.size() - state.size());
    std::vector<int> new_state;
    for (std::size_t i = 0; i < state.size(); ++i) {
      new_state.push_back(whole_storage(program_.outputs[results.size() + i],
                                        argument_strides[state[i]], new_state));
      plan_.state.push_back({state[i]});
    }
    for (const NodeId id : results) {
      const int storage = whole_storage(id, core::row_major(graph_[id].shape), new_state);
      storages_[storage].kind = Kind::result;
      storages_[storage].index = static_cast<int>(plan_.results.size());
      plan_.results.emplace_back(graph_[id].dtype, graph_[id].shape);
    }
    lay_out(plan_, wiring_, std::move(storages_), new_state, arguments);
    return std::move(plan_);
  }

 private:
  Placed store(const Node& node, const Dims& strides, Kind kind = Kind::temporary, int index = 0) {
    storages_.push_back({kind, node.shape.product() * core::size_of(node.dtype), index});
    return {static_cast<int>(storages_.size()) - 1, {node.shape, strides}, node.dtype};
  }

  bool is_constant(const Placed& value) const {
    return storages_[value.storage].kind == Kind::constant;
  }

  /// Places a node that needs no kernel of its own: a constant, a view or an empty tensor.
  void place(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::constant) {
      placed_[id] = store(node, node.constant.strides(), Kind::constant, id);
    } else if (node.shape.product() == 0) {
      placed_[id] = store(node, core::row_major(node.shape), Kind::constant, id);
    } else if (core::is_view(node.op)) {
      Placed from = placed_[node.inputs[0]];
      std::optional<core::Layout> layout = core::view_layout(node, from.layout);
      if (!layout && node.variable) {
        from = copied(from, core::row_major(from.layout.shape), node.site);
        layout = core::view_layout(node, from.layout);
      }
      placed_[id] = layout ? Placed{from.storage, *layout, node.dtype}
                           : store(node, core::row_major(node.shape), Kind::constant, id);
    } else if (!node.variable) {
      placed_[id] = store(node, core::row_major(node.shape), Kind::constant, id);
      if (plan_.check_finite) check_folded(id);
    }
  }

  void hold(const core::Digest& digest, const std::shared_ptr<const Value>& constant) {
    plan_.held.push_back(constant);
    plan_.constants.emplace_back(digest, constant->buffer()->size());
  }

  void check_folded(NodeId id) {
    const std::shared_ptr<const Value> folded = constants_.value(id);
    hold(constants_.digest(id), folded);
    const Value& value = *folded;
    core::check(!core::is_floating(value.dtype()) ||
                    native::all_finite(value.dtype(), value.bytes(), value.size()),
                Errc::not_finite, "its result {} holds a NaN or an infinity", value);
  }

  core::Digest digest_of(const Placed& value) {
    return constants_.digest(storages_[value.storage].index).add(value.layout);
  }

  /// A constant's data. `whole` gets what must be held for it to stay shared.
  Value data_of(const Placed& value, std::shared_ptr<const Value>& whole, bool to_pack = false) {
    whole = constants_.value(storages_[value.storage].index, to_pack);
    core::Layout layout = value.layout;
    layout.offset += whole->layout().offset;
    return {value.dtype, layout, whole->buffer()};
  }

  Address constant_address(const Placed& value, const Dims& strides) {
    alignas(core::alignment) static constexpr std::byte nothing{};
    if (value.layout.shape.contains(0)) return {.constant = &nothing};
    std::shared_ptr<const Value> held;
    Value data;
    core::Digest digest = constants_.digest(storages_[value.storage].index);
    if (core::same_layout(value.layout.shape, value.layout.strides, strides)) {
      data = data_of(value, held);
    } else {
      digest.add(value.layout, strides);
      held = core::shared<Value>(digest, [&] {
        return std::make_shared<Value>(core::executor().copy(data_of(value, held), strides));
      });
      data = *held;
    }
    hold(digest, held);
    return {.constant = data.bytes()};
  }

  Placed add_step(Step step, std::vector<Placed> inputs) {
    const core::Kernel& kernel = *step.kernel;
    step.inputs.resize(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<Dims>& wanted = kernel.reads[i];
      Placed& input = inputs[i];
      if (wanted && is_constant(input)) step.inputs[i] = constant_address(input, *wanted);
      if (!wanted && is_constant(input))
        plan_.constants.emplace_back(digest_of(input),
                                     input.layout.shape.product() * core::size_of(input.dtype));
      if (!wanted || is_constant(input))
        input.storage = -1;
      else if (!core::same_layout(input.layout.shape, input.layout.strides, *wanted))
        input = copied(input, *wanted, step.sites[0]);
    }
    const Placed output = store({.dtype = step.dtype, .shape = step.shape}, kernel.writes);
    wiring_.push_back({std::move(inputs), output.storage});
    plan_.steps.push_back(std::move(step));
    return output;
  }

  Placed copied(const Placed& from, const Dims& strides, const core::Site& site) {
    const Dims& shape = from.layout.shape;
    return add_step(
        {.kernel = native::copy_kernel({from.dtype, shape, from.layout.strides}, strides),
         .dtype = from.dtype,
         .shape = shape,
         .sites = {site},
         .blamed = site,
         .computes = false},
        {from});
  }

  void add_group(std::span<const NodeId> nodes, const core::Backend* backend) {
    std::vector<NodeId> sources;
    core::Task task = task_of(graph_, nodes, sources);
    std::vector<Placed> inputs;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const Placed& input = inputs.emplace_back(placed_[sources[i]]);
      core::Operand& operand = task.operands[i];
      operand.strides = input.layout.strides;
      if (!operand.constant) continue;
      operand.digest = digest_of(input);
      operand.constant = [this, input] {
        std::shared_ptr<const Value> whole;
        return core::transient(data_of(input, whole, true));
      };
    }
    const Node& head = task.first();
    const core::SiteScope site{head.site};
    Step step{.kernel = backend ? backend->prepare(task, target_) : prepare(task, target_),
              .dtype = task.result().dtype,
              .shape = task.result().shape,
              .blamed = head.site};
    if (!step.kernel) {
      core::check(backend, Errc::unimplemented, "oneDNN has no kernel for {} on {}{}",
                  core::name_of(head.op), task[0].dtype, task[0].shape);
      add_group(nodes.first(nodes.size() - 1), nodes.size() > 2 ? backend : nullptr);
      return add_group(nodes.last(1), nullptr);
    }
    for (const Node& node : task.nodes) {
      step.sites.push_back(node.site);
      if (node.op == Op::conv && node.inputs.size() == 4 && task[0].dtype == node.dtype)
        step.sites.push_back({"folded batch_norm"});
      if ((node.op == Op::conv || node.op == Op::matmul || node.op == Op::coded_matmul) &&
          node.inputs.size() > 2)
        step.sites.push_back({"bias"});
      // The only fault of an elementwise group is an integer division by zero.
      if (node.op == Op::floor_divide || node.op == Op::remainder) step.blamed = node.site;
    }
    placed_[nodes.back()] = add_step(std::move(step), std::move(inputs));
  }

  /// A temporary that holds exactly this node with these strides, and that nothing else claims.
  int whole_storage(NodeId id, const Dims& strides, std::span<const int> claimed) {
    const Placed& value = placed_[id];
    const Storage& storage = storages_[value.storage];
    const bool fits = storage.kind == Kind::temporary &&
                      storage.bytes == value.layout.shape.product() * core::size_of(value.dtype) &&
                      core::same_layout(value.layout.shape, value.layout.strides, strides) &&
                      std::find(claimed.begin(), claimed.end(), value.storage) == claimed.end();
    return fits ? value.storage : copied(value, strides, graph_[id].site).storage;
  }

  const core::Program& program_;
  const core::Graph& graph_;
  const core::Target& target_;
  passes::Constants constants_;
  std::vector<Placed> placed_;
  std::vector<Storage> storages_;
  std::vector<Wiring> wiring_;
  Plan plan_;
};
}  // namespace

Plan make_plan(const core::Program& program, std::span<const Dims> argument_strides,
               std::span<const int> state, const core::Target& target, bool check_finite) {
  return Planner{program, target, check_finite}.build(argument_strides, state);
}
}  // namespace onednnl::runtime
