#include "density/cell_probe.hpp"

#include "tape/enclosure.hpp"

namespace driftwell::density {
namespace {

/// Those of the enclosures. What the first resolves shows at the centres, and so between two resolutions. At the
/// second, two points give a part's mean.
constexpr double kCellWidth = 4, kPartWidth = 1;
/// A part is left alone once what it may add to its cell's mean is this share of the size.
constexpr double kNegligiblePart = 1e-4;
/// A model may be singular at a wall, so this share of a cell beside it is left out.
constexpr double kWallMargin = 0.2;
constexpr int kMostHalvings = 48;
/// Beside two for each cell.
constexpr Index kSpareParts = 1 << 15;

struct Part {
  std::array<double, kMostAxes> low, high;
  Index feature;
};

}  // namespace

CellProbe::CellProbe(const Function& function)
    : axes_(function.part({function.outputs[0]}).used(Arg::state)),
      changes_(function.uses(Arg::time) || function.uses(Arg::inputs)) {
  Graph graph;
  const Arguments arguments = Arguments::variables(graph, function.layout);
  const Exprs &low = arguments.state, high = graph.variables(std::ssize(low));
  for (const double width : {kCellWidth, kPartWidth}) {
    Enclosure enclosure(graph, width);
    // As a centre and a radius, so that a sum of states covers the whole box and not just its diagonal.
    for (std::size_t k = 0; k < low.size(); ++k)
      enclosure.move(low[k], {0.5 * (low[k] + high[k])}, 0.5 * (high[k] - low[k]));
    const Expr doubt = enclosure({function(graph, arguments)[0]})[0].doubt;
    if (doubt.is_zero()) return;
    // A part's value is its mean, by Gauss's two points on its diagonal.
    const auto at = [&](double share) {
      return function(graph, arguments.with({.state = low + share * (high - low)}));
    };
    const double gauss = 0.5 / std::sqrt(3.0);
    const Exprs middle = width == kCellWidth ? at(0.5) : 0.5 * (at(0.5 - gauss) + at(0.5 + gauss));
    tapes_.emplace_back(Function(arguments.with({.data = high}), join({middle, {doubt}})),
                        std::initializer_list{Arg::time, Arg::inputs});
  }
}

std::vector<Feature> CellProbe::find(const Grid& grid, Params params, double t, const double* inputs, double least_size,
                                     Monitor& monitor) const {
  std::vector<Feature> features;
  if (!may_hide()) return features;
  Pacer pacer(monitor);
  // Calls `visit(number, value, doubt)` for each part, with no doubt where it is negligible.
  const auto evaluate = [&](Index count, double share, auto part_at, auto visit) {
    const Tape& tape = tapes_[share < 1];
    const Index width = tape.width_for(std::max(count, kLanes));
    Machine machine(tape, width);
    machine.load(params);
    machine.set(Arg::time, t);
    machine.set(Arg::inputs, inputs);
    machine.prepare();
    for (Index first = 0; first < count; first += width) {
      const Index live = std::min(width, count - first);
      for (Index i = 0; i < width; ++i) {
        const Part part = part_at(first + std::min(i, live - 1));
        for (int k = 0; k < grid.dim; ++k) {
          machine.argument(Arg::state, k)[i] = part.low[k];
          machine.argument(Arg::data, k)[i] = part.high[k];
        }
      }
      machine.set_live(live);
      machine.run();
      for (Index i = 0; i < live; ++i) {
        const double doubt = machine.result(2)[i], size = std::abs(machine.result(1)[i]) + least_size;
        visit(first + i, machine.result(0)[i], share * doubt > kNegligiblePart * size ? doubt : 0);
      }
      pacer.tick(tape.cost * double(width));
    }
  };

  const auto whole_cell = [&](Index cell) {
    const Place place = grid.place_of_cell(cell);
    Part part{{}, {}, std::ssize(features)};
    for (int k = 0; k < grid.dim; ++k) {
      const Axis& axis = grid.axes[k];
      const auto margin = [&](Index end) { return !axis.is_periodic() && place[k] == end ? kWallMargin : 1e-9; };
      part.low[k] = axis.centre(place[k]) - (0.5 - margin(0)) * axis.spacing();
      part.high[k] = axis.centre(place[k]) + (0.5 - margin(axis.cells - 1)) * axis.spacing();
    }
    return part;
  };
  std::vector<Part> open, halves;
  std::vector<double> doubts;
  evaluate(grid.cells(), 1, whole_cell, [&](Index cell, double value, double doubt) {
    if (doubt == 0 || !std::isfinite(value)) return;
    open.push_back(whole_cell(cell));
    doubts.push_back(doubt);
    features.push_back({grid.place_of_cell(cell), value});
  });

  const Index split = std::ssize(axes_);
  double share = 1;
  for (Index halvings = 0; !open.empty(); halvings += split) {
    const bool is_last = halvings >= kMostHalvings || std::ssize(open) > 2 * grid.cells() + kSpareParts;
    if (is_last) {
      for (std::size_t j = 0; j < open.size(); ++j) features[open[j].feature].doubt += share * doubts[j];
      break;
    }
    const auto half = [&](Index number) {
      Part part = open[number >> split];
      for (Index j = 0; j < split; ++j) {
        const Index k = axes_[j];
        (number >> j & 1 ? part.low : part.high)[k] = 0.5 * (part.low[k] + part.high[k]);
      }
      return part;
    };
    share /= double(1 << split);
    halves.clear();
    doubts.clear();
    evaluate(std::ssize(open) << split, share, half, [&](Index number, double value, double doubt) {
      if (doubt > 0) {
        halves.push_back(half(number));
        return doubts.push_back(doubt);
      }
      Feature& feature = features[open[number >> split].feature];
      const double excess = value - feature.centre;
      if (std::isnan(excess)) return;
      (excess > 0 ? feature.above : feature.below) += share * std::abs(excess);
      feature.top = std::max(feature.top, excess);
      feature.mean_reciprocal += share / value;
    });
    open.swap(halves);
  }
  return features;
}

}  // namespace driftwell::density
