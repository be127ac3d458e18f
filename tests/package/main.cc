#include <iostream>

#include "stoker/base/version.h"

int main() { std::cout << stoker::version() << '\n'; }
