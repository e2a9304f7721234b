"""Convolution along one axis by FFTs that never leave the chip or the cache.

A block is taken as a polynomial modulo x**size - i, so its transform is a DFT whose frequencies
are shifted by a quarter of a bin. A real block of twice that length, modulo x**(2 * size) + 1, is
then simply its first half plus i times its second (Crandall's right-angle convolution). So real
data needs neither a pass to untangle its spectrum nor a second line to share the transform with.
"""
