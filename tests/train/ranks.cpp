// Trains a small network on the ranks of a job. Usage: ranks CHECKPOINT SCENE, where in step 3 the
// last rank meets a "label" out of range or a "nan", or it does "leave" or "die". With "skip",
// every rank leaves that step out. The scenes "means", "guest" and "finalize" train nothing, and
// need two ranks.
#include <mpi.h>

#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <source_location>
#include <string>
#include <thread>
#include <tuple>

import onednnl.mpi;
using namespace onednnl;

namespace {
using Matrix = Tensor<f32, 2>;
using Labels = Tensor<s64, 1>;

struct Net {
  nn::Linear<f32> hidden, out;
  Matrix spare;  ///< Large enough to fill a bucket, so that there is a second.
  nn::LayerNorm<f32> norm;
};

int fail(const Error& error) {
  std::cerr << error.text() + '\n';
  return 1;
}

void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::cerr << "wrong on line " + std::to_string(where.line()) + '\n';
  std::_Exit(1);
}

template <class T>
bool says(const Result<T>& result, const char* words) {
  return !result && result.error().message.find(words) != std::string::npos;
}

void means(const mpi::World& world) {
  const bool first = world.rank() == 0;
  // A constant to the plan, and the ranks make their plans on different calls.
  const auto size =
      compile([&](const Matrix& x) { return world.average(scalar<f32>(x.size()) * 1); });
  expect(size(Matrix::ones({first ? 2 : 6, 1})).value().item() == 4);
  expect(size(Matrix::ones({first ? 2 : 8, 1})).value().item() == 5);
  const Matrix captured = Matrix::full({1, 1}, first ? 1 : 3);
  const auto unused = compile([&](const Matrix& x) {
    const Matrix mean = world.average(captured);
    return world.average(first ? x + mean : x);
  });
  for (int call = 0; call < 2; ++call) expect(unused(captured).value().item() == 3);

  const auto both = [&](auto a, auto b) {
    return world.average(scalar<decltype(a)>(first ? a : b)).item();
  };
  expect(both(s64{3}, s64{1}) == 2);
  expect(both(INT64_MAX, INT64_MAX - 2) == INT64_MAX - 1);
  expect(both(INT64_MIN, INT64_MIN) == INT64_MIN);
  expect(both(u8{255}, u8{253}) == 254);
  expect(both(1.0, 1 + 0x1p-50) == 1 + 0x1p-51);
  expect(both(true, true) == true);
  expect(says(both(s32{3}, s32{2}), "no whole number"));
  expect(says(both(true, false), "no whole number"));

  nn::LayerNorm<f32> norm = nn::LayerNorm<f32>::init(1);
  if (first) norm.eps = 0.5;
  expect(world.share(norm) && norm.eps == 0.5);
  expect(
      says(world.average(Matrix::ones({first ? 2 : 3, first ? 3 : 2})).checked(), "out of step"));
}

/// In an MPI that the program owns, with one thread.
void as_guest(bool finalizes) {
  int rank = 0, level = 0, key = 0, copies = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const auto count_copy = [](MPI_Comm, int, void* count, void*, void*, int* keep) {
    ++*static_cast<int*>(count);
    return *keep = 0;
  };
  MPI_Comm_create_keyval(count_copy, MPI_COMM_NULL_DELETE_FN, &key, &copies);
  MPI_Comm_set_attr(MPI_COMM_WORLD, key, nullptr);
  for (int round = 0; round < 2; ++round) {
    Result<mpi::World> world = mpi::World::join();
    const auto mean = [&] { return world->average(scalar<f32>(rank)).item(); };
    expect(mean() == 0.5F && copies == 0);
    if (level < MPI_THREAD_SERIALIZED)
      std::jthread{[&] { expect(says(mean(), "only the thread")); }}.join();
    if (rank == 0) expect(says(mean(), "rank 1 has left"));
    if (finalizes) {
      MPI_Finalize();
      return expect(says(mean(), rank == 0 ? "has left" : "MPI has ended"));
    }
  }
  // Leaving does not wait for a rank that waits for this one.
  {
    const auto world = mpi::World::join();
    if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
  }
  if (rank == 1) MPI_Barrier(MPI_COMM_WORLD);
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  expect(handler == MPI_ERRORS_ARE_FATAL);
  MPI_Finalize();
}
}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string scene = argv[2];
  if (scene == "guest" || scene == "finalize") return as_guest(scene == "finalize"), 0;
  const auto world = mpi::World::join();
  if (!world) return fail(world.error());
  if (scene == "means") return means(*world), 0;

  Rng data{0}, own{static_cast<unsigned>(world->rank()) + 1};
  const Matrix points = Matrix::normal(data, {100, 8});
  const Labels classes = argmax<1>(points);
  const Net net{nn::Linear<f32>::init(own, 8, 16), nn::Linear<f32>::init(own, 16, 8),
                Matrix::zeros({4096, 1024}), nn::LayerNorm<f32>::init(16)};
  TrainState<Net> state{
      net, Optimizer::sgd(net, {.lr = 0.1, .momentum = 0.9}, {.clip_norm = 1}), {100, 16}};
  if (const auto shared = world->share(state); !shared) return fail(shared.error());

  const auto step = compile([&](TrainState<Net>& s, const Matrix& x, const Labels& y) {
    const auto loss = [&](const Net& n) {
      return cross_entropy(n.out(n.norm(tanh(n.hidden(x)))), y) + mean(n.spare) * mean(x);
    };
    return s.optimizer.step(s.model, world->average(grad(loss)(s.model)));
  });
  for (int i = 0; i < 8; ++i) {
    const std::string event =
        i == 3 && (world->rank() == world->size() - 1 || scene == "skip") ? scene : "";
    const Labels batch = state.sampler.next();
    if (event == "skip") continue;
    if (event == "leave") return 3;
    if (event == "die") std::raise(SIGKILL);
    const auto done = world->agree(step(state, take<0>(points, batch) + (event == "nan" ? NAN : 0),
                                        take<0>(classes, batch) + (event == "label" ? 8 : 0)));
    if (done) continue;
    std::cerr << "rank " + std::to_string(world->rank()) + ", step " + std::to_string(i) + ": " +
                     done.error().text() + '\n';
    if (done.error().code == Errc::runtime_error) return 1;
  }
  const auto saved = world->save(state.model, argv[1]);
  return saved ? 0 : fail(saved.error());
}
