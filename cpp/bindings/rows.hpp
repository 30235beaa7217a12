#pragma once

#include "bindings/common.hpp"
#include "tape/function.hpp"

namespace driftwell {

/// One row of results a point, for arrays that are given by the name of their group.
Array evaluate(const Function& function, const py::kwargs& groups);

void bind_rows(py::module_& module);

}  // namespace driftwell
