// How the keys of a file meet the fields of a model.
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <tuple>

#include "io/files.hpp"

using namespace checks;
using namespace files;

namespace {
using Vector = Tensor<f32, 1>;
using Matrix = Tensor<f32, 2>;

template <class Model>
std::string saved(const Model& model) {
  const Folder folder;
  ok(save(model, folder / "m.safetensors"));
  return read(folder / "m.safetensors");
}

/// The header of a saved model, as an independent parser reads it.
template <class Model>
nlohmann::json header_of(const Model& model) {
  const std::string file = saved(model);
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  return nlohmann::json::parse(file.substr(sizeof length, length));
}

template <class Model>
Names keys_of(const Model& model) {
  Names keys;
  const nlohmann::json header = header_of(model);
  for (const auto& item : header.items())
    if (item.key() != "__metadata__") keys.push_back(item.key());
  return keys;
}

Entry matrix(std::string key) { return {std::move(key), "[2,3]", bytes<f32>({0, 1, 2, 3, 4, 5})}; }

struct Leaf {
  Vector weight;
  std::optional<Vector> bias;
};

struct Nested {
  std::vector<std::vector<Leaf>> grid;
  std::array<Vector, 2> both;
  std::tuple<Vector, int, Buffer<Vector>> mixed;
  std::optional<Leaf> head, tail;
  std::vector<std::optional<Vector>> sparse;
  std::vector<int> sizes;
  double eps = 0.5;
};

struct Tree {
  std::vector<Tree> children;
  std::optional<Vector> leaf;
};
}  // namespace

TEST_CASE("load fills vectors and optionals, and save gives the same keys") {
  const auto model = loaded<Nested>(safetensors(
      {one("both.0", 1), one("both.1", 2), one("grid.0.0.weight", 3), one("grid.1.0.weight", 4),
       one("grid.1.1.bias", 5), one("grid.1.1.weight", 6), one("head.weight", 7), one("mixed.0", 8),
       one("mixed.2", 9), one("sparse.10", 10), one("sparse.2", 11)}));
  REQUIRE(model.grid.size() == 2);
  CHECK(model.grid[0].size() == 1);
  REQUIRE(model.grid[1].size() == 2);
  CHECK(!model.grid[1][0].bias);
  CHECK(values(model.grid[1][1].bias.value()) == Numbers{5});
  CHECK(values(model.both[1]) == Numbers{2});
  CHECK(values(std::get<2>(model.mixed)) == Numbers{9});
  CHECK(values(model.head.value().weight) == Numbers{7});
  CHECK(!model.tail);
  REQUIRE(model.sparse.size() == 11);
  CHECK(!model.sparse[0]);
  CHECK(values(model.sparse[10].value()) == Numbers{10});
  CHECK(model.sizes.empty());
  CHECK(model.eps == 0.5);
  CHECK(keys_of(model) == Names{"both.0", "both.1", "grid.0.0.weight", "grid.1.0.weight",
                                "grid.1.1.bias", "grid.1.1.weight", "head.weight", "mixed.0",
                                "mixed.2", "sparse.10", "sparse.2"});
}

TEST_CASE("load checks what already has a size") {
  const std::string two = safetensors({one("0.weight", 1), one("1.weight", 2)});
  std::vector<Leaf> fewer(1), more(3), biased(2);
  biased[1].bias.emplace();
  check_error(load_bytes(fewer, two), Errc::key_mismatch, {"unused: \"1.weight\""});
  check_error(load_bytes(more, two), Errc::key_mismatch, {"missing: \"2.weight\""});
  check_error(load_bytes(biased, two), Errc::key_mismatch, {"missing: \"1.bias\""});

  const std::string file = safetensors({matrix("weight")});
  nn::Linear<f32> shaped{.weight = Matrix::zeros({3, 2})};
  check_error(load_bytes(shaped, file), Errc::invalid_shape, {"[2,3] in the file", "needs [3,2]"});
  nn::Linear<f32, 4> wrong;
  check_error(load_bytes(wrong, file), Errc::invalid_shape, {"needs [?,4]"});
  Leaf flat;
  check_error(load_bytes(flat, file), Errc::invalid_shape, {"needs [?]"});
  CHECK(values(loaded<nn::Linear<f32, 3, 2>>(file)(Matrix::ones({1, 3}))) == Numbers{3, 12});
}

