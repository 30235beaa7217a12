#include "density/reset.hpp"

#include <numeric>

#include "core/errors.hpp"
#include "density/resample.hpp"

namespace driftwell::density {
namespace {

/// The pieces of a cell. Draws blur the image, so it then needs fewer.
constexpr Index kPieces = 8, kPiecesWithDraws = 2;
constexpr double kMostWeights = 2e8;
/// The share of a line's mass that the filters may turn negative.
constexpr double kMostRinging = 1e-3;

/// Undoes the blur of a hat that is sampled so many times a cell.
Sharpening unblurring(double pieces) { return {(1 + 1 / (pieces * pieces)) / 12, 1. / 90, 1. / 560}; }
Index pieces_of(const ResetPlan::Pass& pass) { return pass.draws.empty() ? kPieces : kPiecesWithDraws; }

/// A Kronecker lattice, crowded towards 0 and 1 so that a quantile function's tails do not spoil its order.
struct Uniforms {
  Uniforms(Index draws, Index cells) : count(draws == 0 ? 1 : (64 + cells) * draws * draws), weights(count, 1.0) {
    values.resize(draws, count);
    // The root of x^draws = x + 1, whose powers spread points most evenly (Roberts, 2018).
    double root = 2;
    for (int k = 0; k < 60 && draws > 1; ++k) root = std::pow(1 + root, 1 / double(draws));
    for (Index k = 0; k < draws; ++k) {
      for (Index j = 0; j < count; ++j) {
        const double place = (double(j) + 0.5) * (k == 0 ? 1 / double(count) : std::pow(root, -double(k)));
        const double s = place - std::floor(place);
        values(k, j) = std::clamp(s * s * (3 - 2 * s), 1e-16, 1 - 1e-16);
        weights[j] *= s * (1 - s);
      }
    }
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= sum;
  }
  Index count;
  RowMatrix values;
  std::vector<double> weights;
};

/// Gathers one column. Places are in cells, with the first centre at 0.
struct Deposit {
  const Axis& axis;
  std::vector<double> masses = std::vector<double>(axis.cells);
  Index first = axis.cells, last = -1;
  std::array<double, 2> lost{};

