// Elementary functions made of IEEE arithmetic alone, so that they give the same bits everywhere.
// libm's differ between platforms. These are within a few units of the last place.
#pragma once

namespace stoker {

// For |x| below 700.
double portable_exp(double x);

// For finite x above 0.
double portable_log(double x);

// For |x| below a million.
double portable_sin(double x);

// Python's round(): to the nearest integer, and to the even one on a tie. Saturates; x is not NaN.
int round_half_even(double x);

}  // namespace stoker
