// Compares gradients with finite differences of the reference: each op by itself, to the first and
// the second order, wide convolutions, and random graphs.
// Usage: gradients [GRAPHS [FIRST_SEED [CALLS_OF_EACH_OP]]]
#include <iostream>

#include "graphs/generator.hpp"

namespace {
using namespace reference;
using harness::Program;
using Arrays = std::vector<Array>;

/// The weighted sum of the outputs, for these given tensors.
double loss(const Program& program, const Arrays& given) {
  Arrays values = program.values;
  for (std::size_t i = 0; i < given.size(); ++i) values[program.given[i]] = given[i];
  for (const Program::Step& step : program.steps) {
    Call call = step.call;
    for (Array& input : call.inputs)
      if (input.id >= 0) input.values = values[input.id].values;
    // The reference's cast would round the small step away.
    const bool rounds =
        call.op == "cast" && is_floating(call.x().type) && is_floating(values[step.result].type);
    values[step.result] = rounds ? call.x() : evaluate(call);
  }
  Real total = 0;
  for (std::size_t i = 0; i < program.outputs.size(); ++i) {
    const Array& output = values[program.outputs[i]];
    for (std::size_t e = 0; is_floating(output.type) && e < output.values.size(); ++e)
      total += output.values[e].value * program.weights[0][i].values[e].value;
  }
  return static_cast<double>(total);
}

void shift(Array& array, const Array& direction, double distance) {
  for (std::size_t e = 0; is_floating(array.type) && e < array.values.size(); ++e)
    array.values[e].value += distance * direction.values[e].value;
}

/// The function whose gradient the program gives.
double objective(const Program& program, const Arrays& given, double step) {
  if (program.weights.size() == 1) return loss(program, given);
  Arrays ahead = given, behind = given;
  for (std::size_t i = 0; i < given.size(); ++i) {
    shift(ahead[i], program.weights[1][i], step);
    shift(behind[i], program.weights[1][i], -step);
  }
  return (loss(program, ahead) - loss(program, behind)) / (2 * step);
}

/// The slope along one direction in one given tensor.
struct Probe {
  std::size_t tensor;
  Array direction;
  double slope;
};

/// Leaves out the directions that cross a kink or a jump, where the two sides' slopes differ.
std::vector<Probe> probes_of(Draw& draw, const Program& program, int& kinks) {
  Arrays given;
  for (const int id : program.given) given.push_back(program.values[id]);
  const double step = program.weights.size() == 1 ? 1e-6 : 3e-5,
               centre = objective(program, given, step);
  std::vector<Probe> probes;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!is_floating(given[i].type) || given[i].values.empty()) continue;
    for (const bool single : {false, true}) {
      Array direction = given[i];
      for (Number& number : direction.values)
        number = single ? 0 : draw.between(-1000, 1000) / 1000.0;
      if (single) direction.values[draw.between(0, std::ssize(direction.values) - 1)] = 1;
      Arrays ahead = given, behind = given;
      shift(ahead[i], direction, step);
      shift(behind[i], direction, -step);
      const double right = (objective(program, ahead, step) - centre) / step,
                   left = (centre - objective(program, behind, step)) / step;
      const bool smooth = std::abs(right - left) <= 1e-3 * (std::abs(left) + 1);
      if (smooth && std::abs(left) < 1e3) probes.push_back({i, direction, (left + right) / 2});
      kinks += !smooth;
    }
  }
  return probes;
}

std::string fault_in(const Array& gradient, const Probe& probe) {
  if (gradient.shape != probe.direction.shape) return "its shape is " + describe(gradient);
  double slope = 0, squares = 0, length = 0;
  for (std::size_t e = 0; e < gradient.values.size(); ++e) {
    const double along = probe.direction.values[e].real();
    if (along == 0) continue;
    slope += along * gradient.values[e].real();
    squares += std::pow(along * gradient.values[e].real(), 2);
    length += along * along;
  }
  if (std::abs(slope - probe.slope) <= 1e-3 * std::sqrt(squares) + 2e-4 * std::sqrt(length))
    return {};
  return "a slope is " + std::to_string(slope) + " and should be " + std::to_string(probe.slope);
}

struct Tally {
  int probes = 0, kinks = 0, failures = 0;

