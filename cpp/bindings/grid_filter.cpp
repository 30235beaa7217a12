#include "bindings/density.hpp"
#include "bindings/filters.hpp"
#include "filters/grid/grid.hpp"

namespace driftwell {

void bind_grid_filter(py::module_& module) {
  module.def("grid_filter", [](const System& system, const AxisList& axes, const Array& prior, double r, double s,
                               double tol, double dt, bool smoothing, const std::vector<bool>& open) {
    const density::Grid grid = to_grid(axes, system);
    expect(std::ssize(open) == 2 * grid.dim, "two walls an axis");
    return grid_filter(std::make_shared<const System>(system), grid, input(prior, grid.cells()),
                       {r, s, tol, dt, smoothing, open});
  });
}

}  // namespace driftwell
