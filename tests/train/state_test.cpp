// Training state: steps that fail, samplers, checkpoints and memory. Nothing here is downloaded.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iterator>

#include "support/folder.hpp"
#include "support/memory.hpp"
//
#include "support/checks.hpp"

namespace {
using namespace checks;
using Matrix = Tensor<f32, 2>;
using Labels = Tensor<s64, 1>;

struct Net {
  nn::Linear<f32> hidden, out;
  nn::BatchNorm1d<f32> norm;
  nn::Dropout drop{0.1};

  Matrix operator()(const Matrix& x, const Context& context = {}) const {
    return out(drop(relu(norm(hidden(x), context)), context));
  }
};
using State = TrainState<Net>;

Result<Tensor<f32, 0>> step(State& state, const Matrix& x, const Labels& labels) {
  const auto [loss, gradient] = value_and_grad([&](const Net& net) {
    return cross_entropy(net(x, Context::training(net, state.rng)), labels);
  })(state.model);
  if (auto done = state.optimizer.step(state.model, gradient); !done) return Failure{done.error()};
  return loss;
}

/// Which points lie in the first or the third quadrant.
struct Task {
  Rng rng{1};
  Matrix x = Matrix::uniform(rng, {200, 2}, -1, 1);
  Labels labels = cast<s64>(prod<1>(x) > 0);
  decltype(compile(step)) fast = compile(step);