  void report(const std::string& what, const std::string& fault, const Program& program) {
    if (fault.empty()) return;
    std::cout << what << ", " << fault << "\n" << program.text() << "\n" << std::flush;
    ++failures;
  }

  /// Returns how many slopes it has compared.
  int check(Draw& draw, Program program, int order, const std::string& what) {
    for (const Array& value : program.values)
      if (value.type == Type::bf16 || value.type == Type::f16 || !is_finite(value)) return 0;
    for (int i = 0; i < order; ++i) {
      Arrays& weights = program.weights.emplace_back();
      for (const int id : i == 0 ? program.outputs : program.given)
        weights.push_back(draw.array(Type::f32, program.values[id].shape, -1, 1));
    }
    const std::vector<Probe> all = probes_of(draw, program, kinks);
    probes += static_cast<int>(all.size());
    for (const harness::Way& way : harness::usable_ways()) {
      if (way.graph_route && way.constants) continue;
      const harness::Outcome outcome =
          harness::run(program, way, {draw.bits(), draw.pick({1, 1, 2, 3})});
      std::string fault = outcome.error;
      // A compiled program runs twice, and the second run's gradients come last.
      for (std::size_t i = 0; fault.empty() && i < all.size(); ++i) {
        fault = fault_in(
            outcome.outputs[outcome.outputs.size() - program.given.size() + all[i].tensor], all[i]);
        if (!fault.empty()) fault += " in %" + std::to_string(program.given[all[i].tensor]);
      }
      report(what + ", order " + std::to_string(order) + ", " + way.name, fault, program);
      if (!fault.empty()) break;
    }
    return static_cast<int>(all.size());
  }
};

void check_each_op(Tally& tally, std::uint64_t seed, int calls) {
  for (const Op& op : all_ops()) {
    Draw draw{++seed};
    if (!is_of(op.kind, Type::f32) || calls == 0) continue;
    int compared = 0;
    for (int i = 0; i < calls || (compared == 0 && i < 10 * calls); ++i) {
      draw.style = {.size = i % 3 == 0 ? Style::Size::small : Style::Size::tiny,
                    .empty = i % 8 == 7};
      const Call call = draw_call(draw, op, i % 4 == 1 ? Type::f64 : Type::f32);
      const Array result = evaluate(call);
      if (!is_sharp(result, 1e-3)) continue;
      compared += tally.check(draw, Program::of(call, result), i % 3 == 2 ? 2 : 1, op.name);
    }
    if (compared == 0) tally.report(op.name, "no slope was compared", {});
  }
}

// Winograd's kernels, on either side of their blocks of tiles and of channels.
void check_wide_convolutions(Tally& tally) {
  Draw draw{1};
  const std::pair<Shape, Extent> sizes[] = {
      {{3, 17, 17, 21}, 16}, {{1, 261, 7, 8}, 17}, {{2, 16, 7, 8}, 131}, {{1, 67, 8, 8}, 65}};
  for (bool transposed = false; const auto& [input, outputs] : sizes) {
    const Call call = graphs::wide_conv(draw, input, outputs, transposed = !transposed);
    const Program program = Program::of(call, evaluate(call));
    for (const harness::Way& way : harness::usable_ways())
      tally.report("a wide convolution", harness::fault(program, way, {draw.bits(), 3}), program);
    if (!harness::is_on_gpu_engine() &&
        harness::run(program, harness::ways[1], {.explain = true}).plan.find("Winograd") ==
            std::string::npos)
      tally.report("a wide convolution", "it does not run as Winograd's", program);
    tally.check(draw, program, 1, "a wide convolution");
  }
}
}  // namespace

int main(int argc, char** argv) {
  const std::uint64_t count = argc > 1 ? std::stoull(argv[1]) : 300,
                      first = argc > 2 ? std::stoull(argv[2]) : 0;
  Tally tally;
  const int calls = argc > 3 ? std::stoi(argv[3]) : 9;
  check_each_op(tally, first, calls);
  if (calls > 0) check_wide_convolutions(tally);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    Draw draw{seed};
    tally.check(draw, graphs::generate(seed, graphs::Data::ordinary), 1,
                "seed " + std::to_string(seed));
  }
  std::cout << tally.probes << " slopes compared, " << tally.kinks
            << " left out at kinks: " << tally.failures << " failures\n";
  return tally.failures > 0 || tally.kinks > tally.probes / 3;
}
