#include "bindings/common.hpp"
#include "noise/lattice.hpp"
#include "noise/markov.hpp"
#include "noise/series.hpp"
#include "noise/signals.hpp"

namespace driftwell {

void bind_noise(py::module_& module) {
  local_class<Source, std::shared_ptr<Source>>(module, "Source").def_property_readonly("cell", &Source::cell);

  module.def("lattice_source", [](double cell, const py::list& given) {
    std::vector<Level> levels;
    for (const py::handle level : given) {
      const auto [stride, taps, left, right] = level.cast<std::tuple<Index, Index, Array, Array>>();
      levels.push_back({stride, taps, {to_matrix(left), to_matrix(right)}});
    }
    return lattice_source(cell, levels);
  });
  module.def("cosine_source", [](double cell, const Array& frequencies, const Array& amplitudes) {
    return cosine_source(cell, to_column(frequencies), to_column(amplitudes));
  });
  module.def("table_source", [](double origin, double cell, Index terms, const Array& table, bool random) {
    return table_source(origin, cell, terms, to_matrix(table), random);
  });
  module.def("markov_source",
             [](const Array& F, const Array& output) { return markov_source(to_matrix(F), to_column(output)); });

  local_class<NoiseSources>(module, "NoiseSources")
      .def_property_readonly("memory", &NoiseSources::memory)
      .def(py::init([](const py::list& given) {
        NoiseSources sources;
        for (const py::handle term : given) {
          const auto [source, first, count, stream] =
              term.cast<std::tuple<std::shared_ptr<Source>, Index, Index, std::uint64_t>>();
          expect(source && first >= 0 && count > 0, "a source and its rows");
          sources.terms.push_back({source, first, count, stream});
        }
        return sources;
      }));
}

}  // namespace driftwell
