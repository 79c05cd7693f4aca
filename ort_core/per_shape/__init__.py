"""For providers whose devices need fixed shapes: one program for each set of shapes."""
