"""The webgpu back end: WGSL kernels for the descriptions, run by the wgpu package."""
