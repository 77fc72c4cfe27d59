// Choosing kernels: by estimates, by measuring, and from a file.
#include <catch2/generators/catch_generators.hpp>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>

#include "support/folder.hpp"
// It imports, so it comes last.
#include "support/checks.hpp"

using namespace checks;

namespace {
using Matrix = Tensor<f32, 2>;

/// Each result is the sum of a row.
Matrix row_sums(const Matrix& x) { return matmul(x, Matrix::ones({4, 2})); }

/// The plan, after a call with the right result.
std::string plan_with(const CompileOptions& options, Extent rows = 3) {
  const auto fast = compile(row_sums, options);
  check_near(values(fast(Matrix::ones({rows, 4}))), std::vector<double>(2 * rows, 4));
  return fast.explain();
}

bool has(const std::string& text, const char* pattern) {
  UNSCOPED_INFO(text);
  return std::regex_search(text, std::regex{pattern});
}

std::string text_of(const Path& path) {
  std::ostringstream text;
  text << std::ifstream{path}.rdbuf();
  return text.str();
}

/// The file's text, with other times for our kernels and for oneDNN's.
std::string with_times(const std::string& json, const std::string& ours,
                       const std::string& theirs) {
  return std::regex_replace(
      std::regex_replace(json, std::regex{R"((\d native": )\d+)"}, "$01" + ours),
      std::regex{R"((\d oneDNN[a-z ]*": )\d+)"}, "$01" + theirs);
}
}  // namespace

TEST_CASE("explain says why each kernel was chosen, and sums up the providers") {
  CHECK(has(plan_with({}), R"(\[native .*\] estimated [\d.]+ us, against [\d.]+ us for oneDNN)"));
  CHECK(has(plan_with({}), "bytes; by estimated time, native 100% in 1 step\n"));
  CHECK(has(plan_with({.route = Route::graph}),
            "oneDNN 100% in 1 step\n.* for native, but the route asks for oneDNN\n$"));
  CHECK(has(plan_with({.measure_kernels = true}), R"(\] measured [\d.]+ us, against)"));
  CHECK(plan_with({}) == plan_with({}));

  const auto sine = compile([](const Matrix& x) { return sin(x); });
  CHECK(has(ok(sine.profile(Matrix::ones({2, 2}))).table(), "native 100% in 1 step\n$"));
  CHECK(has(sine.explain(), "with no rival"));
}

TEST_CASE("a timings file decides, grows with new shapes, and is otherwise left alone") {
  const Folder folder;
  const CompileOptions options{.measure_kernels = true, .timings_file = folder / "timings.json"};
  if (GENERATE(false, true)) std::ofstream{options.timings_file};
  const std::string first = plan_with(options), measured = text_of(options.timings_file);
  CHECK(plan_with(options) == first);
  CHECK(text_of(options.timings_file) == measured);

  // As an editor on Windows saves it.
  const std::string edited =
      "\xEF\xBB\xBF" +
      std::regex_replace(with_times(measured, "9000000000", "2000"), std::regex{"\n"}, "\r\n");
  std::ofstream{options.timings_file} << edited;
  CHECK(
      has(plan_with(options), R"(\[oneDNN .* measured 2\.0 us, against 9000000\.0 us for native)"));
  CHECK(text_of(options.timings_file) == edited);

  plan_with(options, 5);
  CHECK(has(text_of(options.timings_file), R"(f32\[5,4\])"));
  CHECK(has(plan_with(options), R"(\[oneDNN .* measured 2\.0 us)"));

  // Another machine's times are kept, and not used.
  std::ofstream{options.timings_file}
      << std::regex_replace(edited, std::regex{"; threads"}, " 2; threads");
  CHECK(!has(plan_with(options), "9000000"));
  CHECK(has(text_of(options.timings_file), "9000000000"));
}

TEST_CASE("oneDNN gets a step for which it is within 3%") {
  const Folder folder;
  const CompileOptions options{.measure_kernels = true, .timings_file = folder / "timings.json"};
  // So large that the compile time counts for less than 0.1%.
  const auto plan = [&] {
    const auto fast =
        compile([](const Matrix& x) { return matmul(x, Matrix::ones({1024, 1024})); }, options);
    ok(fast.warm(Matrix::ones({2048, 1024})));
    return fast.explain();
  };
  plan();
  const std::string measured = text_of(options.timings_file);
  std::ofstream{options.timings_file} << with_times(measured, "1000000", "1025000");
  CHECK(has(plan(), R"(\[oneDNN .*within 3%)"));
  std::ofstream{options.timings_file} << with_times(measured, "1000000", "1035000");
  CHECK(has(plan(), R"(\[native )"));
}

TEST_CASE("a file that is no timings file is refused, and not written over") {
  const Folder folder;
  const Path path = folder / "timings.json";
  const auto [text, cause] = GENERATE(table<std::string, std::string>(
      {{R"({"model_type": "bert"})", "is not a timings file"},
       {R"({"onednnl.timings.version": 2})", "format version 2"},
       {R"({"onednnl.timings.version": 1, "nanoseconds": {"a": {"b": {"c": -1}}}})",
        "whole number"},
       {R"({"onednnl.timings.version": 1, "nanoseconds": {"a": )", "truncated"}}));
  std::ofstream{path} << text;
  check_error(
      compile(row_sums, {.measure_kernels = true, .timings_file = path})(Matrix::ones({3, 4})),
      Errc::invalid_file, {"timings.json", cause});
  CHECK(text_of(path) == text);
}

TEST_CASE("measuring is refused where it would do nothing, or could not be kept") {
  const auto call = [](const CompileOptions& options) {
    return compile(row_sums, options)(Matrix::ones({3, 4}));
  };
  check_error(call({.timings_file = "timings.json"}), Errc::invalid_arguments, {"measure_kernels"});
  check_error(call({.route = Route::graph, .measure_kernels = true}), Errc::invalid_arguments,
              {"route"});
  const Folder folder;
  check_error(call({.measure_kernels = true, .timings_file = folder / "absent/timings.json"}),
              Errc::io_error, {"absent"});
}
