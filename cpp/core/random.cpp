#include "core/random.hpp"

#include <algorithm>
#include <numeric>

#include "core/functions.hpp"

namespace driftwell {
namespace {

std::array<std::uint64_t, 2> keyed_bits(StreamKey key, std::uint64_t index, std::uint64_t position, bool for_normals) {
  const std::uint64_t tagged = position | std::uint64_t(key.purpose) << 57 | std::uint64_t(for_normals) << 56;
  const auto word = philox(
      {std::uint32_t(index), std::uint32_t(index >> 32), std::uint32_t(tagged), std::uint32_t(tagged >> 32)}, key.seed);
  return {word[0] | std::uint64_t(word[1]) << 32, word[2] | std::uint64_t(word[3]) << 32};
}

struct Xoshiro {
  Bits a, b, c, d;

  template <int Count>
  static DRIFTWELL_INLINE Bits rotate(Bits x) {
    return (x << Count) | (x >> (64 - Count));
  }

  DRIFTWELL_INLINE Bits next() {
    const Bits result = rotate<23>(a + d) + a, shifted = b << 17;
    c ^= a;
    d ^= b;
    b ^= c;
    a ^= d;
    c ^= shifted;
    d = rotate<45>(d);
    return result;
  }
};

DRIFTWELL_INLINE Batch between_one_and_two(Bits bits) { return from_bits((bits >> 12) | to_bits(1.0)); }

}  // namespace

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter, std::uint64_t key) {
  auto [a, b, c, d] = counter;
  auto low = std::uint32_t(key), high = std::uint32_t(key >> 32);
  for (int round = 0; round < 10; ++round, low += 0x9e3779b9, high += 0xbb67ae85) {
    const std::uint64_t first = std::uint64_t(0xd2511f53) * a, second = std::uint64_t(0xcd9e8d57) * c;
    a = std::uint32_t(second >> 32) ^ b ^ low;
    b = std::uint32_t(second);
    c = std::uint32_t(first >> 32) ^ d ^ high;
    d = std::uint32_t(first);
  }
  return {a, b, c, d};
}

double uniform(StreamKey key, std::uint64_t index, std::uint64_t position) {
  return to_uniform(keyed_bits(key, index, position, false)[0]);
}

// Particles restart at every row, so a stream's start is one mix of its index, and Philox only makes the key.
void Uniforms::restart(StreamKey key, std::span<const std::uint64_t> indices) {
  const auto [offset, mask] = keyed_bits(key, ~std::uint64_t(0), 0, false);
  for (std::size_t lane = 0; lane < indices.size(); ++lane) {
    std::uint64_t state = offset + 0xd1342543de82ef95 * indices[lane];
    states_[lane] = split_mix(state) ^ mask;
  }
}

void Uniforms::fill(double* rows, Index count, Index width) {
  for (Index k = 0; k < count; ++k) {
    if (width == 1) rows[k] = next(0);
    for (Index i = 0; width > 1 && i < width; i += kLanes) store(rows + k * width + i, to_uniform(next_bits(i)));
  }
}

Normals::Normals(Index width)
    : width_(width),
      lanes_(std::max(width, kLanes)),
      indices_(width),
      state_(4 * lanes_),
      spare_(width == 1 ? kChunk * kLanes : 2 * width) {}

void Normals::restart(StreamKey key, std::span<const std::uint64_t> indices, std::uint64_t chunk) {
  if (indices.data() != indices_.data()) std::copy_n(indices.begin(), width_, indices_.begin());
  key_ = key;
  chunk_ = chunk;
  position_ = width_ == 1 ? kChunk * kLanes : kChunk;
}

void Normals::restart(StreamKey key, std::uint64_t first_index, std::uint64_t chunk) {
  std::iota(indices_.begin(), indices_.end(), first_index);
  restart(key, indices_, chunk);
}

void Normals::restart_lightly(StreamKey key, std::uint64_t first_index) {
  restart(key, first_index, 1);
  for (Index lane = 0; lane < lanes_; lane += kLanes) {
    Bits index = Bits::load_unaligned(&indices_[lane]), state = split_mix(index) ^ Bits(key.seed);
    for (Index word = 0; word < 4; ++word) split_mix(state).store_aligned(&state_[word * lanes_ + lane]);
  }
  position_ = 0;
}

