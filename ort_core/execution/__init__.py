"""What happens inside run()."""
