#include "filters/generalised/linearisation.hpp"

#include "core/linalg.hpp"

namespace driftwell {
namespace {

/// The least spread in any direction, as a share of each state's deviation and of its size.
constexpr double kThinnest = 1e-5, kThinnestOfSize = 1e-11;

Exprs outputs_of(Terms& terms) { return terms.call(terms.system.observe, terms.x, terms.t); }

}  // namespace

double false_share(ConstVectorRef missed, ConstVectorRef coloured, double white) {
  const double variance = missed.squaredNorm();
  return variance > 0 ? variance / (variance + coloured.squaredNorm() + white) : 0;
}

Image AffineFit::operator()(const Belief& belief) const {
  Image image{centre, Matrix(slope.rows(), slope.cols()), rest};
  const Vector shift = belief.mean - about;
  add_transposed_product(slope, shift.data(), image.mean.data());
  multiply(belief.root, slope, image.slope);
  return image;
}

void AffineFit::transfer(Archive archive, Index states, Index results) {
  if (archive.reads()) *this = {Vector(states), Vector(results), Matrix(states, results), Matrix(0, results)};
  archive("about", about);
  archive("centre", centre);
  archive("slope", slope);
  archive.rows("rest", rest);
  archive("bend", bend);
}

Lineariser::Lineariser(const FilterSetup& setup, Terms&& terms)
    : errors(*setup.system),
      system_(setup.system),
      size_(system_->dim()),
      dim_(setup.dim),
      has_exact_flow_(has_exact_transition(terms)),
      has_affine_outputs_(dependence(outputs_of(terms), terms.x) <= Dependence::affine),
      predictor_(has_exact_flow_ ? exact_predictor(terms) : nonlinear_predictor(system_, setup.dim, false, setup.dt)),
      levels_(terms, outputs_of(terms)),
      slopes_(terms, has_affine_outputs_ ? jacobian(outputs_of(terms), terms.x) : Exprs{}),
      outputs_(terms, has_affine_outputs_ ? Exprs{} : outputs_of(terms), 2 * size_ + 1) {}

void Lineariser::load(Params params) {
  errors.load(params);
  predictor_->load(params);
  levels_.load(params);
  slopes_.load(params);
  outputs_.load(params);
}

Belief Lineariser::widened(const Belief& belief) {
  StridedRows stack = triangulariser_.stack(2 * size_, size_);
  stack.topRows(size_) = belief.root;
  for (Index k = 0; k < size_; ++k) {
    const double least = kThinnest * belief.root.col(k).norm() + kThinnestOfSize * std::abs(belief.mean[k]);
    stack(size_ + k, k) = least > 0 ? least : 1e-100;
  }
  return {belief.mean, triangulariser_.reduce()};
}

AffineFit Lineariser::flow(std::span<const Leg> legs, const Belief& belief, Script* script, Pacer& pacer) {
  predictor_->script = script;
  const Matrix unit = Matrix::Identity(size_, size_);
  AffineFit fit{belief.mean, belief.mean, unit, Matrix(0, size_)};
  Belief reached = has_exact_flow_ ? Belief{belief.mean, unit} : widened(belief);
  Matrix slope, product(size_, size_);
  bool is_first = true;
  const auto absorb = [&](double time) {
    if (!std::isfinite(image_.mean.sum() + image_.slope.squaredNorm() + image_.rest.squaredNorm()))
      throw NumericalError(time, "the prediction left the finite numbers. Check the model, and its bounds.");
    slope = image_.slope;
    if (!has_exact_flow_) {
      back_substitute(reached.root, slope);
      predictor_->take_root(image_, triangulariser_, reached.root);
      for (Index k = 0; k < dim_; ++k) {
        const auto rest = image_.rest.col(k);
        fit.bend += false_share(rest.head(size_), image_.slope.col(k).tail(size_ - dim_),
                                rest.tail(rest.size() - size_).squaredNorm());
      }
    }
    reached.mean = fit.centre = image_.mean;
    if (std::exchange(is_first, false)) {
      fit.slope.swap(slope);
      fit.rest = image_.rest;
      return;
    }
    multiply(fit.slope, slope, product);
    fit.slope.swap(product);
    Matrix carried(fit.rest.rows(), size_);
    multiply(fit.rest, slope, carried);
    StridedRows stack = triangulariser_.stack(carried.rows() + image_.rest.rows(), size_);
    stack.topRows(carried.rows()) = carried;
    stack.bottomRows(image_.rest.rows()) = image_.rest;
    fit.rest = triangulariser_.reduce();
  };
  for (const auto& [from, to, inputs] : legs)
    predictor_->advance(from, to, inputs.data(), reached, image_, pacer, absorb);
  if (fit.rest.rows() > size_) {
    triangulariser_.stack(fit.rest.rows(), size_) = fit.rest;
    fit.rest = triangulariser_.reduce();
  }
  return fit;
}

AffineFit Lineariser::outputs(double time, const double* inputs, const Belief& belief) {
  const Index count = system_->outputs();
  if (has_affine_outputs_) {
    levels_.refresh(belief.mean.data(), time, inputs);
    slopes_.refresh(belief.mean.data(), time, inputs);
    return {belief.mean, ConstVectorMap(levels_.values(), count), slopes_.matrix(size_, count), Matrix(0, count)};
  }
  const Belief spread = widened(belief);
  Matrix points(2 * size_ + 1, size_), values(points.rows(), count);
  const Vector radii = place_points(spread.mean, spread.root, *system_, points);
  outputs_(points, time, inputs, values);
  for (Index k = 0; k < count; ++k) {
    for (Index i = 1; system_->periods[k] > 0 && i < values.rows(); ++i)
      values(i, k) = values(0, k) + wrapped(values(i, k) - values(0, k), system_->periods[k]);
  }
  if (!values.allFinite())
    throw NumericalError(time, "the predicted outputs are not finite. Check the domain of observe, and give bounds.");
  summarise_points(values, radii, image_);
  back_substitute(spread.root, image_.slope);
  return {points.row(0), image_.mean, image_.slope, image_.rest};
}

}  // namespace driftwell
