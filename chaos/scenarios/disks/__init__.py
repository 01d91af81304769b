"""Stores that are lost, damaged, copied, full or larger than memory."""