  static State start(Extent accumulate = 1) {
    Rng rng{2};
    const Net net{nn::Linear<f32>::init(rng, 2, 32), nn::Linear<f32>::init(rng, 32, 2),
                  nn::BatchNorm1d<f32>::init(32)};
    const StepOptions options{.schedule = {5, Decay::cosine, 300, 0.1}, .accumulate = accumulate};
    return {net, Optimizer::adamw(net, {.lr = 0.02}, options), Sampler{200, 32, 3}, rng};
  }
  void train(State& state, int steps) const {
    for (int i = 0; i < steps; ++i) {
      const Labels batch = state.sampler.next();
      (void)ok(fast(state, take<0>(x, batch), take<0>(labels, batch)));
    }
  }
};

std::string bytes_in(const Path& path) {
  std::ifstream file{path, std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

std::string bytes_of(const State& state) {
  const Folder folder;
  ok(save(state, folder / "state.safetensors"));
  return bytes_in(folder / "state.safetensors");
}
}  // namespace

TEST_CASE("a small network learns, with one plan and its weights updated in place") {
  const Task task;
  State state = Task::start();
  task.train(state, 300);
  CHECK(ok(mean(cast<f32>(argmax<1>(state.model(task.x)) == task.labels)).item()) > 0.95);
  CHECK(ok(state.optimizer.steps().item()) == 300);
  state.optimizer.set_lr(0);
  const auto weights = values(state.model.out.weight);
  task.train(state, 1);
  CHECK(values(state.model.out.weight) == weights);
  CHECK(task.fast.cached_plans() == 1);
  const std::string plan = task.fast.explain();
  INFO(plan);
  int in_place = 0;
  for (auto at = plan.find("in place"); at != std::string::npos; at = plan.find("in place", at + 1))
    ++in_place;
  CHECK(in_place >= 3 * 6);
}

TEST_CASE("a step that fails changes nothing, and says why") {
  const Task task;
  State state = Task::start();
  task.train(state, 3);
  const std::string before = bytes_of(state);
  const Matrix x = slice<0>(task.x, 0, 32);
  const Labels labels = slice<0>(task.labels, 0, 32);
  check_error(task.fast(state, x / 0, labels), Errc::not_finite, {"gradient of hidden.weight"});
  check_error(task.fast(state, x, labels + 2), Errc::out_of_range, {"cross_entropy"});
  Net other = state.model;
  other.out.weight = Matrix::ones({3, 3});
  check_error(state.optimizer.step(state.model, other), Errc::invalid_shape, {"out.weight"});
  check_error(state.optimizer.step(other, other), Errc::invalid_arguments,
              {"was made for out.weight"});
  CHECK((bytes_of(state) == before));

  check_error(Optimizer{}.step(other, other), Errc::uninitialised, {"step"});
  check_error(Optimizer::adam(other, {.beta2 = 1}).step(other, other), Errc::invalid_arguments,
              {"adam", "beta"});
  check_error(Optimizer::sgd(other, {}, {.schedule = {.decay = Decay::cosine}}).steps(),
              Errc::invalid_arguments, {"needs its steps"});
  check_error(Optimizer::sgd(Net{}).steps(), Errc::uninitialised, {"sgd"});
}

TEST_CASE("a step that would silently train nothing is refused") {
  const Task task;
  State state = Task::start();
  const std::string before = bytes_of(state);
  const auto on = [&](State& s) { return step(s, task.x, task.labels); };
  check_error(compile([&](State copy) { return on(copy); })(state), Errc::invalid_graph,
              {"updated model is lost"});
  const auto apart = [&](Net& net, Optimizer copy) {
    return copy.step(net, grad([&](const Net& n) { return sum(n(task.x)); })(net));
  };
  check_error(compile(apart)(state.model, state.optimizer), Errc::invalid_graph,
              {"updated optimiser is lost"});
  check_error(compile([&] { return apart(state.model, state.optimizer); })(), Errc::invalid_graph,
              {"not capture"});

  const auto captured = [&](State& s) {
    return s.optimizer.step(s.model,
                            grad([&](const Net&) { return sum(s.model(task.x)); })(s.model));
  };
  check_error(captured(state), Errc::invalid_arguments, {"depends on no weight"});
  check_error(compile(captured)(state), Errc::invalid_arguments, {"depends on no weight"});
  CHECK((bytes_of(state) == before));

  Rng rng;
  check_error(compile([&](const Matrix& x) { return dropout(x, 0.5, rng); })(task.x),
              Errc::invalid_graph, {"captured", "reference argument"});
  check_error(compile([](State& s) { return s.sampler.next(); })(state), Errc::invalid_graph,
              {"outside the compiled"});
}

TEST_CASE("a sampler keeps the order that the checkpoints of release 0.1 resume in") {
  Sampler sampler{10, 10, 7};
  CHECK(values(sampler.next()) == std::vector<double>{3, 6, 8, 4, 0, 1, 5, 2, 7, 9});
  CHECK(values(sampler.next()) == std::vector<double>{9, 3, 8, 6, 2, 7, 5, 4, 0, 1});
}

TEST_CASE("a sampler gives each index once an epoch, in a new order, and shards its batches") {
  for (const Extent count : {1, 2, 5, 64, 65, 1000}) {
    Sampler sampler{count, count, 7};
    std::vector<double> first = values(sampler.next());
    CHECK(sampler.epoch() == 1);
    if (count > 5) CHECK(first != values(sampler.next()));
    std::sort(first.begin(), first.end());
    CHECK(first == values(arange<s64>(count)));
  }
  Sampler whole{10, 4}, low = whole, high = whole;
  ok(low.shard(0, 2));
  ok(high.shard(1, 2));
  for (int i = 0; i < 5; ++i) {
    CHECK(whole.epoch() == i / 2);
    CHECK(values(whole.next()) == values(concat<0>(low.next(), high.next())));
  }
  check_error(whole.shard(0, 3), Errc::invalid_arguments, {"batch of 4", "3 ranks"});
  Sampler short_of{3, 4};
  CHECK(short_of.epoch() == 0);
  check_error(short_of.next(), Errc::invalid_arguments, {"batch of 4", "3 samples"});
  CHECK(short_of.epoch() > 1'000'000);
}

TEST_CASE("a resumed run is bit for bit an unbroken one") {
  const Folder folder;
  for (const Extent accumulate : {1, 3}) {
    State unbroken = Task::start(accumulate), broken = unbroken, resumed = unbroken;
    Task{}.train(unbroken, 20);
    Task{}.train(broken, 8);
    ok(save(broken, folder / "run.safetensors"));
    ok(load(resumed, folder / "run.safetensors"));
    Task{}.train(resumed, 12);
    CHECK((bytes_of(resumed) == bytes_of(unbroken)));
    CHECK((bytes_of(resumed) != bytes_of(broken)));

    Net alone;
    ok(load(alone, folder / "run.safetensors"));
    CHECK(values(alone.norm.running_var) == values(broken.model.norm.running_var));
  }
}

TEST_CASE("a checkpoint of another kind, version or optimiser is refused") {
  const Folder folder;
  State state = Task::start();
  const Path path = folder / "run.safetensors";
  ok(save(state.model, path));
  check_error(load(state, path), Errc::invalid_file, {"no training checkpoint"});
  ok(save(state.model, path, {{{"onednnl.training.version", "2"}}}));
  check_error(load(state, path), Errc::invalid_file, {"version", "2"});
  ok(save(state, path));
  CHECK(ok(read_metadata(path)).at("onednnl.training.version") == "1");
  state.optimizer = Optimizer::sgd(state.model);
  check_error(load(state, path), Errc::key_mismatch, {"another optimiser", "exp_avg"});
}

TEST_CASE("a full disk, or death during a save, leaves the last checkpoint whole") {
  const Folder folder;
  const Path path = folder / "run.safetensors";
  State state = Task::start();
  ok(save(state, path));
  const std::string before = bytes_in(path);
  Task{}.train(state, 1);
  for (const bool dies : {false, true}) {
    const pid_t child = fork();
    if (child == 0) {
      // Writing past this limit fails as on a full disk, and raises a signal in mid-file.
      const rlimit half{before.size() / 2, before.size() / 2};
      setrlimit(RLIMIT_FSIZE, &half);
      std::signal(SIGXFSZ, dies ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
      const Result<void> saved = save(state, path);
      _exit(!saved && saved.error().code == Errc::io_error ? 0 : 1);
    }
    int status = 0;
    waitpid(child, &status, 0);
    CHECK((dies ? WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL : status == 0));
    CHECK((bytes_in(path) == before));
    if (!dies) CHECK(folder.names() == Names{"run.safetensors"});
  }
}

TEST_CASE("memory is flat over 10,000 steps") {
  if (!memory_is_measurable) SKIP("AddressSanitizer holds freed memory back");
  const Task task;
  State state = Task::start();
  task.train(state, 100);
  const double before = private_megabytes();
  task.train(state, 10'000);
  CHECK(private_megabytes() < before + 0.25);
}

namespace {
using Scalar = Tensor<f32, 0>;

TrainState<Scalar> descent(const StepOptions& options, const Sampler& sampler = {}) {
  const Scalar weight = scalar<f32>(0);
  return {weight, Optimizer::sgd(weight, {.lr = 1}, options), sampler};
}

void descend(TrainState<Scalar>& state, int steps) {
  for (int i = 0; i < steps; ++i) ok(state.optimizer.step(state.model, scalar<f32>(1)));
}
}  // namespace

TEST_CASE("pending gradients are resumed only with their own accumulate") {
  const Folder folder;
  const Path path = folder / "run";
  auto eight = descent({.accumulate = 8}), two = descent({.accumulate = 2});
  for (const int pending : {1, 7}) {
    auto saved = eight;
    descend(saved, pending);
    ok(save(saved, path));
    check_error(load(two, path), Errc::invalid_arguments, {"pending", "accumulate"});
  }
  // Older files do not say, but seven are too many.
  check_error(load(two, path, {.ignore = {"onednnl.setting.*"}}), Errc::invalid_arguments, {"7"});
  ok(load(eight, path));
  descend(eight, 1);
  CHECK(ok(eight.model.item()) == -1);
  ok(save(eight, path));
  ok(load(two, path));
  descend(two, 2);
  CHECK(ok(two.model.item()) == -2);
}

TEST_CASE("a resumed optimiser keeps its own options, and is refused if it lacks the file's") {
  const Folder folder;
  const Path path = folder / "run";
  ok(save(descent({.schedule = {.warmup = 2}, .clip_norm = 0.5}), path));
  auto state = descent({.schedule = {.warmup = 4}});
  check_error(load(state, path), Errc::invalid_arguments, {"clip_norm = 0.5", "onednnl.setting."});
  ok(load(state, path, {.ignore = {"onednnl.setting.*clip_norm*"}}));
  descend(state, 1);
  CHECK(ok(state.model.item()) == -0.25);
  state = descent({.clip_norm = 1});
  check_error(load(state, path), Errc::invalid_arguments, {"schedule.warmup = 2"});

  state.optimizer = Optimizer::adamw(state.model, {.beta1 = 0.5, .weight_decay = 0.1});
  ok(save(state, path));
  state.optimizer = Optimizer::adam(state.model, {.beta1 = 0.5, .weight_decay = 0.1});
  check_error(load(state, path), Errc::key_mismatch, {"adamw, not adam"});
  state.optimizer = Optimizer::adamw(state.model, {.weight_decay = 0.1});
  check_error(load(state, path), Errc::invalid_arguments, {"beta1 = 0.5"});
}

TEST_CASE("a resumed sampler gives each sample once an epoch, or is refused") {
  const Folder folder;
  const Path path = folder / "run";
  auto saved = descent({}, {10, 4, 3});
  const Labels first = saved.sampler.next();
  ok(save(saved, path));
  auto grown = descent({}, {20, 4}), finer = descent({}, {10, 3}), blank = descent({});
  check_error(load(grown, path), Errc::invalid_arguments, {"10 samples", "20"});
  ok(load(finer, path));
  std::vector<double> seen =
      values(concat<0>(first, concat<0>(finer.sampler.next(), finer.sampler.next())));
  std::sort(seen.begin(), seen.end());
  CHECK(seen == values(arange<s64>(10)));
  ok(load(blank, path));
  CHECK(values(blank.sampler.next()) == values(saved.sampler.next()));

  ok(save(saved, path));
  ok(load(grown, path));
  CHECK((grown.sampler.epoch() == 1 && grown.sampler.batches() == 5));
}

TEST_CASE("f64 weights are trained and resumed in f64, beside f32 ones") {
  struct Mixed {
    Tensor<f64, 0> wide;
    Scalar narrow;
  };
  const Mixed start{scalar<f64>(1), scalar<f32>(1)};
  TrainState<Mixed> state{start, Optimizer::adam(start, {.lr = 0.1, .eps = 0})}, resumed = state;
  const auto advance = [](TrainState<Mixed>& s) {
    const auto loss = [](const Mixed& m) { return m.wide * 1e-30 + cast<f64>(m.narrow); };
    return s.optimizer.step(s.model, grad(loss)(s.model));
  };
  const Folder folder;
  ok(advance(state));
  ok(save(state, folder / "run"));
  ok(load(resumed, folder / "run"));
  resumed.optimizer.set_lr(0.3);
  ok(compile(advance)(resumed));
  // Under a constant gradient Adam moves by the rate. The square of this one is 0 in f32.
  check_near(values(resumed.model.wide), {0.6}, 1e-14);
  check_near(values(resumed.model.narrow), {0.6});
}
