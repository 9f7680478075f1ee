// What both extensions share: Python calls a kernel with named fields, and gives arrays by address. So
// neither links libtorch, and one build serves every version of PyTorch.
#pragma once

#include <pybind11/pybind11.h>

#include <unordered_map>

#include "args.h"

namespace abg {

// Raise it with every change to a kernel's fields, and abg_fast/edges/backends/extension.py with it.
constexpr int kInterfaceVersion = 5;

// One field's value, as whatever it is assigned to: a number, an enumeration or a pointer.
struct Field {
  int64_t value;
  template <class T>
  operator T() const {
    return (T)value;
  }
};

// Keywords, which are whole numbers unless read as `real`. A missing name raises KeyError.
struct Fields {
  const pybind11::dict& given;
  Field operator[](const char* name) const { return {given[key(name)].cast<int64_t>()}; }
  float real(const char* name) const { return given[key(name)].cast<float>(); }

  // By a literal's address, so that a call makes no strings. The interpreter's lock guards the map.
  static pybind11::handle key(const char* name) {
    static std::unordered_map<const char*, pybind11::handle> keys;
    pybind11::handle& found = keys[name];
    if (!found) found = PyUnicode_InternFromString(name);
    return found;
  }
};

inline NormArgs norm_args(Fields f) {
  return {f["type"], f["per_pair"], f["grad"], f["z"], f["affine"], f["pairs"], f["channels"]};
}

inline PairArgs pair_args(Fields f) {
  return {f["type"], f["source"], f["target"], f["sources"], f["targets"], f["features"]};
}

template <class Kernel>
void define(pybind11::module_& module, const char* name, Kernel kernel) {
  module.def(name, [kernel](const pybind11::kwargs& given) { kernel(Fields{given}); });
}

}  // namespace abg
