"""Random integers from AES-256 in counter mode, keyed by the operating system.

A stream takes no seed. Each lives for one piece of one measurement, so no state is left for a
thread or a forked process to share.
"""

import os
from fractions import Fraction

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes


class Stream:
    """A source of uniform integers and of exact trials, with a fresh key of its own."""

    def __init__(self) -> None:
        self._cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()

    def _bytes(self, count: int) -> bytes:
        return self._cipher.update(bytes(count))

    def words(self, size: int, bits: int = 64) -> np.ndarray:
        """Draw uniform unsigned integers of 8, 16, 32 or 64 bits."""
        return np.frombuffer(self._bytes(size * bits // 8), f"<u{bits // 8}")

    def each_below(self, bound: int, size: int) -> np.ndarray:
        """Draw uniform integers in [0, bound), for a bound up to 2^62."""
        bits = 32 if bound <= 2**26 else 64
        per_value = (2**bits - 1) // bound
        # Every value below the bound has `per_value` words. The few words left over are redrawn.
        values = (self.words(size, bits) // per_value).astype(np.int64)
        over = np.flatnonzero(values.view(np.uint64) >= bound)
        if over.size:
            values[over] = self.each_below(bound, over.size)
        return values

    def below(self, bound: int) -> int:
        """Draw one uniform integer in [0, bound), of any size."""
        bits = (bound - 1).bit_length()
        while True:
            value = int.from_bytes(self._bytes(bits // 8 + 1), "little") & ((1 << bits) - 1)
            if value < bound:
                return value

    def bernoulli(self, chance: Fraction) -> bool:
        """Give True with exactly this probability."""
        return self.below(chance.denominator) < chance.numerator

    def bernoulli_exp(self, x: Fraction) -> bool:
        """Give True with probability exp(-x), for x >= 0.

        For x <= 1, trials of chance x/1, x/2, ... pass n times in a row with probability
        x^n / n!, so the run has even length with probability exp(-x). A larger x is a product.
        """
        while x > 1:
            if not self.bernoulli_exp(Fraction(1)):
                return False
            x -= 1
        passed = 0
        while self.bernoulli(x / (passed + 1)):
            passed += 1
        return passed % 2 == 0

    def each_bernoulli_exp(self, numerators: np.ndarray, denominator: int) -> np.ndarray:
        """Do as `bernoulli_exp` does for many x = numerator / denominator, each at most 1."""
        result = np.ones(len(numerators), bool)
        running = np.arange(len(numerators))
        n = 1
        while running.size:
            passed = self.each_below(denominator, running.size) < numerators[running]
            running = running[passed & (self.each_below(n, running.size) == 0)]
            result[running] = n % 2 == 0
            n += 1
        return result
