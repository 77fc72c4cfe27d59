// NumPy's npy and npz formats, as numpy.lib.format describes them.
#include <zlib.h>

#include <utility>

#include "io/files.hpp"

using namespace checks;
using namespace files;
using namespace std::string_literals;

namespace {
using Matrix = Tensor<f32, 2>;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

const std::string six = bytes<f32>({0, 1, 2, 3, 4, 5});

std::string npy(const std::string& dict, const std::string& data, char version = 1) {
  const std::string length = bytes<u32>({static_cast<u32>(dict.size())});
  return "\x93NUMPY"s + version + '\0' + length.substr(0, version == 1 ? 2 : 4) + dict + data;
}

std::string dict(const std::string& descr, const std::string& shape, bool fortran = false) {
  return "{'descr': '" + descr + "', 'fortran_order': " + (fortran ? "True" : "False") +
         ", 'shape': " + shape + ", }\n";
}

std::string deflated(const std::string& data) {
  uLongf size = compressBound(data.size());
  std::string stream(size, '\0');
  REQUIRE(compress(reinterpret_cast<Bytef*>(stream.data()), &size,
                   reinterpret_cast<const Bytef*>(data.data()), data.size()) == Z_OK);
  // Zip has neither zlib's header nor its checksum.
  return stream.substr(2, size - 6);
}

/// An archive with zip64 local headers, as NumPy writes. `extra` inflates the sizes that it claims.
std::string zip(const std::vector<std::pair<std::string, std::string>>& members, bool deflate,
                u32 extra = 0) {
  std::string body, directory;
  for (const auto& [name, data] : members) {
    const std::string packed = deflate ? deflated(data) : data;
    const auto crc =
        static_cast<u32>(crc32_z(0, reinterpret_cast<const Bytef*>(data.data()), data.size()));
    const auto name_size = static_cast<u16>(name.size());
    const std::string common =
        bytes<u16>({45, 0, static_cast<u16>(deflate ? 8 : 0), 0, 33}) + bytes({crc});
    directory += "PK\1\2" + bytes<u16>({45}) + common +
                 bytes({static_cast<u32>(packed.size()), static_cast<u32>(data.size()) + extra}) +
                 bytes<u16>({name_size, 0, 0, 0, 0}) +
                 bytes<u32>({0, static_cast<u32>(body.size())}) + name;
    body += "PK\3\4" + common + bytes({~u32{0}, ~u32{0}}) + bytes<u16>({name_size, 20}) + name +
            bytes<u16>({1, 16}) + bytes<u64>({data.size() + extra, packed.size()}) + packed;
  }
  const auto count = static_cast<u16>(members.size());
  return body + directory + "PK\5\6" + bytes<u16>({0, 0, count, count}) +
         bytes({static_cast<u32>(directory.size()), static_cast<u32>(body.size())}) +
         bytes<u16>({0});
}

void check_refused(const std::string& contents, std::initializer_list<std::string_view> words,
                   std::source_location where = std::source_location::current()) {
  Matrix matrix;
  check_error(load_bytes(matrix, contents), Errc::invalid_file, words, where);
}

struct Model {
  Matrix w;
  std::vector<Tensor<s64, 1>> ids;
};
}  // namespace

TEST_CASE("npy: every version and spelling of a header") {
  for (const std::string& file : {
           npy(dict("<f4", "(2, 3)"), six),
           npy(dict("<f4", "(2, 3)"), six, 2),
           npy(dict("<f4", "(2, 3)"), six, 3),
           npy(dict("=f4", "(2L, 3L)"), six),
           npy(R"({"shape":(2,3,),"fortran_order":False,"descr":"f4"}   )", six),
       }) {
    const auto matrix = loaded<Matrix>(file);
    CHECK(matrix.shape() == Shape{2, 3});
    CHECK(values(matrix) == Numbers{0, 1, 2, 3, 4, 5});
  }
}

