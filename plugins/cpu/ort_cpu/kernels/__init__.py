"""The loop nests that many ops share: element-wise loops, products, stencils and copies."""