void Normals::seed_next_chunk() {
  for (Index lane = 0; lane < lanes_; ++lane) {
    const std::uint64_t index = indices_[width_ == 1 ? 0 : lane], chunk = chunk_ + (width_ == 1 ? lane : 0);
    for (Index half = 0; half < 2; ++half) {
      const auto bits = keyed_bits(key_, index >> key_.is_antithetic, 2 * chunk + half, true);
      state_[2 * half * lanes_ + lane] = bits[0];
      state_[(2 * half + 1) * lanes_ + lane] = bits[1];
    }
  }
  chunk_ += width_ == 1 ? kLanes : 1;
  position_ = 0;
}

// Three short loops, not one long one: the processor can then overlap several batches' chains of dependent operations.
void Normals::draw_pairs(double* rows, Index pairs, double scale) {
  const Index n = lanes_;
  for (Index i = 0; i < n; i += kLanes) {
    std::uint64_t* s = state_.data() + i;
    Xoshiro generator{Bits::load_aligned(s), Bits::load_aligned(s + n), Bits::load_aligned(s + 2 * n),
                      Bits::load_aligned(s + 3 * n)};
    for (double* row = rows + i; row < rows + 2 * pairs * n; row += 2 * n) {
      store(row, 2.0 - between_one_and_two(generator.next()));
      store(row + n, from_bits(generator.next()));
    }
    generator.a.store_aligned(s);
    generator.b.store_aligned(s + n);
    generator.c.store_aligned(s + 2 * n);
    generator.d.store_aligned(s + 3 * n);
  }
  double* const end = rows + 2 * pairs * n;
  for (double* row = rows; row < end; row += 2 * n) {
    for (Index i = 0; i < n; i += kLanes) store(row + i, -normal_log(load(row + i)));
  }
  // The angle covers one quadrant, centred on the diagonal; two spare bits pick the quadrant.
  for (double* row = rows; row < end; row += 2 * n) {
    for (Index i = 0; i < n; i += kLanes) {
      const Batch radius = xsimd::sqrt(load(row + i));
      const Bits bits = to_bits(load(row + n + i));
      const auto [s, c] =
          small_sincos(mul_add(between_one_and_two(bits), std::numbers::pi / 2, -0.75 * std::numbers::pi));
      store(row + i, (scale * (radius * (c + s))) ^ from_bits(bits << 63));
      store(row + n + i, (scale * (radius * (c - s))) ^ from_bits((bits >> 1) << 63));
    }
  }
  for (Index i = 0; key_.is_antithetic && i < n; i += kLanes) {
    const Batch sign = from_bits((width_ == 1 ? Bits(indices_[0]) : Bits::load_unaligned(&indices_[i])) << 63);
    for (double* row = rows + i; row < end; row += n) store(row, load(row) ^ sign);
  }
}

void Normals::fill_where(double* rows, Index count, const double* active) {
  if (position_ == kChunk) seed_next_chunk();
  before_ = state_;
  draw_pairs(rows, count / 2, 1);
  for (Index at = 0; at < 4 * width_; at += kLanes) {
    const Batch now = from_bits(Bits::load_aligned(&state_[at])), before = from_bits(Bits::load_aligned(&before_[at]));
    to_bits(xsimd::select(load(active + at % width_) != 0.0, now, before)).store_aligned(&state_[at]);
  }
}

void Normals::fill_single(double* draws, Index count, double scale) {
  while (count > 0) {
    if (position_ == kChunk * kLanes) {
      seed_next_chunk();
      draw_pairs(spare_.data(), kChunk / 2, 1);
    }
    const Index taken = std::min<Index>(count, kChunk - position_ % kChunk);
    const double* lane = &spare_[position_ % kChunk * kLanes + position_ / kChunk];
    for (Index i = 0; i < taken; ++i) draws[i] = scale * lane[i * kLanes];
    position_ += taken;
    count -= taken;
    draws += taken;
  }
}

void Normals::fill_block(double* rows, Index count, double scale) {
  while (count > 0) {
    if (position_ == kChunk) seed_next_chunk();
    Index taken = std::min({count, kChunk - Index(position_), std::max<Index>(2, 1024 / width_)}) & ~Index(1);
    if (position_ % 2 == 0 && taken > 0) {
      draw_pairs(rows, taken / 2, scale);
    } else {
      if (position_ % 2 == 0) draw_pairs(spare_.data(), 1, 1);
      const double* spare = spare_.data() + position_ % 2 * width_;
      for (Index i = 0; i < width_; i += kLanes) store(rows + i, scale * load(spare + i));
      taken = 1;
    }
    position_ += taken;
    count -= taken;
    rows += taken * width_;
  }
}

}  // namespace driftwell
