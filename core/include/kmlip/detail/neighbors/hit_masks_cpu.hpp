// Bit masks of the candidates that are hits, for the CPU form. The count stage keeps them for the write stage.
#pragma once

#include <cstdint>
#include <kmlip/detail/common/integers.hpp>

namespace kmlip::detail {

/// One bit for each candidate in a Window.
struct HitMask {
  static constexpr int capacity = 1024;
  static constexpr int word_bits = 64;

  std::uint64_t words[capacity / word_bits];
  int n_words;

  void set(int k, bool value) { words[k / word_bits] |= std::uint64_t{value} << k % word_bits; }
  void clear(int k) { words[k / word_bits] &= ~(std::uint64_t{1} << k % word_bits); }
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int w = 0; w < n_words; ++w) {
      for (std::uint64_t bits = words[w]; bits != 0; bits &= bits - 1) visit(w * word_bits + __builtin_ctzll(bits));
    }
  }
  template <class Keep>
  HitMask filtered(const Keep& keep) const {
    HitMask kept{{}, n_words};
    for_each([&](int k) { kept.set(k, keep(k)); });
    return kept;
  }
  /// Sets the bits of `others` in this mask, and returns those that were not set before.
  HitMask add_new(HitMask others) {
    for (int w = 0; w < others.n_words; ++w) words[w] |= others.words[w] &= ~words[w];
    n_words = others.n_words;
    return others;
  }
  int count() const {
    int total = 0;
    for (int w = 0; w < n_words; ++w) total += __builtin_popcountll(words[w]);
    return total;
  }
};

/// The hit masks that the count keeps, so that the write stage need not test the distances again. It can keep the mask
/// of a slot whose stencil has 27 bins and whose candidates fit in one window. Each word of the masks has an array of
/// its own with an entry per slot, so the memory of words that no atom needs is never touched.
class KeptHitMasks {
 public:
  static constexpr int n_steps = 27;

  static std::int64_t bytes_for(std::int64_t n_atoms) { return stride_for(n_atoms) * (10 * n_words + 2 * n_steps); }

  KeptHitMasks(void* memory, std::int64_t n_atoms)
      : stride_(stride_for(n_atoms)),
        words_(static_cast<std::uint64_t*>(memory)),
        hits_before_(reinterpret_cast<std::uint16_t*>(words_ + n_words * stride_)),
        origins_(hits_before_ + n_words * stride_) {}

  /// With `for_ranks`, it also stores the number of hits before each word, which rank() needs.
  void store(int slot, const HitMask& mask, bool for_ranks) const {
    for (int w = 0, total = 0; w < mask.n_words; ++w) {
      words_[w * stride_ + slot] = mask.words[w];
      if (for_ranks) hits_before_[w * stride_ + slot] = std::uint16_t(total);
      total += __builtin_popcountll(mask.words[w]);
    }
  }

  HitMask load(int slot, int n_candidates) const {
    HitMask mask;
    mask.n_words = divide_up(n_candidates, HitMask::word_bits);
    for (int w = 0; w < mask.n_words; ++w) {
      mask.words[w] = words_[w * stride_ + slot];
      __builtin_prefetch(words_ + w * stride_ + slot + 16);
    }
    return mask;
  }

  /// Records that, at this step of the slot's stencil, a candidate's index in the window is `origin` plus its own slot.
  void store_origin(int slot, int step, int origin) const { origins_[step * stride_ + slot] = std::uint16_t(origin); }

  /// The number of hits of `slot` that come before its candidate `other_slot` at `step`. That is the position of their
  /// pair in the row of `slot`.
  int rank(int slot, int step, int other_slot) const {
    const unsigned place = std::uint16_t(origins_[step * stride_ + slot] + unsigned(other_slot));
    const std::int64_t index = place / HitMask::word_bits * stride_ + slot;
    const std::uint64_t earlier = (std::uint64_t{1} << place % HitMask::word_bits) - 1;
    return hits_before_[index] + __builtin_popcountll(words_[index] & earlier);
  }

 private:
  static constexpr int n_words = HitMask::capacity / HitMask::word_bits;

  /// The length of each array. For the 16-bit arrays it is an odd number of cache lines, so that one slot's entries
  /// fall in different cache sets and do not evict each other.
  static std::int64_t stride_for(std::int64_t n_atoms) { return round_up(n_atoms, 32) | 32; }

  std::int64_t stride_;
  std::uint64_t* words_;
  std::uint16_t* hits_before_;
  std::uint16_t* origins_;
};

}  // namespace kmlip::detail
