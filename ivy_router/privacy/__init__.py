"""Detectors, labels, masks and the gate."""
