// What both extensions share: Python calls a kernel with named fields, and tensors are asked for their
// addresses through Python. So neither links libtorch, and one build serves every version of PyTorch.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>
#include <string>
#include <unordered_map>

#include "args.h"

namespace abg {

// Raise it with every change to a kernel's fields, and abg_fast/edges/backends/extension.py with it.
constexpr int kInterfaceVersion = 6;

// One field's value, as whatever it is assigned to: a number, an enumeration or a pointer.
struct Field {
  int64_t value;
  template <class T>
  operator T() const {
    return (T)value;
  }
};

// Whole numbers, tensors or None, unless read as `real`. A missing name raises KeyError. The dictionary
// keeps its tensors alive while the kernel runs.
struct Fields {
  const char* kernel;
  pybind11::handle device;  // of every tensor
  const pybind11::dict& given;

  Field operator[](const char* name) const {
    const pybind11::object value = given[key(name)];
    if (PyLong_Check(value.ptr())) return {value.cast<int64_t>()};
    if (value.is_none()) return {0};
    if (!device.equal(value.attr(key("device"))) || !ask(value, "is_contiguous"))
      throw std::runtime_error(std::string(kernel) + " needs " + name + " contiguous and on " +
                               std::string(pybind11::str(device)));
    return {ask(value, "data_ptr")};
  }
  float real(const char* name) const { return given[key(name)].cast<float>(); }

  static int64_t ask(pybind11::handle tensor, const char* method) {
    PyObject* const answer = PyObject_CallMethodNoArgs(tensor.ptr(), key(method).ptr());
    if (!answer) throw pybind11::error_already_set();
    return pybind11::reinterpret_steal<pybind11::object>(answer).cast<int64_t>();
  }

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
  module.def(name, [=](pybind11::handle device, const pybind11::dict& given) {
    kernel(Fields{name, device, given});
  });
}

}  // namespace abg
