// The variants, of which tune.py picks one with -D. As in any search, some are broken.
#include <cstdint>

#if defined(TILE)

// Wrong where TILE does not divide n.
void multiply(const float* a, const float* b, float* c, int n) {
  for (int first = 0; first + TILE <= n; first += TILE)
    for (int i = 0; i < n; ++i)
      for (int k = first; k < first + TILE; ++k)
        for (int j = 0; j < n; ++j) c[i * n + j] += a[i * n + k] * b[k * n + j];
}

#elif defined(PACKED)

float* column;  // Never allocated, so this variant crashes.

void multiply(const float* a, const float* b, float* c, int n) {
  for (int j = 0; j < n; ++j) {
    for (int k = 0; k < n; ++k) column[k] = b[k * n + j];
    for (int i = 0; i < n; ++i)
      for (int k = 0; k < n; ++k) c[i * n + j] += a[i * n + k] * column[k];
  }
}

#else

#ifndef INDEX
#define INDEX int
#endif

// Hangs where INDEX is too narrow to reach n.
void multiply(const float* a, const float* b, float* c, int n) {
  for (INDEX i = 0; i < n; ++i)
    for (INDEX j = 0; j < n; ++j)
      for (INDEX k = 0; k < n; ++k) c[i * n + j] += a[i * n + k] * b[k * n + j];
}

#endif
