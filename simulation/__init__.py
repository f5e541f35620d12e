"""The simulation of the size of every default test and the coverage of every default interval."""
