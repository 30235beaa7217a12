/// A function as plain Python values, which are the same on every instruction set.
#pragma once

#include "bindings/common.hpp"
#include "tape/function.hpp"

namespace driftwell {

py::tuple function_state(const Function& function);
Function function_from_state(const py::tuple& state);

}  // namespace driftwell
