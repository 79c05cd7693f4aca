"""Kernels that serve one family of ops, each together with its translation and its lowering.

The compiler finds every module here, so a new kernel is one new file.
"""
