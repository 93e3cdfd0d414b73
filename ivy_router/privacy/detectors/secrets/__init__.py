"""Detectors of keys and passwords."""
