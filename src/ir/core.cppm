// The untyped core. It knows no kernel library.
export module onednnl.core;
export import :context;
export import :device;
export import :digest;
export import :dims;
export import :dtype;
export import :error;
export import :graph;
export import :names;
export import :op;
export import :provider;
export import :queue;
export import :rules;
export import :value;
export import :walk;
