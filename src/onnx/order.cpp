// The order of a model's nodes, and which of its values decide shapes.
module;
#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
constexpr int nobody = -1, given = -2;

/// For each slot, the index of the node that makes it.
std::vector<int> makers_of(const Model& model) {
  std::vector<int> makers;
  for (const Value& constant : model.constants) makers.push_back(constant.ok() ? given : nobody);
  const auto claim = [&](Slot slot, int maker) {
    check(std::exchange(makers[slot], maker) == nobody, Errc::invalid_file,
          "the value \"{}\" is defined twice", printable(model.names[slot]));
  };
  for (const Port& input : model.inputs) claim(input.slot, given);
  for (int i = 0; i < std::ssize(model.nodes); ++i)
    for (const Slot output : model.nodes[i].outputs)
      if (output != absent) claim(output, i);
  return makers;
}

/// Keeps the file's order where that is valid. No recursion, for a chain may be very long.
std::vector<int> sorted(const Model& model, const std::vector<int>& makers) {
  enum class State { new_, open, done };
  std::vector<State> states(model.nodes.size());
  std::vector<int> order;
  std::vector<std::pair<int, std::size_t>> path;  // A node, and its next input.
  for (int first = 0; first < std::ssize(model.nodes); ++first) {
    if (states[first] == State::new_) path.emplace_back(first, 0);
    while (!path.empty()) {
      const int at = path.back().first;
      const Node& node = model.nodes[at];
      states[at] = State::open;
      if (path.back().second == node.inputs.size()) {
        states[at] = State::done;
        order.push_back(at);
        path.pop_back();
        continue;
      }
      const Slot input = node.inputs[path.back().second++];
      if (input == absent || makers[input] == given) continue;
      if (makers[input] == nobody)
        fail(Errc::invalid_file, "{} reads \"{}\", which nothing defines", node.label,
             printable(model.names[input]));
      if (states[makers[input]] == State::open)
        fail(Errc::invalid_file, "the graph has a cycle: \"{}\" depends on itself through {}",
             printable(model.names[input]), node.label);
      if (states[makers[input]] == State::new_) path.emplace_back(makers[input], 0);
    }
  }
  return order;
}

bool any_of(const std::vector<Slot>& slots, const std::vector<bool>& marks) {
  for (const Slot slot : slots)
    if (slot != absent && marks[slot]) return true;
  return false;
}

bool reads_only_the_type(const Node& node, std::size_t operand) {
  return node.op == "Shape" || node.op == "Size" || node.op == "EyeLike" ||
         (node.op == "CastLike" && operand == 1);
}

/// An If is folded away where shapes decide it. One that data decides is control flow.
void disown_control_flow(Model& model, const std::vector<int>& order) {
  std::vector<bool> from_data(model.names.size());
  for (const Port& input : model.inputs) from_data[input.slot] = true;
  for (const int at : order) {
    Node& node = model.nodes[at];
    if (node.op == "If" && node.importer && from_data[node.inputs[0]]) node.importer = nullptr;
    bool any = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      any |= node.inputs[i] != absent && from_data[node.inputs[i]] && !reads_only_the_type(node, i);
    for (const Slot output : node.outputs)
      if (output != absent) from_data[output] = any;
  }
}
}  // namespace

void put_in_order(Model& model) {
  const std::vector<int> makers = makers_of(model), order = sorted(model, makers);
  check(!model.outputs.empty(), Errc::invalid_file, "it has no outputs");
  std::vector<bool> needed(makers.size());
  for (const Port& output : model.outputs) {
    check(makers[output.slot] != nobody, Errc::invalid_file, "nothing defines the output \"{}\"",
          printable(output.name));
    needed[output.slot] = true;
  }

  disown_control_flow(model, order);
  model.decides_shapes.assign(makers.size(), false);
  std::vector<Node> backwards;
  for (std::size_t left = order.size(); left > 0; --left) {
    Node& node = model.nodes[order[left - 1]];
    // An op that we lack may have a body, which can read any value before it.
    if (model.unsupported.empty() && !any_of(node.outputs, needed)) continue;
    if (!node.importer) ++model.unsupported[node.op];
    const bool decides = any_of(node.outputs, model.decides_shapes);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == absent) continue;
      needed[node.inputs[i]] = true;
      const bool read = node.importer && i < 32 && (node.importer->data_read >> i & 1U) != 0;
      if (read || (decides && !reads_only_the_type(node, i)))
        model.decides_shapes[node.inputs[i]] = true;
    }
    for (Slot& output : node.outputs)
      if (output != absent && !needed[output]) output = absent;
    backwards.push_back(std::move(node));
  }
  model.nodes.assign(std::move_iterator{backwards.rbegin()}, std::move_iterator{backwards.rend()});
}
}  // namespace onednnl::importer
