"""Kernels written as Python on traced values, each of which holds a number for several samples.

Running such a function writes LLVM's text, so every size of a network is a constant of its code.
"""
