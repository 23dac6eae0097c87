"""Runs jobs on gloo under the dumper, checks their outcomes and labels their faults. It knows no set."""
