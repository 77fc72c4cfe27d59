// Classifies a photo with ResNet-50, one oneDNN partition at a time.
#include <format>
#include <iostream>

#include "command_line.hpp"
#include "vision/image.hpp"
#include "vision/processor.hpp"
//
#include "models/resnet.hpp"

namespace {
using namespace examples;

void print(const Partition& partition, const std::vector<Port>& outputs) {
  std::string ops, strides;
  for (const PartitionOp& op : partition.ops()) ops += (ops.empty() ? "" : " + ") + op.name;
  for (const Extent stride : outputs[0].strides()) strides += std::format(" {}", stride);
  std::cout << std::format("port {} = {}, with the strides{}{}\n", outputs[0].id(), ops, strides,
                           partition.is_supported() ? "" : ", not by oneDNN");
}

void classify(const std::string& path, const std::string& name, bool lists) {
  const std::filesystem::path folder = find_model(name);
  const Config config{folder / "config.json"};
  const auto processor = vision::Processor::read(folder);
  const std::vector<float> pixels = processor(vision::read_image(path));

  Graph graph;
  const auto x = graph.input<f32, 4>({1, 3, processor.height(), processor.width()});
  const Tensor<f32, 2> y = softmax<-1>(ResNet::read(folder, config)(x));
  const std::vector<Partition> partitions = must(graph.partitions(inputs(x), y));

  // The photo stays in our own memory. What the partitions compute is in the library's.
  Bindings values;
  must(values.borrow(must(graph.logical_tensor(x)), pixels));
  for (const Partition& partition : partitions) {
    if (!partition.is_supported()) {
      must(partition.run_eagerly(values));
      if (lists) print(partition, partition.outputs());
      continue;
    }
    const CompiledPartition compiled = must(partition.compile());
    must(compiled.run(values));
    if (lists) print(partition, compiled.outputs());
  }

  const auto probabilities = must(values.get(must(graph.logical_tensor(y))));
  const auto best = topk(probabilities, std::min<Extent>(5, probabilities.shape()[1]));
  const std::vector<f32> shares = must(best.values.to_vector());
  const std::vector<s64> classes = must(best.indices.to_vector());
  std::cout << std::format("{}, in {} partitions\n", path, partitions.size());
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const std::string id = std::to_string(classes[i]);
    std::cout << std::format("  {:6.2f}%  {}\n", 100 * shares[i],
                             config.text("id2label/" + id, "class " + id));
  }
}
}  // namespace

int main(int argc, char** argv) {
  std::string photo, model = "microsoft/resnet-50";
  bool lists = false;
  const Program program{"partitions",
                        "Classifies a photo with a ResNet, one oneDNN partition at a time.",
                        {{"PHOTO", &photo, "A JPEG or PNG file"},
                         model_option(model),
                         {"--list", &lists, "Print each partition first"}}};
  return program.run(argc, argv, [&] { return classify(photo, model, lists), 0; });
}
