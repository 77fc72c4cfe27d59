// Typed tensors, ops, layers and compiled functions on oneDNN.
module;
#include <array>
#include <new>
#include <tuple>
#include <typeinfo>
export module onednnl;
export import :axes;
export import :calibration;
export import :call;
export import :compile;
export import :concepts;
export import :context;
export import :cudnn;
export import :custom;
export import :descriptor;
export import :einsum;
export import :elementwise;
export import :engine;
export import :error;
export import :exchange;
export import :extension;
export import :files;
export import :gradients;
export import :graph;
export import :indexing;
export import :key_cache;
export import :layers;
export import :lora;
export import :losses;
export import :model;
export import :norms;
export import :onednn;
export import :operators;
export import :partitions;
export import :parts;
export import :ports;
export import :products;
export import :quantized;
export import :recurrent;
export import :recurrent_layers;
export import :reductions;
export import :runner;
export import :settings;
export import :shape;
export import :shaping;
export import :signal;
export import :signature;
export import :spatial;
export import :tensor;
export import :training;
export import :transfer;
export import :transformer;
export import :verdict;
export import :vision;

// A structured binding of a shape or of a result needs the tuple protocol in the importer.
export namespace std {
using std::get;
using std::tuple_element;
using std::tuple_size;
}  // namespace std

#ifndef __clang__
// Under g++, our templates see typeid and placement new only if the importer does.
export using ::operator new;
export namespace std {
using std::type_info;
}
#endif
