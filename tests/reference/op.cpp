#include "reference/op.hpp"

#include <stdexcept>

namespace reference {
void Options::set(const std::string& name, Real value) { lists[name] = {value}; }
void Options::set(const std::string& name, const Index& values) {
  lists[name].assign(values.begin(), values.end());
}
bool Options::has(const std::string& name) const { return lists.contains(name); }
double Options::real(const std::string& name) const {
  return static_cast<double>(lists.at(name).at(0));
}
Extent Options::integer(const std::string& name) const {
  return static_cast<Extent>(lists.at(name).at(0));
}
Index Options::list(const std::string& name) const {
  return {lists.at(name).begin(), lists.at(name).end()};
}

void Call::add(const Array& input) { inputs.push_back(input); }

Extent Call::axis() const {
  const Extent given = options.integer("axis");
  return given < 0 ? given + x().rank() : given;
}

bool is_of(Kind kind, Type type) {
  switch (kind) {  // clang-format off
    case Kind::numeric: return type != Type::boolean;
    case Kind::floating: return is_floating(type);
    case Kind::bitwise: return !is_floating(type);
    case Kind::quantized: return type == Type::s8 || type == Type::u8;
    default: return true;
  }  // clang-format on
}

const std::vector<Op>& all_ops() {
  static const std::vector<Op> table = [] {
    std::vector<Op> ops;
    for (const auto add :
         {add_elementwise, add_shaping, add_reductions, add_products, add_spatial, add_losses})
      add(ops);
    return ops;
  }();
  return table;
}

const Op& find_op(const std::string& name) {
  const auto found = std::ranges::find(all_ops(), name, &Op::name);
  if (found == all_ops().end()) throw std::invalid_argument{"the reference has no op " + name};
  return *found;
}

Array evaluate(const Call& call) {
  const WorkingType working{std::ranges::count(call.inputs, Type::f64, &Array::type) > 0};
  return find_op(call.op).evaluate(call);
}

std::optional<Call> draw_call(Draw& draw, const Op& op, const Array& x) {
  if (!is_of(op.kind, x.type) || x.rank() < op.least_rank || x.rank() > op.most_rank) return {};
  Call call{op.name, {x}};
  if (!op.complete(draw, call)) return {};
  return call;
}

Call draw_call(Draw& draw, const Op& op, Type type) {
  for (int attempt = 0; attempt < 10000; ++attempt) {
    const Extent most = draw.chance(0.06) ? op.most_rank : std::min<Extent>(op.most_rank, 5);
    Extent rank = draw.between(op.least_rank, most);
    if (rank == 0 && draw.style.size == Style::Size::large) rank = std::min<Extent>(most, 2);
    std::optional<Call> call =
        draw_call(draw, op, draw.array(type, draw.shape(rank), op.low, op.high));
    if (!call) continue;
    for (Array& input : call->inputs)
      if (draw.style.special && (&input == &call->x() || op.special != Special::first_input))
        draw.spoil(input, op.special == Special::extremes_too);
    return *call;
  }
  throw std::logic_error{"no input suits " + op.name};
}
}  // namespace reference
