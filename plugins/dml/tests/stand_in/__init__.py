"""A stand-in for DXCore, Direct3D 12 and DirectML, written from Microsoft's docs and header.

It reads only the structs that the plugin marshals, and computes the operators in NumPy.
"""
