#include "reference/text.hpp"

#include <fstream>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace reference {
namespace {
constexpr std::string_view number_prefix = "number:";

template <class Values>
void write_list(std::ostream& out, const Values& values) {
  const char* separator = "";
  out << '=';
  for (const Number number : values) out << std::exchange(separator, ",") << number.value;
}

std::vector<Real> read_list(const std::string& text) {
  std::vector<Real> values;
  std::istringstream in{text};
  for (std::string word; std::getline(in, word, ',');) values.push_back(std::stold(word));
  return values;
}

Array read_array(std::string head, const std::vector<Real>& values) {
  Array array{.values = {values.begin(), values.end()}};
  if (head.starts_with(number_prefix)) {
    array.form = Array::Form::number;
    head.erase(0, number_prefix.size());
  }
  const std::size_t open = head.find('[');
  for (const Real extent : read_list(head.substr(open + 1, head.size() - open - 2)))
    array.shape.push_back(static_cast<Extent>(extent));
  for (int type = 0; type < type_count; ++type) {
    array.type = static_cast<Type>(type);
    if (describe(array) == head && size_of(array.shape) == std::ssize(values)) return array;
  }
  throw std::runtime_error{"malformed array " + head};
}
}  // namespace

std::string to_text(const Call& call, std::size_t most_values) {
  std::ostringstream out;
  out.precision(19);
  out << call.op;
  for (const auto& [name, values] : call.options.lists) write_list(out << ' ' << name, values);
  for (const Array& input : call.inputs) {
    out << ' ' << (input.form == Array::Form::number ? number_prefix : "")
        << (input.present() ? describe(input) : "none");
    if (input.present() && input.values.size() <= most_values) write_list(out, input.values);
  }
  return out.str();
}

Recorded parse_call(const std::string& line) {
  Recorded recorded;
  std::istringstream words{line};
  words >> recorded.call.op;
  std::vector<Array>* arrays = &recorded.call.inputs;
  for (std::string word; words >> word;) {
    const std::string head = word.substr(0, word.find('='));
    if (word == "->")
      arrays = &recorded.results;
    else if (word == "none")
      arrays->push_back(absent);
    else if (const auto values = read_list(word.substr(head.size() + 1)); head.ends_with(']'))
      arrays->push_back(read_array(head, values));
    else
      recorded.call.options.lists[head] = values;
  }
  return recorded;
}

std::vector<Recorded> read_calls(const std::string& path) {
  std::ifstream file{path};
  if (!file) throw std::runtime_error{"cannot read " + path};
  std::vector<Recorded> all;
  for (std::string line; std::getline(file, line);) all.push_back(parse_call(line));
  return all;
}
}  // namespace reference
