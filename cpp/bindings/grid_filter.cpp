#include "bindings/filters.hpp"

namespace driftwell {

void bind_grid_filter(py::module_&) {}

}  // namespace driftwell
