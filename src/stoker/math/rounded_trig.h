// Trigonometry rounded to the nearest double, from IEEE arithmetic alone. A good libm nearly always
// gives these same bits, so they stand in for Python's math module where the last place shows.
// Several times slower than portable_math.h.
#pragma once

namespace stoker {

// For |x| below a million.
double rounded_sin(double x);
double rounded_cos(double x);
double rounded_tan(double x);

// For |x| up to 1.
double rounded_atan(double x);

// Python's round(x, 15), for |x| up to 1.
double round_to_15_decimals(double x);

}  // namespace stoker
