#pragma once

#include "bindings/common.hpp"
#include "filters/filter.hpp"

namespace driftwell {

/// Points a report of so many rows at those of its arrays that are in the dictionary.
Report report_into(const py::dict& arrays, const Sizes& sizes, Index rows);

void bind_filter_plans(py::module_& module);
void bind_stream(py::module_& module);

}  // namespace driftwell
