// The times of a plan's steps as a table, as a Graphviz graph and as a Chrome trace.
module;
#include "base/standard.hpp"
module onednnl.io;

namespace onednnl::io {
namespace {
double total_of(std::span<const ProfileStep> steps) {
  double total = 0;
  for (const ProfileStep& step : steps) total += step.milliseconds;
  return total;
}

/// With so many decimals, and at least so wide. No locale has a say in it.
std::string fixed(double number, int decimals, std::size_t width = 0) {
  std::string digits = std::to_string(std::llround(number * std::pow(10, decimals)));
  if (std::ssize(digits) <= decimals) digits.insert(0, decimals + 1 - digits.size(), '0');
  if (decimals > 0) digits.insert(digits.size() - decimals, ".");
  return std::string(width - std::min(width, digits.size()), ' ') + digits;
}

/// Text for a quoted DOT label, which gives a meaning to backslashes and to entities.
std::string dot_text(std::string_view plain) {
  std::string out;
  for (const char character : plain) {
    if (character == '"' || character == '\\') out += '\\';
    out += static_cast<unsigned char>(character) < ' ' ? ' ' : character;
    if (character == '&') out += "amp;";
  }
  return out;
}

double share(double part, double whole) { return whole > 0 ? part / whole : 0; }
}  // namespace

std::string profile_table(std::span<const ProfileStep> steps) {
  const double total = total_of(steps);
  std::string out = "step         ms       %  result = ops [kernel]\n";
  core::ProviderShares shares;
  for (std::size_t s = 0; s < steps.size(); ++s) {
    const ProfileStep& step = steps[s];
    shares.add(step.kernel, step.milliseconds);
    out += text("{} {} {}  {} = {} [{}]\n", fixed(static_cast<double>(s), 0, 4),
                fixed(step.milliseconds, 3, 10), fixed(100 * share(step.milliseconds, total), 1, 7),
                step.result, step.ops, step.kernel);
  }
  return out + text(" all {}          {}\n", fixed(total, 3, 10), shares.text());
}

std::string profile_dot(std::span<const ProfileStep> steps) {
  double longest = 0;
  for (const ProfileStep& step : steps) longest = std::max(longest, step.milliseconds);
  std::string out = "digraph plan {\n  node [shape=box, style=filled, fontname=\"sans-serif\"];\n";
  for (std::size_t s = 0; s < steps.size(); ++s) {
    const ProfileStep& step = steps[s];
    out += text(R"(  {} [label="{}\n{}\n{}, {} ms", fillcolor="0.07 {} 1"];)", s,
                dot_text(step.ops), dot_text(step.kernel), step.result, fixed(step.milliseconds, 3),
                fixed(0.7 * share(step.milliseconds, longest), 2));
    for (const int before : step.after) out += text(" {} -> {};", before, s);
    out += '\n';
  }
  return out + "}\n";
}

std::string profile_trace(std::span<const ProfileStep> steps) {
  std::string out = R"({"traceEvents":[)";
  double start = 0;
  for (const ProfileStep& step : steps) {
    out += &step == steps.data() ? "\n" : ",\n";
    out += text(
        R"({{"name":{},"ph":"X","pid":0,"tid":0,"ts":{},"dur":{},"args":{{"kernel":{},"result":{}}}}})",
        json_string(step.ops), fixed(start * 1000, 3), fixed(step.milliseconds * 1000, 3),
        json_string(step.kernel), json_string(step.result));
    start += step.milliseconds;
  }
  return out + "\n]}\n";
}
}  // namespace onednnl::io
