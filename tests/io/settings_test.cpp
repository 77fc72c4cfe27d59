// Settings in files, and tied fields.
#include <array>
#include <limits>
#include <map>
#include <optional>
#include <tuple>

#include "io/files.hpp"

using namespace checks;
using namespace files;

namespace {
using Conv = nn::Conv2d<f32>;
using Images = Tensor<f32, 4>;
using Matrix = Tensor<f32, 2>;

Conv conv_with(const ConvOptions& options) { return {Images::ones({1, 1, 1, 1}), {}, options}; }

template <class Model>
Model through(const std::string& name, const Model& saved, Model into = {}) {
  const Folder folder;
  ok(save(saved, folder / name));
  ok(load(into, folder / name));
  return into;
}

/// A file with the weight of a `Conv`, and these members in its metadata.
std::string conv_file(const std::string& metadata) {
  return safetensors(R"({"__metadata__":{)" + metadata +
                         R"(},"weight":{"dtype":"F32","shape":[1,1,1,1],"data_offsets":[0,4]}})",
                     bytes({1.0F}));
}

enum class Mode : unsigned char { plain, fancy };

struct Everything {
  std::vector<Conv> convs = {};
  std::optional<nn::Dropout> drop = {};
  std::vector<nn::Dropout> drops = {};
  nn::LayerNorm<f32> left = nn::LayerNorm<f32>::init(1);
  nn::Dropout lifted = {}, beside = {};
  int heads = 8, scratch = 0;
  std::uint64_t seed = 0;
  Mode mode = Mode::plain;
  float limit = 0;
  bf16 narrow = {};
  std::string name = "net", raw = {};
  std::vector<int> depths = {3, 4, 6};
  std::vector<bool> flags = {};
  std::array<double, 2> range = {};
  std::tuple<int, std::string> both = {};
  std::optional<int> window = 7;
  Shape<2> size = {1, 1};

  void describe(Fields& fields) const {
    fields.prefix("net");
    fields.rename(convs, "conv#");
    fields.rename(lifted, "");
    fields.rename(beside, "");
    fields.skip(scratch);
  }
};

struct Tied {
  Matrix table = {}, head = {};
  bool tied = false;

  void describe(Fields& fields) const {
    if (tied) fields.tie(head, table);
  }
};
}  // namespace

TEST_CASE("a default layer takes its file's settings, and one that was changed stays") {
  const Conv saved = conv_with({.stride = 2, .padding = 1});
  for (const char* name : {"m.safetensors", "m.npz"}) {
    CHECK(through(name, saved)(Images::ones({1, 1, 6, 6})).shape() == Shape{1, 1, 4, 4});
    CHECK(through(name, saved, {.options = {.stride = 4}})(Images::ones({1, 1, 6, 6})).shape() ==
          Shape{1, 1, 2, 2});
  }
  const Folder folder;
  ok(save(ok(quantize(saved, {Precision::bf16})), folder / "small"));
  Quantized<Conv> small;
  ok(load(small, folder / "small"));
  CHECK(small.model().options.stride[0] == 2);

  ok(save(TrainState<Conv>{saved, Optimizer::sgd(saved)}, folder / "run"));
  Conv alone, unchanged;
  ok(load(alone, folder / "run", {.ignore = {"*"}}));
  CHECK(alone.options.stride[0] == 2);
  ok(load(unchanged, folder / "run", {.ignore = {"onednnl.setting.*stride"}}));
  CHECK((unchanged.options.stride[0] == 1 && unchanged.options.padding[0] == 1));
}

TEST_CASE("what a member's initialiser set is a default too") {
  struct Net {
    Conv first = conv_with({.padding = 1});
    std::vector<nn::Dropout> drops = {{0.1}};
    std::optional<nn::Dropout> last = nn::Dropout{0.2};
  };
  const Net saved{conv_with({.stride = 2}), {{0.5}}, nn::Dropout{0.6}};
  const Net loaded = through("m", saved);
  CHECK((loaded.first.options.stride[0] == 2 && loaded.first.options.padding[0] == 0));
  CHECK((loaded.drops[0].p == 0.5 && loaded.last->p == 0.6));
  CHECK(through("m", saved, Net{conv_with({.padding = 3})}).first.options.padding[0] == 3);
}

