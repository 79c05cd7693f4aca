"""The implementations of a product's arithmetic. Each module offers its own where they apply."""
