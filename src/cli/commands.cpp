// What the commands do. Faults are thrown, as inside the library.
#include "commands.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

import onednnl.core;
import onednnl.io;
import onednnl.onnx;
import onednnl.onnx.importer;
import onednnl.ops;

namespace cli {
namespace {
using namespace onednnl;
using core::DType;
using core::text;
using core::Value;
using importer::Access;
using importer::printable;
using Clock = std::chrono::steady_clock;

/// No line of this program is of interest to its user.
constexpr core::Where nowhere{};

template <class T>
T must(const Result<T>& result) {
  if (!result) core::raise(result.error());
  return *result;
}

std::string row(std::string_view name, const std::string& type) {
  return text("  {}  {}\n", printable(name), type);
}

std::string totals(std::size_t tensors, Extent elements, Extent bytes) {
  return text("{}, with {} elements in {} bytes\n", tensors, elements, bytes);
}

std::string list_tensors(const std::string& path) {
  const io::Checkpoint file = io::read_checkpoint(path);
  std::string rows;
  Extent elements = 0, bytes = 0;
  for (const auto& [name, stored] : file.tensors) {
    const Value& value = stored.value;
    if (!value.ok()) {
      rows += row(name, value.error().message);
      continue;
    }
    const ops::Encoded* coded = ops::parts_of(value);
    const std::string_view dtype = coded           ? coded->format->name
                                   : stored.opaque ? "V2"
                                                   : name_of(value.dtype());
    rows += row(name, text("{}{}", dtype, value.shape()));
    elements += value.size();
    bytes += coded ? coded->codes.size() : value.size() * size_of(value.dtype());
  }
  if (!file.metadata.empty() || !file.gguf.empty()) rows += "metadata:\n";
  for (const auto& [key, value] : file.gguf)
    rows +=
        row(key, value.count > 16 ? text("a list of {}", value.count) : printable(value.json()));
  for (const auto& [key, value] : file.metadata) rows += row(key, printable(value));
  return "tensors: " + totals(file.tensors.size(), elements, bytes) + rows;
}

std::string list_model(const std::string& path) {
  const importer::Model model = importer::read(path);
  std::string out =
      text("producer: {}\nopset: {}\nnodes: {}\ninputs:\n",
           model.producer.empty() ? "unknown" : model.producer, model.opset, model.nodes.size());
  for (const importer::Port& input : model.inputs)
    out += row(input.name, importer::describe(input) +
                               (input.decides_shapes ? ", whose values decide shapes" : ""));
  for (const importer::Port& input : model.defaults)
    out += row(input.name, importer::describe(input) + ", with a default");
  out += "outputs:\n";
  for (const importer::Port& output : model.outputs)
    out += row(output.name, importer::describe(output));
  std::string rows;
  Extent elements = 0, bytes = 0;
  for (const importer::Slot slot : model.weights) {
    const Value& weight = model.constants[slot];
    rows += row(model.names[slot], describe(weight));
    elements += weight.size();
    bytes += weight.size() * size_of(weight.dtype());
  }
  out += "weights: " + totals(model.weights.size(), elements, bytes) + rows;
  out += model.unsupported.empty() ? "unsupported: none\n" : "unsupported:\n";
  for (const auto& [what, count] : model.unsupported) out += row(what, text("x{}", count));
  return out + "signature:\n" + importer::named_signature(model);
}

std::string inspect(const Arguments& arguments) {
  const std::string ending = std::filesystem::path{arguments.model}.extension();
  const bool tensors = ending == ".safetensors" || ending == ".gguf" || ending == ".npz" ||
                       ending == ".npy" || ending == ".json" ||
                       std::filesystem::is_directory(arguments.model);
  return tensors ? list_tensors(arguments.model) : list_model(arguments.model);
}

Engine open_engine(const Arguments& arguments) {
  const std::string& name = arguments.device;
  const EngineKind kind = name == "opencl" ? EngineKind::opencl
                          : name == "cuda" ? EngineKind::cuda
                          : name == "gpu"  ? EngineKind::gpu
                          : name == "sycl" ? EngineKind::sycl
                                           : EngineKind::cpu;
  core::check(arguments.kernel_cache.empty() || (name != "cpu" && name != "sycl"),
              Errc::invalid_arguments, "--kernel-cache is for --device opencl, cuda or gpu");
  core::check(!std::filesystem::is_directory(arguments.kernel_cache), Errc::io_error,
              "{} is a folder", arguments.kernel_cache);
  for (const std::string& written : {arguments.outputs, arguments.svg, arguments.trace})
    core::check(written.empty() || arguments.kernel_cache.empty() ||
                    std::filesystem::weakly_canonical(std::filesystem::absolute(written)) !=
                        std::filesystem::weakly_canonical(
                            std::filesystem::absolute(arguments.kernel_cache)),
                Errc::invalid_arguments,
                "--kernel-cache needs a file of its own, and {} is an output", written);
  std::ifstream file{arguments.kernel_cache, std::ios::binary};
  const std::string blob{std::istreambuf_iterator<char>{file}, {}};
  Result<Engine> opened = Engine::create(
      {.kind = kind, .threads = arguments.threads, .cache_blob = std::as_bytes(std::span{blob})},
      nowhere);
  if (!opened && opened.error().code == Errc::invalid_file)
    opened.error().message +=
        text(". Name another file, or if {} is an old cache, delete it", arguments.kernel_cache);
  return must(opened);
}

void keep_kernels(const Arguments& arguments, const Engine& engine) {
  if (arguments.kernel_cache.empty() || engine.kernels_built() == 0) return;
  const std::vector<std::byte> blob = must(engine.cache_blob(nowhere));
  io::replace_file(arguments.kernel_cache,
                   {reinterpret_cast<const char*>(blob.data()), blob.size()}, {});
}

onnx::Model load_model(const Arguments& arguments, const Engine& engine) {
  const Precision precision = arguments.precision == "bf16"   ? Precision::bf16
                              : arguments.precision == "int8" ? Precision::int8
                              : arguments.precision == "int4" ? Precision::int4
                                                              : Precision::f32;
  const Route route = arguments.route == "graph" ? Route::graph : Route::fastest;
  return must(onnx::load(arguments.model,
                         {.engine = engine, .precision = precision, .route = route}, nowhere));
}

/// Floats are converted to the type of their input, for NumPy's are float64 unless told otherwise.
importer::NamedValues read_inputs(const importer::Model& model, const std::string& path) {
  importer::NamedValues values;
  for (const auto& [key, stored] : io::read_checkpoint(path).tensors) {
    // The one tensor of an npy file has no name.
    const std::string& name = key.empty() && model.inputs.size() == 1 ? model.inputs[0].name : key;
    DType dtype = stored.value.ok() ? stored.value.dtype() : DType::f32;
    for (const auto* ports : {&model.inputs, &model.defaults})
      for (const importer::Port& input : *ports)
        if (input.name == name && input.dtype && is_floating(*input.dtype) && is_floating(dtype))
          dtype = *input.dtype;
    const std::string obstacle = io::obstacle(stored, dtype, true);
    core::check(obstacle.empty(), Errc::invalid_data_type, "\"{}\" {}", printable(name), obstacle);
    values[name] = io::decode(stored, dtype);
  }
  return values;
}

/// Open extents are 1. Floats are random, and the rest are ones, which suit ids and masks alike.
importer::NamedValues made_up_inputs(const importer::Model& model) {
  importer::NamedValues values;
  Value random = ops::random_state(0);
  for (const importer::Port& input : model.inputs) {
    core::check(input.dtype && input.extents && !input.decides_shapes, Errc::invalid_arguments,
                "the input \"{}\" cannot be made up: give --inputs", printable(input.name));
    core::Dims shape;
    for (const Extent extent : *input.extents) shape.push_back(core::rules::known(extent, 1));
    values[input.name] = is_floating(*input.dtype) ? ops::normal(random, *input.dtype, shape, 0, 1)
                                                   : ops::full(*input.dtype, shape, 1);
  }
  return values;
}

onnx::Tensors inputs_for(const onnx::Model& model, const Arguments& arguments) {
  onnx::Tensors inputs;
  Access::values(inputs) = arguments.inputs.empty()
                               ? made_up_inputs(Access::model(model))
                               : read_inputs(Access::model(model), arguments.inputs);
  return inputs;
}

std::string run(const Arguments& arguments, const Engine& engine) {
  const onnx::Model model = load_model(arguments, engine);
  const onnx::Tensors outputs = must(model(inputs_for(model, arguments), nowhere));
  keep_kernels(arguments, engine);  // First, for a run that fails leaves no outputs.
  io::write_checkpoint(arguments.outputs, Access::values(outputs), {});
  return {};
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Not `getrusage`, whose figure starts at that of the parent process.
double peak_megabytes() {
  std::ifstream status{"/proc/self/status"};
  double kibibytes = 0;
  for (std::string word; status >> word;)
    if (word == "VmHWM:") status >> kibibytes;
  return kibibytes * 1024 / 1e6;
}

std::string bench(const Arguments& arguments, const Engine& engine) {
  const auto start = Clock::now();
  const onnx::Model model = load_model(arguments, engine);
  const double load = milliseconds_since(start);
  const onnx::Tensors inputs = inputs_for(model, arguments);
  const auto timed = [&] {
    const auto before = Clock::now();
    must(model(inputs, nowhere));
    core::wait_for(*core::current_device());
    return milliseconds_since(before);
  };
  const double first = timed();
  std::vector<double> times;
  for (const auto warm = Clock::now();
       times.size() < 3 ||
       (times.size() < 100'000 && milliseconds_since(warm) < 1000 * arguments.seconds);)
    times.push_back(timed());
  std::sort(times.begin(), times.end());
  return text(arguments.json ? "{{\"load_ms\": {}, \"first_ms\": {}, \"median_ms\": {}, "
                               "\"peak_mb\": {}, \"calls\": {}, \"threads\": {}}}\n"
                             : "load         {} ms\nfirst call   {} ms\nmedian call  {} ms\n"
                               "peak memory  {} MB\n{} calls on {}\n",
              load, first, times[times.size() / 2], peak_megabytes(), times.size(),
              arguments.json                     ? text("{}", engine.threads())
              : engine.kind() == EngineKind::cpu ? text("{} threads", engine.threads())
                                                 : engine.name());
}

/// Has Graphviz's `dot` draw a graph. No shell sees the path.
void draw(const std::string& graph, const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> input{std::tmpfile(), std::fclose};
  core::check(input && std::fputs(graph.c_str(), input.get()) >= 0 &&
                  std::fseek(input.get(), 0, SEEK_SET) == 0,
              Errc::io_error, "cannot write a temporary file");
  io::replace_file(path, [&](const io::Path& temporary) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, temporary.c_str(), O_WRONLY, 0);
    char program[] = "dot", format[] = "-Tsvg";
    char* const words[] = {program, format, nullptr};
    pid_t child = 0;
    int status = posix_spawnp(&child, program, &actions, nullptr, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    core::check(status == 0, Errc::io_error, "--svg needs Graphviz, and its dot is not on PATH");
    core::check(waitpid(child, &status, 0) == child && status == 0, Errc::io_error,
                "Graphviz's dot could not write {}", path);
  });
}

std::string explain(const Arguments& arguments, const Engine& engine) {
  const onnx::Model model = load_model(arguments, engine);
  const onnx::Tensors inputs = inputs_for(model, arguments);
  must(model(inputs, nowhere));
  core::wait_for(*core::current_device());
  if (!arguments.profile && arguments.svg.empty() && arguments.trace.empty())
    return model.explain();
  const Profile profile = must(model.profile(inputs, nowhere));
  if (!arguments.svg.empty()) draw(profile.dot(), arguments.svg);
  if (!arguments.trace.empty()) io::replace_file(arguments.trace, profile.chrome_trace(), {});
  return arguments.profile ? profile.table() : model.explain();
}
}  // namespace

int execute(Command command, const Arguments& arguments) {
  const char* name = command == Command::inspect ? "inspect"
                     : command == Command::run   ? "run"
                     : command == Command::bench ? "bench"
                                                 : "explain";
  const core::Status failure = core::attempt({name, nowhere}, [&] {
    const Engine engine = open_engine(arguments);
    const EngineScope scope{engine};
    const std::string out = command == Command::inspect ? inspect(arguments)
                            : command == Command::run   ? run(arguments, engine)
                            : command == Command::bench ? bench(arguments, engine)
                                                        : explain(arguments, engine);
    if (command != Command::run) keep_kernels(arguments, engine);
    core::check(std::fputs(out.c_str(), stdout) >= 0 && std::fflush(stdout) == 0, Errc::io_error,
                "cannot write to standard output");
  });
  if (failure) std::fprintf(stderr, "onednnl: %s\n", failure->message.c_str());
  if (failure && failure->code == Errc::invalid_shape &&
      core::is_one_of(command, Command::bench, Command::explain) && arguments.inputs.empty())
    std::fputs(
        "onednnl: the inputs were made up, with 1 for each open extent; give real ones with "
        "--inputs\n",
        stderr);
  return failure ? 1 : 0;
}
}  // namespace cli
