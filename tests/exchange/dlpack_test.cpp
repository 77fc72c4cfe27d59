#include <dlpack/dlpack.h>

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/checks.hpp"

using namespace checks;
using Numbers = std::vector<double>;

namespace {
using Managed = DLManagedTensorVersioned;
using Matrix = Tensor<f32, 2>;
static_assert(versioned_dlpack<Managed> && !versioned_dlpack<DLManagedTensor>);

/// Another library, which offers a matrix [2,3] and counts the calls of its deleter.
struct Producer {
  std::array<f32, 7> data{0, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 2> shape{2, 3}, strides{3, 1};
  int deleted = 0;
  Managed managed{
      {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      this,
      [](Managed* self) { ++static_cast<Producer*>(self->manager_ctx)->deleted; },
      DLPACK_FLAG_BITMASK_READ_ONLY,
      {data.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), 0}};

  template <class T = Matrix>
  Result<T> offer() {
    return from_dlpack<T>(DLPack<Managed>{&managed});
  }
};

template <class D>
void check_type(DLDataTypeCode code, int bits) {
  auto managed = ok(to_dlpack<Managed>(Tensor<D, 0>::ones({})));
  CHECK(managed->dl_tensor.dtype.code == code);
  CHECK(managed->dl_tensor.dtype.bits == bits);
  CHECK(values(from_dlpack<Tensor<D, 0>>(std::move(managed))) == Numbers{1});
}
}  // namespace

TEST_CASE("to_dlpack describes the tensor's own memory and keeps it alive") {
  Matrix x = make<f32, 2>({0, 1, 2, 3, 4, 5}, {2, 3});
  const f32* address = nullptr;
  ok(x.write([&](std::span<f32> elements) { address = elements.data(); }));
  const auto managed = ok(to_dlpack<Managed>(transpose<1, 0>(x)));
  ok(x.write([](std::span<f32> elements) { elements[5] = -1; }));
  x = {};

  const DLTensor& seen = managed->dl_tensor;
  CHECK(managed->version.major == DLPACK_MAJOR_VERSION);
  CHECK(managed->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  CHECK(seen.device.device_type == kDLCPU);
  CHECK(seen.data == address);
  CHECK(seen.byte_offset == 0);
  REQUIRE(seen.ndim == 2);
  CHECK(Shape{seen.shape[0], seen.shape[1]} == Shape{3, 2});
  CHECK(Shape{seen.strides[0], seen.strides[1]} == Shape{1, 3});
  CHECK(static_cast<const f32*>(seen.data)[5] == 5);
}

TEST_CASE("results and constants do not change when the producer reuses its memory") {
  Producer producer;
  const Matrix x = ok(producer.offer());
  CHECK(ok(to_dlpack<Managed>(x))->dl_tensor.data == producer.data.data());
  const Matrix same = cast<f32>(x);
  const auto fast = compile([x](const Matrix& y) { return x + y; });
  producer.data.fill(0);
  CHECK(values(same) == Numbers{0, 1, 2, 3, 4, 5});
  CHECK(values(fast(Matrix::ones({1, 1}))) == Numbers{1, 2, 3, 4, 5, 6});
}

TEST_CASE("to_dlpack lets a sole holder write, and copies borrowed memory") {
  Matrix x = Matrix::ones({2, 2});
  CHECK(ok(to_dlpack<Managed>(x))->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  const auto sole = ok(to_dlpack<Managed>(std::move(x)));
  CHECK(sole->flags == 0);

  std::vector<f32> memory{1, 2};
  auto copied = ok(to_dlpack<Managed>(ok(Matrix::view(memory, {1, 2}))));
  memory[0] = 9;
  CHECK(copied->flags == DLPACK_FLAG_BITMASK_IS_COPIED);
  CHECK(values(from_dlpack<Matrix>(std::move(copied))) == Numbers{1, 2});

  auto empty = ok(to_dlpack<Managed>(Matrix::zeros({0, 2})));
  CHECK(empty->dl_tensor.data == nullptr);
  CHECK(ok(from_dlpack<Matrix>(std::move(empty))).shape() == Shape{0, 2});
  check_error(to_dlpack<Managed>(Matrix{}), Errc::uninitialised, {"to_dlpack"});
}

TEST_CASE("DLPack knows every dtype") {
  check_type<f32>(kDLFloat, 32);
  check_type<f16>(kDLFloat, 16);
  check_type<bf16>(kDLBfloat, 16);
  check_type<s8>(kDLInt, 8);
  check_type<s32>(kDLInt, 32);
  check_type<s64>(kDLInt, 64);
  check_type<u8>(kDLUInt, 8);
  check_type<boolean>(kDLBool, 8);
}

TEST_CASE("from_dlpack shares the producer's memory, never writes it, and deletes it once") {
  Producer producer;
  {
    Matrix x = ok(producer.offer());
    const auto row = select<0>(x, 1);
    CHECK(ok(to_dlpack<Managed>(x))->dl_tensor.data == producer.data.data());
    ok(x.write([](std::span<f32> elements) { elements[3] = -1; }));
    CHECK(values(row) == Numbers{3, 4, 5});
    CHECK(producer.deleted == 0);
  }
  CHECK(producer.data[3] == 3);
  CHECK(producer.deleted == 1);
}

TEST_CASE("from_dlpack takes offsets, any strides and none") {
  Producer producer;
  producer.managed.deleter = nullptr;
  producer.managed.dl_tensor.byte_offset = sizeof(f32);
  producer.strides = {1, 2};
  CHECK(values(producer.offer()) == Numbers{1, 3, 5, 2, 4, 6});
  producer.shape = {1, 3};
  producer.strides = {-5, 0};
  CHECK(values(producer.offer()) == Numbers{1, 1, 1});
  producer.managed.dl_tensor.strides = nullptr;
  CHECK(values(producer.offer<Tensor<f32, 2, 1, 3>>()) == Numbers{1, 2, 3});
}

TEST_CASE("from_dlpack names what it refuses, and still calls the deleter") {
  const auto refused = [](auto spoil, Errc code, std::string_view words) {
    Producer producer;
    spoil(producer.managed, producer.managed.dl_tensor);
    check_error(producer.offer<Tensor<f32, 2, dyn, 3>>(), code, {words});
    CHECK(producer.deleted == 1);
  };
  refused([](auto& m, auto&) { m.version.major = 2; }, Errc::unimplemented, "version is 2");
  refused([](auto&, auto& t) { t.device.device_type = kDLCUDA; }, Errc::unimplemented, "CPU");
  refused([](auto&, auto& t) { t.dtype.bits = 64; }, Errc::invalid_data_type, "float64, not f32");
  refused([](auto&, auto& t) { t.dtype.lanes = 4; }, Errc::invalid_data_type, "4 lanes");
  refused([](auto&, auto& t) { t.ndim = -1; }, Errc::invalid_shape, "rank is -1");
  refused([](auto&, auto& t) { t.shape[1] = 2; }, Errc::invalid_shape, "[?,3]");
  refused([](auto&, auto& t) { t.shape[0] = -2; }, Errc::invalid_shape, "negative");
  refused([](auto&, auto& t) { t.strides[0] = -3; }, Errc::invalid_layout, "negative");
  refused([](auto&, auto& t) { t.shape = nullptr; }, Errc::null_pointer, "shape");
  refused([](auto&, auto& t) { t.data = nullptr; }, Errc::null_pointer, "data");
  check_error(from_dlpack<Matrix>(DLPack<Managed>{}), Errc::null_pointer, {"null"});
}
