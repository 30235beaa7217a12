#include "density/selection.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "density/separation.hpp"

namespace driftwell::density {

Selection::Selection(const Grid& grid, const System& system, const Function& fitness, Params params)
    : grid_(grid), params_(params.begin(), params.end()), timed_(fitness.uses(Arg::time)) {
  Terms terms(system);
  const Exprs z = terms.graph.variables(grid.dim);
  const Expr f = terms.call(fitness, terms.x, terms.t, {.data = z})[0];
  const auto field = [&](const Exprs& trait, Expr value) {
    return Field(grid, Formula(terms.function({value}, {.state = trait}), "The fitness"), params);
  };
  Expr local = terms.graph.zero();
  if (const auto sum = separate(f, terms.x, z)) {
    for (const auto& [own, other] : *sum) {
      if (other.constant()) {
        local += other * own;
      } else {
        products_.push_back({field(terms.x, own), field(z, other)});
      }
    }
  } else {
    kernel_.emplace(Kernel{Tape(terms.function({f}, {.data = z}), {Arg::state, Arg::time, Arg::inputs}), {}, {}, {}});
    for (const Expr x : terms.x) kernel_->centres.push_back(field(terms.x, x));
  }
  local_.emplace(field(terms.x, local));
  if (!is_local()) rates_.resize(grid.span);
}

const double* Selection::rates(Team& team, double t, const double* inputs, const double* masses) {
  local_->update(team, t, inputs);
  if (is_local()) return local_->data();
  const double scale = 1 / total(team, masses, grid_.span);
  if (kernel_) apply_kernel(team, t, inputs, masses, scale);
  const double* so_far = local_->data();
  for (auto& [own, other] : products_) {
    own.update(team, t, inputs);
    other.update(team, t, inputs);
    add_scaled(team, rates_.data(), so_far, scale * dot(team, other.data(), masses, grid_.span), own.data(),
               grid_.span);
    so_far = rates_.data();
  }
  return rates_.data();
}

void Selection::apply_kernel(Team& team, double t, const double* inputs, const double* masses, double scale) {
  constexpr Index kMostStored = Index(1) << 25;
  auto& [tape, centres, matrix, made_with] = *kernel_;
  const Index span = grid_.span, dim = grid_.dim, width = std::min(span, tape.block_width());
  const Index known = tape.layout.count(Arg::inputs);
  const bool stored = !matrix.empty() && std::ranges::equal(made_with, std::span(inputs, known));
  if (!timed_ && span <= kMostStored / span) matrix.resize(span * span);
  made_with.assign(inputs, inputs + known);
  for (Field& centre : centres) centre.update(team, t, inputs);

  team.for_ranges(span, [&](Index begin, Index end, Index) {
    Team alone(1, team.monitor());
    Pacer pacer(team.monitor());
    std::optional<Machine> machine;
    if (!stored) machine.emplace(tape, width).load(params_);
    Buffer spare(matrix.empty() ? span : 0);
    for (Index cell = begin; cell < end; ++cell) {
      double* row = matrix.empty() ? spare.data() : matrix.data() + cell * span;
      if (machine) {
        for (Index k = 0; k < dim; ++k) fill_row(machine->argument(Arg::state, k), width, centres[k].data()[cell]);
        machine->set(Arg::time, t);
        machine->set(Arg::inputs, inputs);
        machine->prepare();
        for (Index first = 0; first < span; first += width) {
          const Index count = std::min(width, span - first);
          for (Index k = 0; k < dim; ++k)
            std::copy_n(centres[k].data() + first, count, machine->argument(Arg::data, k));
          machine->set_live(count);
          machine->run();
          std::copy_n(machine->result(0), count, row + first);
        }
        if (!std::isfinite(l1_norm(alone, row, span)))
          throw NumericalError(t, "the fitness is not finite for some pair of cells. Check it where z equals x.");
      }
      rates_[cell] = scale * dot(alone, row, masses, span);
      pacer.tick(double(span) * (stored ? 0.3 : tape.cost));
    }
  });
}

}  // namespace driftwell::density
