// Prints the five most probable labels of each photo.

#include <chrono>

#include <format>
#include <iostream>

#include "command_line.hpp"
#include "vision/image.hpp"
#include "vision/processor.hpp"
//
#include "models/resnet.hpp"
#include "models/vit.hpp"

namespace {
using namespace models;
using Images = Tensor<f32, 4>;
using Classifier = Compiled<Tensor<f32, 2>(Images)>;

struct Arguments {
  std::vector<std::string> photos;
  std::string model = "microsoft/resnet-50";
  std::string precision = "f32";
  std::vector<std::string> calibration;
  bool explain = false;
};

Images read_photo(const vision::Processor& processor, const std::string& path) {
  return must(Images::from(processor(vision::read_image(path)),
                           {1, 3, processor.height(), processor.width()}));
}

template <class Model>
Classifier prepare(const Model& model, const vision::Processor& processor,
                   const Arguments& arguments) {
  CompileOptions options{.precision = precisions.at(arguments.precision)};
  if ((options.precision == Precision::static_int8) == arguments.calibration.empty())
    throw std::runtime_error{"--precision static-int8 and --calibration go together"};
  std::vector<Images> samples;
  samples.reserve(arguments.calibration.size());
  for (const std::string& path : arguments.calibration)
    samples.push_back(read_photo(processor, path));
  if (!samples.empty()) options.calibration = must(calibrate(model, samples));
  return compile(model, options);
}

/// Returns whether every photo could be read.
bool classify(const Arguments& arguments) {
  const std::filesystem::path folder = find_model(arguments.model);
  const Config config{folder / "config.json"};
  const std::string type = config.text("model_type");
  if (type != "resnet" && type != "vit")
    config.refuse("the architecture \"" + type +
                  "\" is not supported: classify takes resnet and vit");
  const auto processor = vision::Processor::read(folder);
  const Classifier model = type == "vit"
                               ? prepare(ViT::read(folder, config), processor, arguments)
                               : prepare(ResNet::read(folder, config), processor, arguments);
  // The first call compiles and packs the weights, which is not a photo's time.
  (void)must(model(Images::zeros({1, 3, processor.height(), processor.width()})));
  if (arguments.explain) std::cout << model.explain();

  bool all_read = true;
  for (const std::string& path : arguments.photos) {
    try {
      const Images photo = read_photo(processor, path);
      const auto start = std::chrono::steady_clock::now();
      const Tensor<f32, 2> logits = must(model(photo));
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;

      const auto best = topk(softmax<-1>(logits), std::min<Extent>(5, logits.shape()[1]));
      const std::vector<f32> probabilities = must(best.values.to_vector());
      const std::vector<s64> classes = must(best.indices.to_vector());
      std::cout << path << '\n';
      for (std::size_t i = 0; i < classes.size(); ++i) {
        const std::string id = std::to_string(classes[i]);
        std::cout << std::format("  {:6.2f}%  {}\n", 100 * probabilities[i],
                                 config.text("id2label/" + id, "class " + id));
      }
      std::cout << std::format("  time: {:.1f} ms\n", time.count());
    } catch (const std::runtime_error& error) {
      std::cerr << "classify: " << error.what() << '\n';
      all_read = false;
    }
  }
  return all_read;
}
}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  const examples::Program program{
      "classify",
      "Prints the five most probable labels of each photo.",
      {{"PHOTO", &arguments.photos, "JPEG or PNG files"},
       examples::model_option(arguments.model),
       examples::precision_option(arguments.precision, true),
       {"--calibration", &arguments.calibration, "Typical photos, for static-int8"},
       {"--explain", &arguments.explain, "Print the compiled plan first"}}};
  return program.run(argc, argv, [&] { return classify(arguments) ? 0 : 1; });
}