TEST_CASE("npy: either memory order and either byte order") {
  CHECK(values(loaded<Matrix>(npy(dict("<f4", "(3, 2)", true), six))) == Numbers{0, 3, 1, 4, 2, 5});
  CHECK(values(loaded<Tensor<u8, 3>>(npy(dict("|u1", "(2, 2, 2)", true), "\0\1\2\3\4\5\6\7"s))) ==
        Numbers{0, 4, 2, 6, 1, 5, 3, 7});
  CHECK(values(loaded<Tensor<s32, 2>>(
            npy(dict(">i4", "(2, 2)", true), "\0\0\0\1\0\0\1\0\xff\xff\xff\xfe\0\0\0\0"s))) ==
        Numbers{1, -2, 256, 0});
  CHECK(values(loaded<Tensor<f32, 0>>(npy(dict(">f8", "()"), "\x3f\xf8\0\0\0\0\0\0"s),
                                      {.convert = true})) == Numbers{1.5});
}

TEST_CASE("npy: empty arrays, booleans, float64 and bf16") {
  CHECK(loaded<Matrix>(npy(dict("<f4", "(0, 3)"), "")).shape() == Shape{0, 3});
  CHECK(values(cast<s32>(loaded<Tensor<boolean, 1>>(npy(dict("|b1", "(3,)"), "\0\1\7"s)))) ==
        Numbers{0, 1, 1});
  Tensor<f32, 1> x;
  check_error(load_bytes(x, npy(dict("<f8", "(1,)"), bytes({1.5}))), Errc::invalid_data_type,
              {"f64", "convert"});
  const std::string opaque = npy(dict("<V2", "(2,)"), bytes<u16>({0x3f80, 0x4040}));
  CHECK(values(loaded<Tensor<bf16, 1>>(opaque)) == Numbers{1, 3});
  check_error(load_bytes(x, opaque, {.convert = true}), Errc::invalid_data_type, {"ambiguous"});
}

TEST_CASE("f64 keeps every bit in each format") {
  const Numbers exact{1 + 0x1p-52, -1e300};
  const std::string data = bytes({exact[0], exact[1]});
  const auto wide = loaded<Tensor<f64, 1>>(npy(dict("<f8", "(2,)"), data));
  CHECK(values(wide) == exact);
  const Folder folder;
  for (const auto& [name, type] :
       {std::pair{"x.npy", "<f8"}, {"x.npz", "<f8"}, {"x.safetensors", "F64"}}) {
    ok(save(wide, folder / name));
    const std::string written = read(folder / name);
    CHECK(written.find(type) != std::string::npos);
    CHECK(written.find(data) != std::string::npos);
    CHECK(values(loaded<Tensor<f64, 1>>(written)) == exact);
  }
}

