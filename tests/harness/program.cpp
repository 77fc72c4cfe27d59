#include "harness/program.hpp"

#include "reference/text.hpp"

namespace harness {
int Program::add(Call call, Array result) {
  const auto keep = [&](Array& array) {
    array.id = static_cast<int>(values.size());
    values.push_back(array);
    return array.id;
  };
  for (Array& input : call.inputs)
    if (input.form == Array::Form::tensor && input.id < 0) given.push_back(keep(input));
  steps.push_back({std::move(call), keep(result)});
  return result.id;
}

Program Program::of(const Call& call, const Array& result) {
  Program program;
  program.outputs.push_back(program.add(call, result));
  return program;
}

std::string Program::text() const {
  std::string out;
  for (const auto& [call, result] : steps) {
    out += "%" + std::to_string(result) + " " + describe(values[result]) + " from";
    for (const Array& input : call.inputs)
      if (input.id >= 0) out += " %" + std::to_string(input.id);
    out += ": " + to_text(call, steps.size() == 1 ? 12 : 1) + "\n";
  }
  return out;
}

std::string fault(const Program& program, const Way& way, const Settings& settings) {
  const Outcome outcome = run(program, way, settings);
  std::string problem = outcome.error;
  for (std::size_t i = 0; i < outcome.outputs.size() && problem.empty(); ++i) {
    const int id = program.outputs[i % program.outputs.size()];
    problem = difference(outcome.outputs[i], program.values[id]);
    if (!problem.empty())
      problem.insert(
          0, "%" + std::to_string(id) + (i < program.outputs.size() ? ": " : ", second run: "));
  }
  if (problem.empty()) return problem;
  Settings explained = settings;
  explained.explain = true;
  return way.name + (": " + problem + "\n" + run(program, way, explained).plan);
}
}  // namespace harness
