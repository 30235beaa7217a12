/// Random streams, each a pure function of (seed, purpose, index).
///
/// A stream is cut into chunks. Philox turns (seed, purpose, index, chunk) into the state of a xoshiro256++ generator,
/// which fills the chunk far faster than Philox could. Chunks give random access, so one long stream is vectorised
/// across its chunks and yields the very numbers that it would as one lane among many.
#pragma once

#include <array>
#include <span>

#include "core/simd.hpp"

namespace driftwell {

enum class Purpose : std::uint8_t {
  start,
  process,
  observation,
  crossing,
  coloured,
  pilot,
  filter_start,
  filter_process,
  filter_update,
  events,
  belief,
  chains,
};

struct StreamKey {
  std::uint64_t seed;
  Purpose purpose;
  /// Whether the normals of each odd stream are the negatives of those of the one before it.
  bool is_antithetic = false;

  StreamKey shifted(std::uint64_t offset) const { return {seed + offset, purpose, is_antithetic}; }
};

/// Philox4x32-10 (Salmon et al., 2011).
std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter, std::uint64_t key);

/// Draw number `position` of a stream of uniforms in (0, 1).
double uniform(StreamKey key, std::uint64_t index, std::uint64_t position = 0);

/// SplitMix64 (Steele, Lea and Flood, 2014): moves a state on and returns its 64 bits. `B` is one word or a batch.
template <class B>
DRIFTWELL_INLINE B split_mix(B& state) {
  B bits = state += B(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * B(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * B(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

/// Seed number `round` of those that one seed stands for.
inline std::uint64_t derived_seed(std::uint64_t seed, Index round) {
  std::uint64_t state = split_mix(seed) + std::uint64_t(round) * 0x9e3779b97f4a7c15;
  return split_mix(state);
}

inline double to_uniform(std::uint64_t bits) { return (double(bits >> 12) + 0.5) * 0x1p-52; }
DRIFTWELL_INLINE Batch to_uniform(Bits bits) { return from_bits((bits >> 12) | to_bits(1.0)) - (1 - 0x1p-53); }

/// Streams of uniforms in (0, 1), one a lane, that can each move at their own pace. They are the same bit for bit on
/// every instruction set.
class Uniforms {
 public:
  explicit Uniforms(Index width) : states_(round_up(width, kLanes)) {}

  /// Lane i follows stream `indices[i]`.
  void restart(StreamKey key, std::span<const std::uint64_t> indices);

  double next(Index lane) { return to_uniform(split_mix(states_[lane])); }
  /// The bits of a draw for the batch of lanes from `first`, of which only the `moving` ones move on.
  DRIFTWELL_INLINE Bits next_bits(Index first, Mask moving = Mask(true)) {
    const Bits before = Bits::load_aligned(&states_[first]);
    Bits after = before;
    const Bits drawn = split_mix(after);
    to_bits(xsimd::select(moving, from_bits(after), from_bits(before))).store_aligned(&states_[first]);
    return drawn;
  }
  /// Writes each stream's next `count` draws, as rows of `width`.
  void fill(double* rows, Index count, Index width);

 private:
  Aligned<std::uint64_t> states_;
};

/// Standard normal streams, one a lane, by Box-Muller from 52-bit uniforms (so tails reach 8.5 sigma).
class Normals {
 public:
  static constexpr Index kChunk = 512;

  /// `width` is 1 or a whole number of batches.
  explicit Normals(Index width);

  Index width() const { return width_; }

  /// Lane i follows stream `indices[i]`, from the start of chunk `chunk`.
  void restart(StreamKey key, std::span<const std::uint64_t> indices, std::uint64_t chunk = 0);
  /// The same for consecutive streams.
  void restart(StreamKey key, std::uint64_t first_index, std::uint64_t chunk = 0);

  /// Other streams than those, for a block that starts afresh too often to pay for Philox. SplitMix seeds the first
  /// chunk.
  void restart_lightly(StreamKey key, std::uint64_t first_index);

  /// Writes each stream's next `count` draws, times `scale`, as `count` rows of the width.
  void fill(double* rows, Index count, double scale = 1) {
    width_ > 1 ? fill_block(rows, count, scale) : fill_single(rows, count, scale);
  }

  /// For lanes that draw at their own pace: only those whose `active` entry is nonzero move on. `count` is even. It
  /// stays in the first chunk's generator, so it must not be mixed with `fill`.
  void fill_where(double* rows, Index count, const double* active);

 private:
  void fill_block(double* rows, Index count, double scale);
  void fill_single(double* draws, Index count, double scale);
  void seed_next_chunk();
  void draw_pairs(double* rows, Index pairs, double scale);

  Index width_, lanes_;
  StreamKey key_{};
  std::vector<std::uint64_t> indices_;
  Aligned<std::uint64_t> state_, before_;
  Buffer spare_;
  std::uint64_t chunk_ = 0;
  std::size_t position_ = 0;
};

}  // namespace driftwell
