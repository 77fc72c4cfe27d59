// A model's inputs and outputs in words, and whether a caller's fit them.
module;
#include <set>

#include "base/standard.hpp"
module onednnl.onnx.importer;

namespace onednnl::importer {
namespace {
template <class Items, class Words>
std::string joined(const Items& items, const Words& words) {
  std::string out;
  for (const auto& item : items) out += (&item == &*items.begin() ? "" : ", ") + words(item);
  return out;
}

template <class Items, class Words>
std::string function_type(const Items& parameters, const Items& results, const Words& words) {
  return text(results.size() == 1 ? "{}({})" : "std::tuple<{}>({})", joined(results, words),
              joined(parameters, words));
}

std::string type_of(const core::TensorType& type) {
  std::string extents;
  for (const Extent extent : type.extents)
    extents += extent == dyn           ? ", dyn"
               : core::is_name(extent) ? text(", {}", core::names::decode(extent).text)
                                       : text(", {}", extent);
  const bool named = type.extents != Dims::filled(type.extents.rank(), dyn);
  return text("Tensor<{}, {}{}>", type.dtype, type.extents.rank(), named ? extents : "");
}

std::string port_type(const Port& port, std::string_view extents = "") {
  return text("Tensor<{}, {}{}>", port.dtype ? core::name_of(*port.dtype) : "?",
              port.extents ? core::describe(port.extents->rank()) : "?", extents);
}

/// Whether a symbolic dimension can name a C++ constant. Exporters also write sums and products.
bool is_identifier(const std::string& symbol) {
  constexpr std::string_view reserved[] = {"auto",    "bool",     "case",  "char", "class", "const",
                                           "default", "double",   "float", "int",  "long",  "new",
                                           "short",   "template", "void",  "EOF",  "NULL",  "errno",
                                           "bf16",    "boolean",  "dyn",   "f16",  "f32",   "f64",
                                           "named",   "s32",      "s64",   "s8",   "u8"};
  return !symbol.empty() && symbol.size() <= 64 && (symbol[0] < '0' || symbol[0] > '9') &&
         symbol.find_first_not_of(core::names::mixed.characters) == std::string::npos &&
         std::ranges::count(reserved, symbol) == 0;
}

/// The symbol if `named` takes it, and else an abbreviation that is not yet taken.
std::string axis_name(const std::string& symbol, std::set<std::string>& taken) {
  std::string name = symbol;
  while (core::names::encode(name) == dyn) name.pop_back();
  if (name == symbol) return name;
  for (std::size_t count = taken.size(); !taken.insert(name).second; ++count) {
    const std::string number = std::to_string(count);
    name = symbol.substr(0, core::names::mixed.longest - number.size()) + number;
  }
  return name;
}

/// The file's extents, with a name wherever its symbol is one that the caller has in `asked`.
Dims named_as(const Port& port, const Dims& asked) {
  Dims extents = port.extents.value_or(asked);
  for (int axis = 0; port.extents && axis < extents.rank(); ++axis)
    if (const Extent name = core::names::encode(port.symbols[axis]);
        extents[axis] == dyn && asked.contains(name))
      extents[axis] = name;
  return extents;
}

std::string listed(const std::vector<Port>& ports) {
  return joined(ports, [](const Port& port) {
    return text("\"{}\" {}", printable(port.name), describe(port));
  });
}

bool fit(const std::vector<Port>& ports, std::span<const core::TensorType> types) {
  return std::equal(ports.begin(), ports.end(), types.begin(), types.end(),
                    [](const Port& port, const core::TensorType& type) {
                      return port.dtype.value_or(type.dtype) == type.dtype &&
                             core::rules::same(named_as(port, type.extents), type.extents);
                    });
}
}  // namespace

std::string printable(std::string_view text) {
  constexpr std::size_t longest = 400;
  std::string out{text.substr(0, longest)};
  for (char& character : out)
    if (static_cast<unsigned char>(character) < ' ' || character == '\x7f') character = '?';
  return text.size() > longest ? out + "..." : out;
}

std::string describe(const Port& port) {
  const std::string dtype = port.dtype ? core::name_of(*port.dtype) : "?";
  if (!port.extents) return dtype + " of any rank";
  std::string axes;
  for (int axis = 0; axis < port.extents->rank(); ++axis) {
    const Extent extent = (*port.extents)[axis];
    axes += axis > 0 ? "," : "";
    axes += extent != dyn                ? core::describe(extent)
            : port.symbols[axis].empty() ? "?"
                                         : printable(port.symbols[axis]);
  }
  return text("{}[{}]", dtype, axes);
}

std::string named_signature(const Model& model) {
  std::vector<std::string> symbols;
  std::set<std::string> taken;
  const std::string type = function_type(model.inputs, model.outputs, [&](const Port& port) {
    std::string axes;
    bool says_any = false;
    for (int axis = 0; port.extents && axis < port.extents->rank(); ++axis) {
      const Extent extent = (*port.extents)[axis];
      const std::string& symbol = port.symbols[axis];
      const bool is_named = extent == dyn && is_identifier(symbol);
      if (is_named && taken.insert(symbol).second) symbols.push_back(symbol);
      axes += ", " + (is_named ? symbol : extent == dyn ? "dyn" : core::describe(extent));
      says_any |= is_named || extent != dyn;
    }
    return port_type(port, says_any ? axes : "");
  });
  std::string lines;
  for (const std::string& symbol : symbols)
    lines += text("  constexpr Extent {} = named(\"{}\");\n", symbol, axis_name(symbol, taken));
  return text("{}  {}\n", lines, type);
}

void check_supported(const Model& model) {
  const bool is_for_one_cpu = std::ranges::any_of(model.unsupported, [](const auto& entry) {
    return entry.first.starts_with("com.microsoft.nchwc.") ||
           entry.first.starts_with("com.microsoft.Nhwc") ||
           entry.first == "com.microsoft.QLinearConv";
  });
  check(model.unsupported.empty(), Errc::unimplemented, "{} needs what is not supported: {}{}",
        model.path,
        joined(model.unsupported,
               [](const auto& entry) {
                 return entry.second == 1 ? entry.first
                                          : text("{} ({} times)", entry.first, entry.second);
               }),
        is_for_one_cpu ? "; have ONNX Runtime save it at ORT_ENABLE_EXTENDED" : "");
}

void check_signature(const Model& model, std::span<const core::TensorType> parameters,
                     std::span<const core::TensorType> results) {
  check(
      fit(model.inputs, parameters) && fit(model.outputs, results), Errc::key_mismatch,
      "{} has another signature\n  asked for: {}\n  the file:  {}\n  inputs:    {}\n"
      "  outputs:   {}",
      model.path, function_type(parameters, results, type_of),
      function_type(model.inputs, model.outputs, [](const Port& port) { return port_type(port); }),
      listed(model.inputs), listed(model.outputs));
}

void check_type(const Value& value, const core::TensorType& type, const std::string& name) {
  const bool typed = value.dtype() == type.dtype;
  if (!typed || !core::rules::same(value.shape(), type.extents))
    fail(typed ? Errc::invalid_shape : Errc::invalid_data_type,
         "\"{}\" is {}, and {}{} was asked for", printable(name), value, type.dtype, type.extents);
}

Values in_order(const Model& model, const NamedValues& given, std::vector<int>& overridden) {
  Values values;
  std::string faults;
  for (const Port& input : model.inputs) {
    if (const auto entry = given.find(input.name); entry != given.end())
      values.push_back(entry->second);
    else
      faults += text("the input \"{}\" is missing; ", printable(input.name));
  }
  for (int i = 0; values.size() < given.size() && i < std::ssize(model.defaults); ++i) {
    if (const auto entry = given.find(model.defaults[i].name); entry != given.end()) {
      values.push_back(entry->second);
      overridden.push_back(i);
    }
  }
  if (faults.empty() && values.size() == given.size()) return values;
  for (const auto& entry : given)
    if (std::ranges::count(model.inputs, entry.first, &Port::name) == 0 &&
        std::ranges::count(model.defaults, entry.first, &Port::name) == 0)
      faults += text("there is no input \"{}\"; ", printable(entry.first));
  fail(Errc::key_mismatch, "{}the model takes {}", faults,
       model.inputs.empty() ? "none" : listed(model.inputs));
}
}  // namespace onednnl::importer
