// Prints the five most probable labels of each photo.

#include <chrono>

#include <format>
#include <iostream>

#include "command_line.hpp"
#include "vision/image.hpp"
#include "vision/processor.hpp"
//
#include "device.hpp"
#include "models/resnet.hpp"
#include "models/vit.hpp"

namespace {
using namespace examples;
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

enum class Scores { softmax, sigmoid, raw };

/// As transformers' pipeline chooses.
Scores scores_of(const Config& config, Extent classes) {
  const auto scores = config.choice<Scores>("problem_type",
                                            {{"single_label_classification", Scores::softmax},
                                             {"multi_label_classification", Scores::sigmoid},
                                             {"regression", Scores::raw}},
                                            "single_label_classification");
  if (const Extent labels = std::ssize(config.members("id2label")); labels == 0)
    config.match("num_labels", classes);
  else if (labels != classes)
    config.refuse(std::format("id2label has {} labels, and the weights have {}", labels, classes));
  return scores == Scores::softmax && classes == 1 ? Scores::sigmoid : scores;
}

void print_best(const Tensor<f32, 2>& logits, Scores scores, const Config& config) {
  const Tensor<f32, 2> all = scores == Scores::softmax ? softmax<-1>(logits) : logits;
  // Large logits all have a sigmoid of 1, so they are ranked before it.
  const auto best = topk(all, std::min<Extent>(5, logits.shape()[1]));
  const std::vector<f32> values =
      must((scores == Scores::sigmoid ? sigmoid(best.values) : best.values).to_vector());
  const std::vector<s64> classes = must(best.indices.to_vector());
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const std::string id = std::to_string(classes[i]);
    std::cout << (scores == Scores::raw ? std::format("  {:7.6g}  ", values[i])
                                        : std::format("  {:6.2f}%  ", 100 * values[i]))
              << config.text("id2label/" + id, "class " + id) << '\n';
  }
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
  if (const std::vector<s64> sides = config.integers("image_size");
      type == "vit" && !sides.empty() &&
      (sides.front() != processor.height() || sides.back() != processor.width()))
    config.reject("image_size", std::format("the image processor's {} by {}", processor.height(),
                                            processor.width()));
  const Classifier model = type == "vit"
                               ? prepare(ViT::read(folder, config), processor, arguments)
                               : prepare(ResNet::read(folder, config), processor, arguments);
  // The first call compiles and packs the weights, which is not a photo's time.
  const auto blank = must(model(Images::zeros({1, 3, processor.height(), processor.width()})));
  must(Engine::current().wait());
  const Scores scores = scores_of(config, blank.shape()[1]);
  if (arguments.explain) std::cout << model.explain();

  bool all_read = true;
  for (const std::string& path : arguments.photos) {
    try {
      const Images photo = read_photo(processor, path);
      const auto start = std::chrono::steady_clock::now();
      const Tensor<f32, 2> logits = must(model(photo));
      must(Engine::current().wait());
      const std::chrono::duration<double, std::milli> time =
          std::chrono::steady_clock::now() - start;

      std::cout << path << '\n';
      print_best(logits, scores, config);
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
  Device device;
  const Program program{
      "classify",
      "Prints the five most probable labels of each photo.",
      {{"PHOTO", &arguments.photos, "JPEG or PNG files"},
       model_option(arguments.model),
       precision_option(arguments.precision, true),
       {"--calibration", &arguments.calibration, "Typical photos, for static-int8"},
       device.option(),
       device.cache_option(),
       {"--explain", &arguments.explain, "Print the compiled plan first"}}};
  return program.run(argc, argv,
                     [&] { return device.run([&] { return classify(arguments) ? 0 : 1; }); });
}
