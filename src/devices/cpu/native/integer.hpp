// Include it after the module declaration.
#pragma once

namespace onednnl::native {
/// Adds the candidates for the layers of bytes, and for quantising by a tensor's range.
void offer_integers(const Offers& offers);
/// Of an op's windows on an input that has a `row_stride`, with one or two spatial axes.
simd::Windows byte_windows(const Request& request, const ops::Windows& windows);
/// In bytes.cpp.
void offer_table(const Offers& offers);
/// For a max pool. False unless it is one of bytes that the kernel takes.
bool offer_byte_pool(const Offers& offers, const ops::Windows& windows);
/// In packed.cpp, for a product with codes whose steps are an input of their own.
void offer_block_product(const Offers& offers);
}  // namespace onednnl::native
