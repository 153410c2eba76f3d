// Casts of one number, with the results that the CPU's kernels give.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE __device__ __forceinline__

// In the order of `TYPES` in plan/gpu/mod.rs.
enum Type : u32 { BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, F8 };

// The toolkit's headers are not needed for two instructions. The tests' host build has its own.
#ifdef __CUDACC__
INLINE float from_half(u16 x) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
    return result;
}

INLINE u16 to_half(float x) {
    u16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
    return result;
}
#endif

INLINE float from_brain(u16 x) { return __uint_as_float(u32(x) << 16); }

INLINE u16 to_brain(float x) {
    u32 bits = __float_as_uint(x);
    return (x != x ? (bits & 0x80000000) | 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// A one-byte float's format. This follows dtype/float8.rs, which explains it.
struct Float8 {
    u32 mantissa, bias;
    enum : u32 { IEEE, FINITE, FINITE_UNSIGNED_ZERO, POWER_OF_TWO } specials;

    INLINE u32 overflow() const {
        return specials == IEEE ? 0x7f >> mantissa << mantissa : specials == FINITE ? 0x7f : 0x80;
    }

    INLINE u32 subnormal_magic() const { return (127 + 24 - bias - mantissa) << 23; }

    INLINE float decode(u32 byte) const {
        const u32 INFINITE = 0x7f800000, NOT_A_NUMBER = 0x7fc00000;
        if (specials == POWER_OF_TWO) {
            return __uint_as_float(byte == 0xff ? NOT_A_NUMBER : byte ? byte << 23 : 1 << 22);
        }
        u32 code = byte & 0x7f, magic = subnormal_magic();
        float subnormal = __uint_as_float(magic + code) - __uint_as_float(magic);
        u32 normal = (code << (23 - mantissa)) + ((127 - bias) << 23);
        u32 magnitude = code >> mantissa ? normal : __float_as_uint(subnormal);
        if (code >= overflow() || (specials == FINITE_UNSIGNED_ZERO && byte == 0x80)) {
            magnitude = specials == IEEE && code == overflow() ? INFINITE : NOT_A_NUMBER;
        }
        return __uint_as_float((byte & 0x80) << 24 | magnitude);
    }

    INLINE u8 encode(float x) const {
        u32 sign = __float_as_uint(x) >> 24 & 0x80, bits = __float_as_uint(x) & 0x7fffffff;
        if (specials == POWER_OF_TWO) {
            u32 code = bits < 3 << 21 ? 0 : (bits + (1 << 22)) >> 23;
            return x > 0 && code < 0xff ? code : 0xff;
        }
        u32 dropped = 23 - mantissa, rebiased = bits - ((127 - bias) << 23);
        u32 magic = subnormal_magic();
        u32 code = bits < (128 - bias) << 23
            ? __float_as_uint(__uint_as_float(bits) + __uint_as_float(magic)) - magic
            : (rebiased + (1 << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;
        code = code < overflow() ? code : overflow();
        if (x != x && specials == IEEE) code |= 1 << (mantissa - 1);
        return specials == FINITE_UNSIGNED_ZERO && code == 0 ? 0 : sign | code;
    }
};

// Any real number, exactly.
struct Number {
    enum { SIGNED, UNSIGNED, FLOAT } kind;
    i64 integer;
    double real;

    template <class F> INLINE F as() const {
        return kind == FLOAT ? F(real) : kind == SIGNED ? F(integer) : F(u64(integer));
    }

    // The float that rounds to a smaller one as this would: if inexact, its last bit is odd.
    INLINE float odd() const {
        bool is_negative = kind == SIGNED && integer < 0;
        u64 n = is_negative ? -u64(integer) : integer;
        double whole = n >> 53 ? (n | ((n & 0xfff) + 0xfff)) & ~0xfffull : n;
        double exact = kind == FLOAT ? real : is_negative ? -whole : whole;
        float nearest = exact;
        bool is_beyond = exact < 0 ? nearest < exact : nearest > exact;
        return __uint_as_float((__float_as_uint(nearest) - is_beyond) | (nearest != exact));
    }

    // NaN and overflow give the lowest integer of that many bits, as NumPy does on x86.
    template <int BITS> INLINE i64 truncated() const {
        const double limit = double(1ull << (BITS - 1));
        return kind != FLOAT ? integer : i64(real > -limit && real < limit ? real : -limit);
    }
};

INLINE Number real(double x) { return {Number::FLOAT, 0, x}; }

INLINE Number load(u32 type, Float8 format, const u8* at) {
    switch (type) {
        case BOOL: return {Number::SIGNED, *at != 0, 0};
        case U8: return {Number::SIGNED, *at, 0};
        case U16: return {Number::SIGNED, *(const u16*)at, 0};
        case U32: return {Number::SIGNED, *(const u32*)at, 0};
        case U64: return {Number::UNSIGNED, *(const i64*)at, 0};
        case I8: return {Number::SIGNED, *(const signed char*)at, 0};
        case I16: return {Number::SIGNED, *(const short*)at, 0};
        case I32: return {Number::SIGNED, *(const int*)at, 0};
        case I64: return {Number::SIGNED, *(const i64*)at, 0};
        case F16: return real(from_half(*(const u16*)at));
        case BF16: return real(from_brain(*(const u16*)at));
        case F8: return real(format.decode(*at));
        case F32: return real(*(const float*)at);
        default: return real(*(const double*)at);
    }
}

INLINE void store(u32 type, Float8 format, u8* at, Number x) {
    bool is_float = x.kind == Number::FLOAT;
    switch (type) {
        case BOOL: *at = is_float ? x.real != 0 : x.integer != 0; break;
        case U8: case I8: *at = x.truncated<32>(); break;
        case U16: case I16: *(u16*)at = x.truncated<32>(); break;
        case I32: *(u32*)at = x.truncated<32>(); break;
        case U32: *(u32*)at = x.truncated<64>(); break;
        case I64: *(u64*)at = x.truncated<64>(); break;
        case U64: *(u64*)at = is_float && x.real >= 0 ? u64(x.real) : x.truncated<64>(); break;
        case F16: *(u16*)at = to_half(x.odd()); break;
        case BF16: *(u16*)at = to_brain(x.odd()); break;
        case F8: *at = format.encode(x.odd()); break;
        case F32: *(float*)at = x.as<float>(); break;
        default: *(double*)at = x.as<double>();
    }
}

template <class F> struct alignas(2 * sizeof(F)) Factors {
    F scale, bias;

    // Compiled without fused multiply-adds, this rounds twice.
    INLINE F operator()(F x) const { return x * scale + bias; }
};