  void at_cell(Index cell, double mass) {
    cell = axis.inside(cell);
    masses[cell] += mass;
    first = std::min(first, cell);
    last = std::max(last, cell);
  }
  /// A `whole` point within half a cell of an absorbing wall shares its mass with that, as a start does.
  void at_point(double place, double mass, bool is_whole) {
    const double n = double(axis.cells);
    if (axis.is_periodic()) place -= n * std::floor(place / n);
    for (const int side : {0, 1}) {
      const double inside = side ? n - 0.5 - place : place + 0.5;
      if (inside >= 0.5 || axis.is_periodic()) continue;
      const double kept = !axis.absorbs(side) ? 1 : is_whole ? std::max(2 * inside, 0.0) : inside > 0;
      lost[side] += (1 - kept) * mass;
      if (kept > 0) at_cell(side * (axis.cells - 1), kept * mass);
      return;
    }
    const double below = std::floor(place);
    at_cell(Index(below), (below + 1 - place) * mass);
    at_cell(Index(below) + 1, (place - below) * mass);
  }
  /// Between centres and walls the shares are linear, so each stretch counts at its middle.
  void over(double middle, double length, double mass) {
    if (!(length > 1e-6 && std::abs(middle) < 1e9)) return at_point(middle, mass, true);
    const double n = double(axis.cells);
    if (axis.is_periodic()) length = std::min(length, n);
    for (double from = middle - length / 2, end = from + length, to; from < end; from = to) {
      to = std::floor(from) + 1;
      if (!axis.is_periodic()) to = from < -0.5 ? -0.5 : from >= n - 0.5 ? end : std::min(to, n - 0.5);
      to = std::min(to, end);
      at_point((from + to) / 2, mass * (to - from) / length, false);
    }
  }
};

}  // namespace

ResetPlan::ResetPlan(const System& system, const Function& reset, std::string given) : name(std::move(given)) {
  Terms terms(system);
  const Exprs draws = terms.graph.variables(reset.count(Arg::draws));
  const Exprs moved = terms.call(reset, terms.x, terms.t, {.draws = draws});
  std::map<int, Function> waiting;
  std::vector<char> is_drawn(draws.size());
  for (int k = 0; k < system.dim(); ++k) {
    if (moved[k].id == terms.x[k].id) continue;
    for (const Index draw : (waiting[k] = terms.function({moved[k]}, {.draws = draws})).used(Arg::draws)) {
      if (std::exchange(is_drawn[draw], true))
        throw std::invalid_argument(name +
                                    " moves several states by one draw, which a grid cannot follow. Use dw.simulate.");
    }
  }
  while (!waiting.empty()) {
    const auto is_needed = [&](int k) {
      return std::ranges::any_of(waiting, [k](const auto& other) {
        return other.first != k && std::ranges::count(other.second.used(Arg::state), k);
      });
    };
    const auto next = std::ranges::find_if(waiting, [&](const auto& entry) { return !is_needed(entry.first); });
    if (next == waiting.end()) {
      throw std::invalid_argument(name +
                                  " makes two states each depend on the other, which a grid cannot follow. Split it "
                                  "into events that change one at a time, or use dw.simulate.");
    }
    const auto& [axis, function] = *next;
    const std::vector<Index> axes = function.used(Arg::state);
    passes.push_back({axis, Tape(function, {Arg::time, Arg::inputs, Arg::draws}), function.used(Arg::draws),
                      function.used(Arg::inputs), function.uses(Arg::time),
                      std::ssize(axes) > std::ranges::count(axes, axis)});
    waiting.erase(next);
  }
}

Reset::Reset(const Grid& grid, const ResetPlan& plan, Params params)
    : grid_(grid), plan_(plan), params_(params.begin(), params.end()), maps_(plan.passes.size()) {}

const Reset::Map& Reset::map_of(std::size_t number, double t, const double* inputs, Monitor& monitor) {
  const ResetPlan::Pass& pass = plan_.passes[number];
  Map& map = maps_[number];
  std::vector<double> given{pass.uses_time ? t : 0};
  for (const Index k : pass.inputs) given.push_back(inputs[k]);
  if (given == map.made_with) return map;
  map = {};

  const Axis& axis = grid_.axes[pass.axis];
  const Index n = axis.cells, pieces = pieces_of(pass), lines = pass.uses_other_axes ? grid_.cells() / n : 1;
  const Uniforms uniforms(std::ssize(pass.draws), n);
  const Index width = uniforms.count == 1 ? 1 : round_up(uniforms.count, kLanes);
  Machine machine(pass.tape, width);
  machine.load(params_);
  machine.set(Arg::time, t);
  machine.set(Arg::inputs, inputs);
  for (std::size_t k = 0; k < pass.draws.size(); ++k) {
    fill_row(machine.argument(Arg::draws, pass.draws[k]), width, 0.5);
    std::copy_n(&uniforms.values(k, 0), uniforms.count, machine.argument(Arg::draws, pass.draws[k]));
  }
  machine.set_live(uniforms.count);
  machine.prepare();

  Pacer pacer(monitor);
  RowMatrix images(2 * pieces, uniforms.count);
  Deposit deposit{axis};
  for (Index cell = 0; cell < lines * n; ++cell) {
    const Place place = grid_.place_on_line(pass.axis, cell / n, cell % n);
    for (int k = 0; k < grid_.dim; ++k)
      fill_row(machine.argument(Arg::state, k), width, grid_.axes[k].centre(place[k]));
    const auto offset = [&](Index piece) { return (double(piece) + 0.5) / double(pieces) - 1; };
    for (Index piece = 0; piece < 2 * pieces; ++piece) {
      // What of a cell's hat lies beyond a wall is folded back.
      double from = double(cell % n) + 0.5 + offset(piece);
      from = axis.is_periodic() ? from - double(n) * std::floor(from / double(n))
                                : std::min(std::abs(from), 2 * double(n) - from);
      fill_row(machine.argument(Arg::state, pass.axis), width, axis.lower + from * axis.spacing());
      machine.run();
      images.row(piece) =
          (ConstVectorMap(machine.result(0), uniforms.count).array() - axis.lower) / axis.spacing() - 0.5;
      if (images.row(piece).hasNaN())
        throw NumericalError(t, plan_.name + " is NaN on the grid. Keep the grid where it is defined.");
    }
    for (Index piece = 0; piece < 2 * pieces; ++piece) {
      const double mass = (1 - std::abs(offset(piece))) / double(pieces);
      // The shorter of two gaps is the image's length even beside a jump of the reset.
      const Index middle = std::clamp<Index>(piece, 1, 2 * pieces - 2);
      for (Index j = 0; j < uniforms.count; ++j) {
        const auto [shorter, longer] = std::minmax(
            {std::abs(images(middle, j) - images(middle - 1, j)), std::abs(images(middle + 1, j) - images(middle, j))});
        deposit.over(images(piece, j), shorter > 0 ? shorter : std::min(longer, 1e-5), mass * uniforms.weights[j]);
      }
    }
    const Index count = std::max<Index>(deposit.last + 1 - deposit.first, 0);
    map.columns.push_back({deposit.first, count, std::ssize(map.weights), std::exchange(deposit.lost, {})});
    for (Index i = deposit.first; i <= deposit.last; ++i) map.weights.push_back(std::exchange(deposit.masses[i], 0));
    deposit.first = n;
    deposit.last = -1;
    if (double(count) * double(lines * n) > 10 * kMostWeights || double(map.weights.size()) > kMostWeights)
      throw std::invalid_argument(plan_.name + " links too many pairs of cells. Use fewer cells, or dw.simulate.");
    const double cost = double(images.size()) * (pass.tape.cost + 15);
    work += cost;
    pacer.tick(cost);
  }
  map.made_with = given;
  return map;
}

template <class Visit>
void Reset::for_lines(std::size_t number, const Map& map, double* state, Visit visit) {
  const int k = plan_.passes[number].axis;
  const Axis& axis = grid_.axes[k];
  const Index n = axis.cells, lines = grid_.cells() / n, step = k == grid_.last ? 1 : axis.stride * grid_.pitch;
  std::vector<double> values(n);
  for (Index line = 0; line < lines; ++line) {
    const Index first = grid_.index_of(grid_.place_on_line(k, line, 0)), row = first / grid_.pitch;
    const Index atom = k == grid_.last ? row : grid_.row_without(k, row) * grid_.pitch + first % grid_.pitch;
    double none = 0;
    std::array<double*, 2> atoms;
    for (const int side : {0, 1}) atoms[side] = axis.absorbs(side) ? state + axis.atoms[side] + atom : &none;
    for (Index i = 0; i < n; ++i) values[i] = state[first + i * step];
    visit(values, &map.columns[line * n % std::ssize(map.columns)], atoms);
    for (Index i = 0; i < n; ++i) state[first + i * step] = values[i];
  }
  work += double(grid_.cells()) * (20 + 0.2 * double(map.weights.size()) / double(map.columns.size()));
}

void Reset::apply(double* state, double t, const double* inputs, bool keeps_sign, Monitor& monitor) {
  for (std::size_t number = 0; number < maps_.size(); ++number) {
    const Map& map = map_of(number, t, inputs, monitor);
    const Axis& axis = grid_.axes[plan_.passes[number].axis];
    std::vector<double> before, after;
    const auto filter = [&](std::vector<double>& line, double pieces) {
      if (keeps_sign) before = line;
      sharpen(axis, unblurring(pieces), line);
      const ConstVectorMap filtered(line.data(), axis.cells);
      if (keeps_sign && filtered.cwiseMin(0).sum() < -kMostRinging * filtered.sum()) line = before;
    };
    for_lines(number, map, state, [&](std::vector<double>& line, const Column* columns, auto atoms) {
      filter(line, double(pieces_of(plan_.passes[number])));
      after.assign(axis.cells, 0);
      for (Index i = 0; i < axis.cells; ++i) {
        const auto& [first, count, weights, lost] = columns[i];
        VectorMap(after.data() + first, count) += line[i] * ConstVectorMap(map.weights.data() + weights, count);
        for (const int side : {0, 1}) *atoms[side] += line[i] * lost[side];
      }
      filter(after, kInfinity);
      line.swap(after);
    });
  }
}

void Reset::pull_back(double* function, double t, const double* inputs, Monitor& monitor) {
  for (std::size_t number = maps_.size(); number-- > 0;) {
    const Map& map = map_of(number, t, inputs, monitor);
    const Axis& axis = grid_.axes[plan_.passes[number].axis];
    std::vector<double> earlier(axis.cells);
    for_lines(number, map, function, [&](std::vector<double>& line, const Column* columns, auto atoms) {
      sharpen(axis, unblurring(kInfinity), line);
      for (Index i = 0; i < axis.cells; ++i) {
        const auto& [first, count, weights, lost] = columns[i];
        const double* const shares = map.weights.data() + weights;
        earlier[i] =
            std::inner_product(shares, shares + count, line.data() + first, *atoms[0] * lost[0] + *atoms[1] * lost[1]);
      }
      sharpen(axis, unblurring(double(pieces_of(plan_.passes[number]))), earlier);
      line.swap(earlier);
    });
  }
}

}  // namespace driftwell::density
