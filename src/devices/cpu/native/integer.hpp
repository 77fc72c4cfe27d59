// Include it after the module declaration.
#pragma once

namespace onednnl::native {
/// Adds the candidates for the layers of bytes, and for quantising by a tensor's range.
void offer_integers(const Offers& offers);
/// In packed.cpp, for a product with codes whose steps are an input of their own.
void offer_block_product(const Offers& offers);
}  // namespace onednnl::native
