// Runs a ready-made model for tests/models/families.py. Each line of input is a job in JSON, and
// gets a line of output.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>
import onednnl.models;

namespace {
using namespace onednnl;
using Json = nlohmann::json;
using Ids = std::vector<s64>;

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message};
  return std::move(*result);
}

Json generate(const Json& job, const std::string& path, const models::ModelOptions& options) {
  text::Generator model = must(models::read_generator(path, options));
  model.options = {.max_new_tokens = job.value("new", 64), .beams = job.value("beams", 1)};
  std::vector<text::Request> requests;
  Json out;
  for (const Ids& prompt : job.at("prompts").get<std::vector<Ids>>()) {
    requests.push_back({.tokens = prompt});
    out["logits"].push_back(must(must(model.logits(prompt)).to_vector()));
    model.trim_cache();
    out["alone"].push_back(must(model.generate(requests.back())).tokens);
  }
  model.trim_cache();
  for (const text::Completion& done : must(model.generate_all(requests)))
    out["together"].push_back(done.tokens);
  return out;
}

Json embed(const Json& job, const std::string& path, const models::ModelOptions& options) {
  const auto model = must(models::SentenceEncoder::read(path, options));
  return must(must(model.encode(job.at("texts"))).vectors.to_vector());
}

Json transcribe(const Json& job, const std::string& path, const models::ModelOptions& options) {
  const std::string file = job.at("samples");
  std::vector<float> samples(std::filesystem::file_size(file) / sizeof(float));
  std::ifstream{file, std::ios::binary}.read(reinterpret_cast<char*>(samples.data()),
                                             std::ssize(samples) * std::streamsize{sizeof(float)});
  models::TranscribeOptions how{.translate = job.value("translate", false),
                                .timestamps = job.value("timestamps", false)};
  if (job.contains("language")) how.language = job.at("language").get<std::string>();
  const auto said = must(must(models::Transcriber::read(path, options)).transcribe(samples, how));
  Json out{{"text", said.text}, {"segments", Json::array()}};
  for (const auto& [start, end, words] : said.segments)
    out["segments"].push_back({start, end, words});
  return out;
}

Json run(const Json& job) {
  models::ModelOptions options{.precision =
                                   job.value("int8", false) ? Precision::int8 : Precision::f32};
  if (job.contains("cache")) options.cache = job.at("cache").get<models::CacheDtype>();
  const std::string task = job.at("task");
  const auto work = task == "generate" ? generate : task == "embed" ? embed : transcribe;
  return work(job, job.at("path"), options);
}
}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << run(Json::parse(line)) << '\n';
    } catch (const std::exception& error) {
      std::cout << Json{{"error", error.what()}} << '\n';
    }
    std::cout.flush();
  }
}
