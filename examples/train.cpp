// Trains a small convolutional network on Fashion-MNIST.
#include <iomanip>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>

#include "command_line.hpp"
#include "training/idx.hpp"
#include "training/report.hpp"
//
#include "device.hpp"
#include "models/common.hpp"

namespace {
using namespace examples;
using Pictures = Tensor<u8, 3, dyn, 28, 28>;
using Labels = Tensor<s64, 1>;

struct Net {
  struct Stage {
    nn::Conv2d<f32> conv;
    nn::BatchNorm2d<f32> norm;

    static Stage init(Rng& rng, Extent in, Extent out) {
      return {nn::Conv2d<f32>::init(rng, in, out, 3, {.padding = 1}, nn::Bias::no),
              nn::BatchNorm2d<f32>::init(out)};
    }
    Tensor<f32, 4> operator()(const Tensor<f32, 4>& x, const Context& context) const {
      return relu(norm(conv(x), context));
    }
  };

  Stage first, second, third;
  nn::Dropout drop{0.3};
  nn::Linear<f32, Extent{64} * 7 * 7, 10> out;

  static Net init(Rng& rng) {
    return {.first = Stage::init(rng, 1, 32),
            .second = Stage::init(rng, 32, 64),
            .third = Stage::init(rng, 64, 64),
            .out = decltype(out)::init(rng)};
  }
  auto operator()(const Pictures& pictures, const Context& context = {}) const {
    auto x = max_pool(first(unsqueeze<1>(cast<f32>(pictures) / 255), context));
    x = max_pool(third(second(x, context), context));
    return out(drop(flatten<1>(x), context));
  }
};

Result<Tensor<f32, 0>> step(TrainState<Net>& state, const Pictures& pictures,
                            const Labels& labels) {
  const auto [loss, gradient] = value_and_grad([&](const Net& net) {
    return cross_entropy(net(pictures, Context::training(net, state.rng)), labels);
  })(state.model);
  if (auto done = state.optimizer.step(state.model, gradient); !done) return Failure{done.error()};
  return loss;
}

struct Data {
  Pictures pictures;
  Labels labels;

  Data(const std::string& folder, const std::string& part) {
    const auto [shape, pixels] = training::read_idx(folder, part + "-images-idx3-ubyte", 3);
    const auto classes = training::read_idx(folder, part + "-labels-idx1-ubyte", 1).values;
    if (shape != std::vector<Extent>{std::ssize(classes), 28, 28} || std::ranges::max(classes) > 9)
      throw std::runtime_error{"the " + part +
                               " files need one label from 0 to 9 for each picture of 28 by 28"};
    pictures = must(Pictures::from(pixels, {shape[0], 28, 28}));
    labels = cast<s64>(must(Tensor<u8, 1>::from(classes, {shape[0]})));
  }
};

double accuracy(const Net& net, const Data& data) {
  const auto fast = compile(net);
  s64 right = 0;
  for (Extent i = 0; i < data.labels.size(); i += 200) {
    const auto logits = must(fast(as<dyn, 28, 28>(slice<0>(data.pictures, i, i + 200))));
    right += must(sum(argmax<1>(logits) == slice<0>(data.labels, i, i + 200)).item());
  }
  return static_cast<double>(right) / static_cast<double>(data.labels.size());
}

struct Arguments {
  std::int64_t epochs = 3;
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string checkpoint = "fashion-mnist.safetensors";
};

int train(const Arguments& arguments) {
  const Data data{arguments.data, "train"}, test{arguments.data, "t10k"};
  const auto curve = std::filesystem::path{arguments.checkpoint}.replace_extension(".loss.svg");
  create_directories(absolute(curve).parent_path());
  Rng rng{0};
  const Net net = Net::init(rng);
  const Sampler sampler{data.labels.size(), std::min<Extent>(data.labels.size(), 64)};
  const Extent total = arguments.epochs * sampler.batches();
  const Schedule schedule{
      .warmup = total / 10, .decay = Decay::cosine, .steps = total - total / 10};
  TrainState<Net> state{net, Optimizer::adamw(net, {.lr = 3e-3}, {.schedule = schedule}), sampler,
                        rng};

  // The curve has the loss of every tenth step, and lives in the checkpoint's metadata.
  constexpr Extent spacing = 10;
  std::string history;
  if (std::filesystem::exists(arguments.checkpoint)) {
    must(load(state, arguments.checkpoint));
    history = must(read_metadata(arguments.checkpoint))["losses"];
    std::cout << "resuming from " << arguments.checkpoint << " after step "
              << must(state.optimizer.steps().item()) << '\n';
  }
  const auto keep = [&] {
    must(save(state, arguments.checkpoint, {{{"losses", history}}}));
    std::istringstream losses{history};
    training::write_curve(curve, {std::istream_iterator<double>{losses}, {}}, spacing);
  };
  keep();

  const auto fast = compile(step);
  std::cout << std::fixed << std::setprecision(4);
  if (must(state.optimizer.steps().item()) >= total)
    std::cout << "these epochs have " << total
              << " steps, so none is left: give more, or delete the checkpoint\n";
  std::vector<double> losses;
  for (Extent done = must(state.optimizer.steps().item()); done < total;) {
    const Labels batch = state.sampler.next();
    const float loss =
        must(must(fast(state, take<0>(data.pictures, batch), take<0>(data.labels, batch))).item());
    losses.push_back(loss);
    if (++done % spacing == 0) history += std::to_string(loss) + ' ';
    const Extent in_epoch = (done - 1) % sampler.batches() + 1;
    training::show_progress(in_epoch, sampler.batches(), "loss " + std::to_string(loss));
    if (in_epoch == sampler.batches() || done % 200 == 0) keep();
    if (in_epoch < sampler.batches()) continue;
    std::cout << "epoch " << done / sampler.batches() << " of " << arguments.epochs
              << ": mean loss "
              << std::reduce(losses.begin(), losses.end()) / static_cast<double>(losses.size())
              << '\n'
              << std::flush;
    losses.clear();
  }
  std::cout << "loss curve: " << curve.string()
            << "\ntest accuracy: " << accuracy(state.model, test) << '\n';
  return 0;
}
}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  Device device;
  const Program program{"train",
                        "Trains a small convolutional network on Fashion-MNIST.",
                        {{"--epochs", &arguments.epochs,
                          "In all, with those that a checkpoint has behind it", 1, 1e6},
                         {"--data", &arguments.data, "A folder with the four IDX files"},
                         {"--checkpoint", &arguments.checkpoint,
                          "Resumed from if it is there, and written as it goes"},
                         device.option(),
                         device.cache_option()}};
  return program.run(argc, argv, [&] { return device.run([&] { return train(arguments); }); });
}
