"""Servers and workers that die, freeze, slow down or return."""
