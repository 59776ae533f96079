// The conversion rules of tensor.Scalar, for N elements at a time. Widths are
// template parameters, and the dtypes of each width are told apart at run time,
// once for all N. A width of `any` takes every dtype, in the low bits of 64.
#pragma once
#include "move.cuh"

namespace sluice {

// Integer is wide enough for the integers of width W.
template <int W> struct Integer { using Signed = i32; using Unsigned = u32; };
template <> struct Integer<8> { using Signed = i64; using Unsigned = u64; };
template <> struct Integer<any> : Integer<8> {};

INLINE constexpr bool may_be(int width, int size) { return width == any || width == size; }
INLINE bool is_float(DType type) { return type <= F8_E5M2; }
INLINE bool is_signed(DType type) { return type >= I64 && type <= I8; }

template <int W>
INLINE typename Integer<W>::Signed sign_extend(Lane<W> bits, int width) {
  using I = Integer<W>;
  int spare = 8 * (sizeof(typename I::Signed) - (W == any ? width : W));
  return typename I::Signed(typename I::Unsigned(bits) << spare) >> spare;
}

INLINE float from_e4m3(u32 bits) {
  // The fields, moved into those of a half, give 2^-8 of the value, subnormals included.
  float value = 256.0f * from_half((bits & 0x80) << 8 | (bits & 0x7F) << 7);
  return fabsf(value) > 448.0f ? bits_as<float>(0x7FC00000u) : value;
}

// to_float8 rounds to M bits of mantissa. Magnitudes from cap on become cap. It works mostly in
// floats, since a multiprocessor has twice as many lanes for those as for integers.
template <int M, int Bias>
INLINE u32 to_float8(float value, float cap) {
  constexpr float shrink = 0x1p-17f, spread = (1 << (23 - M)) / shrink;
  const float least = shrink / (1 << (Bias - 1)), rebias = bits_as<float>(u32(Bias) << 23);
  float magnitude = fabsf(value);
  // binade * spread is a power of two whose last place is one step of the format, so adding it rounds.
  float binade = fmaxf(bits_as<float>(bits_as<u32>(__saturatef(magnitude * shrink)) & 0x7F800000u), least);
  float rounded = __fmaf_rn(-binade, spread, __fmaf_rn(binade, spread, magnitude));
  // With the format's bias, a float has the format's fields, subnormals included. A NaN has all ones there.
  u32 fields = bits_as<u32>(min_or_nan(__fmul_rn(rounded, rebias), cap * rebias));
  return (fields << (M + 1) | (bits_as<u32>(value) & 0x80000000u)) >> 24;
}

INLINE u32 to_bfloat16(float value) {
  u32 bits = bits_as<u32>(value);
  return (value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

template <int W, class F, int N>
INLINE void decode(F (&v)[N], const Lane<W> (&in)[N], const Head& h) {
  DType type = h.src_type;
  if (may_be(W, 8) && type == F64) EACH(v[j] = F(bits_as<double>(u64(in[j]))))
  else if (may_be(W, 4) && type == F32) EACH(v[j] = bits_as<float>(u32(in[j])))
  else if (may_be(W, 2) && type == F16) EACH(v[j] = from_half(in[j]))
  else if (may_be(W, 2) && type == BF16) EACH(v[j] = bits_as<float>(u32(in[j]) << 16))
  else if (may_be(W, 1) && type == F8_E4M3) EACH(v[j] = from_e4m3(in[j]))
  else if (may_be(W, 1) && type == F8_E5M2) EACH(v[j] = from_half(in[j] << 8))
  else if (may_be(W, 1) && type == BOOL) EACH(v[j] = in[j] != 0)
  else if (is_signed(type)) EACH(v[j] = F(sign_extend<W>(in[j], h.src_width)))
  else EACH(v[j] = F(in[j]))
}

// saturate converts only values in range, since processors differ on the rest.
template <int W, class F, int N>
INLINE void saturate(Lane<W> (&out)[N], const F (&v)[N], const Head& h) {
  using S = typename Integer<W>::Signed;
  using U = typename Integer<W>::Unsigned;
  U high = ~U(0) >> 8 * (sizeof(U) - (W == any ? h.dst_width : W));
  F half_range = F(high / 2 + 1);
  constexpr F almost = sizeof(F) == 4 ? 1 - 0x1p-24 : 1 - 0x1p-53;
  constexpr bool exact = W == 1 || W == 2;  // the greatest F in range truncates to the greatest integer
  if (is_signed(h.dst_type)) {
    EACH(U inside = S(fmin(fmax(v[j], -half_range), half_range * almost));
         out[j] = v[j] != v[j] ? 0 : !exact && v[j] >= half_range ? high / 2 : inside)
  } else {
    EACH(U inside = U(fmin(fmax(v[j], F(0)), 2 * half_range * almost));
         out[j] = v[j] != v[j] ? 0 : !exact && v[j] >= 2 * half_range ? high : inside)
  }
}

template <int W, class F, int N>
INLINE void encode(Lane<W> (&out)[N], const F (&v)[N], const Head& h) {
  DType type = h.dst_type;
  if (may_be(W, 8) && type == F64) EACH(out[j] = bits_as<u64>(double(v[j])))
  else if (may_be(W, 4) && type == F32) EACH(out[j] = bits_as<u32>(float(v[j])))
  else if (may_be(W, 2) && type == F16) EACH(out[j] = to_half(float(v[j])))
  else if (may_be(W, 2) && type == BF16) EACH(out[j] = to_bfloat16(float(v[j])))
  else if (may_be(W, 1) && type == F8_E4M3) EACH(out[j] = (to_float8<3, 7>(float(v[j]), 448.0f)))
  else if (may_be(W, 1) && type == F8_E5M2) EACH(out[j] = (to_float8<2, 15>(float(v[j]), 65536.0f)))
  else if (may_be(W, 1) && type == BOOL) EACH(out[j] = v[j] != 0)
  else saturate<W>(out, v, h);
}

// These intrinsics are never fused into one multiply-add.
INLINE float affine(float v, Vector<float, 2> by) { return __fadd_rn(__fmul_rn(v, by.at[0]), by.at[1]); }
INLINE double affine(double v, Vector<double, 2> by) { return __dadd_rn(__dmul_rn(v, by.at[0]), by.at[1]); }

template <class F, int DW, int SW, int N, class Coef>
INLINE void convert_through(Lane<DW> (&out)[N], const Lane<SW> (&in)[N], const Head& h, u64 table, Coef coef) {
  using Pair = Vector<F, 2>;
  auto listed = [&](int j) { return global<Pair>(table + h.list + i64(coef(j)) * i64(sizeof(Pair))); };
  F v[N];
  decode<SW>(v, in, h);
  if (h.scaling == scale_elements) {
    EACH(v[j] = affine(v[j], listed(j)))
  } else if (h.scaling != unscaled) {
    Pair by = {{bits_as<F>(Word<sizeof(F)>(h.value[0])), bits_as<F>(Word<sizeof(F)>(h.value[1]))}};
    if (h.scaling == scale_vectors) by = listed(0);
    EACH(v[j] = affine(v[j], by))
  }
  encode<DW>(out, v, h);
}

// convert sets out from in. coef(j) is the position of element j in the list of scales.
template <int DW, int SW, int N, class Coef>
INLINE void convert(Lane<DW> (&out)[N], const Lane<SW> (&in)[N], const Head& h, u64 table, Coef coef) {
  if ((may_be(DW, 8) && h.dst_type == F64) || (may_be(SW, 8) && h.src_type == F64)) {
    convert_through<double, DW, SW>(out, in, h, table, coef);
  } else if (is_float(h.dst_type) || is_float(h.src_type) || h.scaling != unscaled) {
    convert_through<float, DW, SW>(out, in, h, table, coef);
  } else if ((may_be(DW, 1) && h.dst_type == BOOL) || (may_be(SW, 1) && h.src_type == BOOL)) {
    EACH(out[j] = in[j] != 0)
  } else if (is_signed(h.src_type)) {
    EACH(out[j] = Lane<DW>(sign_extend<SW>(in[j], h.src_width)))
  } else {
    EACH(out[j] = Lane<DW>(in[j]))
  }
}

}  // namespace sluice
