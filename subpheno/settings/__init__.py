"""Every flag of the command line, in a module for each group of steps."""
