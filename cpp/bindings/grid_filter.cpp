#include "bindings/density.hpp"
#include "bindings/filters.hpp"
#include "filters/grid.hpp"

namespace driftwell {

void bind_grid_filter(py::module_& module) {
  module.def("grid_filter", [](const System& system, const AxisList& axes, const Array& prior, double r, double s,
                               double tol, double dt, bool smoothing, const std::vector<bool>& open) {
    return grid_filter(std::make_shared<const System>(system), to_grid(axes), prior.data(),
                       {r, s, tol, dt, smoothing, open});
  });
}

}  // namespace driftwell
