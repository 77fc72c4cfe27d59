#include "harness/program.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "reference/text.hpp"

namespace harness {
std::string_view chosen_device() {
  const char* chosen = std::getenv("ONEDNNL_DEVICE");
  return chosen ? chosen : "";
}

bool is_on_gpu_engine() { return chosen_device() == "opencl" || chosen_device() == "cuda"; }

std::span<const Way> usable_ways() {
  return {ways,
          is_on_gpu_engine() ? std::ranges::find(ways, true, &Way::graph_route) : std::end(ways)};
}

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

Program Program::excerpt(std::size_t first, std::size_t count) const {
  Program part{.precision = precision};
  std::map<int, int> ids;
  for (std::size_t i = first; i < first + count; ++i) {
    auto [call, result] = steps[i];
    for (Array& input : call.inputs) input.id = ids.contains(input.id) ? ids[input.id] : -1;
    part.outputs = {ids[result] = part.add(call, values[result])};
  }
  return part;
}

std::string Program::text() const {
  std::string out;
  if (precision != reference::Precision::f32) out = "at " + std::string{name_of(precision)} + "\n";
  for (const auto& [call, result] : steps) {
    out += "%" + std::to_string(result) + " " + describe(values[result]) + " from";
    for (const Array& input : call.inputs)
      if (input.id >= 0) out += " %" + std::to_string(input.id);
    out += ": " + to_text(call, steps.size() == 1 ? 12 : 1) + "\n";
  }
  return out;
}

bool is_coarse_in_partitions(const Program& program) {
  static const std::set<std::string> coarse{"gelu",          "mish", "log_softmax", "group_norm",
                                            "cross_entropy", "log",  "logsumexp"};
  return std::ranges::any_of(
      program.steps, [](const Program::Step& step) { return coarse.contains(step.call.op); });
}

std::string fault(const Program& program, const Way& way, const Settings& settings) {
  const Outcome outcome = run(program, way, settings);
  std::string problem = outcome.error;
  const bool derives = !program.weights.empty();
  const std::vector<int>& ids = derives ? program.given : program.outputs;
  for (std::size_t i = 0; i < outcome.outputs.size() && problem.empty(); ++i) {
    const std::size_t at = i % ids.size();
    problem =
        difference(outcome.outputs[i], derives ? program.gradients[at] : program.values[ids[at]]);
    if (!problem.empty())
      problem.insert(0, (derives ? "the gradient of %" : "%") + std::to_string(ids[at]) +
                            (i == at ? ": " : ", second run: "));
  }
  if (problem.empty()) return problem;
  Settings explained = settings;
  explained.explain = true;
  return way.name + (": " + problem + "\n" + run(program, way, explained).plan);
}
}  // namespace harness