TEST_CASE("npy: a faulty file is refused with the cause") {
  const std::string whole = npy(dict("<f4", "(2, 3)"), six);
  for (std::size_t size = 6; size < whole.size(); ++size)
    check_refused(whole.substr(0, size), {"truncated"});
  check_refused(whole + "x", {"1 trailing"});
  check_refused(npy(dict("<f4", "(2, 3)"), six, 4), {"version 4.0"});
  check_refused(npy(std::string(70'000, ' '), six, 2), {"limit of 65535"});
  check_refused(npy(dict("<f4", "(-2, 3)"), six), {"expected a size"});
  check_refused(npy(dict("<f4", "(2 3)"), six), {"expected a comma"});
  check_refused(npy(dict("<f4", "(4294967296, 4294967296)"), six), {"2^48"});
  check_refused(npy(dict("<f4", "(1,1,1,1,1,1,1,1,1,1,1,1,6)"), six), {"more than 12 axes"});
  check_refused(npy("{'descr': '<f4', 'shape': (2, 3)}", six), {"lacks"});
  check_refused(npy("{'order': 'C'}", six), {"unknown key", "order"});
  check_refused(npy("{'descr", six), {"expected a string"});

  Matrix x;
  check_error(load_bytes(x, npy(dict("<c8", "(1, 3)"), six)), Errc::invalid_data_type, {"<c8"});
  check_error(load_bytes(x, npy(dict("|O", "(1, 1)"), "")), Errc::invalid_data_type, {"pickled"});
  check_error(load_bytes(x, npy("{'descr': [('a', '<f4')]}", six)), Errc::invalid_data_type,
              {"structured"});
}

TEST_CASE("npy: save writes version 1.0 in C order") {
  const Folder folder;
  const auto written = [&](const auto& tensor) {
    ok(save(tensor, folder / "x.npy"));
    return read(folder / "x.npy");
  };
  const auto padded = [](std::string header) {
    header.pop_back();
    header.resize(117, ' ');
    return header + '\n';
  };
  CHECK(written(transpose<1, 0>(make<f32, 2>({0, 3, 1, 4, 2, 5}, {3, 2}))) ==
        npy(padded(dict("<f4", "(2, 3)")), six));
  CHECK(written(make<boolean, 1>({true}, {1})) == npy(padded(dict("|b1", "(1,)")), "\1"));
  CHECK(written(scalar<bf16>(1)) == npy(padded(dict("<V2", "()")), "\x80\x3f"));
  check_error(save(std::pair{scalar<s8>(1), scalar<s8>(2)}, folder / "x.npy"),
              Errc::invalid_arguments, {"one tensor, not 2"});
}

TEST_CASE("npz: stored and deflated members") {
  for (const bool deflate : {false, true}) {
    const std::string w = npy(dict("<f4", "(2, 3)"), six);
    const auto model = loaded<Model>(zip({{"w.npy", w},
                                          {"ids.0.npy", npy(dict("<i8", "(1,)"), bytes<s64>({-7}))},
                                          {"names.npy", npy(dict("<U1", "(1,)"), "a\0\0\0"s)}},
                                         deflate),
                                     {.ignore = {"names"}});
    CHECK(values(model.w) == Numbers{0, 1, 2, 3, 4, 5});
    CHECK(values(model.ids.at(0)) == Numbers{-7});
    CHECK(values(loaded<Matrix>(zip({{"arr_0.npy", w}}, deflate))) == Numbers{0, 1, 2, 3, 4, 5});
  }
}

TEST_CASE("npz: a faulty archive is refused with the cause") {
  const std::string w = npy(dict("<f4", "(2, 3)"), six);
  std::string archive = zip({{"w.npy", w}}, false);
  check_refused(archive.substr(0, archive.size() / 2), {"truncated"});
  archive[archive.find(six) + 5] ^= 1;
  check_refused(archive, {"damaged", "w.npy", "CRC"});
  std::string bzip2 = zip({{"w.npy", w}}, false);
  bzip2[8] = bzip2[bzip2.find("PK\1\2") + 10] = 12;
  check_refused(bzip2, {"w.npy", "other than deflate"});
  check_refused(zip({{"w.npy", w}}, true, 1), {"damaged", "w.npy"});
  check_refused(zip({{"w.npy", w}}, true, 4'000'000'000), {"more than it can hold"});
  check_refused(zip({{"w.npy", w + "x"}}, true), {"w.npy", "trailing"});
  check_refused(zip({{"w.npy", w}, {"w.npy", w}}, true), {"twice"});
  check_refused(zip({{"notes.txt", "hello"}}, false), {"no npz file", "notes.txt"});
}

TEST_CASE("npz: save writes each tensor as an npy member") {
  const Folder folder;
  const Model model{transpose<1, 0>(make<f32, 2>({0, 3, 1, 4, 2, 5}, {3, 2})),
                    {Tensor<s64, 1>::zeros({0}), make<s64, 1>({9}, {1})}};
  ok(save(model, folder / "m.npz"));
  ok(save(model.w, folder / "w.npy"));
  const std::string archive = read(folder / "m.npz");
  CHECK(archive.find(read(folder / "w.npy")) != std::string::npos);
  const auto again = loaded<Model>(archive);
  CHECK(values(again.w) == Numbers{0, 1, 2, 3, 4, 5});
  CHECK(again.ids.at(0).size() == 0);
  CHECK(values(again.ids.at(1)) == Numbers{9});

  ok(save(model.w, folder / "m.npz"));
  CHECK(read(folder / "m.npz").find("arr_0.npy") != std::string::npos);
  ok(save(std::vector<Matrix>{}, folder / "m.npz"));
  CHECK(read(folder / "m.npz") == zip({}, false));
  CHECK(loaded<std::vector<Matrix>>(zip({}, false)).empty());
  CHECK(folder.names() == Names{"m.npz", "w.npy"});
}
