// Adapts a pretrained ResNet to the user's own classes of photos, by training its last block and a
// new classifier. It writes a model folder that `classify` reads.
#include <iomanip>
#include <iostream>
#include <set>

#include "command_line.hpp"
#include "training/report.hpp"
#include "vision/image.hpp"
#include "vision/processor.hpp"
//
#include "models/resnet.hpp"

namespace {
using namespace examples;
using Path = std::filesystem::path;
using Features = Tensor<f32, 4>;
using Labels = Tensor<s64, 1>;

struct Arguments {
  std::string folder;
  std::string model = "microsoft/resnet-50";
  std::string output = "finetuned";
  std::int64_t epochs = 10;
};

/// The part that is trained. Its batch norms keep their statistics, which few photos would spoil.
struct Head {
  ResNet::Block block;
  nn::Linear<f32> classifier;

  Tensor<f32, 2> operator()(const Features& x) const { return classifier(mean<2, 3>(block(x))); }
};

Result<Tensor<f32, 0>> step(Head& head, Optimizer& optimizer, const Features& x,
                            const Labels& labels) {
  const auto [loss, gradient] =
      value_and_grad([&](const Head& h) { return cross_entropy(h(x), labels); })(head);
  if (auto done = optimizer.step(head, gradient); !done) return Failure{done.error()};
  return loss;
}

/// The entries of a folder in order, without the hidden ones that systems leave there.
std::set<Path> entries_of(const Path& folder) {
  std::set<Path> entries;
  for (const auto& entry : std::filesystem::directory_iterator{folder})
    if (!entry.path().filename().string().starts_with('.')) entries.insert(entry);
  return entries;
}

struct Data {
  struct Photo {
    Features features;
    s64 label;
  };
  std::vector<std::string> classes;
  std::vector<Photo> seen, held_out;

  /// Runs each photo through the part of the model that stays as it is, once.
  Data(const Path& folder, const ResNet& body, const vision::Processor& processor) {
    const auto features = compile(body, &ResNet::features);
    for (const Path& kind : entries_of(folder)) {
      if (kind.filename() == "__MACOSX") continue;
      if (!is_directory(kind) || exists(kind / "model.safetensors")) {
        std::cerr << "finetune: left out: " << kind.string() << " is not a folder of photos\n";
        continue;
      }
      const std::set<Path> files = entries_of(kind);
      int count = 0;
      for (Extent done = 0; const Path& file : files) {
        training::show_progress(++done, std::ssize(files), kind.filename().string());
        std::vector<float> pixels;
        try {
          pixels = processor(vision::read_image(file));
        } catch (const std::runtime_error& error) {
          std::cerr << "finetune: left out: " << error.what() << '\n';
          continue;
        }
        const auto photo = Features::view(pixels, {1, 3, processor.height(), processor.width()});
        (++count % 5 == 0 ? held_out : seen)
            .push_back({must(features(photo)), std::ssize(classes)});
      }
      if (count == 0)
        throw std::runtime_error{kind.string() +
                                 " holds no photo: name the folder whose folders are the classes"};
      classes.push_back(kind.filename());
    }
    if (classes.size() < 2)
      throw std::runtime_error{folder.string() +
                               " needs a folder of photos for each of two or more classes"};
  }
};

void train(Head& head, const std::vector<Data::Photo>& photos, Extent epochs) {
  Sampler sampler{std::ssize(photos), std::min<Extent>(std::ssize(photos), 16)};
  const Schedule schedule{.warmup = 3, .decay = Decay::cosine, .steps = epochs * sampler.batches()};
  Optimizer optimizer = Optimizer::adamw(head, {.lr = 5e-4}, {.schedule = schedule});
  const auto fast = compile(step);
  for (Extent epoch = 1; epoch <= epochs; ++epoch) {
    double total = 0;
    for (Extent done = 1; done <= sampler.batches(); ++done) {
      std::vector<Features> x;
      std::vector<s64> labels;
      for (const s64 index : must(sampler.next().to_vector())) {
        x.push_back(photos[index].features);
        labels.push_back(photos[index].label);
      }
      total += must(
          must(fast(head, optimizer, concat<0>(x), Labels::view(labels, {labels.size()}))).item());
      training::show_progress(done, sampler.batches(), "");
    }
    std::cout << "epoch " << epoch << " of " << epochs << ": loss "
              << total / static_cast<double>(sampler.batches()) << '\n'
              << std::flush;
  }
}

int finetune(const Arguments& arguments) {
  const Path source = find_model(arguments.model);
  const Config config{source / "config.json"};
  if (config.text("model_type") != "resnet")
    config.refuse("the architecture is not supported: finetune takes resnet");
  const Path output = (Path{arguments.output} / "").parent_path(),
             partial = output.string() + ".partial";
  if (exists(output))
    throw std::runtime_error{output.string() + " is there already: name another --output"};
  create_directories(absolute(output).parent_path());
  ResNet model = ResNet::read(source, config);
  if (model.stages.empty() || model.stages.back().layers.empty())
    config.refuse("the model has no blocks");
  std::vector<ResNet::Block>& last = model.stages.back().layers;
  Head head{last.back(), {}};
  last.pop_back();

  const Data data{arguments.folder, model, vision::Processor::read(source)};
  std::cout << data.classes.size() << " classes, " << data.seen.size() << " photos to train on, "
            << data.held_out.size() << " held out\n"
            << std::fixed << std::setprecision(4);
  head.classifier = {
      Tensor<f32, 2>::zeros({data.classes.size(), model.classifier.weight.shape()[1]}),
      Tensor<f32, 1>::zeros({data.classes.size()})};
  train(head, data.seen, arguments.epochs);

  last.push_back(head.block);
  model.classifier = head.classifier;
  create_directory(partial);
  must(save(model, partial / "model.safetensors", {{{"format", "pt"}}}));
  config.write_with_labels(partial / "config.json", data.classes);
  for (const char* name : {"preprocessor_config.json", "processor_config.json"})
    if (exists(source / name))
      copy_file(source / name, partial / name, std::filesystem::copy_options::overwrite_existing);
  rename(partial, output);
  std::cout << "wrote " << output.string() << ", for classify --model\n";

  const auto fast = compile(head);
  double right = 0;
  for (const auto& [features, label] : data.held_out)
    right += must(argmax(must(fast(features))).item()) == label;
  if (!data.held_out.empty())
    std::cout << "held-out accuracy: " << right / static_cast<double>(data.held_out.size()) << '\n';
  return 0;
}
}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  const Program program{
      "finetune",
      "Adapts a pretrained ResNet to your own classes of photos.",
      {{"FOLDER", &arguments.folder, "Holds a folder of JPEG or PNG files for each class"},
       {"--output", &arguments.output, "The new model's folder"},
       {"--epochs", &arguments.epochs, "Passes over the photos", 1, 1e6},
       model_option(arguments.model)}};
  return program.run(argc, argv, [&] { return finetune(arguments); });
}
