// The command line of the `onednnl` program.
#include <CLI/CLI.hpp>
#include <string>

#include "commands.hpp"

int main(int argc, char** argv) {
  using cli::Command;
  cli::Arguments arguments;
  Command chosen = Command::inspect;
  CLI::App app{"Inspects, runs and measures ONNX models, and lists files of tensors.", "onednnl"};
  app.set_version_flag("--version", ONEDNNL_VERSION);
  app.require_subcommand(1);
  app.footer("Exit codes: 0 on success, 1 if the command fails, 2 for a wrong command line.");

  const auto add = [&](Command command, const char* name, const char* purpose) {
    CLI::App* sub = app.add_subcommand(name, purpose)->callback([&, command] { chosen = command; });
    sub->add_option("MODEL", arguments.model,
                    command == Command::inspect
                        ? "An ONNX, safetensors, GGUF, npz or npy file, or a model's folder"
                        : "An ONNX file")
        ->required();
    if (command == Command::inspect) return sub;
    sub->add_option("--inputs", arguments.inputs,
                    "An npz or safetensors file with a tensor under the name of each input")
        ->type_name("FILE")
        ->required(command == Command::run);
    sub->add_option("--threads", arguments.threads, "By default, as many as OpenMP chooses")
        ->check(CLI::Range(1, 1024));
    sub->add_option("--device", arguments.device, "Where it runs")
        ->check(CLI::IsMember({"cpu", "opencl", "cuda", "gpu", "sycl"}))
        ->capture_default_str();
    sub->add_option("--kernel-cache", arguments.kernel_cache,
                    "Keeps a GPU's kernels for the next start")
        ->type_name("FILE")
        ->needs("--device");
    sub->add_option("--precision", arguments.precision, "Of the weights")
        ->check(CLI::IsMember({"f32", "bf16", "int8", "int4"}))
        ->capture_default_str();
    sub->add_option("--route", arguments.route,
                    "The fastest kernel for each step, or oneDNN's wherever it has one")
        ->check(CLI::IsMember({"fastest", "graph"}))
        ->capture_default_str();
    return sub;
  };
  add(Command::inspect, "inspect", "List a model's inputs, outputs, weights and unsupported ops");
  add(Command::run, "run", "Run a model on the tensors of a file")
      ->add_option("--outputs", arguments.outputs, "The npz or safetensors file to write")
      ->type_name("FILE")
      ->required();
  CLI::App* bench = add(Command::bench, "bench", "Measure a model's time and memory");
  bench->add_flag("--json", arguments.json, "Print one JSON object");
  bench->add_option("--seconds", arguments.seconds, "How long to repeat the call")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  CLI::App* explain = add(Command::explain, "explain",
                          "Show the steps of a model's plan, with their ops and kernels");
  explain->add_flag("--profile", arguments.profile, "Show the time of each step");
  explain->add_option("--svg", arguments.svg, "Draw the timed steps, with Graphviz's dot")
      ->type_name("FILE");
  explain->add_option("--trace", arguments.trace, "Write them as a Chrome trace")
      ->type_name("FILE");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return cli::execute(chosen, arguments);
}
