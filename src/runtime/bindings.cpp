// Ports, and the values that are bound to them.
module;
#include "base/standard.hpp"
module onednnl.runtime.partitions;

namespace onednnl::runtime {
namespace {
using core::check;
using core::Value;

std::string name_of_port(const Port& port) {
  return core::text("port {}, {}{},", port.id, port.dtype, port.shape);
}

void check_bindable(const Port& port) {
  check(!port.is_constant, Errc::invalid_arguments, "{} is a constant, which its partition holds",
        name_of_port(port));
}
}  // namespace

Port port_of(const std::shared_ptr<core::Graph>& graph, const Value& value) {
  if (!value.ok()) core::raise(value.error());
  check(value.graph() != nullptr, Errc::invalid_graph,
        "{} has data, and so is not recorded in this graph: pass it through Graph::constant first",
        value);
  check(value.graph() == graph, Errc::invalid_graph, "{} is not a tensor of this graph", value);
  return {{.id = static_cast<std::size_t>(value.node()),
           .dtype = value.dtype(),
           .shape = value.shape(),
           .strides = core::row_major(value.shape()),
           .bytes = value.size() * core::size_of(value.dtype())},
          graph,
          value.node()};
}

Port end_port(const std::shared_ptr<core::Graph>& graph, const Value& value,
              std::span<const core::NodeId> outputs) {
  Port port = port_of(graph, value);
  const core::Node& node = (*graph)[port.node];
  check(node.is_input() || std::ranges::count(outputs, port.node) > 0, Errc::invalid_graph,
        "the {} of {} has no port until partitions has been given it as an output", node.site.name,
        node.site.where);
  return port;
}

void check_port(const Port& port, core::DType dtype, int rank) {
  check(port.dtype == dtype, Errc::invalid_data_type, "{} is not {}", name_of_port(port), dtype);
  check(port.shape.rank() == rank, Errc::invalid_shape, "{} does not have rank {}",
        name_of_port(port), rank);
}

core::HostBytes constant_bytes(const Port& port) {
  check(port.data != nullptr, Errc::invalid_arguments,
        "{} is not a constant of a compiled partition", name_of_port(port));
  return core::to_host(port.data, 0, port.bytes);
}

struct Bindings::State {
  struct Entry {
    std::shared_ptr<const core::Graph> graph;  ///< So that no other takes its address.
    std::size_t id;
    Value value;
    bool is_borrowed, is_writable;
  };
  std::map<std::pair<const core::Graph*, core::NodeId>, Entry> entries;

  const Entry* find(const Port& port) const {
    const auto found = entries.find({port.graph.get(), port.node});
    return found == entries.end() ? nullptr : &found->second;
  }
  void put(const Port& port, Value value, bool is_borrowed = false, bool is_writable = false) {
    entries[{port.graph.get(), port.node}] = {port.graph, port.id, std::move(value), is_borrowed,
                                              is_writable};
  }
};

Bindings::Bindings() : state_(std::make_unique<State>()) {}
Bindings::~Bindings() = default;
Bindings::Bindings(const Bindings& other) : state_(std::make_unique<State>(*other.state_)) {}

Bindings& Bindings::operator=(const Bindings& other) {
  if (this != &other) *state_ = *other.state_;
  return *this;
}

void Bindings::set(const Port& port, const Value& value) {
  check_bindable(port);
  if (!value.ok()) core::raise(value.error());
  check(!value.graph(), Errc::invalid_graph, "{} is recorded in a graph, and so has no data",
        value);
  check(value.dtype() == port.dtype, Errc::invalid_data_type, "{} cannot take {}",
        name_of_port(port), value);
  check(value.shape() == port.shape, Errc::invalid_shape, "{} cannot take {}", name_of_port(port),
        value);
  state_->put(port, core::decoded(value));
}

void Bindings::borrow(const Port& port, const void* elements, std::size_t count, bool is_writable) {
  check_bindable(port);
  const core::DeviceScope scope{port.graph->device()};
  core::require_host(*core::current_device());
  const Extent size = port.shape.product();
  check(std::cmp_equal(count, size), Errc::invalid_shape,
        "{} has {} elements, and the memory has {}", name_of_port(port), size, count);
  check(reinterpret_cast<std::uintptr_t>(elements) % core::size_of(port.dtype) == 0,
        Errc::invalid_arguments, "the memory is not aligned for {}", port.dtype);
  state_->put(port, Value::wrap(port.dtype, port.shape, *port.strides, elements, size), true,
              is_writable);
}

const Value& Bindings::get(const Port& port) const {
  check_bindable(port);
  if (const State::Entry* entry = state_->find(port)) return entry->value;
  const bool has_namesake = std::ranges::any_of(
      state_->entries, [&](const auto& entry) { return entry.second.id == port.id; });
  core::fail(Errc::invalid_arguments, "{} has no data: {}", name_of_port(port),
             has_namesake ? "the one with its id is of another graph, or of other partitions"
                          : "give it some, or run the partition that makes it first");
}

const Value* Bindings::destination(const Port& port) const {
  const State::Entry* entry = state_->find(port);
  if (!entry || !entry->is_borrowed) return nullptr;
  check(entry->is_writable, Errc::invalid_arguments, "{} is an output, and its memory is const",
        name_of_port(port));
  return &entry->value;
}

void Bindings::deliver(const Port& port, const Value& value) {
  const Value* memory = destination(port);
  if (!memory) return state_->put(port, value);
  if (!memory->is(value)) core::overwrite(*memory, value);
}
}  // namespace onednnl::runtime
