"""The loop IR: the toolkit of providers that generate code. docs/ir.md is its specification."""
