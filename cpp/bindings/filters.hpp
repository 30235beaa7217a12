#pragma once

#include "bindings/common.hpp"
#include "filters/filter.hpp"

namespace driftwell {

void bind_filter_plans(py::module_& module);
void bind_stream(py::module_& module);

}  // namespace driftwell