TEST_CASE("a failed load lists every fault, names the caller's line and changes nothing") {
  struct Model {
    Vector good, first, second;
    Matrix square;
    Tensor<s32, 1> counts;
    std::vector<Leaf> layers;
  };
  const Folder folder;
  const Path path = folder.write(
      "m", safetensors({one("good", 1), one("frist", 2), one("model.second", 3), one("square", 4),
                        one("counts", 5), one("layers.0.weight", 6), one("zzz", 7)}));
  Model model;
  model.good = make<f32, 1>({-1}, {1});
  const unsigned line = std::source_location::current().line() + 1;
  const Result<void> result = load(model, path);
  check_error(result, Errc::key_mismatch,
              {R"(missing: "first" (the file has "frist"))",
               R"(missing: "second" (the file has "model.second"))", R"(wrong shape: "square")",
               R"(wrong dtype: "counts" is f32 in the file and s32)", R"(unused: "zzz")"});
  CHECK(result.error().where.line() == line);
  CHECK(values(model.good) == Numbers{-1});
  CHECK(model.layers.empty());
}

TEST_CASE("a file cannot make a long message or a large model") {
  std::vector<Entry> entries{one(std::string(100'000, 'a'), 1)};
  for (int i = 0; i < 5000; ++i) entries.push_back(one(std::to_string(i) + ".wieght", 1));
  std::vector<Leaf> layers;
  const Result<void> result = load_bytes(layers, safetensors(entries));
  check_error(result, Errc::key_mismatch, {"missing: 4960 more", "unused: 4961 more"});
  CHECK(result.error().message.size() < 10'000);

  for (const std::string index : {"4000000000", "99999999999999999999999", "00", "-1"})
    check_error(load_bytes(layers, safetensors({one(index + ".weight", 1)})), Errc::key_mismatch,
                {"unused: \"" + index});

  std::string deep;
  for (int i = 0; i < 1000; ++i) deep += "children.0.";
  Tree tree;
  check_error(load_bytes(tree, safetensors({one(deep + "leaf", 1)})), Errc::invalid_file,
              {"64 deep"});
  ok(load_bytes(tree, safetensors({one("children.0.children.1.leaf", 2)})));
  CHECK(values(tree.children.at(0).children.at(1).leaf.value()) == Numbers{2});
}

TEST_CASE("ignore lets keys go unused, and takes none away from a field") {
  const std::string file = safetensors(
      {one("weight", 1), one("bias", 2), one("cls.a.b", 3), one("pooler", 4), one("x.12.mask", 5)});
  const auto leaf = loaded<Leaf>(file, {.ignore = {"cls.*", "pooler", "x.*.m*k", "bias"}});
  CHECK(values(leaf.bias.value()) == Numbers{2});
  CHECK(values(loaded<Leaf>(file, {.ignore = {"*"}}).weight) == Numbers{1});
  Leaf other;
  check_error(load_bytes(other, file, {.ignore = {"cls", "pool*ler*r", "*.mas"}}),
              Errc::key_mismatch, {"cls.a.b", "pooler", "x.12.mask", "`ignore`"});
}

TEST_CASE("PyTorch's counters and tables need no ignoring") {
  struct Model {
    Leaf attn;
  };
  const auto model = loaded<Model>(
      safetensors({one("attn.weight", 1), one("attn.bias", 2), one("bn.num_batches_tracked", 0),
                   one("embeddings.position_ids", 0), one("h.0.attn.bias", 0),
                   one("h.0.attn.masked_bias", 0), one("rotary_emb.inv_freq", 0)}));
  CHECK(values(model.attn.bias.value()) == Numbers{2});
  Leaf leaf;
  check_error(load_bytes(leaf, safetensors({one("weight", 1), one("c_attn.bias", 2)})),
              Errc::key_mismatch, {"c_attn.bias"});
}

TEST_CASE("gamma and beta stand for weight and bias, unless they are fields themselves") {
  const auto norms =
      loaded<std::vector<nn::LayerNorm<f32>>>(safetensors({one("0.gamma", 2), one("0.beta", 3)}));
  CHECK(values(norms.at(0).weight) == Numbers{2});
  CHECK(values(norms.at(0).bias.value()) == Numbers{3});

  struct Snake {
    Vector beta;
    std::optional<Vector> bias;
  };
  const auto snake = loaded<Snake>(safetensors({one("beta", 4)}));
  CHECK(values(snake.beta) == Numbers{4});
  CHECK(!snake.bias);
}

TEST_CASE("a weight norm loads under either of PyTorch's spellings") {
  struct Normed {
    Vector weight_g, weight_v;
  };
  const auto layers = loaded<std::vector<Normed>>(safetensors(
      {one("0.weight_g", 1), one("0.weight_v", 2), one("1.parametrizations.weight.original0", 3),
       one("1.parametrizations.weight.original1", 4)}));
  const auto &older = layers.at(0), &newer = layers.at(1);
  CHECK(values(concat<0>({older.weight_g, older.weight_v, newer.weight_g, newer.weight_v})) ==
        Numbers{1, 2, 3, 4});
}

TEST_CASE("convert changes one float type into another, and nothing else") {
  const std::string half =
      safetensors({{"x", "[2]", bytes<std::uint16_t>({0x3e00, 0xc000}), "F16"}});
  Vector x;
  check_error(load_bytes(x, half), Errc::invalid_data_type, {"f16", "f32", ".convert = true"});
  CHECK(values(loaded<Vector>(half, {.convert = true})) == Numbers{1.5, -2});
  CHECK(values(loaded<Tensor<bf16, 1>>(half, {.convert = true})) == Numbers{1.5, -2});
  Tensor<s32, 1> whole;
  check_error(load_bytes(whole, half, {.convert = true}), Errc::invalid_data_type, {"f16", "s32"});

  // The first lies just above a tie of f16, which rounding to f32 first would hide.
  const std::string wide =
      safetensors({{"x", "[3]", bytes({1 + 0x1p-11 + 0x1p-40, -1e300, 1e-300}), "F64"}});
  Tensor<s64, 1> same_size;
  check_error(load_bytes(same_size, wide), Errc::invalid_data_type, {"f64"});
  CHECK(values(loaded<Vector>(wide, {.convert = true})) == Numbers{1 + 0x1p-11, -HUGE_VAL, 0});
  CHECK(values(loaded<Tensor<f16, 1>>(wide, {.convert = true})) ==
        Numbers{1 + 0x1p-10, -HUGE_VAL, 0});
}

namespace {
struct Renamed {
  Leaf dotted, lifted;
  std::optional<std::tuple<Vector>> absent;
  std::vector<Leaf> numbered;
  std::vector<Vector> suffixed;

  void describe(Fields& fields) const {
    fields.rename(dotted, "a.b");
    fields.rename(dotted.bias, "offset");
    fields.rename(lifted, "");
    fields.rename(absent, "");
    fields.rename(numbered, "stage#.body");
    fields.rename(suffixed, "w#");
  }
};

struct Gpt {
  struct Block {
    nn::Linear<f32, 2, 3> projection;
  };
  nn::Embedding<f32> wte;
  std::vector<Block> h;
  nn::Linear<f32> lm_head;
  Vector cache;

  void describe(Fields& fields) const {
    fields.prefix("transformer");
    fields.tie(lm_head.weight, wte.weight);
    fields.skip(cache);
    for (const Block& block : h) {
      fields.transpose(block.projection.weight);
      fields.rename(block.projection, "c_proj");
    }
  }
};

/// Its hook is whatever the test says.
template <auto Hook>
struct Hooked {
  Vector a, b;
  void describe(Fields& fields) const { Hook(*this, fields); }
};

template <auto Hook>
void check_faulty_hook(std::string_view words) {
  Hooked<Hook> model{Vector::ones({1}), Vector::ones({1})};
  const Folder folder;
  check_error(save(model, folder / "m"), Errc::invalid_arguments, {words});
  check_error(load_bytes(model, safetensors({one("a", 1), one("b", 2)})), Errc::invalid_arguments,
              {words});
}
}  // namespace

TEST_CASE("rename gives keys with dots, lifts fields and numbers elements") {
  const auto model = loaded<Renamed>(safetensors(
      {one("a.b.offset", 1), one("a.b.weight", 2), one("stage0.body.weight", 3),
       one("stage1.body.bias", 4), one("stage1.body.weight", 5), one("w0", 6), one("weight", 7)}));
  CHECK(values(model.dotted.bias.value()) == Numbers{1});
  CHECK(values(model.lifted.weight) == Numbers{7});
  CHECK(!model.absent);
  CHECK(values(model.numbered.at(1).bias.value()) == Numbers{4});
  CHECK(model.suffixed.size() == 1);
  CHECK(keys_of(model) == Names{"a.b.offset", "a.b.weight", "stage0.body.weight",
                                "stage1.body.bias", "stage1.body.weight", "w0", "weight"});
}

TEST_CASE("a recurrent stack has PyTorch's keys") {
  struct Model {
    nn::GRU<f32> rnn;
  };
  const Names keys{"rnn.weight_hh_l0", "rnn.weight_hh_l0_reverse",
                   "rnn.weight_hh_l1", "rnn.weight_hh_l1_reverse",
                   "rnn.weight_ih_l0", "rnn.weight_ih_l0_reverse",
                   "rnn.weight_ih_l1", "rnn.weight_ih_l1_reverse"};
  std::vector<Entry> entries;
  for (const std::string& key : keys)
    entries.push_back(one(key, static_cast<float>(entries.size()), "[1,1]"));
  const auto model = loaded<Model>(safetensors(entries));
  CHECK(model.rnn.layers.size() == 2);
  CHECK(model.rnn.reverse.size() == 2);
  CHECK(values(model.rnn.layers.at(1).weight_hh) == Numbers{2});
  CHECK(values(model.rnn.reverse.at(0).weight_ih) == Numbers{5});
  CHECK(keys_of(model) == keys);
}

TEST_CASE("prefix, transpose, tie and skip, also for the elements of a vector that load fills") {
  for (const std::string prefix : {"", "transformer."}) {
    Gpt model;
    model.cache = make<f32, 1>({8}, {1});
    ok(load_bytes(model,
                  safetensors({matrix(prefix + "wte.weight"), matrix(prefix + "h.0.c_proj.weight"),
                               one(prefix + "cache", 0)})));
    CHECK(values(model.h.at(0).projection.weight) == Numbers{0, 3, 1, 4, 2, 5});
    CHECK(values(model.lm_head.weight) == Numbers{0, 1, 2, 3, 4, 5});
    CHECK(values(model.cache) == Numbers{8});
    CHECK(keys_of(model) == Names{"transformer.h.0.c_proj.weight", "transformer.wte.weight"});
    CHECK(header_of(model)["transformer.h.0.c_proj.weight"]["shape"].dump() == "[2,3]");
    CHECK(saved(model).ends_with(matrix("").data + matrix("").data));
  }
}

TEST_CASE("a file may hold a tied key beside its source's, or in place of it") {
  const auto both =
      loaded<Gpt>(safetensors({one("wte.weight", 1, "[1,1]"), one("lm_head.weight", 2, "[1,1]")}));
  CHECK(values(both.lm_head.weight) == Numbers{1});
  CHECK(values(loaded<Gpt>(safetensors({one("lm_head.weight", 2, "[1,1]")})).wte.weight) ==
        Numbers{2});
}

TEST_CASE("a faulty hook is an error") {
  check_faulty_hook<[](auto& m, Fields& f) { f.rename(m.a, "b"); }>(
      "two fields have the key \"b\"");
  check_faulty_hook<[](auto& m, Fields& f) { f.rename(m.a, "a#"); }>("no elements");
  check_faulty_hook<[](auto& m, Fields& f) { f.skip(Vector{m.a}); }>("no field of its model");
  check_faulty_hook<[](auto& m, Fields& f) { f.tie(m.a, Vector{}); }>("outside the model");
  check_faulty_hook<[](auto& m, Fields& f) { f.tie(m.a, m.b), f.tie(m.b, m.a); }>("to itself");
}

TEST_CASE("a saved generator goes on where it was") {
  struct State {
    Rng rng;
  };
  State state{Rng{5}};
  const auto first = values(Vector::uniform(state.rng, {4}));
  auto resumed = loaded<State>(saved(state));
  const auto second = values(Vector::uniform(state.rng, {4}));
  CHECK(second != first);
  CHECK(values(Vector::uniform(resumed.rng, {4})) == second);
}