TEST_CASE("every kind of setting comes back, at any depth") {
  Everything saved{.convs = {conv_with({}), conv_with({.padding_end = Spatial{1, 2}})},
                   .drop = nn::Dropout{0.1},
                   .drops = {{0.2}, {0.3}},
                   .lifted = {0.6},
                   .beside = {0.7},
                   .heads = -3,
                   .scratch = 5,
                   .seed = std::numeric_limits<std::uint64_t>::max(),
                   .mode = Mode::fancy,
                   .limit = -std::numeric_limits<float>::infinity(),
                   .narrow = bf16{1.5F},
                   .name = "a \"b\"\n\u00e9",
                   .raw = "\xff",
                   .depths = {2},
                   .flags = {true, false},
                   .range = {0.1, 1e-300},
                   .both = {1, "x"},
                   .window = {},
                   .size = {3, 4}};
  saved.left.eps = 1e-12;
  for (const char* name : {"m.safetensors", "m.npz"}) {
    const Everything got = through(name, saved);
    CHECK(!got.convs.at(0).options.padding_end);
    CHECK(got.convs.at(1).options.padding_end.value()[1] == 2);
    CHECK((got.drop.value().p == 0.1 && got.drops.at(1).p == 0.3 && got.left.eps == 1e-12));
    CHECK((got.lifted.p == 0.6 && got.beside.p == 0.7 && got.scratch == 0));
    const auto rest = [](const Everything& e) {
      return std::tuple{e.heads,  e.seed,  e.mode,  e.limit, e.narrow.bits, e.name, e.raw,
                        e.depths, e.flags, e.range, e.both,  e.window,      e.size};
    };
    CHECK((rest(got) == rest(saved)));
  }
  CHECK(!through("m", Everything{}).drop);
}

TEST_CASE("settings have the documented form, in a file or in its shards") {
  const Folder folder;
  ok(save(conv_with({.stride = {2, 1}}), folder / "m", {.metadata = {{"by", "me"}}}));
  CHECK(read(folder / "m").find(R"("onednnl.setting.options.stride":"[2,1]")") !=
        std::string::npos);
  CHECK(ok(read_metadata(folder / "m")) == Metadata{{"by", "me"}});

  const std::string stride = R"("onednnl.setting.options.stride":)";
  folder.write("1", conv_file(stride + R"("[3]","onednnl.setting.other":"1")"));
  const auto with_bias = [&](const std::string& metadata) {
    folder.write("2",
                 safetensors(R"({"__metadata__":{)" + metadata +
                                 R"(},"bias":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})",
                             bytes({1.0F})));
    return folder.write("index.json", R"({"weight_map":{"weight":"1","bias":"2"}})");
  };
  Conv conv;
  check_error(load(conv, with_bias(stride + R"("[2]")")), Errc::invalid_file,
              {"disagrees", "stride"});
  ok(load(conv, with_bias(R"("onednnl.setting.options.dilation":"[5]")")));
  CHECK((conv.options.stride[0] == 3 && conv.options.dilation[0] == 5));

  for (const std::string& wrong :
       Names{"[]", "[1,2,3,4]", "[1.5]", "[2", "{}", "null", std::string(9999, '[')}) {
    Conv fresh;
    check_error(load_bytes(fresh, conv_file(stride + '"' + wrong + '"')), Errc::invalid_file,
                {"options.stride", "cannot hold"});
    CHECK(fresh.options.stride[0] == 1);
  }
}

TEST_CASE("NumPy's files carry settings or refuse them") {
  const Folder folder;
  check_error(save(conv_with({.stride = 2}), folder / "m.npy"), Errc::invalid_arguments,
              {"no place", "options.stride"});
  CHECK(values(through("m.npy", conv_with({})).weight) == Numbers{1});

  struct Long {
    Matrix x = Matrix::ones({1, 1});
    std::string words = {};
  };
  const Long two_comments{.words = std::string(100'000, 'a')};
  CHECK((through("m.npz", two_comments).words == two_comments.words));
  check_error(save(Long{.words = std::string(200'000, 'a')}, folder / "m.npz"),
              Errc::invalid_arguments, {"no place", "settings"});
}

TEST_CASE("tied fields are saved only if they are equal") {
  const Matrix ones = Matrix::ones({2, 32});
  CHECK(values(through("m", Tied{ones, ones + 0, true}).head) == values(ones));
  CHECK(through("m", Tied{ones / 0 * 0, ones / 0 * 0, true}).tied);
  const Folder folder;
  const Tied apart{ones, ones * 2, true};
  check_error(save(apart, folder / "m"), Errc::invalid_arguments, {"head is tied to table"});
  check_error(save(ok(quantize(apart, {})), folder / "m"), Errc::invalid_arguments, {"is tied to"});
  CHECK(folder.names().empty());
  ok(save(ok(quantize(Tied{ones, ones + 0, true}, {})), folder / "m"));
}
