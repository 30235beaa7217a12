#include "bindings/expressions.hpp"
#include "core/transition.hpp"
#include "generalised/embedding.hpp"
#include "generalised/flow.hpp"
#include "generalised/ozaki.hpp"
#include "tape/kinks.hpp"

namespace driftwell {
namespace {

/// One order a row.
Motion to_motion(Graph& graph, const Ids& ids) {
  expect(ids.ndim() == 2, "a row an order");
  const Exprs all = to_exprs(graph, ids);
  Motion motion;
  for (Index k = 0; k < ids.shape(0); ++k) motion.push_back(slice(all, k * ids.shape(1), ids.shape(1)));
  return motion;
}

Motion to_timed_motion(Graph& graph, const Ids& ids, NodeId t, Index count) {
  expect(ids.size() > 0 && count >= 0, "an order to start from");
  return with_time(to_motion(graph, ids), to_expr(graph, t));
}

Flow to_flow(bool exact) { return exact ? Flow::exact : Flow::local; }

/// For each length h, exp(A h) - I and the covariance that noise of the rate `d` builds up.
Array transitions(const Array& a, const Array& d, const Array& lengths) {
  const Index n = a.ndim() == 2 ? a.shape(0) : 0;
  expect(n > 0 && has_shape(a, {n, n}) && has_shape(d, {n, n}), "two square matrices");
  Array results({lengths.size(), Index(2), n, n});
  RowMatrixMap rows(results.mutable_data(), 2 * n * lengths.size(), n);
  const Matrix drift = to_matrix(a), rate = to_matrix(d);
  run_released(py::none(), [&](Monitor& monitor) {
    Pacer pacer(monitor);
    Transition move;
    for (Index k = 0; k < lengths.size(); ++k) {
      move.solve(drift, rate, lengths.data()[k], Transition::with_change);
      rows.middleRows(2 * n * k, 2 * n) << move.change, move.cov;
      pacer.tick(double(10 * n * n * n + 2000));
    }
  });
  return results;
}

}  // namespace

void bind_generalised(py::module_& module) {
  module.def("taylor", [](Graph& graph, const Ids& values, const Ids& curve) {
    const Motion coefficients = to_motion(graph, curve);
    Motion results{to_exprs(graph, values)};
    Taylor series(results[0], coefficients.at(0));
    for (std::size_t k = 1; k < coefficients.size(); ++k) results.push_back(series.next(coefficients[k]));
    return to_ids(stacked(results));
  });
  module.def("switches", [](Graph& graph, const Ids& values) { return to_ids(switches(to_exprs(graph, values))); });
  module.def("generalised", [](Graph& graph, const Ids& values, const Ids& coords, NodeId t, Index count, bool exact) {
    const Motion motion = to_timed_motion(graph, coords, t, count);
    return to_ids(stacked(generalised(to_exprs(graph, values), motion, count, to_flow(exact))));
  });
  module.def("generalised_jacobian",
             [](Graph& graph, const Ids& values, const Ids& coords, NodeId t, Index count, bool exact) {
               const Motion motion = to_timed_motion(graph, coords, t, count);
               Exprs dense;
               for (const Gradient& row :
                    generalised_jacobian(to_exprs(graph, values), motion, count, to_flow(exact), coords.shape(1))) {
                 dense.resize(dense.size() + coords.size(), graph.zero());
                 for (const auto& [column, value] : row) {
                   if (column < coords.size()) dense[dense.size() - coords.size() + column] = value;
                 }
               }
               return to_ids(dense);
             });
  module.def("zigzag", [](Graph& graph, const Ids& drift, const Ids& x, NodeId t, const Ids& noise, bool exact) {
    expect(drift.size() == x.size() && noise.ndim() == 2 && noise.shape(1) == x.size(), "a drift and a noise a state");
    return to_ids(stacked(zigzag(to_exprs(graph, drift), to_exprs(graph, x), to_expr(graph, t), to_motion(graph, noise),
                                 to_flow(exact))));
  });
  module.def("embed", [](const Array& times, const Array& y, Index order, Index lookahead, bool differences) {
    expect(y.ndim() == 2 && y.shape(0) == times.size() && order >= 0 && lookahead >= 0, "a row a time");
    Array coords({y.shape(0), order + 1, y.shape(1)});
    double* const out = coords.mutable_data();
    run_released(py::none(), [&](Monitor& monitor) {
      embed({times.data(), std::size_t(times.size())}, y.data(), y.shape(1), order, lookahead,
            differences ? Embedding::differences : Embedding::taylor, out, monitor);
    });
    return coords;
  });
  module.def("balanced_norm", [](const Array& a) {
    expect(a.ndim() == 2 && a.size() > 0 && a.shape(0) == a.shape(1), "a square matrix");
    return balanced_norm(to_matrix(a));
  });
  module.def("transitions", transitions);
  module.def("ozaki_path", [](const Function& field, const Array& params, const Array& start, const Timeline& timeline,
                              Index controlled, double tolerance, const py::array& path, const py::object& progress) {
    const Index n = start.size();
    expect(field.count(Arg::state) == n && field.count(Arg::time) == 1 &&
               field.count(Arg::inputs) == timeline.inputs.cols() && field.results() == n * (n + 2),
           "a field of the start");
    expect(controlled >= 0 && controlled <= n, "controlled components among the start's");
    double* const out = output(path, timeline.saved * n);
    Index steps = 0;
    run_released(progress, [&](Monitor& monitor) {
      steps = ozaki_path(field, to_span(params), ConstVectorMap(start.data(), start.size()), timeline, controlled,
                         tolerance, out, monitor);
    });
    return steps;
  });
}

}  // namespace driftwell
