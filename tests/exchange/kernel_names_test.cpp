// explain() asks for a primitive like the partition's. oneDNN's own log says what really ran.
#include <fcntl.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <cstdio>
#include <fstream>
#include <oneapi/dnnl/dnnl.hpp>
#include <regex>
#include <sstream>
#include <string>

#include "support/folder.hpp"
// It imports, so it comes last.
#include "support/checks.hpp"

using namespace checks;

namespace {
/// What oneDNN prints while `work` runs.
std::string log_of(const auto& work) {
  const Folder folder;
  const Path path = folder / "log";
  REQUIRE(std::fflush(stdout) == 0);
  const int out = dup(STDOUT_FILENO), file = creat(path.c_str(), 0600);
  REQUIRE((out >= 0 && file >= 0));
  dup2(file, STDOUT_FILENO);
  dnnl::set_verbose(1);
  work();
  dnnl::set_verbose(0);
  const int flushed = std::fflush(stdout);
  dup2(out, STDOUT_FILENO);
  close(out);
  close(file);
  REQUIRE(flushed == 0);
  std::ostringstream text;
  text << std::ifstream{path}.rdbuf();
  return text.str();
}

Names captures(const std::string& text, const std::regex& pattern) {
  return {std::sregex_token_iterator{text.begin(), text.end(), pattern, 1}, {}};
}

void check_names(const auto& model, const auto& x) {
  const Precision precision = GENERATE(Precision::f32, Precision::bf16);
  const auto fast = compile(model, {.precision = precision, .route = Route::graph});
  const Names ran = captures(log_of([&] { (void)fast(x); }),
                             std::regex{",exec,cpu,(?:matmul|convolution),([^,]+),"});
  if (precision == Precision::f32) CHECK(ran.size() == 2);
  CHECK(captures(fast.explain(), std::regex{R"(oneDNN \w+, (\w+:[^,\]]+))"}) == ran);
}
}  // namespace

TEST_CASE("explain names the kernels that oneDNN runs for products") {
  Rng rng{1};
  const auto up = nn::Linear<f32>::init(rng, 96, 384), down = nn::Linear<f32>::init(rng, 384, 96);
  const Extent batch = GENERATE(1, 3);
  check_names([=](const Tensor<f32, 3>& x) { return x + down(relu(up(x))); },
              Tensor<f32, 3>::uniform(rng, {batch, 64, 96}));
}

TEST_CASE("explain names the kernels that oneDNN runs for convolutions") {
  Rng rng{2};
  const auto weight = Tensor<f32, 4>::uniform(rng, {32, 32, 3, 3});
  const auto bias = Tensor<f32, 1>::uniform(rng, {32});
  const auto layer = [=](const Tensor<f32, 4>& x) { return conv(x, weight, bias, {.padding = 1}); };
  check_names([=](const Tensor<f32, 4>& x) { return relu(x + layer(relu(layer(x)))); },
              Tensor<f32, 4>::uniform(rng, {1, 32, 14, 14}));
}
